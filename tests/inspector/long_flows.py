"""Workflows that wait for days: with attributes, timers, deadlines, maps, failure edges and a second version."""

from datetime import timedelta
from decimal import Decimal

import anyio
import attrs

from agent_workflows import (
    Executor,
    ExecutorFailure,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
    message_handler,
    sends_message,
)

DAY = timedelta(days=1)


@attrs.frozen
class Claim:
    customer: str
    amount: Decimal
    account: int = 9007199254740993


@sends_message(Claim)
class Desk(Executor):
    @message_handler
    async def open(self, claim: Claim, context: WorkflowContext) -> None:
        await context.set_attribute("customer", claim.customer)
        await context.queue_state_update("claim", claim, "case")
        await context.set_timer("reminder", f"Remind {claim.customer}", DAY)
        await context.send_message(claim)

    @message_handler
    async def remind(self, text: str, context: WorkflowContext) -> None:
        await context.set_timer("reminder", text, DAY)


async def pay(approved: bool, context: WorkflowContext) -> str:
    await context.cancel_timer("reminder")
    claim = await context.read_state("claim", "case")
    return f"Paid {claim.amount!r} to {claim.account}"


async def escalate(timed_out: RequestTimedOut) -> str:
    return "Escalated"


def claims(version=1):
    desk, manager = Desk("Desk"), RequestPort.create(Claim, bool, "Manager", timeout=3 * DAY)
    ends = [bind_as_executor(pay, "Pay" if version == 1 else "Settle"), bind_as_executor(escalate, "Escalate")]
    builder = WorkflowBuilder(desk).with_name("Claims").add_edge(desk, manager).add_fan_out_edge(manager, ends)
    if version == 2:
        builder.with_version(2).with_migration(1, renamed={"Pay": "Settle"})
    return builder.with_output_from(*ends).build()


def claims_2():
    return claims(2)


class Lines:
    """A map whose items wait for the test if they say "slow", and fail if they say "bad"."""

    gate = None

    def build(self):
        async def check(line: str) -> str:
            if line == "slow":
                await self.gate.wait()
            if line.startswith("bad"):
                raise ValueError(f"No receipt for {line}")
            return line

        async def refuse(failure: ExecutorFailure) -> str:
            return "Refused"

        lines, undo = bind_map(bind_as_executor(check, "Check"), "Lines"), bind_as_executor(refuse, "Refuse")
        return WorkflowBuilder(lines).add_failure_edge(lines, undo).with_output_from(undo).build()

    async def hold(self):
        self.gate = anyio.Event()


def signed_lines():
    async def check(line: str) -> str:
        if line.startswith("bad"):
            raise ValueError(f"No receipt for {line}")
        return line

    first = bind_as_executor(check, "Check")
    item = WorkflowBuilder(first).add_edge(first, RequestPort.create(str, bool, "Sign")).build()
    return WorkflowBuilder(bind_map(item, "Lines")).build()
