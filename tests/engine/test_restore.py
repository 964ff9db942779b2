"""Restore, resume and attach."""

import anyio
import pytest

from agent_workflows import (
    CheckpointConflictError,
    CheckpointInfo,
    CheckpointManager,
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointStore,
    CheckpointStoreError,
    ConfigurationError,
    InProcessExecution,
    RequestPort,
    RunStatus,
    StaleCheckpointError,
    SuperStepCompletedEvent,
    SuperStepStartedEvent,
    WorkflowBuilder,
    WorkflowErrorEvent,
    bind_executor,
    open_environment,
)
from tests.engine.parts import (
    Countdown,
    OwnPort,
    asking,
    asking_twice,
    countdown,
    failure,
    fork,
    line,
    mapping,
    node,
    of_type,
    outputs,
    own_port,
    requests,
    watch,
)


async def paused(environment, build=asking):
    async with await environment.run(build(), "q") as run:
        return run.pause_checkpoint, run.pending_requests


async def test_what_follows_a_restored_checkpoint_runs_again_on_a_new_branch(deploy):
    async with deploy(countdown) as environment, await environment.run_streaming(countdown(), 3) as run:
        completed = of_type(await watch(run), SuperStepCompletedEvent)
        first = run.checkpoints
        assert first == [event.completion_info.checkpoint for event in completed]
        await run.restore(first[1])
        events = await watch(run)
        assert outputs(events) == [[3, 2, 1, 0]]
        assert [event.step_number for event in of_type(events, SuperStepStartedEvent)] == [2, 3]
        assert run.checkpoints == await run.retrieve_index() == [*first, *run.checkpoints[4:6]]
        assert await run.retrieve_index(with_parent=first[1]) == [first[2], run.checkpoints[4]]


async def test_an_executor_that_had_not_yet_run_goes_back_to_how_it_began(deploy):
    def build():
        return line(mapping("first"), Countdown()).build()

    async with deploy(build) as environment, await environment.run(build(), 0) as run:
        await run.restore(run.checkpoints[0])
        await run.resume()
        assert outputs(run.outgoing_events) == [[0], [0]]


async def test_a_restore_drops_unread_events_and_queued_answers_and_asks_again(deploy):
    async with deploy(asking) as environment, await environment.run_streaming(asking(), "q") as run:
        (request,) = requests(await watch(run))
        pause = run.pause_checkpoint
        await run.send_response(request.create_response(1))
        await run.restore(pause)
        events = await watch(run)
        assert (requests(events), outputs(events), run.pause_checkpoint) == ([request], [], pause)
        await run.send_response(request.create_response(2), at=pause)
        assert outputs(await watch(run)) == [2]


async def test_going_back_to_before_a_childs_question_asks_it_again(deploy):
    def build():
        return line(mapping("first"), asking().bind_as_executor("child")).build()

    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        for answer in (1, 2):
            await run.resume(run.pending_requests[0].create_response(answer))
            await run.restore(run.checkpoints[0])
            await run.resume()
        assert (outputs(run.outgoing_events), len(requests(run.outgoing_events))) == ([1, 2], 3)


@pytest.mark.parametrize("way", ["resume", "attach"])
async def test_a_new_reader_gets_each_unanswered_request_once_under_its_id(deploy, way):
    async with deploy(asking_twice) as environment:
        pause, pending = await paused(environment, asking_twice)
    async with deploy(asking_twice) as environment:
        if way == "resume":
            run = await environment.resume_streaming(asking_twice(), pause)
        else:
            run = await environment.attach(asking_twice(), pause.session_id)
        async with run:
            assert requests(await watch(run) + await watch(run)) == run.pending_requests == pending
            assert (await run.get_status(), run.pause_checkpoint) == (RunStatus.PENDING_REQUESTS, pause)
            await run.send_response(pending[0].create_response(1), at=pause)
            assert outputs(await watch(run)) == [1]
            assert run.pause_checkpoint == run.last_checkpoint != pause


async def test_attaching_answers_a_pause_and_never_repeats_anything(deploy):
    async with deploy(asking) as environment:
        pause, (request,) = await paused(environment)
        async with await environment.attach(asking(), pause.session_id) as run:
            await run.send_response(request.create_response(1), at=pause)
            events = await watch(run)
            assert (outputs(events), requests(events)) == ([1], [])
        async with await environment.attach(asking(), pause.session_id) as run:
            assert of_type(await watch(run), SuperStepStartedEvent) == []
            assert (await run.get_status(), run.pause_checkpoint) == (RunStatus.IDLE, None)
        with pytest.raises(CheckpointNotFoundError):
            await environment.attach(asking(), "unknown")


