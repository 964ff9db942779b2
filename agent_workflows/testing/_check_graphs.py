"""The workflows that `check_environment` runs."""

from collections.abc import Callable

import anyio

from agent_workflows import (
    Executor,
    ExecutorFailure,
    ExecutorOptions,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    bind_as_executor,
    bind_map,
    sends_message,
    yields_output,
)


class CheckedEvent(WorkflowEvent):
    pass


@sends_message(int)
@yields_output(str)
class _Countdown(Executor[int]):
    saved_fields = ("_turns",)

    def __init__(self) -> None:
        super().__init__("countdown")
        self._turns = 0

    async def handle(self, message: int, context: WorkflowContext) -> None:
        self._turns += 1
        seen = await context.read_or_init_state("seen", list[int])
        seen.append(message)
        if message:
            await context.send_message(message - 1)
        else:
            await context.yield_output(f"{seen} in {self._turns} turns")


def countdown() -> Workflow:
    executor = _Countdown()
    return WorkflowBuilder(executor).add_edge(executor, executor).with_output_from(executor).build()


def endless() -> Workflow:
    executor = _Countdown()
    return WorkflowBuilder(executor).add_edge(executor, executor).with_name("endless").with_max_supersteps(3).build()


async def _same(message: int) -> int:
    return message


async def _double(message: int) -> int:
    return 2 * message


async def _gather(message: list[int]) -> list[int]:
    return message


def branching() -> Workflow:
    start, even, odd = (bind_as_executor(_same, id) for id in ("switch", "even", "odd"))
    builder = WorkflowBuilder(start).with_output_from(even, odd)
    return builder.add_switch(start, lambda s: s.add_case(lambda n: n % 2 == 0, even).with_default(odd)).build()


def joining() -> Workflow:
    """A barrier between a short branch, and a sub-workflow that asks for a number and doubles it."""
    port, double = RequestPort.create(int, int, "ask"), bind_as_executor(_double, "double")
    child = WorkflowBuilder(port).add_edge(port, double).with_output_from(double).build().bind_as_executor("child")
    start, short, join = (
        bind_as_executor(_same, "fork"),
        bind_as_executor(_same, "short"),
        bind_as_executor(_gather, "join"),
    )
    builder = WorkflowBuilder(start).add_fan_out_edge(start, [short, child])
    return builder.add_fan_in_barrier_edge([short, child], join, collect=True).with_output_from(join).build()


async def _alarm(message: float | str, context: WorkflowContext) -> str | None:
    if isinstance(message, str):
        return message
    for key in ("first", "cancelled", "second"):
        await context.set_timer(key, key, message)
    await context.cancel_timer("cancelled")
    return None


def sleeping() -> Workflow:
    """Yields the keys of two timers, as many seconds after its input as that says."""
    alarm = bind_as_executor(_alarm, "alarm")
    return WorkflowBuilder(alarm).with_output_from(alarm).build()


async def _lapse(message: int | RequestTimedOut) -> str:
    return type(message).__name__


def hurrying() -> Workflow:
    port, lapse = RequestPort.create(int, int, "hurry", timeout=0.05), bind_as_executor(_lapse, "lapse")
    return WorkflowBuilder(port).add_edge(port, lapse).with_output_from(lapse).build()


async def _share(message: int) -> int:
    return 12 // message


async def _rescue(message: ExecutorFailure) -> list[object]:
    return [each.error.type_name if isinstance(each, ExecutorFailure) else each for each in message.results or ()]


def dividing() -> Workflow:
    """A map that divides 12 by each item, and a failure edge from it."""
    shares, rescue = bind_map(bind_as_executor(_share, "share"), "shares"), bind_as_executor(_rescue, "rescue")
    return WorkflowBuilder(shares).add_failure_edge(shares, rescue).with_output_from(shares, rescue).build()


def acting(name: str, act: Callable[[str, WorkflowContext], bool], options: ExecutorOptions | None = None) -> Workflow:
    """Its second step writes state, waits for ever if `act` says so, and yields how often it has written."""

    async def first(message: str, context: WorkflowContext) -> str:
        if message == "halt":
            await context.request_halt()
        return message

    async def second(message: str, context: WorkflowContext) -> int:
        writes: int = await context.read_state("writes", default=0) + 1
        await context.queue_state_update("writes", writes)
        await context.add_event(CheckedEvent(message))
        if act(message, context):
            await anyio.sleep_forever()
        return writes

    start, last = bind_as_executor(first, "first"), bind_as_executor(second, "second", options)
    return WorkflowBuilder(start).add_edge(start, last).with_output_from(last).with_name(name).build()


class Graphs:
    """`keys` holds the idempotency key of every attempt at the second step, by session."""

    def __init__(self) -> None:
        self.keys: dict[str, list[str]] = {}

    def factories(self) -> list[Callable[[], Workflow]]:
        return [countdown, endless, branching, joining, sleeping, hurrying, dividing, self.plain, self.guarded]

    def plain(self) -> Workflow:
        return acting("plain", self._act)

    def guarded(self) -> Workflow:
        return acting("guarded", self._act, ExecutorOptions(retry=RetryPolicy(2, initial_delay=0), timeout=0.5))

    def _act(self, message: str, context: WorkflowContext) -> bool:
        keys = self.keys.setdefault(context.session_id, [])
        keys.append(context.idempotency_key)
        if message == "fail once" and len(keys) == 1:
            raise ValueError("failed once")
        return message == "wait once" and len(keys) == 1
