import anyio
import pytest

from agent_workflows import (
    ExecutorCompletedEvent,
    ExecutorFailedEvent,
    InProcessExecution,
    RunEndedError,
    RunStatus,
    SuperStepCompletedEvent,
    SuperStepStartedEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowStartedEvent,
)
from tests.engine.parts import (
    countdown_builder,
    events_of,
    failure,
    fork,
    line,
    mapping,
    node,
    of_type,
    outputs,
    outputs_of,
    watch,
)


class Progress(WorkflowEvent):
    def __init__(self, percent):
        self.percent = percent


async def report(message, context):
    await context.add_event(Progress(50))
    return message


async def test_a_supersteps_events_come_in_order(deploy):
    events = await events_of(deploy, lambda: line(node("report", report)).build(), 1)
    assert [type(event).__name__ for event in events] == [
        "WorkflowStartedEvent",
        "SuperStepStartedEvent",
        "ExecutorInvokedEvent",
        "Progress",
        "ExecutorCompletedEvent",
        "WorkflowOutputEvent",
        "SuperStepCompletedEvent",
    ]
    assert (events[3].percent, events[3].data) == (50, None)


async def test_a_custom_event_is_seen_while_its_handler_still_runs(deploy):
    seen = anyio.Event()

    async def wait(message, context):
        await context.add_event(Progress(1))
        await seen.wait()
        return "done"

    def build():
        return line(node("wait", wait)).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), 1) as run:
        async for event in run.watch_stream():
            if isinstance(event, Progress):
                break
        seen.set()
        assert outputs(await watch(run)) == ["done"]


async def test_step_info_has_the_true_senders_receivers_and_instances(deploy):
    events = await events_of(deploy, lambda: fork(mapping("a"), mapping("b")).build(), 1)
    started = [event.start_info for event in of_type(events, SuperStepStartedEvent)]
    completed = [event.completion_info for event in of_type(events, SuperStepCompletedEvent)]
    assert [(info.sending_executors, info.has_external_messages) for info in started] == [
        (set(), True),
        ({"start"}, False),
    ]
    assert [(i.activated_executors, i.instantiated_executors, i.has_pending_messages) for i in completed] == [
        ({"start"}, {"start", "a", "b"}, True),
        ({"a", "b"}, set(), False),
    ]


async def test_after_a_failure_siblings_finish_the_run_ends_and_a_restore_revives_it(deploy):
    divisors, failed = [0, 1], anyio.Event()

    async def flaky(message, context):
        failed.set()
        return 1 // divisors.pop(0)

    async def slow(message, context):
        await failed.wait()
        await context.send_message("sibling")

    def build():
        builder = fork(node("flaky", flaky), node("slow", slow))
        return builder.add_edge("slow", mapping("after")).with_output_from("after").build()

    async with deploy(build) as environment, await environment.run_streaming(build(), 1) as run:
        events = await watch(run)
        assert [event.executor_id for event in of_type(events, ExecutorCompletedEvent)] == ["start", "slow"]
        assert [event.executor_id for event in of_type(events, ExecutorFailedEvent)] == ["flaky"]
        assert isinstance(events[-1], WorkflowErrorEvent)
        assert failure(events).startswith("ZeroDivisionError")
        assert (await run.get_status(), await run.try_send_message(1)) == (RunStatus.ENDED, False)
        assert (len(run.checkpoints), await watch(run)) == (1, [])
        await run.restore(run.last_checkpoint)
        assert outputs(await watch(run)) == [1, "sibling"]
        assert await run.get_status() is RunStatus.IDLE


@pytest.mark.parametrize("count", [1, 2])
async def test_the_error_event_carries_the_original_exception_or_a_group(count):
    errors = [ValueError(place) for place in range(count)]

    def failing(error):
        async def fail(message, context):
            raise error

        return node(f"fail {error}", fail)

    run = await InProcessExecution.run(fork(*map(failing, errors)).build(), 1)
    (event,) = of_type(run.outgoing_events, WorkflowErrorEvent)
    assert list(getattr(event.exception, "exceptions", [event.exception])) == errors
    with pytest.raises(RunEndedError):
        await run.resume(1)


async def test_a_handler_may_end_the_run_with_an_error_event(deploy):
    async def give_up(message, context):
        await context.add_event(WorkflowErrorEvent(ValueError("enough")))
        await context.send_message(message)

    events = await events_of(deploy, lambda: line(node("give up", give_up), mapping("after")).build(), 1)
    assert (failure(events), outputs(events)) == ("ValueError: enough", [])


async def test_a_halt_stops_the_run_after_its_step_and_the_next_watch_goes_on(deploy):
    async def halt(message, context):
        await context.request_halt()
        return message

    def build():
        return line(node("halt", halt), mapping("after")).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), 1) as run:
        events = await watch(run)
        assert (type(events[-1]), outputs(events)) == (SuperStepCompletedEvent, [])
        assert await run.get_status() is RunStatus.IDLE
        events = await watch(run)
        assert (type(events[0]), outputs(events)) == (WorkflowStartedEvent, [1])


def limited():
    return countdown_builder().with_max_supersteps(3).build()


async def test_finishing_at_the_superstep_limit_succeeds_and_work_left_is_an_error(deploy):
    assert await outputs_of(deploy, limited, 2) == [[2, 1, 0]]
    assert failure(await events_of(deploy, limited, 3)).startswith("MaxSuperstepsError")


async def test_the_superstep_limit_counts_all_of_a_sessions_steps(deploy):
    async with deploy(limited) as environment, await environment.run(limited(), 1) as run:
        await run.resume(1)
        assert failure(run.outgoing_events).startswith("MaxSuperstepsError")


async def test_there_is_no_superstep_limit_by_default():
    run = await InProcessExecution.run(countdown_builder().build(), 5000)
    assert [len(seen) for seen in outputs(run.outgoing_events)] == [5001]


async def test_a_run_that_nobody_reads_stalls_and_loses_no_event():
    added = 0

    async def flood(count, context):
        nonlocal added
        for _ in range(count):
            await context.add_event(Progress(added))
            added += 1

    async with await InProcessExecution.run_streaming(line(node("flood", flood)).build(), 120_000) as run:
        await anyio.wait_all_tasks_blocked()
        assert 99_000 < added <= 100_000
        assert await run.get_status() is RunStatus.RUNNING
        assert [event.percent for event in of_type(await watch(run), Progress)] == list(range(120_000))
