"""One MCP connection, and a different token for each run. Start `python library.py 8765` first."""

import os
import secrets
import sys
from contextvars import ContextVar
from http.cookiejar import CookieJar, DefaultCookiePolicy

import anyio
import httpx2

from agent_workflows import SecretString
from agent_workflows.agents import AIAgent, ChatClient
from agent_workflows.agents.mcp import HttpClientTransport, McpClient
from agent_workflows.agents.openai import OpenAIChatClient

run_token: ContextVar[SecretString | None] = ContextVar("run_token", default=None)


async def run_as(reader: str, agent: AIAgent, question: str) -> None:
    # A real application gets this token from its identity provider.
    previous = run_token.set(SecretString(f"{reader}.{secrets.token_hex(8)}"))
    try:
        print(f"{reader}: {await agent.run(question)}")
    finally:
        run_token.reset(previous)


async def main(client: ChatClient, endpoint: str) -> None:
    server = httpx2.URL(endpoint)

    async def add_token(request: httpx2.Request) -> None:
        # A token goes to this server alone, and unencrypted only on this machine.
        is_safe = request.url.scheme == "https" or request.url.host == "127.0.0.1"
        if (token := run_token.get()) and is_safe and request.url.netloc == server.netloc:
            request.headers["Authorization"] = f"Bearer {token.get_secret_value()}"

    # A cookie that one reader is given must not go out with the next reader's request.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    async with httpx2.AsyncClient(event_hooks={"request": [add_token]}, cookies=no_cookies, timeout=60) as http_client:
        transport = HttpClientTransport(endpoint=endpoint, name="Library", http_client=http_client)
        async with await McpClient.create(transport) as mcp_client:
            tools = await mcp_client.list_tools()
            agent = client.as_ai_agent("Tell readers about their loans.", "Librarian", tools=tools)
            await run_as("reader-a", agent, "What have I borrowed?")
            await run_as("reader-b", agent, "What have I borrowed?")


if __name__ == "__main__":
    model = OpenAIChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(
        main,
        model,
        os.environ.get("MCP_ENDPOINT", "http://127.0.0.1:8765/mcp"),
        backend="trio" if "--trio" in sys.argv else "asyncio",
    )