async def test_a_second_run_cannot_answer_a_pause_that_another_has_left():
    environment = open_environment("memory:")
    pause, (request,) = await paused(environment)
    async with await environment.attach(asking(), pause.session_id) as late:
        async with await environment.attach(asking(), pause.session_id) as early:
            await early.send_response(request.create_response(1))
            assert outputs(await watch(early)) == [1]
        with pytest.raises(StaleCheckpointError):
            await late.send_response(request.create_response(2))


@pytest.mark.parametrize("build", [asking, own_port])
async def test_of_two_runs_that_answer_one_pause_at_once_only_one_goes_on(build):
    environment = InProcessExecution.lockstep.with_checkpointing(CheckpointManager.create_in_memory())
    pause, (request,) = await paused(environment, build)
    async with (
        await environment.attach(build(), pause.session_id) as winner,
        await environment.attach(build(), pause.session_id) as loser,
    ):
        await winner.send_response(request.create_response(1))
        await loser.send_response(request.create_response(2))
        assert outputs(await watch(winner)) == [1]
        events = await watch(loser)
    assert outputs(events) == []
    assert [type(event.exception) for event in of_type(events, WorkflowErrorEvent)] == [CheckpointConflictError]


async def test_a_refused_restore_leaves_the_run_as_it_was(deploy):
    async with deploy(asking) as environment:
        foreign, _ = await paused(environment)
        async with await environment.run(asking(), "q") as run:
            for checkpoint in (foreign, CheckpointInfo(run.session_id, "missing")):
                with pytest.raises(CheckpointNotFoundError):
                    await run.restore(checkpoint)
            await run.resume(run.pending_requests[0].create_response(1), at=run.pause_checkpoint)
            assert outputs(run.outgoing_events) == [1]


async def test_a_refused_answer_does_not_cancel_the_work_that_a_restore_left(deploy):
    async with deploy(asking_twice) as environment, await environment.run(asking_twice(), "q") as run:
        pause, request = run.pause_checkpoint, run.pending_requests[0]
        await run.restore(run.checkpoints[0])
        with pytest.raises(StaleCheckpointError):
            await run.resume(request.create_response(1), at=pause)
        await run.resume()
        assert (len(run.pending_requests), await run.get_status()) == (2, RunStatus.PENDING_REQUESTS)


async def test_a_handler_sees_its_session_and_owner_and_another_owner_finds_nothing(deploy):
    async def tell(message, context):
        return [context.session_id, context.owner]

    def build():
        return line(node("tell", tell)).build()

    async with deploy(build) as environment:
        async with await environment.for_owner("owner-a").run(build(), 1, "session") as run:
            assert outputs(run.outgoing_events) == [["session", "owner-a"]]
        for other in (environment, environment.for_owner("owner-b")):
            with pytest.raises(CheckpointNotFoundError):
                await other.resume(build(), run.last_checkpoint)
        with pytest.raises(ConfigurationError):
            environment.for_owner("owner-a").for_owner("owner-b")


class FlakyStore(CheckpointStore):
    def __init__(self):
        self.values, self.broken = [], ""

    async def create_checkpoint(self, session_id, value, parent=None):
        if self.broken == "save":
            raise OSError("disk full")
        if self.broken == "hang":
            await anyio.sleep_forever()
        self.values.append(value)
        return CheckpointInfo(session_id, str(len(self.values) - 1))

    async def retrieve_checkpoint(self, session_id, key):
        return self.values[int(key.checkpoint_id)]

    async def retrieve_index(self, session_id, with_parent=None):
        if self.broken == "list":
            raise OSError("lost")
        return [] if with_parent else [CheckpointInfo(session_id, str(n)) for n in range(len(self.values))]


async def test_a_failed_save_fails_the_run_and_offers_no_pause():
    store = FlakyStore()
    run = await InProcessExecution.run(asking_twice(), "q", CheckpointManager.create(store))
    store.broken = "save"
    await run.resume(run.pending_requests[0].create_response(1))
    assert "disk full" in failure(run.outgoing_events)
    assert (await run.get_status(), run.pause_checkpoint) == (RunStatus.ENDED, None)


async def test_a_restore_cancels_a_save_that_hangs():
    store = FlakyStore()
    async with await InProcessExecution.run_streaming(asking(), "q", CheckpointManager.create(store)) as run:
        (request,) = requests(await watch(run))
        store.broken = "hang"
        await run.send_response(request.create_response(1))
        await anyio.wait_all_tasks_blocked()
        assert (await run.get_status(), run.pause_checkpoint) == (RunStatus.RUNNING, None)
        store.broken = ""
        await run.restore(run.checkpoints[0])
        await run.send_response(request.create_response(2))
        assert outputs(await watch(run)) == [2]


async def test_a_restore_that_the_store_fails_leaves_the_run_as_it_was():
    store = FlakyStore()
    run = await InProcessExecution.run(asking(), "q", CheckpointManager.create(store))
    store.broken = "list"
    with pytest.raises(CheckpointStoreError):
        await run.restore(run.last_checkpoint)
    assert await run.get_status() is RunStatus.PENDING_REQUESTS


