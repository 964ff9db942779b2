"""An MCP server's tool as an agent's, and its results as a model reads them."""

import base64
import hashlib
import json
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mcp import types

from agent_workflows.agents._mcp.connection import McpClientError
from agent_workflows.agents._messages.contents import DataContent, FunctionResultContent
from agent_workflows.agents._tools.functions import AIFunction

if TYPE_CHECKING:
    from agent_workflows.agents._mcp.client import McpClient

_MAX_NAME_LENGTH = 64

_logger = logging.getLogger("agent_workflows.agents.mcp")


class McpClientTool(AIFunction):
    """A tool from `McpClient.list_tools`. `protocol_tool` is the server's own description, with its name for it."""

    def __init__(self, client: "McpClient", protocol_tool: types.Tool, name: str) -> None:
        super().__init__(name, protocol_tool.description, protocol_tool.input_schema)
        self.protocol_tool = protocol_tool
        self._client = client

    def with_name(self, name: str) -> "McpClientTool":
        """The same tool under another name, for when two servers use one. Raises `ConfigurationError`."""
        return McpClientTool(self._client, self.protocol_tool, name)

    async def invoke(self, arguments: Mapping[str, Any] | None = None) -> object:
        """Return the result's text. A failure, or a result with attachments, is a `FunctionResultContent`."""
        try:
            answer = await self._client.call_tool(self.protocol_tool.name, arguments)
        except McpClientError as error:
            _logger.warning("Tool %r failed. %s", self.name, error)
            return FunctionResultContent("", f"Error: {error}", is_error=True)
        parts = [_read(block) for block in answer.content]
        attachments = [part for part in parts if isinstance(part, DataContent)]
        text = "\n".join(part for part in parts if isinstance(part, str))
        if not text and answer.structured_content is not None:
            text = json.dumps(answer.structured_content, ensure_ascii=False)
        if answer.is_error or attachments:
            return FunctionResultContent("", text, is_error=bool(answer.is_error), attachments=attachments)
        return text or None


def names_for_model(names: Sequence[str]) -> dict[str, str]:
    """MCP allows longer names and more characters than models' services do.

    An approval finds its tool by this name in another process, so it must not depend on the order of the list.
    """
    plain = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names}
    uses = Counter(plain.values())

    def for_model(name: str) -> str:
        if 0 < len(name) <= _MAX_NAME_LENGTH and (plain[name] == name or uses[plain[name]] == 1):
            return plain[name]
        suffix = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return plain[name][: _MAX_NAME_LENGTH - len(suffix)] + suffix

    return {name: for_model(name) for name in names}


def _read(block: types.ContentBlock) -> str | DataContent:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case (
            types.ImageContent(data=data, mime_type=media_type)
            | types.AudioContent(data=data, mime_type=media_type)
            | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data, mime_type=media_type))
        ):
            try:
                return DataContent(base64.b64decode(data), media_type or "application/octet-stream")
            except ValueError:
                return "An attachment was left out, because it is not valid Base64."
    # A link: only the MCP server can follow it, so the model reads it as text.
    return block.model_dump_json(by_alias=True, exclude_none=True)
