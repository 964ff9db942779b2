"""Tools from Model Context Protocol (MCP) servers. Needs the `mcp` extra."""

from agent_workflows._extras import needs_extra

with needs_extra("mcp"):
    from agent_workflows.agents._mcp.client import McpClient
    from agent_workflows.agents._mcp.connection import McpClientError
    from agent_workflows.agents._mcp.tool import McpClientTool
    from agent_workflows.agents._mcp.transports import HttpClientTransport, StdioClientTransport

__all__ = ["HttpClientTransport", "McpClient", "McpClientError", "McpClientTool", "StdioClientTransport"]
