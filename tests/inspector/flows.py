"""Workflows that give the inspector something to show."""

import enum
from decimal import Decimal
from typing import Annotated

import anyio
import attrs
from pydantic import Field

from agent_workflows import Executor, RequestPort, WorkflowBuilder, WorkflowContext, sends_message, yields_output
from agent_workflows.agents import (
    AgentResponseUpdate,
    AgentWorkflowBuilder,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatRole,
)
from agent_workflows.testing import ScriptedChatClient


class Echo(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        await context.queue_state_update("seen", message)
        return message


class Bank:
    """Lets a test hold a handler, or make it fail."""

    def __init__(self, down=False):
        self.down, self.held, self.calls = down, None, []

    def build(self):
        bank = self

        class Call(Executor[str, str]):
            async def handle(self, message: str, context: WorkflowContext) -> str:
                bank.calls.append(self.id)
                if self.id == "Charge" and bank.held is not None:
                    await bank.held.wait()
                if self.id == "Charge" and bank.down:
                    raise ConnectionError(f"The bank is down for {message}")
                return f"{self.id} done"

        order, charge, reserve = Echo("Order"), Call("Charge"), Call("Reserve")
        builder = WorkflowBuilder(order).with_name("Checkout").add_fan_out_edge(order, [charge, reserve])
        return builder.with_output_from(charge).build()

    async def hold(self):
        self.held = anyio.Event()


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@attrs.frozen
class Transfer:
    account: int
    amount: Decimal
    speed: Speed
    urgent: bool
    tags: list[str]
    note: str | None = None


class Keep(Executor[Transfer, str]):
    async def handle(self, message: Transfer, context: WorkflowContext) -> str:
        await context.queue_state_update("transfer", message)
        return repr(message)


def transfer():
    port, keep = RequestPort.create(str, Transfer, "Details"), Keep("Keep")
    return WorkflowBuilder(port).with_name("Transfer").add_edge(port, keep).with_output_from(keep).build()


def interview(name="Interview", asker="Ask"):
    """Each answer becomes the next question."""
    ask, port = Echo(asker), RequestPort.create(str, str, "Person")
    return WorkflowBuilder(ask).with_name(name).add_edge(ask, port, label=name).add_edge(port, ask).build()


def nested():
    inner = interview().bind_as_executor("In/ner")
    start = Echo("Outer")
    return WorkflowBuilder(start).with_name("Nested").add_edge(start, inner).build()


def two_questions():
    ask, ports = Echo("Ask"), [RequestPort.create(str, str, id) for id in ("First", "Second")]
    return WorkflowBuilder(ask).with_name("Two").add_fan_out_edge(ask, ports).build()


class Halt(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        await context.request_halt()
        return message


def halting():
    halt = Halt("Halt")
    return WorkflowBuilder(halt).with_name("Halting").add_edge(halt, Echo("After")).build()


class Count(Executor[int, int]):
    async def handle(self, message: int, context: WorkflowContext) -> int:
        await context.queue_state_update("left", message - 1)
        return message - 1


def countdown():
    """Takes as many supersteps as its input says."""
    count = Count("Count")
    return WorkflowBuilder(count).with_name("Countdown").add_edge(count, count, condition=lambda left: left > 0).build()


def pipeline(size=50):
    """Stages of ten executors: a fan-out, a barrier, and a way back. The last executor is a port."""
    stages = [[Echo(f"{role}_{n}") for role in ("Plan", "Merge", "Review")] for n in range(size // 10)]
    builder = WorkflowBuilder(stages[0][0]).with_name(f"Pipeline{size}")
    for n, (plan, merge, review) in enumerate(stages):
        last = n == len(stages) - 1
        workers = [Echo(f"Worker_{n}_{each}") for each in range(6 if last else 7)]
        builder.add_fan_out_edge(plan, workers).add_fan_in_barrier_edge(workers, merge)
        builder.add_edge(merge, review, condition=lambda text: text == "pass").add_edge(
            review, plan, condition=lambda text: False, label="redo"
        )
        builder.add_edge(plan, RequestPort.create(str, str, "SignOff") if last else stages[n + 1][0])
    return builder.build()


def paying_agent(paid):
    def pay(amount: int) -> str:
        """Pay a bill."""
        paid.append(amount)
        return "paid"

    def reply(prompt):
        return ScriptedChatClient.call("pay", {"amount": 900}) if len(prompt) == 1 else "done"

    def build():
        tools = [ApprovalRequiredAIFunction(AIFunctionFactory.create(pay))]
        return AgentWorkflowBuilder.build_sequential(ScriptedChatClient(reply).as_ai_agent(name="clerk", tools=tools))

    return build


class Pay(Executor[bool, str]):
    async def handle(self, approved: bool, context: WorkflowContext) -> str:
        return "Paid" if approved else "Rejected"


def approval():
    port, pay = RequestPort.create(str, bool, "Approver"), Pay("Pay")
    return WorkflowBuilder(port).with_name("Approval").add_edge(port, pay).with_output_from(pay).build()


class Chatter(Executor[str]):
    async def handle(self, message: str, context: WorkflowContext) -> None:
        while True:
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, "and "))
            await anyio.sleep(0.01)


def question_beside_a_stream():
    ask, port = Echo("Ask"), RequestPort.create(str, str, "Person")
    return WorkflowBuilder(ask).with_name("Busy").add_fan_out_edge(ask, [port, Chatter("Chatter")]).build()


MARKUP = '<img src="x"><b>&amp;'


def refunds():
    def find_order(order: str) -> str:
        return f"{order}: 2 teapots, 90.00, arrived broken {MARKUP}"

    def refund(amount: int) -> str:
        return "refunded"

    call = ScriptedChatClient.call
    replies = {
        1: ["Let me look that up.", call("find_order", {"order": "A-1047"})],
        3: [f"They arrived broken, so I will refund them. {MARKUP}", call("refund", {"amount": 90})],
        5: "You have your money back.",
    }
    client = ScriptedChatClient(lambda prompt: replies[len(prompt)])
    clerk = client.as_ai_agent(name="clerk", tools=[find_order, ApprovalRequiredAIFunction(refund)])
    return AgentWorkflowBuilder.build_sequential(clerk)


@attrs.frozen
class Payee:
    name: str
    share: Annotated[int, Field(gt=0, le=100)]


@attrs.frozen
class Payout:
    payee: Payee
    reference: str


def payout():
    return WorkflowBuilder(RequestPort.create(str, Payout, "Payout")).build()


LONG_TEXT = "All is well. " * 400 + "The end."


@sends_message(int)
@yields_output(str)
class Report(Executor[int]):
    async def handle(self, lines: int, context: WorkflowContext) -> None:
        await context.yield_output(LONG_TEXT if lines == 40 else f"line {lines} {MARKUP}")
        if lines > 1:
            await context.send_message(lines - 1)


def report():
    writer = Report("Report")
    return WorkflowBuilder(writer).add_edge(writer, writer).with_output_from(writer).build()


class Broken(Executor[str, str]):
    async def handle(self, message: str, context: WorkflowContext) -> str:
        raise ConnectionError(f"{self.id} is down")


def two_of_three_fail():
    order = Echo("Order")
    return WorkflowBuilder(order).add_fan_out_edge(order, [Broken("Bank"), Echo("Stock"), Broken("Mail")]).build()


def stranded():
    claim, legal, medical = Echo("Claim"), Echo("Legal"), Echo("Medical")
    builder = WorkflowBuilder(claim).add_edge(claim, legal).add_edge(claim, medical, condition=lambda text: False)
    return builder.add_fan_in_barrier_edge([legal, medical], Echo("Decide")).build()
