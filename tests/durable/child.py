"""Another process: `python -m tests.durable.child LOOP URL ROLE FLOW`."""

import os
import signal
import sys

import anyio

from agent_workflows import RequestAlreadyAnsweredError, open_environment
from tests.durable import flows


async def work(environment, build):
    """Until standard input is closed."""
    await anyio.to_thread.run_sync(sys.stdin.read)


async def answer(environment, build):
    """Reads a session's id and attaches to it. Then reads the answer, and sends it at once."""
    while session_id := sys.stdin.readline().strip():
        async with await environment.attach(build(), session_id) as run:
            (request,) = run.pending_requests
            print("attached", flush=True)
            try:
                await run.send_response(request.create_response(sys.stdin.readline().strip() == "yes"))
                print("won", flush=True)
            except RequestAlreadyAnsweredError:
                print("lost", flush=True)


async def die_before_waking(environment, build):
    # No public call can land a kill between the write and the wake-up.
    environment._deployment.wake = lambda session: os.kill(os.getpid(), signal.SIGKILL)
    await environment.submit(build(), "s", messages=["expense"])


async def main(url, role, flow):
    build = getattr(flows, flow)
    async with open_environment(url, [build], worker=role == "work") as environment:
        print("ready", flush=True)
        await globals()[role](environment, build)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[2:], backend=sys.argv[1])
