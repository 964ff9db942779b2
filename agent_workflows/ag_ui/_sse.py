"""An event stream, written straight to ASGI's `send`.

A response generator cannot hold a task group: under trio, a reader that leaves would break the server's own tasks.
Nothing is queued here, so a reader that stalls holds up its own request and no more.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Iterable

import anyio
from ag_ui.core import BaseEvent
from starlette.types import Message, Receive, Send

# The official client gives up on an event of 10 MB.
MAX_EVENT_SIZE = 8_000_000

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


def as_bytes(data: object) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


class EventStream:
    def __init__(self, send: Send, scope: anyio.CancelScope) -> None:
        self._send = send
        self._scope = scope
        self._lock = anyio.Lock(fast_acquire=True)
        self._last_write = anyio.current_time()

    async def write(self, events: Iterable[BaseEvent]) -> None:
        if body := b"".join(b"data: %b\n\n" % as_bytes(event.model_dump(by_alias=True)) for event in events):
            await self._put({"type": "http.response.body", "body": body, "more_body": True})

    async def _put(self, message: Message) -> None:
        async with self._lock:
            try:
                await self._send(message)
            except OSError:  # ASGI's other way to report a disconnect
                self._scope.cancel()
            self._last_write = anyio.current_time()

    async def _keep_alive(self, interval: float) -> None:
        while True:
            await anyio.sleep_until(self._last_write + interval)
            if anyio.current_time() >= self._last_write + interval:
                await self._put({"type": "http.response.body", "body": b": keep-alive\n\n", "more_body": True})

    async def _stop_on_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._scope.cancel()


@contextlib.asynccontextmanager
async def event_stream(receive: Receive, send: Send, keep_alive: float) -> AsyncIterator[EventStream]:
    """The block is cancelled when the reader leaves."""
    finished = False
    async with anyio.create_task_group() as group:
        stream = EventStream(send, group.cancel_scope)
        await stream._put({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        group.start_soon(stream._stop_on_disconnect, receive)
        group.start_soon(stream._keep_alive, keep_alive)
        yield stream
        async with stream._lock:  # so that no keep-alive is cut in half
            finished = True
            group.cancel_scope.cancel()
    if finished:
        with contextlib.suppress(OSError):
            await send({"type": "http.response.body", "body": b""})
