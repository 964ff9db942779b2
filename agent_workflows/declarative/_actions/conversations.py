"""Actions that begin conversations, add to them and read them."""

from collections.abc import Iterable

from agent_workflows.agents import AgentResponse, ChatMessage, ChatRole
from agent_workflows.declarative._actions.base import Action
from agent_workflows.declarative._events import ConversationUpdateEvent
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._messages import (
    CONTENT_TYPES,
    to_content,
    to_messages,
    to_metadata,
    to_record,
    to_table,
)
from agent_workflows.declarative._visit import Visit

_ROLES = {"User": ChatRole.USER, "Agent": ChatRole.ASSISTANT}
_MOST_MESSAGES = 100


class CreateConversation(Action):
    def read(self, fields: Fields) -> None:
        self.variable = fields.variable("conversationId")

    async def run(self, visit: Visit) -> None:
        conversation_id = await visit.provider.create_conversation()
        await visit.assign(self.variable, conversation_id)
        await visit.context.add_event(ConversationUpdateEvent(conversation_id))


class AddConversationMessage(Action):
    def read(self, fields: Fields) -> None:
        self.conversation_id = fields.text("conversationId", ...)
        self.role = fields.choice("role", _ROLES, "User")
        self.contents = [
            (each.choice("type", CONTENT_TYPES, "Text"), each.template("value", required=True), each.text("mediaType"))
            for each in fields.sections("content", required=True)
        ]
        self.metadata = fields.value("metadata")
        self.variable = fields.optional_variable("message")

    async def run(self, visit: Visit) -> None:
        parts = [[await visit.get(field) for field in content] for content in self.contents]
        message = ChatMessage(
            _ROLES[await visit.get(self.role)],
            [to_content(kind, value, media_type) for kind, value, media_type in parts if value],
            additional_properties=to_metadata(await visit.get(self.metadata)),
        )
        (stored,) = await _add(visit, await visit.require(self.conversation_id), [message])
        await visit.assign(self.variable, to_record(stored))


class CopyConversationMessages(Action):
    def read(self, fields: Fields) -> None:
        self.conversation_id = fields.text("conversationId", ...)
        self.messages = fields.value("messages", required=True)

    async def run(self, visit: Visit) -> None:
        messages = to_messages(await visit.get(self.messages), "messages")
        await _add(visit, await visit.require(self.conversation_id), messages)


async def _add(visit: Visit, conversation_id: str, messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    stored = [await visit.provider.create_message(conversation_id, each) for each in messages]
    if stored and conversation_id == await visit.main_conversation():
        await visit.context.yield_output(AgentResponse(stored))
    return stored


class RetrieveConversationMessage(Action):
    def read(self, fields: Fields) -> None:
        self.conversation_id = fields.text("conversationId", ...)
        self.message_id = fields.text("messageId", ...)
        self.variable = fields.variable("message")

    async def run(self, visit: Visit) -> None:
        conversation_id, message_id = await visit.require(self.conversation_id), await visit.require(self.message_id)
        await visit.assign(self.variable, to_record(await visit.provider.get_message(conversation_id, message_id)))


class RetrieveConversationMessages(Action):
    def read(self, fields: Fields) -> None:
        self.conversation_id = fields.text("conversationId", ...)
        self.variable = fields.variable("messages")
        self.limit = fields.count("limit", 20)
        self.after = fields.text("messageAfter")
        self.before = fields.text("messageBefore")
        self.order = fields.choice("sortOrder", ("OldestFirst", "NewestFirst"), "OldestFirst")

    async def run(self, visit: Visit) -> None:
        messages = visit.provider.get_messages(
            await visit.require(self.conversation_id),
            limit=min(await visit.get(self.limit), _MOST_MESSAGES),
            after=await visit.get(self.after) or None,
            before=await visit.get(self.before) or None,
            newest_first=await visit.get(self.order) == "NewestFirst",
        )
        await visit.assign(self.variable, to_table([each async for each in messages]))
