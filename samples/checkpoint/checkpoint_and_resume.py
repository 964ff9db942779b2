"""Saves a checkpoint after each superstep, then takes the same run back to the sixth."""

import enum
import sys

import anyio

from agent_workflows import (
    CheckpointInfo,
    CheckpointManager,
    Executor,
    ExecutorCompletedEvent,
    InProcessExecution,
    StreamingRun,
    SuperStepCompletedEvent,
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
        super().__init__("Guess")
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

    # `saved_fields = ("_low", "_high")` would do the work of these two hooks.
    async def on_checkpointing(self, context: WorkflowContext) -> None:
        await context.queue_state_update("range", (self._low, self._high))

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:
        self._low, self._high = await context.read_state("range")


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

    async def on_checkpointing(self, context: WorkflowContext) -> None:
        await context.queue_state_update("tries", self._tries)

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:
        self._tries = await context.read_state("tries", as_type=int, default=0)


def build_workflow() -> Workflow:
    guesser, judge = Guesser(1, 100), Judge(42)
    return WorkflowBuilder(guesser).add_edge(guesser, judge).add_edge(judge, guesser).with_output_from(judge).build()


async def follow(run: StreamingRun) -> list[CheckpointInfo]:
    """Show the run's progress until it finishes, and return the checkpoints that it saved on the way."""
    checkpoints: list[CheckpointInfo] = []
    async for event in run.watch_stream():
        match event:
            case ExecutorCompletedEvent():
                print(f"{event.executor_id} ran")
            case SuperStepCompletedEvent() if checkpoint := event.completion_info.checkpoint:
                checkpoints.append(checkpoint)
                print(f"  saved after step {event.step_number + 1}")
            case WorkflowOutputEvent():
                print(f"Result: {event.data}")
            case WorkflowErrorEvent(data=error):
                sys.exit(f"The run failed: {error!r}")
    return checkpoints


async def main() -> None:
    workflow = build_workflow()
    manager = CheckpointManager.default

    async with await InProcessExecution.run_streaming(workflow, NumberSignal.INIT, manager) as run:
        checkpoints = await follow(run)
        print(f"{len(checkpoints)} checkpoints in all")

        print("\nBack to checkpoint 6")
        await run.restore_checkpoint(checkpoints[5])
        await follow(run)


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
