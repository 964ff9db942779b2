"""`add_failure_edge`: a failure as a message."""

import anyio
import pytest

from agent_workflows import (
    CheckpointError,
    ConfigurationError,
    Executor,
    ExecutorFailedEvent,
    ExecutorFailure,
    ExecutorOptions,
    ProtocolError,
    RemoteError,
    RequestClosedError,
    RequestPort,
    RetryPolicy,
    RunStatus,
    WorkflowBuilder,
    WorkflowValidationError,
    bind_as_executor,
    bind_executor,
    bind_map,
)
from agent_workflows.agents import TurnToken
from agent_workflows.testing import ScriptedChatClient
from tests.engine.parts import failure, fork, line, mapping, node, of_type, outputs
from tests.environments import DURABLE
from tests.sessions.parts import DAY

ERRORS = {each.__name__: each for each in (KeyError, IndexError, OSError)}
NEVER_ROUTED = {each.__name__: each for each in (ProtocolError, ConfigurationError, CheckpointError)}


async def throw(name, context):
    raise (ERRORS | NEVER_ROUTED)[name]("on purpose")


def guarded(source, builder=None):
    """Yields the failures of `source`, each in a tuple, which may be tested for truth."""
    release = mapping("release", lambda failed: (failed,), ExecutorFailure)
    return (builder or line(source)).add_failure_edge(source, release).with_output_from(release)


async def test_a_failure_is_sent_once_its_retries_are_used_up(stage):
    attempts = []

    async def pay(amount, context):
        attempts.append((context.attempt, context.idempotency_key))
        raise ConnectionError("no reply")

    options = ExecutorOptions(retry=RetryPolicy(3, initial_delay=0))
    async with stage.start(lambda: guarded(node("pay", pay, options)), 40) as session:
        ((failed,),) = session.outputs
        assert await session.run.get_status() is RunStatus.IDLE
    assert (failed.executor_id, failed.input, failed.attempts) == ("pay", 40, 3)
    assert attempts == [(number, failed.idempotency_key) for number in (1, 2, 3)]
    assert (type(failed.error), failed.error.type_name, failed.error.message) == (
        RemoteError,
        "ConnectionError",
        "no reply",
    )
    assert [event.handled for event in of_type(session.events, ExecutorFailedEvent)] == [True]
    with pytest.raises(TypeError):
        bool(failed)


async def test_a_handlers_timeout_is_routed(stage):
    async def hang(message, context):
        await anyio.sleep_forever()

    ((failed,),) = await stage.outputs(lambda: guarded(node("pay", hang, ExecutorOptions(timeout=0.01))), 40)
    assert failed.error.type_name == "ExecutorTimeoutError"


async def test_the_first_edge_that_matches_wins_and_with_none_the_run_fails(stage):
    def builder():
        source = node("source", throw)
        first, second = (mapping(id, lambda failed, id=id: id, ExecutorFailure) for id in ("first", "second"))
        edges = WorkflowBuilder(source).add_failure_edge(source, first, (KeyError, ValueError))
        return edges.add_failure_edge(source, second, exceptions=LookupError).with_output_from(first, second)

    async with stage.start(builder, "KeyError") as session:
        await session.send("IndexError")
        assert session.outputs == ["first", "second"]
        await session.send("OSError")
        assert failure(session.events) == "OSError: on purpose"
        assert [event.handled for event in of_type(session.events, ExecutorFailedEvent)][:3] == [True, True, False]


@pytest.mark.parametrize("name", NEVER_ROUTED)
async def test_a_mistake_in_the_program_is_never_routed(stage, name):
    assert failure(await stage.events(lambda: guarded(node("source", throw)), name)) == f"{name}: on purpose"


async def test_a_state_conflict_is_never_routed(stage):
    async def write(message, context):
        await context.queue_state_update("key", message, "shared")

    def builder():
        return guarded(fork(node("a", write), node("b", write)).build().bind_as_executor("writers"))

    assert failure(await stage.events(builder, "go")).startswith("StateConflictError")


async def test_a_cancellation_is_never_routed(stage):
    began = anyio.Event()

    async def hang(message, context):
        if message == "hang":
            began.set()
            await anyio.sleep_forever()

    async with stage.start(lambda: guarded(node("source", hang)), "go") as session:
        async with anyio.create_task_group() as group:
            group.start_soon(session.send, "hang")
            await began.wait()
            await session.run.cancel_run()
        assert (session.outputs, of_type(session.events, ExecutorFailedEvent)) == ([], [])


class Busy(Executor):
    """Does all that a handler can for each message, and then fails for "bad"."""

    saved_fields = ("seen",)
    seen = ""

    def configure_protocol(self, protocol_builder):
        self._port = protocol_builder.route_builder.add_port_handler(str, bool, "own", self.on_answer)
        protocol_builder.route_builder.add_handler(str, self.work)
        return protocol_builder.sends_message(str).yields_output(str)

    async def work(self, name, context):
        self.seen += name
        (await context.read_or_init_state("names", list, "shared")).append(name)
        await context.send_message(f"sent {name}")
        await context.yield_output(f"{self.seen} {await context.read_state('names', 'shared')}")
        await self._port.post_request(name, context)
        await context.set_timer(name, name, DAY)
        if name == "bad":
            await context.cancel_timer("a")
            await context.withdraw_requests("own")
            raise LookupError

    async def on_answer(self, answer, context):
        pass


