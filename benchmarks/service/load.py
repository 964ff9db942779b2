"""What the engines share: the sizes, the clock around many sessions, and a model server on loopback."""

import asyncio
import contextlib
import json
import multiprocessing
import socket
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator

import anyio

from benchmarks.case import Case, check

# An approval is five steps, a pause, an answer and five more steps.
AT_ONCE, STEPS = 50, 5
# Each conversation is five agents in a row.
TURNS, TOKENS, TOKEN = 5, 200, "word "


async def time_sessions(case: Case, one: Callable[[int, str], Awaitable[int]], adds: int) -> None:
    """`one` gets a number and a new session id, and must return that number plus `adds`."""
    room = anyio.Semaphore(AT_ONCE)

    async def checked(number: int) -> None:
        async with room:
            check("Result", await one(number, uuid.uuid4().hex), number + adds)

    await checked(-1000)  # connects
    case.calls = 0
    with case.timed():
        async with anyio.create_task_group() as group:
            for index in range(case.size):
                group.start_soon(checked, index * 1000)


def percentiles(delays: list[float]) -> dict[str, float]:
    return {"typical_s": statistics.median(delays), "p99_s": sorted(delays)[len(delays) * 99 // 100]}


class Approvals:
    """The steps of an approval, and the time from each answer to the step after it."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._answered_at: dict[int, float] = {}
        self._delays: list[float] = []

    def step(self, number: int) -> int:
        if number in self._answered_at:
            self._delays.append(time.perf_counter() - self._answered_at.pop(number))
        return self._case.increment(number)

    def answer(self, number: int) -> int:
        self._answered_at[number] = time.perf_counter()
        return number

    async def measure(self, one: Callable[[int, str], Awaitable[int]]) -> None:
        await time_sessions(self._case, one, 2 * STEPS)
        check("Handler calls", self._case.calls, 2 * STEPS * self._case.size)
        self._case.figures.update(percentiles(self._delays[1:]))


async def time_map(case: Case, run: Callable[[list[int]], Awaitable[list[int]]]) -> None:
    with case.timed():
        results = await run(list(range(case.size)))
    check("Results", results, list(range(1, case.size + 1)))
    check("Handler calls", case.calls, case.size)


@contextlib.contextmanager
def model_server() -> Iterator[str]:
    """Another process, which streams every reply in OpenAI's format. Gives its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("spawn").Process(target=_serve_model, args=(listener,), daemon=True)
        server.start()
        port = listener.getsockname()[1]
    try:
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.join()


def _serve_model(listener: socket.socket) -> None:
    def chunk(delta: dict[str, str], finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        body = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
        return f"data: {json.dumps(body)}\n\n".encode()

    events = [chunk({"role": "assistant", "content": TOKEN})] * TOKENS + [chunk({}, "stop"), b"data: [DONE]\n\n"]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
                )
                writer.writelines(b"%x\r\n%s\r\n" % (len(event), event) for event in [*events, b""])
                await writer.drain()
        writer.close()

    async def main() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    asyncio.run(main())
