"""`bind_map`: one node for each item of a list."""

from collections import Counter

import anyio
import pytest

from agent_workflows import (
    ConfigurationError,
    Executor,
    ExecutorFailure,
    ExecutorInvokedEvent,
    ExecutorOptions,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    RunStatus,
    SuperStepCompletedEvent,
    WorkflowContext,
    WorkflowError,
    bind_as_executor,
    bind_executor,
    bind_map,
)
from agent_workflows.testing import ScriptedChatClient
from tests.engine.parts import failure, line, mapping, node, of_type
from tests.environments import DURABLE, IN_PROCESS
from tests.sessions.parts import DAY


def over(function, options=None, **map_options):
    return lambda: line(bind_map(bind_as_executor(function, "item", options), "map", **map_options))


async def double(number: int) -> int:
    return number * 2


async def test_results_come_as_one_list_in_the_order_of_the_items(stage):
    last_has_finished = anyio.Event()

    async def item(number: int) -> int | None:
        if number == 1:
            await last_has_finished.wait()
        if number == 3:
            last_has_finished.set()
        return None if number == 2 else number * 10

    async with stage.start(over(item), [1, 2, 3]) as session:
        await session.send((4,))
        await session.send([])
        assert session.outputs == [[10, None, 30], [40], []]


async def test_a_map_takes_a_superstep_to_hand_out_and_one_to_gather(deploy):
    def build():
        return over(double)().build()

    async with deploy(build) as environment, await environment.run(build(), list(range(25))) as run:
        assert len(of_type(run.outgoing_events, SuperStepCompletedEvent)) == 3


class Tally(Executor[int, int]):
    saved_fields = ("total",)
    total = 0

    async def handle(self, message, context):
        self.total += message
        return self.total


class Shareable(Executor[int, int]):
    def __init__(self):
        super().__init__("shareable", declare_cross_run_shareable=True)

    async def handle(self, message, context):
        return -message


async def test_a_target_may_be_a_plain_function_a_factory_or_a_shareable_executor(stage):
    def builder():
        plain = bind_as_executor(lambda number: number + 1, "plain")
        targets = [plain, bind_executor(Tally, "tally"), Shareable()]
        return line(*(bind_map(target, f"map {number}") for number, target in enumerate(targets)))

    async with stage.start(builder, [1, 2]) as session:
        await session.send([1, 2])
        assert session.outputs == [[-2, -3], [-2, -3]]


async def test_an_agents_result_is_its_reply(stage):
    def builder():
        return line(bind_map(ScriptedChatClient(lambda prompt: "Fine.").as_ai_agent(name="checker"), "map"))

    *_, replies = await stage.outputs(builder, ["Check this.", "And this."])
    assert [reply.text for reply in replies] == ["Fine.", "Fine."]


@pytest.mark.parametrize("target", [Tally("tally"), line(Tally("tally")).build()], ids=["alone", "in a workflow"])
def test_any_other_instance_is_refused_with_advice(target):
    with pytest.raises(WorkflowError, match="bind_executor"):
        line(bind_map(target, "map")).build()


@pytest.mark.parametrize("bound", [0, -1, 1.5, True, "3"], ids=repr)
def test_a_bad_bound_is_refused_by_name(bound):
    with pytest.raises(WorkflowError, match="max_concurrency"):
        bind_map(bind_as_executor(double, "item"), "map", max_concurrency=bound)


@pytest.mark.parametrize("deploy", ["off_thread"], indirect=True)
async def test_a_list_past_the_limit_is_refused_before_any_item_runs(stage):
    with pytest.raises(ConfigurationError, match="1,000,000"):
        await stage.events(over(double), [0] * 1_000_001)
    many = mapping("many", lambda count: [0] * count)
    events = await stage.events(lambda: line(many, bind_map(bind_as_executor(double, "item"), "map")), 1_000_001)
    assert "1,000,000" in failure(events)
    assert "item" not in [event.executor_id for event in of_type(events, ExecutorInvokedEvent)]


async def test_an_item_that_the_target_cannot_handle_is_not_dropped_in_silence(stage):
    def builder():
        return line(mapping("first"), bind_map(bind_as_executor(double, "item"), "map"))

    assert "str" in failure(await stage.events(builder, [1, "two"]))


