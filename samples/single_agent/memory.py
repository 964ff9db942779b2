"""A context provider that learns the user's name and city, and keeps them in the session."""

import os
import sys

import anyio
import attrs

from agent_workflows.agents import (
    AgentSession,
    AIContext,
    AIContextProvider,
    ChatClient,
    ChatClientAgentOptions,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
    ProviderSessionState,
)
from agent_workflows.agents.openai import OpenAIChatClient


@attrs.define
class Guest:
    name: str | None = None
    city: str | None = None


class GuestMemory(AIContextProvider):
    def __init__(self, extractor: ChatClient) -> None:
        super().__init__()
        self._extractor = extractor
        # One provider serves every session, so it keeps nothing about a guest in itself.
        self._state = ProviderSessionState(Guest, lambda session: Guest(), type(self).__name__)

    def get_guest(self, session: AgentSession) -> Guest:
        return self._state.get_or_initialize_state(session)

    def set_guest(self, session: AgentSession, guest: Guest) -> None:
        self._state.save_state(session, guest)

    async def provide_ai_context(self, context: AIContextProvider.InvokingContext) -> AIContext:
        guest = self._state.get_or_initialize_state(context.session)
        lines = [
            f"The guest's {what} is {value}." if value else f"Find out the guest's {what} before you help."
            for what, value in attrs.asdict(guest).items()
        ]
        return AIContext(instructions="\n".join(lines))

    async def store_ai_context(self, context: AIContextProvider.InvokedContext) -> None:
        guest = self._state.get_or_initialize_state(context.session)
        if not (guest.name and guest.city) and any(each.role is ChatRole.USER for each in context.request_messages):
            options = ChatOptions(
                instructions="Note the writer's name and city. Use null for what they do not say.",
                response_format=ChatResponseFormat.for_json_schema(Guest),
            )
            heard = (await self._extractor.get_response(context.request_messages, options)).parse(Guest)
            guest.name, guest.city = guest.name or heard.name, guest.city or heard.city
        self._state.save_state(context.session, guest)


async def main(client: ChatClient) -> None:
    options = ChatOptions(instructions="You are a hotel's concierge. Greet guests by name.")
    agent = client.as_ai_agent(ChatClientAgentOptions(chat_options=options, ai_context_providers=[GuestMemory(client)]))

    session = await agent.create_session()
    for text in ("When is breakfast?", "Call me Kit.", "I live in Bergen."):
        print(await agent.run(text, session))

    reloaded = await agent.deserialize_session(await agent.serialize_session(session))
    print(await agent.run("What do you know about me?", reloaded))

    memory = agent.get_service(GuestMemory)
    assert memory is not None
    guest = memory.get_guest(reloaded)
    print(f"Remembered: {guest.name}, {guest.city}")

    next_stay = await agent.create_session()
    memory.set_guest(next_stay, guest)
    print(await agent.run("I am back. Do you remember me?", next_stay))


if __name__ == "__main__":
    model = os.environ.get("OPENAI_MODEL") or sys.exit("This sample needs a model. Set OPENAI_MODEL to its name.")
    anyio.run(main, OpenAIChatClient(model), backend="trio" if "--trio" in sys.argv else "asyncio")
