"""Four ways to get an object from an agent: its options, a run's options, a stream, and middleware."""

import os
import sys
from collections.abc import Sequence

import anyio
import attrs

from agent_workflows.agents import (
    AgentResponse,
    AgentRunOptions,
    AgentSession,
    AIAgent,
    ChatClient,
    ChatClientAgentOptions,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    DelegatingAIAgent,
)
from agent_workflows.agents.openai import OpenAIChatClient

QUESTION = "Tell me about the longest river in Europe."


@attrs.frozen
class River:
    """Facts about a river."""

    name: str


class StructuredOutputAgent(DelegatingAIAgent):
    """For an agent that can only write prose: a second model call turns that into JSON."""

    def __init__(self, inner_agent: AIAgent, converter: ChatClient) -> None:
        super().__init__(inner_agent)
        self._converter = converter

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        prose = await self.inner_agent.run(messages, session, options)
        wanted = ChatOptions(response_format=options.response_format if options else None)
        converted = await self._converter.get_response(prose.text, wanted)
        return attrs.evolve(prose, messages=converted.messages)


async def without_format(
    messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None, inner_agent: AIAgent
) -> AgentResponse:
    """Stands in for a service that knows no response formats."""
    return await inner_agent.run(messages, session, options and attrs.evolve(options, response_format=None))


async def main(client: ChatClient) -> None:
    as_river = ChatResponseFormat.for_json_schema(River)

    always_json = client.as_ai_agent(ChatClientAgentOptions(chat_options=ChatOptions(response_format=as_river)))
    print("The agent's format:", (await always_json.run(QUESTION)).parse(River).name)

    plain, this_run = client.as_ai_agent("You know geography."), AgentRunOptions(response_format=as_river)
    print("The run's format:", (await plain.run(QUESTION, options=this_run)).parse(River).name)

    streamed = await always_json.run_streaming(QUESTION).to_agent_response()
    print("Streamed:", streamed.parse(River).name)

    builder = plain.as_builder().use(agent_factory=lambda inner: StructuredOutputAgent(inner, client))
    converting = builder.use(run_func=without_format).build()
    print("Converted:", (await converting.run(QUESTION, options=this_run)).parse(River).name)


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
