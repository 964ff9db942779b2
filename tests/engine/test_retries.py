import itertools

import anyio
import pytest
import trio.testing

from agent_workflows import (
    ConfigurationError,
    DeliveryRetriedEvent,
    Executor,
    ExecutorFailedEvent,
    ExecutorOptions,
    InProcessExecution,
    RetryPolicy,
    open_environment,
    sends_message,
    yields_output,
)
from tests.engine.parts import events_of, failure, line, mapping, node, of_type, outputs, requests, watch

RETRY = ExecutorOptions(retry=RetryPolicy(3, initial_delay=0))


@sends_message(str)
@yields_output(dict)
class Messy(Executor):
    """Does all that a handler can, and then calls `finish`."""

    saved_fields = ("field",)

    def __init__(self, options, finish):
        super().__init__("messy", options)
        self._finish = finish
        self.field, self.by_hook = [], []

    def configure_protocol(self, protocol_builder):
        routes = protocol_builder.route_builder
        port = routes.add_port_handler(str, str, "port", self.on_answer)
        routes.add_handler(str, lambda message, context: self.work(message, context, port))
        return protocol_builder

    async def on_answer(self, answer, context): ...

    async def work(self, message, context, port):
        own = await context.read_or_init_state("own", list)
        shared = await context.read_state("shared", "scope")
        for each in (self.field, self.by_hook, own, shared):
            each.append(message)
        await context.queue_state_update("count", await context.read_state("count", default=0) + 1)
        await context.send_message(message)
        await port.post_request(message, context, message)
        held = {"field": self.field, "hook": self.by_hook, "own": own, "shared": shared}
        await context.yield_output({k: "".join(v) for k, v in held.items()} | {"n": await context.read_state("count")})
        await self._finish()

    async def on_checkpointing(self, context):
        await context.queue_state_update("hook", self.by_hook)

    async def on_checkpoint_restored(self, context):
        self.by_hook = await context.read_state("hook")


def messy(options, finish):
    async def seed(messages, context):
        await context.read_or_init_state("shared", list, "scope")
        for message in messages:
            await context.send_message(message)

    return line(node("seed", seed), Messy(options, finish), mapping("after")).with_output_from("messy").build()


def held(text):
    return {"field": text, "hook": text, "own": text, "shared": text, "n": len(text)}


async def raise_error():
    raise ConnectionError("down")


def every_other(fail):
    calls = itertools.count()

    async def finish():
        if next(calls) % 2 == 0:
            await fail()

    return finish


@pytest.mark.parametrize(("fail", "timeout"), [(raise_error, None), (anyio.sleep_forever, 0.02)])
async def test_a_failed_attempt_leaves_nothing_behind(deploy, fail, timeout):
    finish = every_other(fail)

    def build():
        return messy(ExecutorOptions(retry=RETRY.retry, timeout=timeout), finish)

    async with deploy(build) as environment, await environment.run(build(), "ab") as run:
        await run.resume("c")
        events = run.outgoing_events
        assert [request.data for request in run.pending_requests] == ["a", "b", "c"]
    assert outputs(events) == [held("a"), held("ab"), "a", "b", held("abc"), "c"]
    assert [request.data for request in requests(events)] == ["a", "b", "c"]
    assert [event.attempt for event in of_type(events, DeliveryRetriedEvent)] == [2, 2, 2]
    assert of_type(events, ExecutorFailedEvent) == []


async def test_a_failed_attempt_leaves_nothing_behind_without_checkpoints():
    run = await InProcessExecution.run(messy(RETRY, every_other(raise_error)), "ab")
    assert outputs(run.outgoing_events) == [held("a"), held("ab"), "a", "b"]


async def test_when_the_attempts_run_out_the_run_fails_and_shows_no_output_or_request(deploy):
    events = await events_of(deploy, lambda: messy(RETRY, raise_error), "a")
    assert failure(events) == "ConnectionError: down"
    assert [event.attempt for event in of_type(events, DeliveryRetriedEvent)] == [2, 3]
    assert (outputs(events), requests(events), len(of_type(events, ExecutorFailedEvent))) == ([], [], 1)


async def test_only_the_listed_exceptions_are_retried(deploy):
    options = ExecutorOptions(retry=RetryPolicy(retry_on=KeyError))
    events = await events_of(deploy, lambda: messy(options, raise_error), "a")
    assert (failure(events), of_type(events, DeliveryRetriedEvent)) == ("ConnectionError: down", [])


async def test_a_timeout_fails_the_run_and_names_the_executor(deploy):
    events = await events_of(deploy, lambda: messy(ExecutorOptions(timeout=0.01), anyio.sleep_forever), "a")
    assert failure(events) == "ExecutorTimeoutError: Executor 'messy' took more than its timeout of 0.01 s."


def test_waits_grow_by_the_backoff_up_to_the_cap():
    times = []

    async def fail():
        times.append(anyio.current_time())
        raise ConnectionError

    options = ExecutorOptions(retry=RetryPolicy(5, initial_delay=1, backoff=3, max_delay=10))
    trio.run(InProcessExecution.run, messy(options, fail), "a", clock=trio.testing.MockClock(autojump_threshold=0))
    assert [later - earlier for earlier, later in itertools.pairwise(times)] == [1, 3, 9, 10]


async def test_an_idempotency_key_is_the_same_in_a_retry_and_differs_by_message_and_branch(deploy):
    keys = []

    async def pay(message, context):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError

    async def twice(message, context):
        await context.send_message(message)
        await context.send_message(message)

    def build():
        return line(node("twice", twice), node("pay", pay, RETRY)).build()

    async with deploy(build) as environment, await environment.run(build(), 1) as run:
        await run.restore(run.checkpoints[0])
        await run.resume()
    assert keys[0] == keys[1]
    assert (len(keys), len(set(keys))) == (5, 4)


@pytest.fixture
def in_process():
    return open_environment("memory:")


def paying(keys):
    async def pay(message, context):
        keys.append(context.idempotency_key)
        if message == "lost":
            raise ConnectionError

    return node("pay", pay)


async def test_a_step_that_is_taken_up_by_attaching_keeps_its_key(in_process):
    keys = []
    await in_process.run(line(mapping("first"), paying(keys)).build(), "lost", "session")
    async with await in_process.attach(line(mapping("first"), paying(keys)).build(), "session") as run:
        await watch(run)
    assert keys == [keys[0]] * 2


async def test_new_input_does_not_inherit_the_key_of_input_that_was_lost(in_process):
    keys = []
    async with await in_process.run(line(paying(keys)).build(), "first", "session") as run:
        await run.resume("lost")
    async with await in_process.attach(line(paying(keys)).build(), "session") as run:
        await run.try_send_message("another")
        await watch(run)
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: RetryPolicy(0),
        lambda: RetryPolicy(initial_delay=-1),
        lambda: RetryPolicy(backoff=0.5),
        lambda: RetryPolicy(retry_on=[3]),
        lambda: ExecutorOptions(timeout=0),
        lambda: ExecutorOptions(timeout=float("nan")),
        lambda: ExecutorOptions(retry=3),
    ],
)
def test_an_option_out_of_range_is_refused(mistake):
    with pytest.raises(ConfigurationError, match="must be"):
        mistake()
