"""Wraps the tools of an MCP server on HTTP, to log each call. Start `python library.py 8765` first."""

import os
import sys
from typing import Any

import anyio

from agent_workflows.agents import ChatClient, DelegatingAIFunction
from agent_workflows.agents.mcp import HttpClientTransport, McpClient
from agent_workflows.agents.openai import OpenAIChatClient


class LoggedTool(DelegatingAIFunction):
    async def invoke_core(self, arguments: dict[str, Any]) -> object:
        print(f"Calling {self.name}")
        return await super().invoke_core(arguments)


async def main(client: ChatClient, endpoint: str) -> None:
    async with await McpClient.create(HttpClientTransport(endpoint=endpoint, name="Library")) as mcp_client:
        tools = await mcp_client.list_tools()
        print("Tools:", ", ".join(tool.name for tool in tools))

        agent = client.as_ai_agent(
            "Answer from the library's catalogue only.", "Librarian", tools=[LoggedTool(tool) for tool in tools]
        )
        for question in "Do you have a book about tides?", "And one about bees?":
            print(f"{agent.name}: {await agent.run(question)}")


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(
        main,
        model,
        os.environ.get("MCP_ENDPOINT", "http://127.0.0.1:8765/mcp"),
        backend="trio" if "--trio" in sys.argv else "asyncio",
    )
