import threading

import anyio
import attrs
import pytest

from agent_workflows import (
    AggregatingExecutor,
    CheckpointManager,
    ConfigurationError,
    Executor,
    ExecutorCompletedEvent,
    ExecutorOptions,
    InProcessExecution,
    ProtocolError,
    RunStateError,
    StatefulExecutor,
    StatefulExecutorOptions,
    StreamingAggregators,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowOwnershipError,
    WorkflowValidationError,
    bind_as_executor,
    bind_executor,
    message_handler,
    sends_message,
    yields_output,
)
from tests.engine.parts import (
    Countdown,
    asking,
    events_of,
    failure,
    line,
    mapping,
    node,
    of_type,
    outputs,
    outputs_of,
)


@attrs.define
class Tally:
    total: int = 0


def spreading():
    """Sends each item of its input."""

    async def spread(items, context):
        for item in items:
            await context.send_message(item)

    return node("spread", spread)


class Upper(Executor[str, str]):
    async def handle(self, message, context):
        return message.upper()


class Several(Executor):
    @message_handler
    async def on_number(self, message: int, context: WorkflowContext) -> str:
        return "number"

    @message_handler(yield_=[str])
    async def on_text(self, message: str, context: WorkflowContext) -> None:
        await context.yield_output("text")


class WithCatchAll(Several):
    def configure_protocol(self, protocol_builder):
        super().configure_protocol(protocol_builder).route_builder.add_catch_all(self.on_other)
        return protocol_builder

    async def on_other(self, message, context) -> bytes:
        return b"other"


async def test_a_result_is_sent_on_and_yielded(deploy):
    def build():
        return line(Upper("upper"), mapping("twice", lambda text: text * 2)).with_output_from("upper").build()

    assert await outputs_of(deploy, build, "a") == ["A", "AA"]


@pytest.mark.parametrize(("option", "expected"), [("send_message", ["A"]), ("yield_output", ["AA"])])
async def test_options_keep_a_result_from_being_sent_or_yielded(deploy, option, expected):
    def build():
        upper = bind_executor(
            lambda id: Upper(id, ExecutorOptions(**{f"auto_{option}_handler_result_object": False})), "upper"
        )
        return line(upper, mapping("twice", lambda text: text * 2)).with_output_from(upper).build()

    assert await outputs_of(deploy, build, "a") == expected


async def test_messages_go_to_their_handlers_in_order_and_a_catch_alls_result_is_sent(deploy):
    def build():
        return line(spreading(), WithCatchAll("several"), mapping("last")).with_output_from("several").build()

    assert await outputs_of(deploy, build, [1, "a", 1.5]) == ["number", "text", b"other", "number", b"other"]
    assert bytes in WithCatchAll("several").describe_protocol().sends


@pytest.mark.parametrize(("call", "decorator"), [("send_message", "sends_message"), ("yield_output", "yields_output")])
async def test_an_undeclared_type_fails_the_run_and_names_the_decorator(deploy, call, decorator):
    class Careless(Executor[int]):
        async def handle(self, message, context):
            await getattr(context, call)(1.5)

    events = await events_of(deploy, lambda: line(Careless("careless")).build(), 1)
    assert f"Add @{decorator}(float) to Careless" in failure(events)


async def test_a_plain_function_runs_in_a_thread_and_an_async_one_on_the_loop():
    @sends_message(list)
    async def on_loop(message: int, context: WorkflowContext) -> None:
        await context.send_message([threading.get_ident()])

    def in_thread(threads: list) -> list:
        return [*threads, threading.get_ident()]

    workflow = line(bind_as_executor(on_loop, "loop"), bind_as_executor(in_thread, "thread")).build()
    ((first, second),) = outputs((await InProcessExecution.run(workflow, 1)).outgoing_events)
    assert first == threading.get_ident() != second


class Summing(StatefulExecutor[Tally, int, int]):
    async def handle(self, message, context):
        async def add(tally, context):
            return Tally(tally.total + message)

        await self.invoke_with_state(add, context)
        return (await self.read_state(context)).total


