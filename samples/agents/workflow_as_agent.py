"""A workflow behind the interface of an agent. You chat with it, and two agents answer at once."""

import sys

import anyio
from endpoint import chat_client
from terminal import ask

from agent_workflows import Executor, Workflow, WorkflowBuilder, WorkflowContext, yields_output
from agent_workflows.agents import (
    AgentResponseUpdate,
    AIAgent,
    AIAgentHostOptions,
    ChatClient,
    ChatForwardingExecutor,
    ChatMessage,
    ErrorContent,
    as_ai_agent,
)


@yields_output(str)
class Gather(Executor[list[ChatMessage]]):
    def __init__(self) -> None:
        super().__init__("Gather")
        self._replies: list[ChatMessage] = []

    async def handle(self, message: list[ChatMessage], context: WorkflowContext) -> None:
        self._replies += message
        if len(self._replies) == 2:
            replies, self._replies = self._replies, []
            await context.yield_output(" / ".join(reply.text for reply in replies))

    async def reset(self) -> None:
        self._replies = []


def speaker_of(language: str, client: ChatClient) -> AIAgent:
    return client.as_ai_agent(f"Whatever language you are asked in, answer in {language}.", name=language)


def build_workflow(french: AIAgent, english: AIAgent) -> Workflow:
    # The barrier opens on one message from each agent, so that message must be the reply and not the input.
    agents = [
        agent.bind_as_executor(AIAgentHostOptions(forward_incoming_messages=False)) for agent in (french, english)
    ]
    start, gather = ChatForwardingExecutor("Start"), Gather()
    return (
        WorkflowBuilder(start)
        .add_fan_out_edge(start, agents)
        .add_fan_in_barrier_edge(agents, gather)
        .with_output_from(gather)
        .build()
    )


async def chat_with(agent: AIAgent) -> None:
    session = await agent.create_session()
    while line := await ask("You (or exit): "):
        # The two agents' updates are interleaved. The message id tells them apart.
        messages: dict[str | None, list[AgentResponseUpdate]] = {}
        async with agent.run_streaming(line, session) as updates:
            async for update in updates:
                for content in update.contents:
                    if isinstance(content, ErrorContent):
                        sys.exit(f"The run failed: {content.message}")
                if update.text:
                    messages.setdefault(update.message_id, []).append(update)
        for pieces in messages.values():
            print(f"{pieces[0].author_name or 'Together'}: {''.join(piece.text for piece in pieces)}")


async def main(client: ChatClient) -> None:
    workflow = build_workflow(speaker_of("French", client), speaker_of("English", client))
    await chat_with(as_ai_agent(workflow, "bilingual", "Bilingual", include_exception_details=True))


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
