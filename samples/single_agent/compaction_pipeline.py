"""Four strategies in a row, from the gentlest to the harshest, keep the prompt short. The history stays whole."""

import os
import sys
from typing import Annotated

import anyio

from agent_workflows.agents import (
    ChatClient,
    ChatClientAgentOptions,
    ChatOptions,
    CompactionProvider,
    CompactionTriggers,
    PipelineCompactionStrategy,
    SlidingWindowCompactionStrategy,
    SummarizationCompactionStrategy,
    ToolResultCompactionStrategy,
    TruncationCompactionStrategy,
)
from agent_workflows.agents.openai import OpenAIChatClient

QUESTIONS = [
    "What does the ferry to Molde cost?",
    "And to Bergen?",
    "And to Narvik?",
    "Which is cheapest?",
    "Compare the first two for me.",
    "Where did I first want to go?",
    "Thanks.",
]


def fare(port: Annotated[str, "Where the ferry goes"]) -> str:
    """Look up a ferry's fare."""
    return {"molde": "420 kroner", "bergen": "690 kroner", "narvik": "1,150 kroner"}.get(port.lower(), "No ferry.")


async def main(client: ChatClient, summarizer: ChatClient | None = None) -> None:
    pipeline = PipelineCompactionStrategy(
        ToolResultCompactionStrategy(CompactionTriggers.messages_exceed(7)),
        SummarizationCompactionStrategy(summarizer or client, CompactionTriggers.tokens_exceed(1_280)),
        SlidingWindowCompactionStrategy(CompactionTriggers.turns_exceed(4)),
        TruncationCompactionStrategy(CompactionTriggers.tokens_exceed(32_768)),
    )
    options = ChatOptions(instructions="You sell ferry tickets, and love to talk. Look up every fare.", tools=[fare])
    # Around the client it acts before each model call, so also between a run's tool calls.
    builder = client.as_builder().use_ai_context_providers(CompactionProvider(pipeline))
    agent = builder.build_ai_agent(ChatClientAgentOptions(name="Ticket office", chat_options=options))

    session = await agent.create_session()
    for question in QUESTIONS:
        print(f"You: {question}\nAgent: {await agent.run(question, session)}")
        print(f"[{len(session.try_get_in_memory_chat_history() or ())} messages in the history]")


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
