"""A switch sends an expense to the first approver whose limit it is under. Try 50, 450 and 5000."""

import argparse
import sys
from decimal import Decimal

import anyio
import attrs

from agent_workflows import (
    Executor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    open_environment,
)


@attrs.frozen
class Expense:
    amount: Decimal


class ExpenseParser(Executor[Decimal, Expense]):
    async def handle(self, message: Decimal, context: WorkflowContext) -> Expense:
        return Expense(round(message, 2))


class Approver(Executor[Expense, str]):
    async def handle(self, message: Expense, context: WorkflowContext) -> str:
        return f"{message.amount} went to {self.id}."


def build_workflow() -> Workflow:
    parse = ExpenseParser("ExpenseParser")
    automatic, manager, director = Approver("AutoApprove"), Approver("ManagerApproval"), Approver("DirectorApproval")
    return (
        WorkflowBuilder(parse)
        .with_name("ApproveExpense")
        .add_switch(
            parse,
            lambda switch: (
                switch.add_case(lambda expense: expense.amount < 100, automatic)
                .add_case(lambda expense: expense.amount < 1000, manager)
                .with_default(director)
            ),
        )
        .with_output_from(automatic, manager, director)
        .build()
    )


async def main(url: str, amount: Decimal) -> None:
    async with (
        open_environment(url, [build_workflow]) as environment,
        await environment.run_streaming(build_workflow(), amount) as run,
    ):
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent():
                    sys.exit(f"The run failed: {event.data!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the environment, such as memory: or sqlite:///runs.db")
    parser.add_argument("amount", nargs="?", type=Decimal, default="450")
    parser.add_argument("--trio", action="store_true")
    parsed = parser.parse_args()
    anyio.run(main, parsed.url, parsed.amount, backend="trio" if parsed.trio else "asyncio")
