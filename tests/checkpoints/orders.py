"""A workflow that pauses with every kind of table filled. The committed fixtures are its checkpoints.

It must stay as it is. `python -m tests.checkpoints.orders DIRECTORY` writes fixtures in the present format.
"""

import dataclasses
import datetime as dt
import decimal
import sys
from pathlib import Path

import anyio

from agent_workflows import (
    CheckpointManager,
    Executor,
    InProcessExecution,
    RequestPort,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    message_handler,
    yields_output,
)
from agent_workflows.stores import FileSystemCheckpointStore
from tests.checkpoints import values


@dataclasses.dataclass
class Order:
    amount: decimal.Decimal
    placed: dt.datetime


ORDER = Order(decimal.Decimal("12.50"), dt.datetime(2024, 5, 6, 7, 8, tzinfo=dt.UTC))
# One of each tag, written out so that it stays what the fixtures hold.
SAMPLES = [
    *(2**70, float("-inf"), "\ud800", "漢\0", b"\xff", (1,), {1}, frozenset("a"), {(1, 2): None}, bytearray(b"a"), 1j),
    *(range(3), values.fractions.Fraction(1, 3), values.uuid.UUID(int=7), dt.date.min, dt.time(1), dt.timedelta(1)),
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=values.zoneinfo.ZoneInfo("Europe/Berlin")),
    *(values.pathlib.PurePosixPath("a"), values.pathlib.PureWindowsPath("C:/a"), values.collections.deque([1], 2)),
    *(values.collections.OrderedDict(a=1), values.collections.Counter("a"), values.collections.defaultdict(list)),
    *(values.Colour.RED, values.Access(3), values.Pair(1), values.Data(1), values.Model(Item=1, more=2)),
    *(values.Plain(1), values.Tagged("t"), values.agents.ChatMessage("user", "hello")),
]


class Intake(Executor):
    @message_handler
    async def take(self, order: Order, context: WorkflowContext) -> str:
        await context.queue_state_update("order", order, "shop")
        await context.queue_state_update("samples", SAMPLES)
        await context.queue_state_update("progress", {"ratings": 0, "text": "." * 300}, "log")
        return "check"


class Clerk(Executor):
    saved_fields = ("answers",)

    def __init__(self):
        super().__init__("clerk")
        self.answers = []

    @message_handler
    async def note(self, answer: int, context: WorkflowContext) -> str | float:
        self.answers.append(answer)
        progress = await context.read_state("progress", "log")
        progress.update(ratings=len(self.answers), text=progress["text"] + "!")
        return "again" if len(self.answers) < 2 else sum(self.answers) / 2


class Total(Executor):
    @message_handler
    @yields_output(tuple)
    async def add_up(self, parts: list, context: WorkflowContext) -> None:
        await context.yield_output((sorted(map(str, parts)), await context.read_state("order", "shop")))


async def quick(message: str) -> str:
    return "quick"


async def verdict(approved: bool) -> bytes:
    return b"approved" if approved else b"refused"


def build():
    inner, judge = RequestPort.create(str, bool, "approve"), bind_as_executor(verdict, "judge")
    child = WorkflowBuilder(inner).add_edge(inner, judge).with_output_from(judge).with_max_supersteps(9).build()
    review, outer = child.bind_as_executor("review"), RequestPort.create(str, bool, "outer")
    intake, clerk, total, fast = Intake("intake"), Clerk(), Total("total"), bind_as_executor(quick, "quick")
    rate, mean = RequestPort.create(str, int, "rate"), bind_as_executor(average, "mean")
    return values.allow(
        WorkflowBuilder(intake)
        .add_fan_out_edge(intake, [fast, rate, review])
        .add_edge(review, outer)
        .add_edge(outer, review)
        .add_edge(rate, clerk)
        .add_edge(clerk, rate)
        .add_edge(clerk, mean)
        .add_edge(review, stamp := bind_as_executor(decode, "stamp"))
        .add_fan_in_barrier_edge([fast, mean, stamp], total, collect=True)
        .with_output_from(total)
    ).build()


async def average(mean: float) -> str:
    return f"mean {mean}"


async def decode(verdict: bytes) -> str:
    return verdict.decode()


async def pause(manager):
    """Run to the second pause: one rating is given, and another and the approval are pending."""
    environment = InProcessExecution.default.with_checkpointing(manager).for_owner("owner-a")
    async with await environment.run(build(), ORDER, "order-1") as run:
        [rating] = [each for each in run.pending_requests if each.port_info.port_id == "rate"]
        await run.resume(rating.create_response(3))
        return environment.checkpoint_manager, run


async def write_fixtures(directory):
    for name, create in [("msgpack", CheckpointManager.create), ("json", CheckpointManager.create_json)]:
        async with FileSystemCheckpointStore(Path(directory, name)) as store:
            await pause(create(store))


if __name__ == "__main__":
    from tests.checkpoints import orders

    anyio.run(orders.write_fixtures, sys.argv[1])