def graph(calls, last="c", response=int, extra_edge=False, inner="inner"):
    def executor(id):
        return mapping(id, lambda message: calls.append(id) or message)

    child = line(executor(inner)).build().bind_as_executor("child")
    builder = WorkflowBuilder(executor("a")).add_chain("a", [child, RequestPort.create(str, response, "ask")])
    builder.add_edge("ask", executor(last))
    return (builder.add_edge("a", last) if extra_edge else builder).build()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"last": "renamed"}, "renamed"),
        ({"response": bool}, "ask"),
        ({"extra_edge": True}, "'a'.*'c'"),
        ({"inner": "moved"}, "moved"),
    ],
)
async def test_a_changed_graph_is_refused_before_anything_runs_and_stays_free(change, named):
    environment, calls = open_environment("memory:"), []
    async with await environment.run(graph([]), "q") as run:
        checkpoint = run.checkpoints[0]
    changed = graph(calls, **change)
    with pytest.raises(CheckpointMismatchError, match=named):
        await environment.resume(changed, checkpoint)
    with pytest.raises(CheckpointMismatchError, match=named):
        await environment.attach(changed, checkpoint.session_id)
    assert calls == []
    async with await environment.run(changed, "q") as run:
        assert len(run.pending_requests) == 1


async def test_trying_a_failed_step_again_keeps_its_keys_and_any_other_restore_does_not():
    keys, failing = [], True

    async def charge(message, context):
        keys.append(context.idempotency_key)

    workflow = fork(node("charge", charge), mapping("mail", lambda _: 1 / (not failing))).build()
    async with await InProcessExecution.run(workflow, 1, CheckpointManager.create_in_memory()) as run:
        (before,) = run.checkpoints
        for failing in (False, True, False):
            await run.restore(before)
            await run.resume()
            assert await run.get_status() == (RunStatus.ENDED if failing else RunStatus.IDLE)
    assert keys[0] == keys[1] != keys[2] == keys[3]


async def test_a_resumed_run_does_not_bring_a_deleted_session_back():
    manager = CheckpointManager.create_in_memory()
    environment = InProcessExecution.default.with_checkpointing(manager)
    pause, (request,) = await paused(environment)
    async with await environment.resume(asking(), pause) as run:
        await manager.delete_session(pause.session_id)
        await run.resume(request.create_response(1))
        assert failure(run.outgoing_events).startswith("CheckpointConflictError")
    assert await manager.retrieve_index(pause.session_id) == []


class Receipt:
    def __init__(self, number):
        self.number = number


async def test_a_class_that_only_an_unreached_factory_declares_loads_on_a_rebuilt_graph():
    async def start(message, context):
        if message == "send":
            return Receipt(1)
        return (await context.read_or_init_state("kept", lambda: Receipt(2))).number

    def build():
        late = bind_executor(lambda: mapping("late", lambda _: None, accepts=Receipt), "late")
        builder = WorkflowBuilder(node("start", start)).add_edge("start", late, lambda m: isinstance(m, Receipt))
        return builder.with_output_from("start").build()

    environment, workflow = InProcessExecution.default.with_checkpointing(CheckpointManager.create_in_memory()), build()
    for session in ("send", "keep"):
        await (await environment.run(workflow, session, session)).aclose()
    async with await environment.attach(build(), "keep") as run:
        await run.try_send_message("keep")
        assert outputs(await watch(run)) == [2]


async def test_the_first_run_saves_an_answer_to_an_own_port_before_acting_on_it():
    acted, inside, go = [], anyio.Event(), anyio.Event()

    class Paying(OwnPort):
        async def on_answer(self, answer: int, context) -> None:
            acted.append(answer)
            inside.set()
            await go.wait()

    environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create_in_memory())
    async with (
        await environment.run(line(Paying("asker")).build(), "q", "s") as first,
        await environment.attach(line(Paying("asker")).build(), "s") as second,
    ):
        (request,) = first.pending_requests
        async with anyio.create_task_group() as group:
            group.start_soon(first.resume, request.create_response(1))
            await inside.wait()
            with pytest.raises(StaleCheckpointError):
                await second.send_response(request.create_response(2))
            go.set()
    assert acted == [1]


async def test_input_in_the_place_of_a_failed_steps_input_gets_another_key():
    keys = {}

    async def pay(message, context):
        keys[message] = context.idempotency_key
        assert message != "A"
        if message == "start":
            await context.send_message("again")
            await context.request_halt()

    workflow = WorkflowBuilder(node("pay", pay)).add_edge("pay", "pay").build()
    environment = InProcessExecution.lockstep.with_checkpointing(CheckpointManager.create_in_memory())
    async with await environment.run(workflow, "start") as run:
        await run.resume("A")
        await run.restore(run.last_checkpoint)
        await run.resume("B")
    assert keys["A"] != keys["B"]
