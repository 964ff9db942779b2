"""An expense waits for approval, for days if need be, and is paid once. Any worker on the same file can resume it.

python samples/ag_ui/expense_approval.py [--port 8000] [--environment sqlite:///expenses.db]
"""

import argparse
from decimal import Decimal

import attrs
import uvicorn
from starlette.requests import Request

from agent_workflows import (
    Executor,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    message_handler,
    sends_message,
    yields_output,
)
from agent_workflows.ag_ui import create_app


@attrs.frozen
class Expense:
    purpose: str
    amount: Decimal = attrs.field(validator=attrs.validators.gt(Decimal(0)))


@attrs.frozen
class Decision:
    approved: bool
    note: str = ""


@sends_message(Expense)
@yields_output(str)
class Desk(Executor):
    saved_fields = ("_expense",)

    def __init__(self) -> None:
        super().__init__("Desk")
        self._expense: Expense | None = None

    @message_handler
    async def file(self, expense: Expense, context: WorkflowContext) -> None:
        self._expense = expense
        await context.send_message(expense)

    @message_handler
    async def settle(self, decision: Decision, context: WorkflowContext) -> None:
        assert self._expense is not None
        if decision.approved:
            # A handler runs again if its worker dies, so give this key to the payment service.
            print(f"Paying {self._expense.amount} under key {context.idempotency_key}", flush=True)
            await context.yield_output(f"Paid {self._expense.amount} for {self._expense.purpose}.")
        else:
            await context.yield_output(f"Rejected. {decision.note}".strip())


@sends_message(Expense)
class Intake(Executor[Expense]):
    """Only the start executor's types can come from `forwardedProps.input`, so a client cannot send a Decision."""

    def __init__(self) -> None:
        super().__init__("Intake")

    async def handle(self, expense: Expense, context: WorkflowContext) -> None:
        await context.send_message(expense)


def build_workflow() -> Workflow:
    intake, desk, approval = Intake(), Desk(), RequestPort.create(Expense, Decision, "Approval")
    builder = WorkflowBuilder(intake).with_name("expenses").with_output_from(desk)
    return builder.add_edge(intake, desk).add_edge(desk, approval).add_edge(approval, desk).build()


async def signed_in_user(request: Request) -> str | None:
    """This believes the caller. A real one checks a session cookie or a token."""
    return request.headers.get("x-user")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--environment", default="sqlite:///expenses.db")
    options = parser.parse_args()
    app = create_app(build_workflow, environment=options.environment, owner=signed_in_user)
    uvicorn.run(app, host="127.0.0.1", port=options.port)