async def test_each_list_is_a_map_of_its_own_and_a_waiting_item_holds_no_place(stage):
    def builder():
        return line(bind_map(RequestPort.create(str, int, "ask"), "map", max_concurrency=1))

    async with stage.start(builder, ["a", "b"]) as session:
        await session.send(["c"])
        assert session.questions == ["a", "b", "c"]
        await session.answer("b", 2)
        await session.answer("c", 3)
        assert session.outputs == [[3]]
    async with stage.attach(builder) as session:
        await session.answer("a", 1)
        assert (session.outputs, await session.run.get_status()) == ([[1, 2]], RunStatus.IDLE)


async def test_max_concurrency_bounds_the_running_items_and_one_starts_as_soon_as_one_ends(stage):
    running, most, last_has_begun = set(), [], anyio.Event()

    async def item(number: int) -> None:
        running.add(number)
        most.append(len(running))
        if number == 7:
            last_has_begun.set()
        await (last_has_begun.wait() if number < 2 else anyio.sleep(0.001))
        running.remove(number)

    assert await stage.outputs(over(item, max_concurrency=3), list(range(8))) == [[None] * 8]
    assert max(most) == 3


async def test_each_item_has_its_own_state_key_and_retries(stage):
    keys = []

    async def item(name: str, context: WorkflowContext) -> tuple:
        keys.append(context.idempotency_key)
        before = [await context.read_state("key", scope) for scope in (None, "shared")]
        for scope in (None, "shared"):
            await context.queue_state_update("key", name, scope)
        if name == "flaky" and context.attempt == 1:
            raise ConnectionError
        return *before, context.attempt

    options = ExecutorOptions(retry=RetryPolicy(initial_delay=0))
    async with stage.start(over(item, options), ["same", "flaky", "same"]) as session:
        await session.send(["same"])
        assert session.outputs == [[(None, None, 1), (None, None, 2), (None, None, 1)], [(None, None, 1)]]
    assert sorted(Counter(keys).values()) == [1, 1, 1, 2]


async def test_each_item_has_its_own_timers(stage):
    async def item(message: int | str, context: WorkflowContext) -> str | None:
        return message if isinstance(message, str) else await context.set_timer("key", f"{message} d", message * DAY)

    async with stage.start(over(item), [2, 1]) as session:
        assert [timer.key for timer in session.run.pending_timers] == ["key", "key"]
        await session.advance(DAY)
        assert session.outputs == []
        await session.advance(DAY)
        assert session.outputs == [["2 d", "1 d"]]


def review():
    """Remembers its input, asks about it, and then gives two outputs, or for a 0 none."""

    async def ask(name, context):
        await context.queue_state_update("name", name, "review")
        return name

    async def report(score, context):
        if score:
            await context.yield_output("an earlier output")
            await context.yield_output(f"{await context.read_state('name', 'review')}={score}")

    return line(node("ask", ask), RequestPort.create(str, int, "score"), node("report", report, accepts=int)).build()


async def test_a_workflows_result_is_its_last_output(stage):
    def builder():
        return line(bind_map(review(), "map"))

    async with stage.start(builder, ["a", "b", "c"]) as session:
        await session.answer("c", 3)
        await session.answer("b", 0)
    async with stage.attach(builder) as session:
        await session.answer("a", 1)
        assert session.outputs == [["a=1", None, "c=3"]]


async def test_items_that_are_workflows_advance_together(stage):
    order = []

    async def note(message, context):
        order.append(message)
        return message + 1

    def builder():
        return line(bind_map(line(node("first", note), node("second", note)).build(), "map", max_concurrency=1))

    assert await stage.outputs(builder, [0, 0, 0]) == [[2, 2, 2]]
    assert order == [0, 0, 0, 1, 1, 1]


