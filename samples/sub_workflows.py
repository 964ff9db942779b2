"""Uses a whole workflow as one executor of another."""

import sys

import anyio

from agent_workflows import (
    Executor,
    ExecutorCompletedEvent,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
)


class Uppercase(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("UppercaseExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message.upper()


class Reverse(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("ReverseExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message[::-1]


class Surround(Executor[str, str]):
    def __init__(self, id: str, before: str = "", after: str = "") -> None:
        super().__init__(id)
        self._before, self._after = before, after

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return self._before + message + self._after


async def main() -> None:
    uppercase, reverse, append = Uppercase(), Reverse(), Surround("AppendSuffixExecutor", after=" [PROCESSED]")
    inner = (
        WorkflowBuilder(uppercase)
        .add_edge(uppercase, reverse)
        .add_edge(reverse, append)
        .with_output_from(append)
        .build()
    )
    # The inner workflow's outputs become this node's results.
    middle = inner.bind_as_executor("TextProcessingSubWorkflow")

    prefix = Surround("PrefixExecutor", before="INPUT: ")
    finish = Surround("PostProcessExecutor", before="[FINAL] ", after=" [END]")
    outer = WorkflowBuilder(prefix).add_edge(prefix, middle).add_edge(middle, finish).with_output_from(finish).build()

    async with await InProcessExecution.run(outer, "hello") as run:
        for event in run.new_events:
            match event:
                case ExecutorCompletedEvent() if event.data is not None:
                    print(f"{event.executor_id}: {event.data}")
                case WorkflowOutputEvent():
                    print(f"Result: {event.data}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")

    print()
    print(outer.to_mermaid_string())


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
