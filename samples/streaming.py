"""Reads a run's events while it works."""

import sys

import anyio

from agent_workflows import (
    Executor,
    ExecutorCompletedEvent,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
)


class Uppercase(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("UppercaseExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message.upper()


class Reverse(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("ReverseTextExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message[::-1]


async def main() -> None:
    uppercase, reverse = Uppercase(), Reverse()

    builder = WorkflowBuilder(uppercase)
    builder.add_edge(uppercase, reverse).with_output_from(reverse)
    workflow = builder.build()

    async with await InProcessExecution.run_streaming(workflow, input="Hello, World!") as run:
        async for event in run.watch_stream():
            match event:
                case ExecutorCompletedEvent():
                    print(f"{event.executor_id}: {event.data}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
