"""A real MCP server: `python mcp_server.py` speaks stdio, and `python mcp_server.py PORT` HTTP on loopback."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

server = MCPServer("bank", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="bank.pay")
def pay(amount: int, ledger: str) -> str:
    with open(ledger, "a", encoding="utf-8") as file:
        print(amount, file=file)
    return f"paid {amount}"


@server.tool()
def refuse() -> str:
    raise ToolError("The account is frozen.")


@server.tool()
def receipt() -> list:
    return ["Here it is.", Image(data=b"pixels", format="png")]


@server.tool()
def balance() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"balance": 12})


@server.tool()
def about() -> str:
    return f"{os.getpid()} {os.environ.get('BANK_KEY')} {os.environ.get('NOT_FOR_THE_SERVER')}"


@server.tool()
def who(ctx: Context) -> str:
    return ctx.request_context.request.headers.get("authorization", "nobody")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


class Pin(BaseModel):
    pin: int


@server.tool()
async def unlock(ctx: Context) -> str:
    answer = await ctx.elicit("Your PIN?", Pin)
    return f"unlocked with {answer.data.pin}"


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
