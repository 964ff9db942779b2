"""A function and a class, joined by one edge. What a handler returns goes on to the next."""

import sys

import anyio

from agent_workflows import (
    Executor,
    ExecutorCompletedEvent,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
)


def shout(text: str) -> str:
    return text.upper()


class Reverse(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("ReverseTextExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message[::-1]


async def main() -> None:
    uppercase = bind_as_executor(shout, "UppercaseExecutor")
    reverse = Reverse()

    builder = WorkflowBuilder(uppercase)
    builder.add_edge(uppercase, reverse).with_output_from(reverse)
    workflow = builder.build()

    async with await InProcessExecution.run(workflow, "Hello, World!") as run:
        for event in run.new_events:
            if isinstance(event, ExecutorCompletedEvent):
                print(f"{event.executor_id}: {event.data}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
