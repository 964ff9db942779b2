"""Retrieval-augmented generation (RAG) over a search function of your own."""

import os
import sys

import anyio

from agent_workflows.agents import (
    ChatClient,
    ChatClientAgentOptions,
    ChatOptions,
    TextSearchProvider,
    TextSearchProviderOptions,
)
from agent_workflows.agents.openai import OpenAIChatClient

PAGES = {
    "cancel": ("Cancelling", "A ticket is refunded in full until a day before the crossing."),
    "bicycle": ("Bicycles", "A bicycle travels free. Wheel it aboard before the cars."),
    "dog": ("Animals", "A dog on a lead may stay on the open deck and in the aft lounge."),
}


async def search(query: str) -> list[TextSearchProvider.TextSearchResult]:
    return [
        TextSearchProvider.TextSearchResult(source_name=title, source_link=f"https://example.com/{word}", text=text)
        for word, (title, text) in PAGES.items()
        if word in query.lower()
    ]


async def main(client: ChatClient) -> None:
    search_options = TextSearchProviderOptions(
        search_time=TextSearchProviderOptions.TextSearchBehavior.BEFORE_AI_INVOKE, recent_message_memory_limit=6
    )
    agent = client.as_ai_agent(
        ChatClientAgentOptions(
            chat_options=ChatOptions(instructions="You answer for a ferry company, from the passages that you get."),
            ai_context_providers=[TextSearchProvider(search, search_options)],
        )
    )
    session = await agent.create_session()
    for question in ("Can I cancel my ticket?", "May I bring a bicycle?", "And a dog?"):
        print(await agent.run(question, session))


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
