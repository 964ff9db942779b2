"""An agent on OpenAI's Responses API."""

import os
import sys

import anyio

from agent_workflows.agents import ChatClient
from agent_workflows.agents.openai import OpenAIResponsesChatClient


async def main(client: ChatClient) -> None:
    agent = client.as_ai_agent(instructions="Answer every request with a riddle.", name="Riddler")
    print(await agent.run("Give me one about a lighthouse."))


if __name__ == "__main__":
    model = OpenAIResponsesChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