async def test_a_stateful_executor_keeps_its_state_under_the_key_and_scope_that_it_is_given(deploy):
    async def read(message, context):
        return (await context.read_state("sum", "books", as_type=Tally)).total

    def build():
        summing = Summing("sum", Tally, StatefulExecutorOptions(state_key="sum", scope_name="books"))
        return line(spreading(), summing, node("read", read)).with_output_from(summing).build()

    assert await outputs_of(deploy, build, [1, 2]) == [1, 3, 3, 3]


def add(total: int | None, message: int) -> int:
    return (total or 0) + message


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [
        (add, [1, 3]),
        (StreamingAggregators.first(), [1, 1]),
        (StreamingAggregators.last(str), ["1", "2"]),
        (StreamingAggregators.union(), [[1], [1, 2]]),
    ],
)
async def test_an_aggregator_folds_each_message_in(deploy, aggregator, expected):
    def build():
        return line(spreading(), bind_as_executor(aggregator, "fold")).build()

    assert await outputs_of(deploy, build, [1, 2]) == expected


@yields_output(str)
class Hooked(Executor[int]):
    def __init__(self, calls):
        super().__init__("hooked")
        self.calls = calls

    async def handle(self, message, context):
        self.calls.append(message)
        assert message

    async def aclose(self):
        self.calls.append("aclose")

    def reset(self):
        self.calls.append("reset")

    async def initialize(self, context):
        self.calls.append("initialize")

    async def on_message_delivery_starting(self, context):
        self.calls.append("starting")

    async def on_message_delivery_finished(self, context):
        self.calls.append("finished")

    async def on_checkpointing(self, context):
        self.calls.append("saving")

    async def on_checkpoint_restored(self, context):
        self.calls.append("restored")


async def test_hooks_run_once_each_in_their_order():
    calls = []
    workflow = line(Hooked(calls)).build()
    async with await InProcessExecution.run(workflow, 1, CheckpointManager.create_in_memory()) as run:
        assert calls[0] == "initialize"
        assert calls[-4:] == ["starting", 1, "finished", "saving"]
        calls.clear()
        await run.resume(2, 3)
        await run.restore(run.checkpoints[0])
        await run.resume(0)
        await run.aclose()
    assert calls == ["starting", 2, 3, "finished", "saving", "restored", "starting", 0, "finished", "aclose", "reset"]


async def test_checkpoint_hooks_and_saved_fields_carry_attributes_to_a_rebuilt_graph(deploy):
    class Both(Countdown):
        saved_fields = ("calls",)
        calls = by_hook = 0

        async def handle(self, message, context):
            self.calls, self.by_hook = self.calls + 1, self.by_hook + 10
            self.seen.append(message)
            await context.yield_output([*self.seen, self.calls, self.by_hook])

        async def on_checkpointing(self, context):
            await context.queue_state_update("by_hook", self.by_hook)

        async def on_checkpoint_restored(self, context):
            self.by_hook = await context.read_state("by_hook")

    def build():
        return line(Both()).build()

    async with deploy(build) as environment:
        async with await environment.run(build(), 7) as run:
            checkpoint = run.last_checkpoint
        async with await environment.resume(build(), checkpoint) as run:
            await run.resume(8)
            assert outputs(run.outgoing_events) == [[7, 8, 2, 20]]


async def test_a_saved_field_that_does_not_exist_is_named(deploy):
    class Typo(Upper):
        saved_fields = ("missing",)

    assert "'missing' in saved_fields" in failure(await events_of(deploy, lambda: line(Typo("typo")).build(), "a"))


async def test_a_context_is_useless_after_its_delivery():
    kept = []

    async def keep(message, context):
        kept.append(context)

    await InProcessExecution.run(line(node("keep", keep)).build(), 1)
    (context,) = kept
    for call in (context.send_message, context.yield_output, context.add_event, context.read_state):
        with pytest.raises(RunStateError, match="after its delivery"):
            await call("late")


