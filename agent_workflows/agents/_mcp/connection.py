"""One connection to an MCP server, held by a task of its own.

The SDK's client owns task groups, and raises a transport's failure in the task that entered it. Here that is never
the application's task, so a server that dies fails only the calls that were made to it.
"""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import mcp
from anyio.streams.memory import MemoryObjectReceiveStream

from agent_workflows.agents._errors import AgentError
from agent_workflows.agents._mcp.transports import ClientTransport

_HANDSHAKE_SECONDS = 60

_logger = logging.getLogger("agent_workflows.agents.mcp")


class McpClientError(AgentError):
    """An MCP server could not be reached, did not answer, or refused the request."""


class Connection:
    def __init__(self, transport: ClientTransport, make_sdk_client: Callable[[Any], mcp.Client]) -> None:
        self._transport, self._make_sdk_client = transport, make_sdk_client
        self._incoming: object = None
        self._scope = anyio.CancelScope()
        self._settled = anyio.Event()
        self._sdk_client: mcp.Client | None = None
        self._problem = "the connection was closed"

    @property
    def is_over(self) -> bool:
        """A child that has died between calls shows only in the end of its output."""
        incoming = self._incoming
        has_ended = isinstance(incoming, MemoryObjectReceiveStream) and not incoming.statistics().open_send_streams
        return has_ended or self._scope.cancel_called

    def close(self) -> None:
        self._scope.cancel()

    async def hold(self) -> None:
        """Connect, and stay connected until closed."""
        try:
            with self._scope, anyio.move_on_after(_HANDSHAKE_SECONDS) as handshake:
                async with self._make_sdk_client(self._streams()) as self._sdk_client:
                    handshake.deadline = float("inf")
                    self._settled.set()
                    await anyio.sleep_forever()
            if handshake.cancelled_caught:
                self._problem = f"it did not answer in {_HANDSHAKE_SECONDS} seconds"
        except Exception as error:
            self._problem = describe(error)
            if self._settled.is_set():
                _logger.warning("The connection to MCP server %r failed: %s", self._transport.name, self._problem)
        finally:
            self._sdk_client = None
            self.close()
            self._settled.set()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        async with self._transport._open() as streams:
            self._incoming = streams[0]
            yield streams

    async def sdk_client(self) -> mcp.Client:
        await self._settled.wait()
        if self._sdk_client is None:
            raise McpClientError(f"Cannot connect to MCP server {self._transport.name!r}: {self._problem}.")
        return self._sdk_client


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, mcp.MCPError) else f"{type(error).__name__}: {error}"
    return text[:1000].rstrip(".")
