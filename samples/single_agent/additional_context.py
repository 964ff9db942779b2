"""Two providers: a packing list with tools that change it, and a weather forecast."""

import json
import os
import sys
from collections.abc import Awaitable, Callable

import anyio

from agent_workflows.agents import (
    AgentRequestMessageSourceType,
    AgentSession,
    AIContext,
    AIContextProvider,
    ChatClient,
    ChatClientAgentOptions,
    ChatMessage,
    ChatOptions,
    ChatRole,
    InMemoryChatHistoryProvider,
    InMemoryChatHistoryProviderOptions,
    MessageAIContextProvider,
)
from agent_workflows.agents.openai import OpenAIChatClient


class PackingList(AIContextProvider):
    async def provide_ai_context(self, context: AIContextProvider.InvokingContext) -> AIContext:
        items: list[str] = (context.session or AgentSession()).state_bag.setdefault(type(self).__name__, [])

        def add_item(item: str) -> None:
            """Put something on the packing list."""
            items.append(item)

        def remove_item(number: int) -> None:
            """Take something off the packing list, by its number."""
            del items[number]

        listed = "; ".join(f"{number}. {item}" for number, item in enumerate(items)) or "nothing"
        return AIContext(
            tools=[add_item, remove_item], messages=[ChatMessage(ChatRole.USER, f"Still to pack: {listed}")]
        )


class Forecast(MessageAIContextProvider):
    def __init__(self, load: Callable[[], Awaitable[list[str]]]) -> None:
        super().__init__()
        self._load = load

    async def provide_messages(self, context: MessageAIContextProvider.InvokingContext) -> list[ChatMessage]:
        return [ChatMessage(ChatRole.USER, f"The forecast: {'; '.join(await self._load())}")]


async def load_forecast() -> list[str]:
    return ["rain on Friday", "sun on Saturday", "wind on Sunday"]


def said_by_the_caller(messages: list[ChatMessage]) -> list[ChatMessage]:
    """The providers give their messages anew for each run, so old copies would only mislead."""
    return [m for m in messages if m.get_agent_request_message_source_type() is AgentRequestMessageSourceType.EXTERNAL]


async def main(client: ChatClient) -> None:
    history = InMemoryChatHistoryProviderOptions(storage_input_request_message_filter=said_by_the_caller)
    agent = client.as_ai_agent(
        ChatClientAgentOptions(
            chat_options=ChatOptions(instructions="You keep the packing list for a weekend trip."),
            chat_history_provider=InMemoryChatHistoryProvider(history),
            ai_context_providers=[PackingList(), Forecast(load_forecast)],
        )
    )
    session = await agent.create_session()
    for text in ("I must bring boots.", "And a map.", "And a stove.", "The map is packed."):
        print(await agent.run(text, session))

    stored = await agent.serialize_session(session)
    print(json.dumps(stored["state_bag"]))

    session = await agent.deserialize_session(stored)
    print(await agent.run("Given the weather, what else should go on the list?", session))


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
