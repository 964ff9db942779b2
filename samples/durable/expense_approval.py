"""An expense that waits for its approver in one process, and is paid once by another.

    python expense_approval.py sqlite:///runs.db start trip-7 --amount 1500
    python expense_approval.py sqlite:///runs.db finish trip-7
    python expense_approval.py sqlite:///runs.db ledger

Kill either command at any moment and run `finish` again. EXPENSE_LEDGER names the ledger's file, and
EXPENSE_BANK_DELAY is how many seconds the bank takes to confirm a payment that it has already booked.
"""

import argparse
import contextlib
import os
import sqlite3
import sys
from decimal import Decimal

import anyio
import attrs

from agent_workflows import (
    ExecutionEnvironment,
    Executor,
    RequestInfoEvent,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowError,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    open_environment,
)
from agent_workflows.durable import DurableExecutionEnvironment


@attrs.frozen
class Expense:
    employee: str
    amount: Decimal
    purpose: str = "travel"


@attrs.frozen
class ApprovalRequest:
    employee: str
    amount: Decimal
    purpose: str


@attrs.frozen
class Approval:
    approved: bool
    comment: str = ""


class PaymentSentEvent(WorkflowEvent):
    """The bank has the order, and has yet to confirm it."""


def open_ledger() -> contextlib.closing[sqlite3.Connection]:
    ledger = sqlite3.connect(os.environ.get("EXPENSE_LEDGER", "ledger.db"), isolation_level=None)
    ledger.execute("CREATE TABLE IF NOT EXISTS payments (key TEXT PRIMARY KEY, employee TEXT, amount TEXT)")
    return contextlib.closing(ledger)


def book_payment(key: str, expense: Expense) -> None:
    """Stands for a bank, which ignores an order whose key it has seen."""
    with open_ledger() as ledger:
        ledger.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)", (key, expense.employee, str(expense.amount)))


def read_payments() -> list[tuple[str, str]]:
    with open_ledger() as ledger:
        return ledger.execute("SELECT employee, amount FROM payments ORDER BY rowid").fetchall()


class Submit(Executor[Expense, ApprovalRequest]):
    async def handle(self, message: Expense, context: WorkflowContext) -> ApprovalRequest:
        await context.queue_state_update("expense", message, scope_name="claim")
        return ApprovalRequest(message.employee, message.amount, message.purpose)


class Pay(Executor[Approval, str]):
    async def handle(self, message: Approval, context: WorkflowContext) -> str:
        expense: Expense = await context.read_state("expense", "claim")
        if not message.approved:
            return f"Rejected {expense.amount} for {expense.employee}. {message.comment}".strip()
        # If this process dies before the handler returns, another runs it again, with the same key.
        await anyio.to_thread.run_sync(book_payment, context.idempotency_key, expense)
        await context.add_event(PaymentSentEvent())
        await anyio.sleep(float(os.environ.get("EXPENSE_BANK_DELAY", 0)))
        return f"Paid {expense.amount} to {expense.employee}."


def build_workflow() -> Workflow:
    submit, approver, pay = Submit("Submit"), RequestPort.create(ApprovalRequest, Approval, "Approver"), Pay("Pay")
    return (
        WorkflowBuilder(submit)
        .with_name("ExpenseApproval")
        .with_description("Asks an approver about an expense, and pays it once")
        .add_edge(submit, approver)
        .add_edge(approver, pay)
        .with_output_from(pay)
        .build()
    )


async def start(environment: ExecutionEnvironment, session_id: str, expense: Expense) -> None:
    async with await environment.run(build_workflow(), expense, session_id) as run:
        for request in run.pending_requests:
            print(f"{session_id} waits for approval: {request.data.amount} for {request.data.employee}.")


async def finish(environment: ExecutionEnvironment, session_id: str, approval: Approval) -> None:
    if isinstance(environment, DurableExecutionEnvironment):
        # From the first event, in case the result is already there. Sending the same answer again does nothing.
        run = await environment.attach(build_workflow(), session_id, after=0)
    else:
        run = await environment.attach(build_workflow(), session_id)
    async with run:
        async for event in run.watch_stream():
            match event:
                case RequestInfoEvent():
                    await run.send_response(event.request.create_response(approval))
                case PaymentSentEvent():
                    print("The order is with the bank.", flush=True)
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent():
                    raise WorkflowError(f"The run failed: {event.data!r}")


async def main(arguments: argparse.Namespace) -> None:
    if arguments.command == "ledger":
        for employee, amount in read_payments():
            print(employee, amount)
        return
    async with open_environment(arguments.url, [build_workflow]) as environment:
        if arguments.command in ("start", "both"):
            await start(environment, arguments.session, Expense(arguments.employee, arguments.amount))
        if arguments.command in ("finish", "both"):
            await finish(environment, arguments.session, Approval(not arguments.reject, arguments.comment))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="the environment")
    parser.add_argument("command", choices=["start", "finish", "both", "ledger"], help="memory: can only do `both`")
    parser.add_argument("session", nargs="?", default="expense-1")
    parser.add_argument("--employee", default="employee-a")
    parser.add_argument("--amount", type=Decimal, default=Decimal("1500.00"))
    parser.add_argument("--reject", action="store_true")
    parser.add_argument("--comment", default="")
    parser.add_argument("--trio", action="store_true")
    parsed = parser.parse_args()
    try:
        anyio.run(main, parsed, backend="trio" if parsed.trio else "asyncio")
    except WorkflowError as error:
        sys.exit(str(error))
