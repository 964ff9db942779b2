"""A provider over this library's own agents. The names of its scopes and keys are a stored format."""

import hashlib
import json
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from agent_workflows import ConfigurationError
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    AIAgent,
    AIFunction,
    ChatClientAgentRunOptions,
    ChatMessage,
    ChatOptions,
    ChatRole,
    SettlingRunOptions,
    TextContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.declarative._errors import DeclarativeActionError, suggestion
from agent_workflows.declarative._events import ConversationUpdateEvent
from agent_workflows.declarative._messages import only_speech, without
from agent_workflows.declarative._provider import ResponseAgentProvider, current_workflow_context

_CONVERSATIONS = "Conversations"
# By conversation and agent: the agent's serialised session, and how many of the conversation's messages it has seen.
_SESSIONS = "AgentSessions"
# In the calling action's own state, which lasts until that action is done.
_OWN_CONVERSATION = "own_conversation"
# Likewise: approved tools have run, and the action must invoke the agent again for the model's reply.
OWES_MODEL_CALL = "owes_model_call"

# Services refuse a prompt without input.
_NOTHING_NEW = ChatMessage(ChatRole.USER, "Continue.")


class LocalAgentProvider(ResponseAgentProvider):
    """Runs `AIAgent`s by name, and keeps their conversations in the workflow's state, so that checkpoints hold them.

    Its methods work only while an action calls them, and raise `RunStateError` elsewhere.

    Raises:
        ConfigurationError: a value of `agents` is not an agent.
    """

    def __init__(
        self,
        agents: Mapping[str, AIAgent] | None = None,
        *,
        functions: Iterable[AIFunction | Callable[..., object]] | None = None,
    ) -> None:
        super().__init__(functions=functions)
        if not isinstance(agents, Mapping | None) or not all(isinstance(a, AIAgent) for a in (agents or {}).values()):
            raise ConfigurationError('Give the agents by name, as in {"Writer": client.as_ai_agent(...)}.')
        self.agents = dict(agents or {})

    async def create_conversation(self) -> str:
        context = current_workflow_context()
        number = await context.read_state("count", _SESSIONS, default=0) + 1
        await context.queue_state_update("count", number, _SESSIONS)
        conversation_id = _id("conv", context.owner, context.session_id, number)
        await context.queue_state_update(conversation_id, [], _CONVERSATIONS)
        return conversation_id

    async def create_message(self, conversation_id: str, conversation_message: ChatMessage) -> ChatMessage:
        return (await self._append(conversation_id, [attrs.evolve(conversation_message, message_id=None)]))[-1]

    async def get_message(self, conversation_id: str, message_id: str) -> ChatMessage:
        messages = await self._read(conversation_id)
        return messages[_index(messages, message_id)]

    async def get_messages(
        self,
        conversation_id: str,
        limit: int | None = None,
        after: str | None = None,
        before: str | None = None,
        newest_first: bool = False,
    ) -> AsyncIterator[ChatMessage]:
        messages = (await self._read(conversation_id))[:: -1 if newest_first else 1]
        start = _index(messages, after) + 1 if after else 0
        for message in messages[start : _index(messages, before) if before else None][:limit]:
            yield message

    async def invoke_agent(
        self,
        agent_id: str,
        agent_version: str | None,
        conversation_id: str | None,
        messages: Sequence[ChatMessage] | None,
        input_arguments: Mapping[str, Any] | None,
    ) -> AsyncIterator[AgentResponseUpdate]:
        if (agent := self.agents.get(agent_id)) is None:
            raise DeclarativeActionError(self.describe_unknown(agent_id))
        context = current_workflow_context()
        conversation_id = conversation_id or await self._own_conversation()
        key = f"{conversation_id}/{agent_id}"
        known = await context.read_state(key, _SESSIONS)
        session = await agent.deserialize_session(known["session"]) if known else await agent.create_session()
        missed = (await self._read(conversation_id))[known["seen"] if known else 0 :]
        heard = [*(_as_heard(each, agent_id) for each in only_speech(missed)), *(messages or ())]
        parts = [part for each in heard for part in each.contents]
        is_empty = all(isinstance(part, TextContent) and not part.text.strip() for part in parts)
        if is_empty and not await context.read_state(OWES_MODEL_CALL):
            heard = [_NOTHING_NEW]
        options = _options(input_arguments)
        if any(isinstance(part, ToolApprovalResponseContent) and part.approved for part in parts):
            options = SettlingRunOptions(options.chat_options if options else None)

        updates, message_id = [], uuid.uuid4().hex
        async with agent.run_streaming(heard, session, options) as stream:
            async for update in stream:
                message_id = update.message_id or message_id
                updates.append(attrs.evolve(update, author_name=agent_id, message_id=message_id))
                yield updates[-1]

        said = [attrs.evolve(each, message_id=None) for each in messages or ()]
        said += AgentResponse.from_updates(updates).messages
        whole = await self._append(
            conversation_id, without(said, ToolApprovalRequestContent, ToolApprovalResponseContent)
        )
        saved = {"seen": len(whole), "session": await agent.serialize_session(session)}
        await context.queue_state_update(key, saved, _SESSIONS)
        owes_model_call = isinstance(options, SettlingRunOptions) and options.settlement.owes_model_call
        await context.queue_state_update(OWES_MODEL_CALL, owes_model_call or None)

    def describe_unknown(self, agent_id: str) -> str:
        return f"The provider has no agent {agent_id!r:.80}.{suggestion(agent_id, self.agents)}"

    async def _own_conversation(self) -> str:
        context = current_workflow_context()
        conversation_id: str | None = await context.read_state(_OWN_CONVERSATION)
        if conversation_id is None:
            conversation_id = await self.create_conversation()
            await context.queue_state_update(_OWN_CONVERSATION, conversation_id)
            await context.add_event(ConversationUpdateEvent(conversation_id))
        return conversation_id

    async def _read(self, conversation_id: str) -> list[ChatMessage]:
        context = current_workflow_context()
        messages: list[ChatMessage] | None = await context.read_state(conversation_id, _CONVERSATIONS)
        # The options may name the main conversation, which then has never been created here.
        if messages is None and conversation_id != await context.read_state("ConversationId", "System"):
            raise DeclarativeActionError(
                f"This session has no conversation {conversation_id!r:.80}. Begin one with CreateConversation."
            )
        return messages or []

    async def _append(self, conversation_id: str, messages: Iterable[ChatMessage]) -> list[ChatMessage]:
        whole = list(await self._read(conversation_id))
        for message in messages:
            whole.append(
                attrs.evolve(message, message_id=message.message_id or _id("msg", conversation_id, len(whole)))
            )
        await current_workflow_context().queue_state_update(conversation_id, whole, _CONVERSATIONS)
        return whole


def _id(prefix: str, *parts: object) -> str:
    """Not random, so that a run which is resumed from a checkpoint makes the same ids again."""
    return f"{prefix}_{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"


def _index(messages: Sequence[ChatMessage], message_id: str) -> int:
    for index, message in enumerate(messages):
        if message.message_id == message_id:
            return index
    raise DeclarativeActionError(f"The conversation has no message {message_id!r:.80}.")


def _as_heard(message: ChatMessage, agent_id: str) -> ChatMessage:
    """A model would take another agent's words for its own."""
    return message if message.author_name in (None, agent_id) else attrs.evolve(message, role=ChatRole.USER)


def _options(arguments: Mapping[str, Any] | None) -> ChatClientAgentRunOptions | None:
    if not arguments:
        return None
    lines = [f"{{{{{name}}}}} = {json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items()]
    return ChatClientAgentRunOptions(ChatOptions(instructions="\n".join(["The values for this turn:", *lines])))