async def test_all_that_the_failed_message_did_is_dropped_and_the_rest_of_the_step_commits(stage):
    async def spread(names, context):
        for name in names:
            await context.send_message(name)

    def builder():
        first, busy, sibling, after = node("first", spread), Busy("busy"), mapping("sibling"), mapping("after")
        edges = WorkflowBuilder(first).add_fan_out_edge(first, [busy, sibling]).add_edge(busy, after)
        return guarded(busy, edges.with_output_from(busy, sibling, after))

    async with stage.start(builder, ["a", "bad", "c"]) as session:
        texts = sorted(each for each in session.outputs if isinstance(each, str))
        assert texts == ["a", "a ['a']", "ac ['a', 'c']", "bad", "c", "sent a", "sent c"]
        assert [each[0].input for each in session.outputs if isinstance(each, tuple)] == ["bad"]
        assert session.questions == [timer.key for timer in session.run.pending_timers] == ["a", "c"]


def test_a_target_that_does_not_name_the_failure_is_refused_at_build():
    source = node("source", throw)
    for target in (
        mapping("anything"),
        bind_as_executor(lambda message: None, "untyped"),
        RequestPort("p", object, int),
    ):
        with pytest.raises(WorkflowValidationError, match="ExecutorFailure"):
            WorkflowBuilder(source).add_failure_edge(source, target).build()


async def test_a_failure_that_a_factorys_executor_cannot_take_fails_the_run(stage):
    def builder():
        source, target = node("source", throw), bind_executor(lambda id: mapping(id), "anything")
        return WorkflowBuilder(source).add_failure_edge(source, target).with_output_from(target)

    events = await stage.events(builder, "KeyError")
    assert "ExecutorFailure" in failure(events)
    assert outputs(events) == []


async def test_a_failure_edge_carries_no_result_and_a_plain_edge_no_failure(stage):
    async def pay(name, context):
        return await throw(name, context) if name in ERRORS else name

    def builder():
        source = node("source", pay)
        plain, release = (mapping(id, lambda _, id=id: id, ExecutorFailure | str) for id in ("plain", "release"))
        return line(source, plain).add_failure_edge(source, release).with_output_from(release)

    async with stage.start(builder, "fine") as session:
        await session.send("KeyError")
        assert session.outputs == ["plain", "release"]


async def test_an_agent_may_be_the_source(stage):
    def refuse(prompt):
        raise ConnectionError("overloaded")

    async with stage.start(lambda: guarded(ScriptedChatClient(refuse).as_ai_agent(name="writer")), "Write.") as session:
        if not session.outputs:
            await session.send(TurnToken())
        ((failed,),) = session.outputs
        assert failed.error.message == "overloaded"


async def test_a_maps_failure_has_every_items_result_or_failure(stage):
    async def divide(number: int) -> int:
        return 12 // number

    ((failed,),) = await stage.outputs(lambda: guarded(bind_map(bind_as_executor(divide, "item"), "map")), [1, 0, 2])
    first, second, third = failed.results
    assert (failed.executor_id, failed.input) == ("map", [1, 0, 2])
    assert (first, second.input, second.error.type_name, third) == (12, 0, "ZeroDivisionError", 6)


def guarded_child(during_failure=None):
    """For each input it counts, asks, sets a timer and half fills a barrier. "bad" fails it; "fill" fills it."""

    async def enter(name, context):
        if name == "bad":
            if during_failure:
                await during_failure()
            raise LookupError
        if name == "fill":
            return await context.send_message(name, "other half")
        count = await context.read_state("count", default=0) + 1
        await context.queue_state_update("count", count)
        await context.set_timer(name, "ring", DAY)
        for target in ("ask", "half"):
            await context.send_message(f"{name} {count}", target)
        return None

    first, halves, join = node("enter", enter), [mapping("half"), mapping("other half")], mapping("join")
    child = line(first, RequestPort.create(str, int, "ask"), mapping("done", accepts=int))
    child.add_fan_out_edge(first, halves).add_fan_in_barrier_edge(halves, join, collect=True).with_output_from(join)
    return guarded(child.build().bind_as_executor("inner"))


async def test_a_failed_sub_workflow_loses_all_that_waits_and_keeps_its_state(stage):
    async with stage.start(guarded_child, "a") as session:
        (request,) = session.run.pending_requests
        await session.send("bad")
        ((failed,),) = session.outputs
        assert (failed.executor_id.endswith("enter"), failed.input) == (True, "bad")
        assert (session.questions, session.run.pending_timers) == ([], [])
        with pytest.raises(RequestClosedError):
            await session.run.send_response(request.create_response(1))
        await session.send("fill")
        await session.send("b")
        assert (session.questions, session.outputs[1:]) == (["b 2"], [["fill", "b 2"]])


@pytest.mark.parametrize("deploy", ["off_thread", *DURABLE], indirect=True)
async def test_a_failed_sub_workflow_still_gets_an_answer_that_was_accepted(stage):
    async def answer():
        await session.run.send_response(session.run.pending_requests[0].create_response(7))

    async with stage.start(lambda: guarded_child(answer), "a") as session:
        await session.send("bad")
        assert 7 in session.outputs


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_attempts_count_from_one_again_after_retry(stage):
    attempts = []

    async def pay(message, context):
        attempts.append(context.attempt)
        raise ConnectionError

    options = ExecutorOptions(retry=RetryPolicy(2, initial_delay=0))
    async with stage.start(lambda: line(node("pay", pay, options)), 40) as session:
        await session.environment.retry("s")
        await session.watch()
    assert attempts == [1, 2, 1, 2]


def test_jitter_is_off_by_default():
    assert not RetryPolicy().jitter
