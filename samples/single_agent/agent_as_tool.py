"""One agent as the tool of another."""

import os
import sys
from typing import Annotated

import anyio

from agent_workflows.agents import AIFunctionFactory, ChatClient
from agent_workflows.agents.openai import OpenAIChatClient


def high_tide(harbour: Annotated[str, "The name of the harbour"]) -> str:
    """Look up today's high tide."""
    return f"High tide in {harbour} is at 14:20."


async def main(client: ChatClient) -> None:
    tides = client.as_ai_agent(
        "You answer questions about tides.",
        name="Tide desk",
        description="Knows when the tide is high.",
        tools=[AIFunctionFactory.create(high_tide)],
    )
    agent = client.as_ai_agent("You help sailors, in Norwegian.", tools=[tides.as_ai_function()])
    print(await agent.run("When is high tide in Bergen?"))


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
