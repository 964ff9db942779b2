"""Two executors pass messages round a loop until a binary search finds the number."""

import enum
import sys

import anyio

from agent_workflows import (
    Executor,
    InProcessExecution,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    sends_message,
    yields_output,
)


class NumberSignal(enum.Enum):
    """Where the last guess lay."""

    INIT = enum.auto()
    ABOVE = enum.auto()
    BELOW = enum.auto()


@sends_message(int)
class Guesser(Executor[NumberSignal]):
    def __init__(self, low: int, high: int) -> None:
        super().__init__("GuessNumber")
        self._low, self._high = low, high

    @property
    def _middle(self) -> int:
        return (self._low + self._high) // 2

    async def handle(self, message: NumberSignal, context: WorkflowContext) -> None:
        if message is NumberSignal.ABOVE:
            self._high = self._middle - 1
        elif message is NumberSignal.BELOW:
            self._low = self._middle + 1
        await context.send_message(self._middle)


@sends_message(NumberSignal)
@yields_output(str)
class Judge(Executor[int]):
    def __init__(self, target: int) -> None:
        super().__init__("Judge")
        self._target, self._tries = target, 0

    async def handle(self, message: int, context: WorkflowContext) -> None:
        self._tries += 1
        if message == self._target:
            await context.yield_output(f"{message} found in {self._tries} tries")
        else:
            await context.send_message(NumberSignal.BELOW if message < self._target else NumberSignal.ABOVE)


def build_workflow() -> Workflow:
    guesser, judge = Guesser(1, 100), Judge(42)
    return WorkflowBuilder(guesser).add_edge(guesser, judge).add_edge(judge, guesser).with_output_from(judge).build()


async def main() -> None:
    async with await InProcessExecution.run_streaming(build_workflow(), NumberSignal.INIT) as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(f"Result: {event.data}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
