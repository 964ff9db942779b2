"""An agent without a model, with its own kind of session and a history provider. It needs no service."""

import sys
import uuid
from collections.abc import AsyncIterator, Sequence

import anyio
import attrs

from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    AgentRunOptions,
    AgentSession,
    AgentSessionError,
    AIAgent,
    ChatHistoryProvider,
    ChatMessage,
    ChatRole,
    InMemoryChatHistoryProvider,
)


@attrs.define
class EchoSession(AgentSession):
    """A place for whatever else this agent must remember."""


class EchoAgent(AIAgent):
    """Says each message back, last word first."""

    name = "Echo"
    history = InMemoryChatHistoryProvider()

    async def create_session_core(self) -> AgentSession:
        return EchoSession()

    async def deserialize_session_core(self, serialized_state: object) -> AgentSession:
        plain = await super().deserialize_session_core(serialized_state)
        return EchoSession(history=plain.history, state_bag=plain.state_bag)

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        session = session or await self.create_session()
        if not isinstance(session, EchoSession):
            raise AgentSessionError("This session is another agent's.")
        conversation = await self.history.invoking(ChatHistoryProvider.InvokingContext(self, session, messages))
        replies = [
            ChatMessage(
                ChatRole.ASSISTANT,
                " ".join(reversed(message.text.split())),
                author_name=self.name,
                message_id=uuid.uuid4().hex,
            )
            for message in messages
        ]
        await self.history.invoked(ChatHistoryProvider.InvokedContext(self, session, conversation, replies))
        return AgentResponse(replies, agent_id=self.id, response_id=uuid.uuid4().hex)

    async def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        for update in (await self.run_core(messages, session, options)).to_agent_response_updates():
            yield update


async def main() -> None:
    agent = EchoAgent()
    print(await agent.run("sailors love ships"))
    async for update in agent.run_streaming("waves follow wind"):
        print(update)


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
