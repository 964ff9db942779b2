"""An expense claim from its lines to its payment: a map, reminders, deadlines, retries and compensation.

    python claims.py sqlite:///runs.db

It plays a month in a moment, on a clock that it moves itself. Without `clock=` the same workflow waits for real.
"""

import argparse
from datetime import UTC, datetime, timedelta

import anyio
import attrs

from agent_workflows import (
    ExecutionEnvironment,
    Executor,
    ExecutorFailure,
    ExecutorOptions,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    bind_as_executor,
    bind_map,
    message_handler,
    open_environment,
    sends_message,
    yields_output,
)
from agent_workflows.testing import ManualClock

DAY = timedelta(days=1)
LIMITS = {"meal": 40, "hotel": 150, "train": 300}


@attrs.frozen
class Line:
    kind: str
    amount: int


@attrs.frozen
class Claim:
    employee: str
    lines: list[Line]


@attrs.frozen
class Payment:
    employee: str
    amount: int


@attrs.frozen
class Reminder:
    approver: str


@attrs.define
class Bank:
    """Stands for a bank, which acts once for each key. Money is reserved, and then paid or released."""

    closed_accounts: set[str] = attrs.Factory(set)
    loses_replies: bool = False
    reserved: dict[str, Payment] = attrs.Factory(dict)
    paid: dict[str, Payment] = attrs.Factory(dict)

    async def reserve(self, claim_id: str, payment: Payment) -> None:
        self.reserved[claim_id] = payment

    async def release(self, claim_id: str) -> None:
        self.reserved.pop(claim_id, None)

    async def pay(self, claim_id: str, key: str) -> None:
        if key not in self.paid:
            if self.reserved[claim_id].employee in self.closed_accounts:
                raise PermissionError("the account is closed")
            self.paid[key] = self.reserved.pop(claim_id)
        if self.loses_replies:
            raise ConnectionError("the bank did not reply")

    async def has_paid(self, key: str) -> bool:
        return key in self.paid


class Mail:
    async def send(self, now: datetime, to: str, text: str) -> None:
        print(f"{now:%b %d}, to the {to}: {text}")


async def intake(claim: Claim, context: WorkflowContext) -> list[Line]:
    await context.queue_state_update("employee", claim.employee, "claim")
    return claim.lines


async def check_line(line: Line) -> int:
    """Runs for many lines at once. A line that has been checked is not checked again after a crash."""
    return min(line.amount, LIMITS.get(line.kind, 0))


async def total(allowed: list[int], context: WorkflowContext) -> Payment:
    return Payment(await context.read_state("employee", "claim"), sum(allowed))


@sends_message(Payment)
@yields_output(str)
class Desk(Executor):
    """Gets a decision from the manager, or else from the director, and reminds whoever has the claim every day."""

    saved_fields = ("_payment",)
    _payment: Payment | None = None

    @message_handler
    async def open(self, payment: Payment, context: WorkflowContext) -> None:
        self._payment = payment
        await self._ask("manager", context)

    @message_handler
    async def remind(self, reminder: Reminder, context: WorkflowContext) -> None:
        await context.get_service(Mail).send(context.now(), reminder.approver, f"{context.session_id} waits for you.")
        await context.set_timer("reminder", reminder, DAY)

    @message_handler
    async def escalate(self, timed_out: RequestTimedOut, context: WorkflowContext) -> None:
        if timed_out.request.port_info.port_id == "manager":
            await self._ask("director", context)
        else:
            await context.cancel_timer("reminder")
            await context.yield_output("Nobody decided in time.")

    @message_handler
    async def decide(self, approved: bool, context: WorkflowContext) -> None:
        await context.cancel_timer("reminder")
        await (context.send_message(self._payment, "reserve") if approved else context.yield_output("Refused."))

    async def _ask(self, approver: str, context: WorkflowContext) -> None:
        await context.send_message(self._payment, approver)
        await context.set_timer("reminder", Reminder(approver), DAY)  # replaces the last approver's


async def reserve(payment: Payment, context: WorkflowContext) -> Payment:
    await context.get_service(Bank).reserve(context.session_id, payment)
    return payment


async def pay(payment: Payment, context: WorkflowContext) -> str:
    await context.get_service(Bank).pay(context.session_id, context.idempotency_key)
    return f"Paid {payment.amount} to {payment.employee}."


async def release(failure: ExecutorFailure, context: WorkflowContext) -> str:
    bank = context.get_service(Bank)
    # A failure does not prove that nothing happened: perhaps only the reply was lost.
    if await bank.has_paid(failure.idempotency_key):
        return f"Paid {failure.input.amount} to {failure.input.employee}, though {failure.error.message}."
    await bank.release(context.session_id)
    return f"Released {failure.input.amount}, because {failure.error.message}."


def build_workflow() -> Workflow:
    first, desk = bind_as_executor(intake, "intake"), Desk("desk")
    checks = bind_map(bind_as_executor(check_line, "check"), "checks", max_concurrency=20)
    manager = RequestPort.create(Payment, bool, "manager", timeout=timedelta(days=3))
    director = RequestPort.create(Payment, bool, "director", timeout=timedelta(days=27))
    patiently = ExecutorOptions(retry=RetryPolicy(3, initial_delay=0.01, retry_on=(ConnectionError,)))
    settle, undo = bind_as_executor(pay, "pay", patiently), bind_as_executor(release, "release")
    return (
        WorkflowBuilder(first)
        .with_name("claim")
        .add_chain(first, [checks, bind_as_executor(total, "total"), desk])
        .add_fan_out_edge(desk, [manager, director])
        .add_edge(manager, desk)
        .add_edge(director, desk)
        .add_chain(desk, [bind_as_executor(reserve, "reserve"), settle])
        .add_failure_edge(settle, undo)
        .with_output_from(desk, settle, undo)
        .build()
    )


async def play(
    environment: ExecutionEnvironment, clock: ManualClock, claim_id: str, claim: Claim, wait: timedelta, approved: bool
) -> str:
    """File a claim, let time pass, and decide if it is still open. Returns how it ended."""
    async with await environment.run_streaming(build_workflow(), claim, claim_id) as run:
        events = [event async for event in run.watch_stream(block_on_pending_request=False)]
        await clock.advance(wait)
        events += [event async for event in run.watch_stream(block_on_pending_request=False)]
        for request in run.pending_requests:
            await run.send_response(request.create_response(approved))
        events += [event async for event in run.watch_stream()]
    (ending,) = [event.data for event in events if isinstance(event, WorkflowOutputEvent | WorkflowErrorEvent)]
    return str(ending)


async def main(url: str) -> None:
    clock, bank = ManualClock(datetime(2030, 3, 1, tzinfo=UTC)), Bank(closed_accounts={"employee-b"})
    lines = [Line("train", 120), Line("hotel", 180), Line("minibar", 25)]
    services = {Bank: bank, Mail: Mail()}
    async with open_environment(url, [build_workflow], clock=clock, services=services) as environment:
        print(await play(environment, clock, "claim-1", Claim("employee-a", lines), 5 * DAY, approved=True))
        print(await play(environment, clock, "claim-2", Claim("employee-b", lines), 1 * DAY, approved=True))
        print(await play(environment, clock, "claim-3", Claim("employee-c", lines), 31 * DAY, approved=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the environment")
    parser.add_argument("--trio", action="store_true")
    parsed = parser.parse_args()
    anyio.run(main, parsed.url, backend="trio" if parsed.trio else "asyncio")
