"""What an action can do while it has control."""

import datetime
import hashlib
from collections.abc import Iterable, Mapping
from typing import TypeVar

import attrs

from agent_workflows import WorkflowContext
from agent_workflows._formulas import Value
from agent_workflows.agents import AgentResponse, AgentResponseUpdate, AgentResponseUpdateEvent, ChatMessage, ChatRole
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._events import MessageActivityEvent
from agent_workflows.declarative._expressions import Variable
from agent_workflows.declarative._fields import Field
from agent_workflows.declarative._messages import to_record
from agent_workflows.declarative._settings import Settings
from agent_workflows.declarative._variables import VariableStore

T = TypeVar("T")

MAIN_CONVERSATION = Variable("System", "ConversationId")
_LAST_MESSAGE = Variable("System", "LastMessage")

# Formulas use one culture and zone everywhere, so that a session computes the same on any worker.
_FIXED: dict[str, Value] = {
    "Activity": {},
    "Bot": {},
    "Recognizer": {"Id": None, "Text": None},
    "User": {"Language": "en"},
    "UserLanguage": "en",
}
_CONVERSATION: dict[str, Value] = {"LocalTimeZone": "UTC", "LocalTimeZoneOffset": datetime.time(), "InTestMode": False}
_OF_LAST_MESSAGE = {"LastMessageId": "Id", "LastMessageText": "Text"}
SYSTEM_VARIABLES = (*_FIXED, *_OF_LAST_MESSAGE, "Conversation", MAIN_CONVERSATION.name, _LAST_MESSAGE.name)


class Visit:
    def __init__(self, action_id: str, context: WorkflowContext, settings: Settings) -> None:
        self.action_id = action_id
        self.context = context
        self.settings = settings
        self.provider = settings.provider
        self.variables = VariableStore(context)

    # Variables

    async def get(self, field: Field[T]) -> T:
        variables: dict[str, dict[str, Value]] = {"Local": {}, "Global": {}, "System": {}, "Env": {}}
        for scope, name in field.expression.reads():
            variables[scope][name] = await self.read(Variable(scope, name))
        return field.check(field.expression.evaluate(variables), field.name)

    async def get_all(self, fields: Mapping[str, Field[T]]) -> dict[str, T]:
        return {name: await self.get(field) for name, field in fields.items()}

    async def require(self, field: Field[str]) -> str:
        if not (text := await self.get(field)).strip():
            raise DeclarativeActionError(f"{field.name!r} is blank.")
        return text

    async def read(self, variable: Variable) -> Value:
        scope, name = variable
        if scope == "Env":
            return self.settings.environment[name]
        if scope == "System":
            if name in _FIXED:
                return _FIXED[name]
            if name == "Conversation":
                return {"Id": await self.main_conversation(), **_CONVERSATION}
            if name in _OF_LAST_MESSAGE:
                message = await self.read(_LAST_MESSAGE)
                return message[_OF_LAST_MESSAGE[name]] if isinstance(message, dict) else None
        return await self.variables.read(variable)

    async def assign(self, variable: Variable | None, value: Value) -> None:
        if variable is not None:
            await self.variables.write(variable, value)

    # Conversations

    async def main_conversation(self) -> str:
        return await self.context.read_state(MAIN_CONVERSATION.name, "System", as_type=str, default="")

    async def set_last_message(self, message: ChatMessage) -> None:
        await self.assign(_LAST_MESSAGE, to_record(message))

    async def hear(self, messages: Iterable[ChatMessage]) -> list[ChatMessage]:
        """The messages join the main conversation, and the last becomes `System.LastMessage`."""
        conversation_id, heard = await self.main_conversation(), []
        for message in messages:
            stored = await self.provider.create_message(conversation_id, message)
            # Only the id is taken, as a service may hand the message back without its text.
            heard.append(attrs.evolve(message, message_id=stored.message_id))
        if heard:
            await self.set_last_message(heard[-1])
        return heard

    async def say(self, text: str) -> None:
        response_id, message_id = self.new_id("response"), self.new_id("message")
        update = AgentResponseUpdate(
            ChatRole.ASSISTANT, text, author_name=self.action_id, message_id=message_id, response_id=response_id
        )
        await self.context.add_event(MessageActivityEvent(text))
        await self.context.add_event(AgentResponseUpdateEvent(self.action_id, update))
        message = ChatMessage(ChatRole.ASSISTANT, text, message_id=message_id)
        await self.context.yield_output(AgentResponse(message, response_id=response_id))

    def new_id(self, purpose: str) -> str:
        """The same when the action is tried again."""
        return hashlib.sha256(f"{self.context.idempotency_key}/{purpose}".encode()).hexdigest()[:32]
