"""The MCP server that these samples use. `python library.py` speaks stdio, and `python library.py PORT` HTTP."""

import sys

from mcp.server.mcpserver import Context, MCPServer

CATALOGUE = {"Reading the Tides": "shelf 4", "A Year with Bees": "shelf 9"}
LOANS = {"reader-a": "Knots for Sailors", "reader-b": "Bread at Home"}

server = MCPServer("library", log_level="WARNING")


@server.tool()
def find_books(word: str) -> str:
    """Find the books that have a word in their title."""
    found = [f"{title}, {shelf}" for title, shelf in CATALOGUE.items() if word.lower() in title.lower()]
    return "\n".join(found) or "No book fits."


@server.tool()
def my_loans(context: Context) -> str:
    """List what the reader has borrowed."""
    request = context.request_context.request
    token = request.headers.get("Authorization", "") if request else ""
    # A real server verifies the token.
    return LOANS.get(token.removeprefix("Bearer ").partition(".")[0], "Sign in first.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
