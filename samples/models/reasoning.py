"""A model that reasons: what that costs in tokens, and its thoughts as they stream."""

import os
import sys

import anyio

from agent_workflows.agents import (
    ChatClient,
    ChatClientAgent,
    ChatOptions,
    ReasoningEffort,
    ReasoningOptions,
    ReasoningOutput,
    TextContent,
    TextReasoningContent,
)
from agent_workflows.agents.openai import OpenAIResponsesChatClient


def ask_for_reasoning(options: ChatOptions) -> None:
    options.reasoning = ReasoningOptions(effort=ReasoningEffort.MEDIUM, output=ReasoningOutput.FULL)


async def main(client: ChatClient) -> None:
    agent = ChatClientAgent(client.as_builder().configure_options(ask_for_reasoning).build())

    response = await agent.run("A tap fills 12 litres a minute. How long does a 300 litre tank take?")
    print(response.text)
    if usage := response.usage:
        print(f"Tokens: {usage.input_token_count} in, {usage.output_token_count} out, {usage.additional_counts}")

    heading = None
    async for update in agent.run_streaming("Why is the sea salty?"):
        for content in update.contents:
            if isinstance(content, TextReasoningContent | TextContent) and content.text:
                if heading != (heading := "Answer" if isinstance(content, TextContent) else "Thinking"):
                    print(f"\n{heading}: ", end="")
                print(content.text, end="", flush=True)
    print()


if __name__ == "__main__":
    model = OpenAIResponsesChatClient(os.environ.get("OPENAI_MODEL", "gpt-5.4-mini"))
    anyio.run(main, model, backend="trio" if "--trio" in sys.argv else "asyncio")
