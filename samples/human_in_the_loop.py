"""A request port asks you for each guess, and the run waits for your answer."""

import enum
import signal
import sys

import anyio

from agent_workflows import (
    Executor,
    ExternalRequest,
    ExternalResponse,
    InProcessExecution,
    RequestInfoEvent,
    RequestPort,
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
    port, judge = RequestPort.create(NumberSignal, int, "GuessNumber"), Judge(42)
    return WorkflowBuilder(port).add_edge(port, judge).add_edge(judge, port).with_output_from(judge).build()


def read_number(prompt: str) -> int:
    while True:
        try:
            return int(input(prompt))
        except ValueError:
            print("That is not a whole number.")


def answer(request: ExternalRequest) -> ExternalResponse:
    match request.try_get_data_as(NumberSignal):
        case NumberSignal.ABOVE:
            prompt = "Too high. Try again: "
        case NumberSignal.BELOW:
            prompt = "Too low. Try again: "
        case _:
            prompt = "Guess my number: "
    return request.create_response(read_number(prompt))


async def main() -> None:
    async with await InProcessExecution.run_streaming(build_workflow(), NumberSignal.INIT) as run:
        async for event in run.watch_stream():
            match event:
                case RequestInfoEvent():
                    await run.send_response(answer(event.request))
                case WorkflowOutputEvent():
                    print(f"Result: {event.data}")
                    return
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # else asyncio would put off Ctrl-C until input() returns
    try:
        anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
    except EOFError:
        print("\nNo more input, so the game ends here.")
