"""A client of one MCP server, which outlives the server's failures."""

import contextvars
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self, TypeAlias, TypeVar

import anyio
import anyio.abc
import mcp
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.types import CallToolResult, ElicitRequestParams, ElicitResult, Tool

from agent_workflows._errors import ConfigurationError
from agent_workflows._json_values import to_json
from agent_workflows.agents._mcp.connection import Connection, McpClientError, describe
from agent_workflows.agents._mcp.tool import McpClientTool, names_for_model
from agent_workflows.agents._mcp.transports import ClientTransport

T = TypeVar("T")
ElicitationHandler: TypeAlias = Callable[[ElicitRequestParams], Awaitable[ElicitResult]]

_MAX_PAGES = 1000


class McpClient:
    """Lists and calls a server's tools: `async with await McpClient.create(transport) as client`.

    The block holds the connection, and any task may use the client, so many sessions can share it as a service.
    When the server dies its open calls fail, and the next call connects again. No call is ever sent twice.
    """

    def __init__(
        self,
        transport: ClientTransport,
        *,
        elicitation_handler: ElicitationHandler | None = None,
        timeout: float | None = None,
    ) -> None:
        if not isinstance(transport, ClientTransport):
            raise ConfigurationError("Pass a StdioClientTransport(command=...) or HttpClientTransport(endpoint=...).")
        self._transport, self._elicitation_handler, self._timeout = transport, elicitation_handler, timeout
        self._tasks: anyio.abc.TaskGroup | None = None
        self._connection: Connection | None = None

    @classmethod
    async def create(
        cls,
        transport: ClientTransport,
        *,
        elicitation_handler: ElicitationHandler | None = None,
        timeout: float | None = None,
    ) -> Self:
        """Make a client, which connects when its block is entered and raises `McpClientError` if it cannot.

        `elicitation_handler` answers a question that the server asks during a call. `timeout` is the seconds that a
        request may take.
        """
        return cls(transport, elicitation_handler=elicitation_handler, timeout=timeout)

    def __repr__(self) -> str:
        return f"<McpClient {self._transport.name}>"

    async def __aenter__(self) -> Self:
        if self._tasks is not None:
            raise McpClientError(f"{self!r} is already open. Enter it once, and share it.")
        self._opening_context = contextvars.copy_context()
        self._tasks = await anyio.create_task_group().__aenter__()
        try:
            await self._current_connection().sdk_client()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Disconnect, and stop a child process. Call it in the task that entered the client."""
        tasks, self._tasks = self._tasks, None
        if tasks is not None:
            tasks.cancel_scope.cancel()
            # Not told of the block's exception, which it would wrap in a group.
            await tasks.__aexit__(None, None, None)

    async def list_tools(self) -> list[McpClientTool]:
        """All the server's tools, for an agent. Raises `McpClientError`."""
        tools = await self._request(self._list_every_page)
        names = names_for_model([tool.name for tool in tools])
        return [McpClientTool(self, tool, names[tool.name]) for tool in tools]

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> CallToolResult:
        """Call a tool by the server's name for it. A tool's own failure is a result with `is_error`.

        Raises:
            McpClientError: the server could not be reached, did not answer, or refused the request.
            JsonValueError: an argument has no JSON form.
        """
        data = to_json(arguments or {})
        return await self._request(lambda sdk: sdk.call_tool(name, data))

    async def _list_every_page(self, sdk: mcp.Client) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await sdk.list_tools(cursor=cursor)
            tools.update({tool.name: tool for tool in page.tools})
            if not (cursor := page.next_cursor):
                return list(tools.values())
        raise McpClientError(f"MCP server {self._transport.name!r} lists more than {_MAX_PAGES} pages of tools.")

    async def _request(self, send: Callable[[mcp.Client], Awaitable[T]]) -> T:
        connection = self._current_connection()
        sdk = await connection.sdk_client()
        try:
            return await send(sdk)
        except McpClientError:
            raise
        except Exception as error:
            if isinstance(error, SessionNotFoundError):
                connection.close()
            problem = f"The request to MCP server {self._transport.name!r} failed: {describe(error)}."
            if isinstance(error, ConnectionClosedError | RequestTimeoutError):
                problem += " It may or may not have taken effect."
            raise McpClientError(problem) from error

    def _current_connection(self) -> Connection:
        if self._tasks is None:
            raise McpClientError(f"{self!r} is not open. Use it inside `async with await McpClient.create(...)`.")
        if self._connection is None or self._connection.is_over:
            if self._connection is not None:
                self._connection.close()
            self._connection = Connection(self._transport, self._make_sdk_client)
            # A shared connection must not keep the context variables, such as a token, of the caller that renewed it.
            self._opening_context.copy().run(self._tasks.start_soon, self._connection.hold)
        return self._connection

    def _make_sdk_client(self, streams: Any) -> mcp.Client:
        handler = self._elicitation_handler

        async def elicit(context: object, params: ElicitRequestParams) -> ElicitResult:
            assert handler is not None
            return await handler(params)

        return mcp.Client(
            streams,
            read_timeout_seconds=self._timeout,
            elicitation_callback=None if handler is None else elicit,
            # Only in the older protocol can a server ask in the middle of a call.
            mode="auto" if handler is None else "legacy",
            # The server may answer each caller's token differently.
            cache=None,
            # A tool that has run has not failed because of what it returned.
            validate_tool_results=False,
        )
