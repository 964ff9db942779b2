"""The workflow of version 2's databases in fixtures/. Its graph and classes must stay as they are.

`python -m tests.durable.fixture_flow_2 URL` fills an empty database.
"""

import datetime as dt
import sys

import anyio

from agent_workflows import (
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    bind_map,
)
from agent_workflows.durable import open_durable_environment
from agent_workflows.testing import ManualClock

START = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
DAY = 86_400


def orders(broken=False):
    era = "then" if broken else "now"

    async def receive(message: list[str] | int, context: WorkflowContext) -> list[str] | None:
        if isinstance(message, int):
            return ["woken"]
        await context.set_attribute("team", "finance")
        if not message:
            await context.set_timer("later", 1, DAY)
        return message or None

    async def check(line: str) -> str:
        if broken and line == "raise":
            raise LookupError("no such part")
        if broken and line == "hang":
            await anyio.sleep_forever()
        return f"{line} {era}"

    async def settle(answer: bool | RequestTimedOut) -> str:
        return "late" if isinstance(answer, RequestTimedOut) else "paid"

    first, last = bind_as_executor(receive, "receive"), bind_as_executor(settle, "settle")
    checks = bind_map(bind_as_executor(check, "check"), "checks", max_concurrency=1)
    approver = RequestPort.create(list[str], bool, "approver", timeout=3 * DAY)
    builder = WorkflowBuilder(first).with_name("orders").with_version(2)
    return builder.add_chain(first, [checks, approver, last]).with_output_from(last).build()


async def fill(url):
    clock = ManualClock(START)
    async with open_durable_environment(url, [lambda: orders(broken=True)], clock=clock) as root:
        environment = root.for_owner("owner-a")
        for session_id, lines in [("paused", ["a"]), ("answered", ["a"]), ("sleeping", []), ("failed", ["a", "raise"])]:
            await (await environment.run(orders(), lines, session_id)).aclose()
        async with await environment.run_streaming(orders(), ["a", "hang"], "mid-map") as run:
            async for event in run.watch_stream():
                if event.item_path == (1,):
                    break
    async with open_durable_environment(url, [orders], worker=False, clock=clock) as root:
        environment = root.for_owner("owner-a")
        found = (await environment.list_requests())[-1]
        await environment.submit(orders(), found.session_id, responses=[found.request.create_response(True)])


if __name__ == "__main__":
    anyio.run(fill, sys.argv[1])
