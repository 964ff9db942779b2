"""An agent with the tools of an MCP server that runs as a child process."""

import os
import sys
from pathlib import Path

import anyio

from agent_workflows.agents import ChatClient
from agent_workflows.agents.mcp import McpClient, StdioClientTransport
from agent_workflows.agents.openai import OpenAIChatClient


async def main(client: ChatClient) -> None:
    transport = StdioClientTransport(
        name="Library", command=sys.executable, arguments=[Path(__file__).with_name("library.py")]
    )
    async with await McpClient.create(transport) as mcp_client:
        tools = await mcp_client.list_tools()
        agent = client.as_ai_agent(instructions="Answer from the library's catalogue only.", tools=tools)
        print(await agent.run("Do you have a book about tides?"))


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
