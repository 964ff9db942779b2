"""Another process, and its workflows: `python -m tests.sessions.child LOOP URL ROLE FLOW`."""

import contextlib
import os
import sys
import time
import traceback

import anyio

from agent_workflows import (
    Executor,
    RequestClosedError,
    RequestInfoEvent,
    RequestPort,
    RequestTimedOut,
    WorkflowContext,
    bind_as_executor,
    bind_map,
    open_environment,
)
from tests.durable.flows import calls, is_open, log
from tests.engine.parts import line, node

DEADLINE = 0.8


def deadline():
    async def decide(outcome, context):
        result = "timed-out" if isinstance(outcome, RequestTimedOut) else "answered"
        log(f"{context.session_id}:{result}", context)
        await anyio.sleep(0.02)
        return result

    port = RequestPort.create(str, bool, "approval", timeout=DEADLINE)
    return line(port, node("decide", decide, accepts=bool | RequestTimedOut))


def payments():
    async def pay(number: int, context: WorkflowContext) -> int:
        log(str(number), context)
        await anyio.sleep(0.01 + number % 5 * 0.01)
        return number

    return line(bind_map(bind_as_executor(pay, "pay"), "payments"))


def holding():
    """Kills its worker once as many sessions are open as the message says, unless the gate "mended" is open."""

    async def hold(count, context):
        if not is_open("mended"):
            log(str(os.getpid()), context)
            if len(calls(str(os.getpid()))) == count:
                os._exit(9)
            await anyio.sleep_forever()

    return line(node("hold", hold))


def interrupting():
    async def interrupt(name, context):
        raise {"KeyboardInterrupt": KeyboardInterrupt, "GeneratorExit": GeneratorExit, "SystemExit": SystemExit}[name]

    return line(node("interrupt", interrupt))


class Batch(Executor[str]):
    async def handle(self, message, context):
        pass

    async def on_message_delivery_finished(self, context):
        log("hook", context)
        if not is_open("mended"):
            os._exit(9)


def dying_in_a_hook():
    return line(Batch("batch"))


@contextlib.asynccontextmanager
async def connection_with_a_reader():
    """As an MCP client does, it keeps a task group open for as long as it is connected."""
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.sleep_forever)
        yield
        group.cancel_scope.cancel()


class Connecting(Executor[str]):
    def __init__(self):
        super().__init__("connecting")
        self._stack = contextlib.AsyncExitStack()

    async def initialize(self, context):
        if context.session_id == "connected":
            await self._stack.enter_async_context(connection_with_a_reader())

    async def handle(self, message, context):
        pass

    async def aclose(self):
        await self._stack.aclose()


def connecting():
    return line(Connecting())


def factory(flow):
    return lambda: flow().build()


async def work(environment, build):
    """Until standard input is closed."""
    await anyio.wait_readable(sys.stdin)  # a thread that reads would keep a dying process alive


async def answer(environment, build):
    """Reads lines of a session's id and seconds. Starts each session, and answers that long after its deadline."""

    async def race(session_id, offset):
        async with await environment.run_streaming(build(), "pay?", session_id) as run:
            async for event in run.watch_stream():
                if isinstance(event, RequestInfoEvent):
                    request = event.request
                    break
            await anyio.sleep(max(request.expires_at.timestamp() + offset - time.time(), 0))
            try:
                await run.send_response(request.create_response(True))
                print(session_id, "answered", flush=True)
            except RequestClosedError:
                print(session_id, "timed-out", flush=True)

    async with anyio.create_task_group() as group:
        while words := (await anyio.to_thread.run_sync(sys.stdin.readline, abandon_on_cancel=True)).split():
            group.start_soon(race, words[0], float(words[1]))


async def main(url, role, flow):
    build = factory(globals()[flow])
    async with open_environment(url, [build], worker=role == "work") as environment:
        print("ready", flush=True)
        await globals()[role](environment, build)


if __name__ == "__main__":
    try:
        anyio.run(main, *sys.argv[2:], backend=sys.argv[1])
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # The thread that reads standard input would keep the process alive.
