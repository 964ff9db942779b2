"""The connections that clients share, and server-sent events."""

import http.cookiejar
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel
import openai

from agent_workflows.agents._errors import ChatClientError
from agent_workflows.agents._messages.streams import Stream, running_trio

_MAX_EVENT_BYTES = 16 * 2**20
_SECONDS_FOR_THE_END = 0.25

_pool: anyio.lowlevel.RunVar[tuple[Any, Stream[Any]] | None] = anyio.lowlevel.RunVar("openai_connections", None)


async def shared_http_client() -> Any:
    """This event loop's pool. A durable workflow makes its clients anew for each session, so none of them owns it."""
    if (pool := _pool.get()) is None:
        keeper = Stream(_open_until_the_loop_ends())
        _pool.set(pool := (await anext(keeper), keeper))
    return pool[0]


async def _open_until_the_loop_ends() -> AsyncIterator[Any]:
    """Both asyncio and trio close a suspended generator as they end, so users have nothing to close."""
    # A cookie that was given to one key must not go out with another.
    no_cookies = http.cookiejar.CookieJar(http.cookiejar.DefaultCookiePolicy(allowed_domains=[]))
    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=100)
    client = openai.DefaultAsyncHttpxClient(cookies=no_cookies, limits=limits)
    try:
        yield client
    finally:
        if (pool := _pool.get()) and pool[0] is client:
            _pool.set(None)
        with anyio.CancelScope(shield=True):
            await client.aclose()


async def server_sent_events(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each event, up to `[DONE]`. The last one needs no empty line after it."""
    rest, data, size, ended = b"", [], 0, False
    try:
        while not ended:
            block = await anext(blocks, None)
            ended = block is None
            *lines, rest = (rest + (b"\n\n" if block is None else block)).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    data.append(line[5:].strip())
                    size += len(line)
                elif not line.strip():
                    event, data, size = b"\n".join(data), [], 0
                    if event == b"[DONE]":
                        await _read_to_the_end(blocks)
                        return
                    if event:
                        yield event
            if size + len(rest) > _MAX_EVENT_BYTES:
                raise ChatClientError(f"The service sent an event of more than {_MAX_EVENT_BYTES} bytes.")
    finally:
        await _unwind(blocks)


async def _read_to_the_end(blocks: AsyncIterator[bytes]) -> None:
    """Only then can the connection be used again. The answer is complete, so it is not worth a wait or an error."""
    with anyio.move_on_after(_SECONDS_FOR_THE_END), suppress(Exception):
        async for _ in blocks:
            pass


async def _unwind(blocks: AsyncIterator[bytes]) -> None:
    # Closing the HTTP library's iterator drops the generators inside it, which trio warns about.
    # A cancelled read unwinds them all, from the socket outwards.
    if running_trio():
        with anyio.CancelScope(shield=True) as scope, suppress(Exception):
            scope.cancel()
            async for _ in blocks:
                pass
    await Stream(blocks).aclose()