async def test_factories_serve_fifty_concurrent_runs_that_share_nothing():
    async def make(id, session_id):
        await anyio.lowlevel.checkpoint()
        return Countdown()

    binding = bind_executor(make, "countdown")
    workflow = WorkflowBuilder(binding).add_edge(binding, binding).with_output_from(binding).build()
    results = {}

    async def run_from(number):
        async with await InProcessExecution.concurrent.run(workflow, number) as run:
            (results[number],) = outputs(run.outgoing_events)

    async with anyio.create_task_group() as group:
        for number in range(50):
            group.start_soon(run_from, number)
    assert results == {number: list(range(number, -1, -1)) for number in range(50)}


async def test_a_factory_gets_its_options_and_the_session_id():
    def make(config, session_id):
        return mapping(config.id, lambda _: (config.options, session_id))

    run = await InProcessExecution.run(line(bind_executor(make, "made", "option")).build(), 1, session_id="session")
    assert outputs(run.outgoing_events) == [("option", "session")]


async def test_a_factory_must_return_an_executor_with_its_id():
    with pytest.raises(ProtocolError, match="must return an executor with that id"):
        await InProcessExecution.run(line(bind_executor(lambda: Upper("other"), "made")).build(), "a")


async def test_instances_serve_one_run_at_a_time():
    workflow = asking()
    with pytest.raises(WorkflowOwnershipError, match="not safe for concurrent runs: 'done'"):
        await InProcessExecution.concurrent.run(workflow, "q")
    async with await InProcessExecution.run(workflow, "q"):
        with pytest.raises(WorkflowOwnershipError, match="owned by another run"):
            await InProcessExecution.run(workflow, "q")
    async with await InProcessExecution.run(workflow, "q") as run:
        assert len(run.pending_requests) == 1


class Resetting(Countdown):
    async def reset(self):
        self.seen = []


async def test_a_reset_lets_a_workflow_run_again_unless_only_some_executors_have_one():
    workflow = line(Resetting()).build()
    for _ in range(2):
        async with await InProcessExecution.run(workflow, 0) as run:
            assert outputs(run.outgoing_events) == [[0]]
    workflow = line(mapping("plain"), Resetting()).build()
    async with await InProcessExecution.run(workflow, 0) as run:
        assert len(of_type(run.outgoing_events, ExecutorCompletedEvent)) == 2
    with pytest.raises(WorkflowOwnershipError, match="could not be reset: 'plain'"):
        await InProcessExecution.run(workflow, 0)


async def async_fold(total, message): ...


@pytest.mark.parametrize(
    ("mistake", "error", "complaint"),
    [
        (lambda: Upper(""), ConfigurationError, "non-empty string"),
        (lambda: Upper("x" * 2000), ConfigurationError, "1024 characters"),
        (lambda: Upper("upper", {"timeout": 1}), ConfigurationError, "must be ExecutorOptions"),
        (lambda: bind_as_executor(lambda: 1, "f"), ProtocolError, r"function of \(message\)"),
        (lambda: bind_as_executor(line(Upper("u")).build(), "f"), ProtocolError, "its own bind_as_executor"),
        (lambda: AggregatingExecutor("f", async_fold), ProtocolError, "plain function"),
        (lambda: bind_executor(lambda: Upper("upper")), WorkflowValidationError, "needs an id"),
        (lambda: sends_message(3), ProtocolError, "cannot be checked"),
        (lambda: type("Typo", (Upper,), {"saved_fields": "name"}), ProtocolError, "Add a comma"),
    ],
)
def test_a_mistake_in_an_executor_is_named(mistake, error, complaint):
    with pytest.raises(error, match=complaint):
        mistake()


async def test_a_stateful_executor_keeps_its_state_when_its_class_is_renamed():
    class Old(StatefulExecutor[int, int, int]):
        async def handle(self, message, context):
            await self.queue_state_update(await self.read_state(context) + message, context)
            return await self.read_state(context)

    class New(Old):
        pass

    def build(kind):
        return line(bind_executor(lambda: kind("sum", int), "sum")).build()

    manager = CheckpointManager.create_in_memory()
    async with await InProcessExecution.run(build(Old), 100, manager) as run:
        checkpoint = run.last_checkpoint
    async with await InProcessExecution.resume(build(New), checkpoint, manager) as run:
        await run.resume(1)
        assert outputs(run.outgoing_events) == [101]
