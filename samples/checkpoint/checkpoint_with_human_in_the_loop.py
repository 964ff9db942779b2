"""You guess a number. The run then goes back to just after your first guess, and you play on from there."""

import enum
import signal
import sys

import anyio
import attrs

from agent_workflows import (
    CheckpointInfo,
    CheckpointManager,
    Executor,
    ExecutorCompletedEvent,
    ExternalRequest,
    ExternalResponse,
    InProcessExecution,
    RequestInfoEvent,
    RequestPort,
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


@attrs.frozen
class Hint:
    side: NumberSignal
    guess: int | None = None


@sends_message(Hint)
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
            side = NumberSignal.BELOW if message < self._target else NumberSignal.ABOVE
            await context.send_message(Hint(side, message))

    async def on_checkpointing(self, context: WorkflowContext) -> None:
        await context.queue_state_update("tries", self._tries)

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:
        self._tries = await context.read_state("tries", as_type=int, default=0)


def build_workflow() -> Workflow:
    port, judge = RequestPort.create(Hint, int, "GuessNumber"), Judge(42)
    return WorkflowBuilder(port).add_edge(port, judge).add_edge(judge, port).with_output_from(judge).build()


def read_number(prompt: str) -> int:
    while True:
        try:
            return int(input(prompt))
        except ValueError:
            print("That is not a whole number.")


def answer(request: ExternalRequest) -> ExternalResponse:
    match request.try_get_data_as(Hint):
        case Hint(NumberSignal.ABOVE, guess):
            prompt = f"{guess} is too high. Try again: "
        case Hint(NumberSignal.BELOW, guess):
            prompt = f"{guess} is too low. Try again: "
        case _:
            prompt = "Guess my number: "
    return request.create_response(read_number(prompt))


async def follow(run: StreamingRun) -> list[CheckpointInfo]:
    """Show the run's progress until it finishes, and return the checkpoints that it saved on the way."""
    checkpoints: list[CheckpointInfo] = []
    async for event in run.watch_stream():
        match event:
            case RequestInfoEvent():
                await run.send_response(answer(event.request))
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

    async with await InProcessExecution.run_streaming(workflow, Hint(NumberSignal.INIT), manager) as run:
        checkpoints = await follow(run)
        print(f"{len(checkpoints)} checkpoints in all")

        print("\nBack to checkpoint 2")
        await run.restore_checkpoint(checkpoints[1])
        await follow(run)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # else asyncio would put off Ctrl-C until input() returns
    try:
        anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
    except EOFError:
        print("\nNo more input, so the game ends here.")
