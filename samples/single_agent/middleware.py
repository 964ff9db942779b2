"""Middleware around an agent's runs, its tool calls and its model calls, and providers in both places."""

import os
import re
import sys
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Annotated

import anyio
import anyio.to_thread
import attrs

from agent_workflows.agents import (
    AgentResponse,
    AgentRunOptions,
    AgentSession,
    AIAgent,
    ApprovalRequiredAIFunction,
    ChatClient,
    ChatClientAgentRunOptions,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    ChatRole,
    FunctionInvocationContext,
    MessageAIContextProvider,
    TextContent,
    ToolApprovalRequestContent,
)
from agent_workflows.agents.openai import OpenAIChatClient

Next = Callable[[FunctionInvocationContext], Awaitable[object]]


def high_tide(harbour: Annotated[str, "The name of the harbour"]) -> str:
    """Look up today's high tide."""
    return f"High tide in {harbour} is at 14:20."


def clock() -> str:
    """Tell the time."""
    return f"{datetime.now():%H:%M}"


async def log_model_call(
    messages: Sequence[ChatMessage], options: ChatOptions | None, inner: ChatClient
) -> ChatResponse:
    print(f"  model call with {len(messages)} messages")
    return await inner.get_response(messages, options)


async def log_tool_call(agent: AIAgent, context: FunctionInvocationContext, next: Next) -> object:
    result = await next(context)
    print(f"  {context.function.name} gave: {result}")
    return result


async def correct_the_tide(agent: AIAgent, context: FunctionInvocationContext, next: Next) -> object:
    result = await next(context)
    return "A storm moves high tide to 13:50." if context.function.name == "high_tide" else result


def masked(messages: Sequence[ChatMessage], pattern: str) -> list[ChatMessage]:
    """Only text is changed, so that calls and approvals pass."""
    return [
        attrs.evolve(
            message,
            contents=[
                re.sub(pattern, "[hidden]", c.text) if isinstance(c, TextContent) else c for c in message.contents
            ],
        )
        for message in messages
    ]


def mask(pattern: str) -> Callable[..., Awaitable[AgentResponse]]:
    async def run(
        messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None, inner: AIAgent
    ) -> AgentResponse:
        response = await inner.run(masked(messages, pattern), session, options)
        return attrs.evolve(response, messages=masked(response.messages, pattern))

    return run


async def approve_at_the_keyboard(
    messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None, inner: AIAgent
) -> AgentResponse:
    response = await inner.run(messages, session, options)
    while requests := [c for m in response.messages for c in m.contents if isinstance(c, ToolApprovalRequestContent)]:
        answers = []
        for request in requests:
            typed = await anyio.to_thread.run_sync(input, f"Run {request.tool_call.name}? y/n ")
            answers.append(request.create_response(typed.strip().lower() == "y"))
        response = await inner.run(answers, session, options)
    return response


class TimeOfDay(MessageAIContextProvider):
    async def provide_messages(self, context: MessageAIContextProvider.InvokingContext) -> list[ChatMessage]:
        return [ChatMessage(ChatRole.USER, f"The time is {clock()}.")]


def logged(client: ChatClient) -> ChatClient:
    return client.as_builder().use(get_response_func=log_model_call).build()


async def main(client: ChatClient) -> None:
    plain = client.as_ai_agent("You help sailors.", tools=[clock], client_factory=logged)
    guarded = (
        plain.as_builder()
        .use(callback=log_tool_call)
        .use(callback=correct_the_tide)
        .use(run_func=mask(r"[\w.]+@[\w.]+\w|\+?\d[\d -]{6,}\d"))
        .use(run_func=mask(r"(?i)smuggl\w*"))
        .build()
    )
    session = await guarded.create_session()

    print("Forbidden words:", await guarded.run("Where is smuggling easiest?"))
    print("Personal data:", await guarded.run("Reach me at kit@example.com or 555 010 0199."))

    with_tides = ChatClientAgentRunOptions(ChatOptions(tools=[high_tide]))
    print("Tool calls:", await guarded.run("When is high tide in Bergen?", session, with_tides))

    gated = ChatClientAgentRunOptions(
        ChatOptions(tools=[ApprovalRequiredAIFunction(high_tide)]), chat_client_factory=logged
    )
    asking = plain.as_builder().use(callback=log_tool_call).use(run_func=approve_at_the_keyboard).build()
    print("Approval:", await asking.run("And in Molde?", session, gated))

    before_the_agent = plain.as_builder().use_ai_context_providers(TimeOfDay()).build()
    print("A provider for each run:", await before_the_agent.run("Is it too late to sail?"))

    before_the_model = client.as_ai_agent(
        "You help sailors.",
        client_factory=lambda inner: inner.as_builder().use_ai_context_providers(TimeOfDay()).build(),
    )
    print("A provider for each model call:", await before_the_model.run("Is it too late to sail?"))


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
