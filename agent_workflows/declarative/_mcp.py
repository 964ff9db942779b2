"""How InvokeMcpTool reaches a server."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import httpx2

from agent_workflows.agents import AIContent, DataContent, UriContent
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._hosts import MAX_RESPONSE_BYTES, TIMEOUT, HostGuard
from agent_workflows.declarative._provider import current_idempotency_key

if TYPE_CHECKING:
    from mcp.types import CallToolResult


class McpToolHandler(ABC):
    """Makes the calls of `InvokeMcpTool`."""

    @abstractmethod
    async def invoke_tool(
        self,
        server_url: str,
        server_label: str | None,
        tool_name: str,
        arguments: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        connection_name: str | None,
    ) -> Sequence[str | AIContent]:
        """Return the tool's outputs. An exception fails the action."""


class DefaultMcpToolHandler(McpToolHandler):
    """Calls servers on `allowed_hosts` over Streamable HTTP. The arguments are those of `DefaultHttpRequestHandler`.

    Each action has a connection of its own, so there is nothing to close.

    Raises:
        ConfigurationError: a host or a limit is not valid.
    """

    LIST_TOOLS_TOOL_NAME = "tools/list"

    def __init__(
        self,
        allowed_hosts: Iterable[str],
        *,
        max_response_bytes: int = MAX_RESPONSE_BYTES,
        timeout: float = TIMEOUT,
        client_factory: Callable[[], httpx2.AsyncClient] | None = None,
    ) -> None:
        self._guard = HostGuard(allowed_hosts, max_response_bytes, timeout, client_factory)

    async def invoke_tool(
        self,
        server_url: str,
        server_label: str | None,
        tool_name: str,
        arguments: Mapping[str, Any] | None,
        headers: Mapping[str, str] | None,
        connection_name: str | None,
    ) -> Sequence[str | AIContent]:
        """A tool's own failure is the text `Error: ...`. The name `tools/list` gives the server's tools as JSON.

        Raises:
            DeclarativeActionError: the host is not allowed, or the reply is too large or late.
            McpClientError: the server could not be reached, or refused the request.
        """
        # The SDK is slow to import, and most files have no MCP action.
        from agent_workflows.agents.mcp import HttpClientTransport, McpClient

        if tool_name == self.LIST_TOOLS_TOOL_NAME and arguments:
            raise DeclarativeActionError(f"{tool_name} takes no arguments.")
        key = current_idempotency_key()

        async def add_key(request: httpx2.Request) -> None:
            # Not on the handshake, whose reply a gateway would then repeat for the call.
            if key and request.method == "POST" and json.loads(await request.aread()).get("method") == "tools/call":
                request.headers.setdefault("Idempotency-Key", key)

        async with self._guard.client(server_url.strip(), headers or {}) as http_client:
            http_client.event_hooks["request"].append(add_key)
            transport = HttpClientTransport(endpoint=server_url.strip(), name=server_label, http_client=http_client)
            async with await McpClient.create(transport) as client:
                if tool_name != self.LIST_TOOLS_TOOL_NAME:
                    return _outputs(await client.call_tool(tool_name, arguments))
                tools = [each.protocol_tool.model_dump(by_alias=True) for each in await client.list_tools()]
        shown = ("name", "description", "inputSchema", "outputSchema")
        return [json.dumps({"tools": [{field: tool.get(field) for field in shown} for tool in tools]}, indent=2)]


def _outputs(result: "CallToolResult") -> list[str | AIContent]:
    outputs = [_output(block.model_dump(mode="json", by_alias=True)) for block in result.content]
    if result.is_error:
        text = "\n".join(each for each in outputs if isinstance(each, str))
        return [f"Error: {text or 'The tool failed.'}"]
    if not outputs and result.structured_content is not None:
        return [json.dumps(result.structured_content, ensure_ascii=False)]
    return outputs


def _output(block: dict[str, Any]) -> str | AIContent:
    block = block.get("resource") or block
    media_type = block.get("mimeType") or "application/octet-stream"
    if "text" in block:
        return str(block["text"])
    if "data" in block or "blob" in block:
        return DataContent(base64.b64decode(block.get("data") or block.get("blob") or ""), media_type)
    return UriContent(block["uri"], media_type)