async def test_item_path_has_an_index_for_each_enclosing_map(stage):
    async def item(name: str, context: WorkflowContext) -> tuple:
        return tuple(context.item_path)

    def builder():
        return line(bind_map(over(item)().build(), "outer"))

    async with stage.start(builder, [["a", "b"], [], ["c"]]) as session:
        assert session.outputs == [[[(0, 0), (0, 1)], [], [(2, 0)]]]
    invoked = [event for event in of_type(session.events, ExecutorInvokedEvent) if event.executor_id == "item"]
    assert {event.data: tuple(event.item_path) for event in invoked} == {"a": (0, 0), "b": (0, 1), "c": (2, 0)}


def dividing(calls, **options):
    async def item(number: int, context: WorkflowContext) -> int:
        calls.append((number, context.idempotency_key))
        return 12 // number

    return over(item, **options)


async def test_a_failed_item_fails_the_node_once_the_others_have_finished(stage):
    calls = []
    assert "ZeroDivisionError" in failure(await stage.events(dividing(calls, max_concurrency=1), [0, 1, 2]))
    assert [number for number, _ in calls] == [0, 1, 2]


async def test_with_return_failures_a_failure_stands_in_the_items_place(stage):
    calls = []
    ((first, failed, last),) = await stage.outputs(dividing(calls, return_failures=True), [1, 0, 2])
    assert (first, type(failed), last) == (12, ExecutorFailure, 6)
    assert (failed.input, failed.error.type_name, failed.attempts) == (0, "ZeroDivisionError", 1)
    assert failed.idempotency_key == dict(calls)[0]


def failing_its_second_call():
    calls = []

    async def item(number: int, context: WorkflowContext) -> int:
        calls.append((number, context.idempotency_key))
        if len(calls) == 2:
            raise ConnectionError
        return number

    return item, calls


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_retry_runs_only_the_failed_item_again_under_its_key(stage):
    item, calls = failing_its_second_call()
    async with stage.start(over(item, max_concurrency=1), [0, 1, 2]) as session:
        assert "ConnectionError" in failure(session.events)
    async with stage.attach(over(item, max_concurrency=1)) as session:
        await session.environment.retry("s")
        await session.watch()
        assert session.outputs == [[0, 1, 2]]
    assert calls[3:] == [calls[1]]


@pytest.mark.parametrize("deploy", IN_PROCESS, indirect=True)
async def test_attaching_in_process_runs_only_the_failed_item_again_under_its_key(stage):
    item, calls = failing_its_second_call()
    assert failure(await stage.events(over(item), [1, 2])).startswith("ConnectionError")
    async with stage.attach(over(item)) as session:
        assert (session.outputs, calls[2:]) == ([[1, 2]], [calls[1]])


async def test_an_item_whose_request_times_out_unhandled_has_failed(stage):
    def builder():
        return line(bind_map(RequestPort.create(str, int, "ask", timeout=DAY), "map", return_failures=True))

    async with stage.start(builder, ["a", "b"]) as session:
        await session.answer("b", 2)
        await session.advance(DAY)
        ((failed, answered),) = session.outputs
        assert (type(failed), answered) == (ExecutorFailure, 2)


async def test_an_item_may_handle_its_own_timeout(stage):
    async def give_up(timed_out, context):
        return f"no word on {timed_out.request.data}"

    def builder():
        port = RequestPort.create(str, int, "ask", timeout=DAY)
        return line(bind_map(line(port, node("late", give_up, accepts=RequestTimedOut)).build(), "map"))

    async with stage.start(builder, ["a", "b"]) as session:
        await session.advance(DAY)
        assert session.outputs == [["no word on a", "no word on b"]]


async def test_a_failed_item_that_is_a_workflow_loses_its_requests_and_the_others_keep_theirs(stage):
    async def check(name, context):
        if name == "bad":
            raise LookupError(name)

    async def forward(name, context):
        return name

    def builder():
        first, second = node("first", forward), node("second", forward)
        item = line(first, RequestPort.create(str, int, "ask"), node("done", forward, accepts=int))
        item.add_chain(first, [second, node("check", check)])
        return line(bind_map(item.build(), "map", return_failures=True))

    async with stage.start(builder, ["bad", "good"]) as session:
        assert session.questions == ["good"]
        await session.answer("good", 1)
        ((failed, answered),) = session.outputs
        assert (failed.error.type_name, answered) == ("LookupError", 1)
