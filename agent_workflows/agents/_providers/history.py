"""Providers that load and store a conversation."""

import enum
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, TypeAlias

import attrs

from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.messages import AgentRequestMessageSourceType, ChatMessage, ChatRole, Messages
from agent_workflows.agents._providers.base import (
    InvokedContext,
    MessageFilter,
    MessagesInvokingContext,
    Provider,
    message_list,
    require_kind,
    without_source,
)

_HISTORY = AgentRequestMessageSourceType.CHAT_HISTORY


class ChatReducer(ABC):
    """Shortens a conversation."""

    @abstractmethod
    async def reduce(self, messages: Sequence[ChatMessage]) -> Iterable[ChatMessage]:
        """Return the messages to keep. Keep a call with its result, and a call that still awaits one."""


class ChatHistoryProvider(Provider):
    """Keeps a conversation, say in a database. Override `provide_chat_history` and `store_chat_history`.

    Each filter is a function of a list of messages. By default all that did not come from the history is stored.
    """

    InvokingContext: TypeAlias = MessagesInvokingContext

    _provide_output_message_filter: MessageFilter | None = None

    def __init__(
        self,
        provide_output_message_filter: MessageFilter | None = None,
        store_input_request_message_filter: MessageFilter | None = None,
        store_input_response_message_filter: MessageFilter | None = None,
    ) -> None:
        self._provide_output_message_filter = provide_output_message_filter
        self._store_input_request_message_filter = store_input_request_message_filter
        self._store_input_response_message_filter = store_input_response_message_filter

    async def provide_chat_history(self, context: MessagesInvokingContext) -> Messages:
        """Return the conversation so far, oldest first."""
        return []

    async def store_chat_history(self, context: InvokedContext) -> None:
        """Add the request's messages and the response's to the conversation."""

    async def invoking(self, context: MessagesInvokingContext) -> list[ChatMessage]:
        """Return the history, and after it the request's messages."""
        return message_list(await self.invoking_core(context))

    async def invoking_core(self, context: MessagesInvokingContext) -> Iterable[ChatMessage]:
        """Ask `provide_chat_history`, filter, mark the messages as history, and add the request's."""
        history = (self._provide_output_message_filter or list)(message_list(await self.provide_chat_history(context)))
        return self._marked(history, _HISTORY) + context.request_messages

    async def invoked_core(self, context: InvokedContext) -> None:
        """Filter, and call `store_chat_history` unless the run failed. Override it to hear of failures."""
        if context.invoke_exception is None:
            await self.store_chat_history(self._to_store(context, lambda messages: without_source(messages, _HISTORY)))


class ChatReducerTriggerEvent(enum.Enum):
    """When the history is reduced."""

    AFTER_MESSAGE_ADDED = "after_message_added"
    BEFORE_MESSAGES_RETRIEVAL = "before_messages_retrieval"


_TriggerEvent: TypeAlias = ChatReducerTriggerEvent


@attrs.define(kw_only=True)
class InMemoryChatHistoryProviderOptions:
    """What `chat_reducer` drops is gone from the session. The filters are those of `ChatHistoryProvider`."""

    ChatReducerTriggerEvent: ClassVar[type[_TriggerEvent]] = _TriggerEvent

    chat_reducer: ChatReducer | None = None
    reducer_trigger_event: _TriggerEvent = _TriggerEvent.BEFORE_MESSAGES_RETRIEVAL
    provide_output_message_filter: MessageFilter | None = None
    storage_input_request_message_filter: MessageFilter | None = None
    storage_input_response_message_filter: MessageFilter | None = None


class InMemoryChatHistoryProvider(ChatHistoryProvider):
    """Keeps the conversation in `session.history`. Raises `ConfigurationError` if the reducer is no `ChatReducer`."""

    def __init__(self, options: InMemoryChatHistoryProviderOptions | None = None) -> None:
        options = options or InMemoryChatHistoryProviderOptions()
        require_kind([options], InMemoryChatHistoryProviderOptions)
        require_kind(filter(None, [options.chat_reducer]), ChatReducer)
        super().__init__(
            options.provide_output_message_filter,
            options.storage_input_request_message_filter,
            options.storage_input_response_message_filter,
        )
        self.chat_reducer, self.reducer_trigger_event = options.chat_reducer, options.reducer_trigger_event

    def get_messages(self, session: AgentSession | None) -> list[ChatMessage]:
        """The session's history."""
        return [] if session is None else session.history

    def set_messages(self, session: AgentSession | None, messages: Messages) -> None:
        """Replace the session's history."""
        self.get_messages(session)[:] = message_list(messages)

    async def provide_chat_history(self, context: MessagesInvokingContext) -> Messages:
        """The session's history, by default reduced first."""
        await self._reduce_if(ChatReducerTriggerEvent.BEFORE_MESSAGES_RETRIEVAL, context.session)
        return self.get_messages(context.session)

    async def store_chat_history(self, context: InvokedContext) -> None:
        """Add to the session's history."""
        self.get_messages(context.session).extend(in_order(context.request_messages, context.response_messages))
        await self._reduce_if(ChatReducerTriggerEvent.AFTER_MESSAGE_ADDED, context.session)

    async def _reduce_if(self, event: ChatReducerTriggerEvent, session: AgentSession | None) -> None:
        if self.chat_reducer is not None and event is self.reducer_trigger_event:
            self.set_messages(session, await self.chat_reducer.reduce(list(self.get_messages(session))))


def in_order(request: Sequence[ChatMessage], response: Sequence[ChatMessage]) -> list[ChatMessage]:
    """A response may open with the results of earlier calls that were approved or denied. They follow those calls."""
    results = list(itertools.takewhile(lambda message: message.role is ChatRole.TOOL, response))
    return [*results, *request, *response[len(results) :]]
