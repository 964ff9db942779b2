"""A tool that runs only when you approve the call."""

import os
import sys
from typing import Annotated

import anyio
import anyio.to_thread

from agent_workflows.agents import (
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatClient,
    ChatMessage,
    ChatRole,
    ToolApprovalRequestContent,
)
from agent_workflows.agents.openai import OpenAIChatClient


def book_berth(harbour: Annotated[str, "The name of the harbour"]) -> str:
    """Book a berth for tonight."""
    return f"Berth 12 in {harbour} is booked."


async def main(client: ChatClient) -> None:
    tool = ApprovalRequiredAIFunction(AIFunctionFactory.create(book_berth))
    agent = client.as_ai_agent("You help sailors.", tools=[tool])
    session = await agent.create_session()

    response = await agent.run("Get me a berth in Bergen.", session)
    while requests := [c for m in response.messages for c in m.contents if isinstance(c, ToolApprovalRequestContent)]:
        answers = []
        for request in requests:
            print(f"The agent wants {request.tool_call.name} with {request.tool_call.arguments}.")
            typed = await anyio.to_thread.run_sync(input, "Approve? y/n ")
            answers.append(ChatMessage(ChatRole.USER, request.create_response(typed.strip().lower() == "y")))
        response = await agent.run(answers, session)
    print(response)


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
