"""A workflow with a timer, deadlines, an attribute, a failure edge and a map with a failed item.

`python -m tests.sessions.renewals FOLDER` wrote the fixtures of checkpoint format 2 with it. Do not change its graph.
"""

import sys
from pathlib import Path

import anyio

from agent_workflows import (
    CheckpointManager,
    ExecutorFailure,
    InProcessExecution,
    RemoteError,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
    sends_message,
)
from agent_workflows.stores import FileSystemCheckpointStore
from agent_workflows.testing import ManualClock
from tests.engine.parts import line, watch
from tests.sessions.parts import DAY, START

NAMES = ["kept", "forgotten", "broken"]


@sends_message(list)
async def begin(message: list[str] | int, context: WorkflowContext) -> None:
    """A number is a reminder, of which there are two."""
    if isinstance(message, list):
        await context.set_attribute("names", len(message))
        await context.send_message(message)
    if message != 2:
        await context.set_timer("reminder", 1 if isinstance(message, list) else 2, 2 * DAY)


async def screen(name: str) -> str:
    if name == "broken":
        raise RemoteError("LookupError", name)  # which, unlike others, brings no traceback into the fixtures
    return name


async def decide(outcome: bool | RequestTimedOut) -> str:
    return "lapsed" if isinstance(outcome, RequestTimedOut) else "renewed"


async def report(results: list[str | ExecutorFailure]) -> list[str]:
    return [each if isinstance(each, str) else str(each.error) for each in results]


async def give_up(failure: ExecutorFailure) -> str:
    return "gave up"


def builder():
    port = RequestPort.create(str, bool, "renew", timeout=3 * DAY)
    item = line(bind_as_executor(screen, "screen"), port, bind_as_executor(decide, "decide")).build()
    first, last = bind_as_executor(begin, "begin"), bind_as_executor(report, "report")
    graph = WorkflowBuilder(first).add_chain(first, [bind_map(item, "renewals", return_failures=True), last])
    graph.add_failure_edge(last, bind_as_executor(give_up, "give up"), KeyError)
    return graph.with_output_from(last).with_version(2)


async def write_fixtures(folder):
    for name, create in [("msgpack", CheckpointManager.create), ("json", CheckpointManager.create_json)]:
        async with FileSystemCheckpointStore(Path(folder, name)) as store:
            clock = ManualClock(START)
            environment = InProcessExecution.default.with_checkpointing(create(store)).with_clock(clock)
            async with await environment.run_streaming(builder().build(), NAMES, "s") as run:
                await watch(run)
                await run.send_response(run.pending_requests[0].create_response(True))
                await watch(run)
                await clock.advance(5 * DAY)
            await environment.cancel("s")


if __name__ == "__main__":
    from tests.sessions import renewals

    anyio.run(renewals.write_fixtures, sys.argv[1])
