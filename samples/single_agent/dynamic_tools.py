"""An agent that starts with one tool, which loads others when the model asks for them."""

import os
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Annotated

import anyio

from agent_workflows.agents import (
    AIContent,
    AIFunctionFactory,
    ChatClient,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    ChatResponseUpdate,
    FunctionCallContent,
    FunctionInvocationContext,
    FunctionResultContent,
    TextContent,
)
from agent_workflows.agents.openai import OpenAIChatClient

QUESTIONS = ["When is high tide in Bergen?", "How strong is the wind there?", "What is that in metres a second?"]


def high_tide(harbour: Annotated[str, "The name of the harbour"]) -> str:
    """Look up today's high tide."""
    return f"High tide in {harbour} is at 14:20."


def wind(harbour: Annotated[str, "The name of the harbour"]) -> str:
    """Look up the wind."""
    return f"The wind in {harbour} is 20 knots."


def convert_knots(knots: float) -> str:
    """Convert a speed to metres a second."""
    return f"{knots * 0.5144:.1f} m/s"


CATALOGUE = {
    "tide": AIFunctionFactory.create(high_tide),
    "wind": AIFunctionFactory.create(wind),
    "convert": AIFunctionFactory.create(convert_knots),
}


def request_tools(need: Annotated[str, "What you need a tool for: tide, wind or convert"]) -> str:
    """Load more tools."""
    context = FunctionInvocationContext.current()
    assert context is not None
    wanted = [tool for topic, tool in CATALOGUE.items() if topic in need.lower()]
    context.options.tools += tuple(wanted)
    return "Loaded." if wanted else f"There are only tools for: {', '.join(CATALOGUE)}."


def show_tools(options: ChatOptions | None) -> None:
    print(f"  [offered: {', '.join(tool.name for tool in (options.tools if options else ()))}]")


async def log(messages: Sequence[ChatMessage], options: ChatOptions | None, inner: ChatClient) -> ChatResponse:
    show_tools(options)
    return await inner.get_response(messages, options)


async def log_streaming(
    messages: Sequence[ChatMessage], options: ChatOptions | None, inner: ChatClient
) -> AsyncIterator[ChatResponseUpdate]:
    show_tools(options)
    async for update in inner.get_streaming_response(messages, options):
        yield update


def show(contents: Iterable[AIContent]) -> None:
    for content in contents:
        match content:
            case FunctionCallContent():
                print(f"  [call: {content.name} {content.arguments_json}]")
            case FunctionResultContent():
                print(f"  [result: {content.result}]")
            case TextContent():
                print(content.text, end="")


async def main(client: ChatClient) -> None:
    agent = client.as_ai_agent(
        "You help sailors. When you lack a tool, ask for it with request_tools, and then use it.",
        tools=[request_tools],
        client_factory=lambda inner: (
            inner.as_builder().use(get_response_func=log, get_streaming_response_func=log_streaming).build()
        ),
    )

    session = await agent.create_session()
    for question in QUESTIONS:
        for message in (await agent.run(question, session)).messages:
            show(message.contents)
        print()

    session = await agent.create_session()
    for question in QUESTIONS:
        async for update in agent.run_streaming(question, session):
            show(update.contents)
        print()


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
