import anyio
import pytest

from agent_workflows import (
    CheckpointInfo,
    CheckpointingDisabledError,
    CheckpointManager,
    ConfigurationError,
    InProcessExecution,
    InputTypeError,
    RequestInfoEvent,
    RunEndedError,
    RunStateError,
    RunStatus,
    SuperStepCompletedEvent,
    open_environment,
)
from tests.engine.parts import asking, countdown, events_of, line, mapping, node, of_type, outputs, watch


def kinds(events):
    return [type(event) for event in events if type(event).__name__ != "WorkflowStartedEvent"]


async def test_breaking_out_of_a_watch_after_every_event_loses_none(deploy):
    expected, seen = kinds(await events_of(deploy, countdown, 2)), []
    async with deploy(countdown) as environment, await environment.run_streaming(countdown(), 2) as run:
        while len(seen) < len(expected):
            async for event in run.watch_stream():
                if kinds([event]):
                    seen.append(event)
                    break
        assert (kinds(seen), kinds(await watch(run))) == (expected, [])


async def test_a_watch_that_is_cancelled_loses_no_event_and_cancels_no_step(deploy):
    release, seen = anyio.Event(), []

    def build():
        async def wait(message, context):
            scope.cancel()
            await release.wait()
            return message

        return line(mapping("first"), node("wait", wait)).build()

    scope = anyio.CancelScope()
    async with deploy(build) as environment, await environment.run_streaming(build(), 1) as run:
        with scope:
            async for event in run.watch_stream():
                seen.append(event)
        assert scope.cancelled_caught
        release.set()
        seen += await watch(run)
    assert (outputs(seen), len(kinds(seen))) == ([1], 9)


async def test_a_watch_ends_only_when_all_input_sent_before_it_is_worked_off(deploy):
    async with deploy(countdown) as environment, await environment.run_streaming(countdown(), 0) as run:
        assert outputs(await watch(run)) == [[0]]
        assert await run.try_send_message(2)
        assert not await run.try_send_message("text")
        assert outputs(await watch(run)) == [[0, 2, 1, 0]]


async def test_a_halt_ends_the_watch_that_reads_its_last_event_and_input_waits_for_the_next(deploy):
    async def halt_once(message, context):
        if message == "halt":
            await context.request_halt()
        return message

    def build():
        return line(node("halt", halt_once)).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), "halt") as run:
        async for event in run.watch_stream():
            if outputs([event]):
                break
        await run.try_send_message("more")
        if not deploy.is_durable:  # where a halt that leaves no work is plain rest, so that a sender may detach
            assert kinds(await watch(run)) == [SuperStepCompletedEvent]
        assert outputs(await watch(run)) == ["more"]


async def test_watching_or_continuing_an_idle_run_ends_at_once(deploy):
    async with deploy(countdown) as environment:
        async with await environment.run_streaming(countdown(), 0) as run:
            await watch(run)
            assert kinds([event async for event in run.watch_stream()]) == []
        async with await environment.run(countdown(), 0) as run:
            assert run.new_event_count == len(run.new_events) > 0
            await run.resume()
            assert kinds(run.new_events) == []


async def test_a_run_that_never_had_input_waits_for_it(deploy):
    async def send_later():
        await anyio.wait_all_tasks_blocked()
        await run.try_send_message(0)

    async with deploy(countdown) as environment, await environment.open_streaming(countdown()) as run:
        assert await run.get_status() is RunStatus.NOT_STARTED
        async with anyio.create_task_group() as group:
            group.start_soon(send_later)
            assert outputs(await watch(run)) == [[0]]


async def test_a_blocking_watch_waits_at_a_pause_for_an_answer_from_another_task(deploy):
    seen = []
    async with deploy(asking) as environment, await environment.run_streaming(asking(), "q") as run:
        await watch(run)
        async with anyio.create_task_group() as group:
            group.start_soon(run.run_to_completion, seen.append)
            await anyio.wait_all_tasks_blocked()
            await run.send_response(run.pending_requests[0].create_response(1))
    assert (outputs(seen), of_type(seen, RequestInfoEvent)) == ([1], [])


async def test_a_streaming_run_is_watched_only_inside_its_one_block(deploy):
    async with deploy(countdown) as environment:
        run = await environment.run_streaming(countdown(), 0)
        with pytest.raises(RunStateError, match="inside its block"):
            run.watch_stream()
        async with run:
            with pytest.raises(RunStateError, match="already being driven"):
                await run.__aenter__()
            assert outputs(await watch(run)) == [[0]]
        with pytest.raises(RunEndedError, match="closed"):
            run.watch_stream()


async def test_the_callers_own_exception_leaves_the_block_as_itself(deploy):
    error = KeyError("the caller's")

    async def fail_while_watching():
        async with deploy(asking) as environment, await environment.run_streaming(asking(), "q") as run:
            async for _ in run.watch_stream():
                raise error

    with pytest.raises(KeyError) as caught:
        await fail_while_watching()
    assert caught.value is error


async def test_resuming_with_one_bad_message_sends_none(deploy):
    async with deploy(countdown) as environment, await environment.run(countdown(), 0) as run:
        with pytest.raises(InputTypeError):
            await run.resume([1, "text"])
        await run.resume(messages=[0])
        assert outputs(run.outgoing_events) == [[0], [0, 0]]


@pytest.mark.parametrize(("mode", "steps"), [("lockstep", 1), ("off_thread", 4)])
async def test_only_lockstep_waits_for_its_reader(mode, steps):
    environment = getattr(InProcessExecution, mode).with_checkpointing(CheckpointManager.create_in_memory())
    async with await environment.run_streaming(countdown(), 3) as run:
        async for event in run.watch_stream():
            if isinstance(event, SuperStepCompletedEvent):
                break
        await anyio.wait_all_tasks_blocked()
        assert len(run.checkpoints) == steps


async def test_without_a_manager_there_are_no_checkpoints():
    environment, checkpoint = InProcessExecution.default, CheckpointInfo("session", "1")
    assert environment.with_checkpointing(CheckpointManager.create_in_memory()).is_checkpointing_enabled
    assert (environment.is_checkpointing_enabled, environment.checkpoint_manager) == (False, None)
    run = await environment.run(asking(), "q")
    assert not run.is_checkpointing_enabled
    assert (run.checkpoints, run.last_checkpoint, run.pause_checkpoint) == ([], None, None)
    for call in (
        lambda: run.restore(checkpoint),
        run.retrieve_index,
        lambda: environment.resume(asking(), checkpoint),
        lambda: environment.attach(asking(), "session"),
    ):
        with pytest.raises(CheckpointingDisabledError):
            await call()


async def test_the_earlier_names_are_aliases(deploy):
    async with deploy(countdown) as environment:
        async with await environment.stream(countdown(), 1, "session") as run:
            await watch(run)
            await run.restore_checkpoint(run.checkpoints[0])
            assert outputs(await watch(run)) == [[1, 0]]
            assert run.run_id == run.checkpoints[0].run_id == "session"
        async with await environment.resume_stream(countdown(), run.checkpoints[0]) as run:
            assert outputs(await watch(run)) == [[1, 0]]
        async with await environment.open_stream(countdown()) as run:
            assert await run.try_send_message(0)


async def test_an_environment_is_chosen_by_url():
    async with open_environment("memory:", workflows=[countdown]) as environment:
        assert len((await environment.run(countdown(), 1)).checkpoints) == 2
        with pytest.raises(ConfigurationError, match="not a Workflow"):
            await environment.run(countdown, 1)
    with pytest.raises(ConfigurationError):
        open_environment("unknown:")
