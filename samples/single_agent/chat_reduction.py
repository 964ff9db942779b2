"""A reducer that keeps only the last two messages of the history."""

import os
import sys

import anyio

from agent_workflows.agents import (
    ChatClient,
    ChatClientAgentOptions,
    ChatOptions,
    InMemoryChatHistoryProvider,
    InMemoryChatHistoryProviderOptions,
    MessageCountingChatReducer,
)
from agent_workflows.agents.openai import OpenAIChatClient


async def main(client: ChatClient) -> None:
    history = InMemoryChatHistoryProvider(
        InMemoryChatHistoryProviderOptions(chat_reducer=MessageCountingChatReducer(2))
    )
    options = ChatOptions(instructions="You make up riddles.")
    agent = client.as_ai_agent(
        ChatClientAgentOptions(name="Riddler", chat_options=options, chat_history_provider=history)
    )
    session = await agent.create_session()

    # The history is reduced before it is read, so it holds two old messages and two new ones.
    for text in ("One about a lighthouse.", "One about a gull.", "One about an anchor.", "What was the first about?"):
        print(await agent.run(text, session))
        if messages := session.try_get_in_memory_chat_history():
            print(f"The history has {len(messages)} messages.")


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
