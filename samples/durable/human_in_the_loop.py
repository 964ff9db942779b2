"""A manager is asked first, and then budget and compliance at once. This script says yes for all three."""

import argparse
import sys
from decimal import Decimal

import anyio
import attrs

from agent_workflows import (
    Executor,
    RequestInfoEvent,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    open_environment,
)


@attrs.frozen
class ApprovalRequest:
    expense_id: str
    amount: Decimal


@attrs.frozen
class ApprovalResponse:
    approved: bool
    comments: str = ""


class CreateApprovalRequest(Executor[str, ApprovalRequest]):
    async def handle(self, message: str, context: WorkflowContext) -> ApprovalRequest:
        request = ApprovalRequest(message, Decimal("1500.00"))
        await context.queue_state_update("request", request, scope_name="expense")
        return request


class PrepareFinanceReview(Executor[ApprovalResponse, ApprovalRequest]):
    async def handle(self, message: ApprovalResponse, context: WorkflowContext) -> ApprovalRequest:
        if not message.approved:
            raise ValueError(f"The manager said no. {message.comments}")
        request: ApprovalRequest = await context.read_state("request", "expense")
        return request


class Reimburse(Executor[list[ApprovalResponse], str]):
    async def handle(self, message: list[ApprovalResponse], context: WorkflowContext) -> str:
        objections = [response.comments for response in message if not response.approved]
        return f"Not reimbursed. {' '.join(objections)}" if objections else "Reimbursed."


def build_workflow() -> Workflow:
    create, prepare = CreateApprovalRequest("RetrieveRequest"), PrepareFinanceReview("PrepareFinanceReview")
    manager, budget, compliance = (
        RequestPort.create(ApprovalRequest, ApprovalResponse, id)
        for id in ("ManagerApproval", "BudgetApproval", "ComplianceApproval")
    )
    reimburse = Reimburse("Reimburse")
    return (
        WorkflowBuilder(create)
        .with_name("ExpenseReimbursement")
        .add_edge(create, manager)
        .add_edge(manager, prepare)
        .add_fan_out_edge(prepare, [budget, compliance])
        .add_fan_in_barrier_edge([budget, compliance], reimburse, collect=True)
        .with_output_from(reimburse)
        .build()
    )


async def main(url: str, expense_id: str) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), expense_id) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case RequestInfoEvent(request=request):
                    print(f"{request.port_info.port_id}: {request.data.amount} for {request.data.expense_id}? Yes.")
                    await run.send_response(request.create_response(ApprovalResponse(approved=True)))
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent():
                    sys.exit(f"The run failed: {event.data!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the environment, such as memory: or sqlite:///runs.db")
    parser.add_argument("expense_id", nargs="?", default="E-1")
    parser.add_argument("--trio", action="store_true")
    parsed = parser.parse_args()
    anyio.run(main, parsed.url, parsed.expense_id, backend="trio" if parsed.trio else "asyncio")
