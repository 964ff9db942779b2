"""What context providers and history providers share."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.messages import (
    AgentRequestMessageSourceType,
    ChatMessage,
    ChatRole,
    Messages,
    as_messages,
)
from agent_workflows.agents._providers.state import save_changes_in_place

if TYPE_CHECKING:
    from agent_workflows.agents._agent.base import AIAgent

T = TypeVar("T")

MessageFilter: TypeAlias = Callable[[list[ChatMessage]], Iterable[ChatMessage]]


def message_list(messages: Messages) -> list[ChatMessage]:
    return list(as_messages(messages))


@attrs.define
class MessagesInvokingContext:
    """A run that is about to begin."""

    agent: "AIAgent"
    session: AgentSession | None
    request_messages: list[ChatMessage] = attrs.field(converter=message_list)


@attrs.define
class InvokedContext:
    """A run that has ended: with its `response_messages`, or else with an `invoke_exception`."""

    agent: "AIAgent"
    session: AgentSession | None
    request_messages: list[ChatMessage] = attrs.field(converter=message_list)
    response_messages: list[ChatMessage] = attrs.field(factory=list, converter=message_list)
    invoke_exception: Exception | None = None


class Provider:
    InvokedContext: TypeAlias = InvokedContext

    # On the class, for a subclass that does not call __init__.
    _store_input_request_message_filter: MessageFilter | None = None
    _store_input_response_message_filter: MessageFilter | None = None

    @functools.cached_property
    def state_keys(self) -> Sequence[str]:
        """The keys that it uses in a session's `state_bag`. By default, the name of its class."""
        return [type(self).__name__]

    def get_service(self, service_type: type[T]) -> T | None:
        """This provider, if it is of that type."""
        return self if isinstance(self, service_type) else None

    async def invoked(self, context: InvokedContext) -> None:
        """Tell the provider how a run ended."""
        await self.invoked_core(context)
        save_changes_in_place(context.session)

    async def invoked_core(self, context: InvokedContext) -> None:
        raise NotImplementedError

    def _to_store(self, context: InvokedContext, default_request_filter: MessageFilter) -> InvokedContext:
        requests = (self._store_input_request_message_filter or default_request_filter)(list(context.request_messages))
        responses = (self._store_input_response_message_filter or list)(list(context.response_messages))
        return InvokedContext(context.agent, context.session, requests, responses)

    def _marked(self, messages: Messages, source_type: AgentRequestMessageSourceType) -> list[ChatMessage]:
        name = type(self).__qualname__
        return [_with_source(message, source_type, name) for message in as_messages(messages)]


def _with_source(message: ChatMessage, source_type: AgentRequestMessageSourceType, source_id: str) -> ChatMessage:
    """`with_agent_request_message_source`, without writing the same JSON for each message of a long history."""
    marked = copy.copy(message)
    properties = _marked_properties(message.additional_properties_json, source_type, source_id)
    object.__setattr__(marked, "additional_properties_json", properties)
    return marked


@functools.lru_cache(maxsize=64)
def _marked_properties(
    properties: str | None, source_type: AgentRequestMessageSourceType, source_id: str
) -> str | None:
    blank = ChatMessage(ChatRole.USER, additional_properties=properties)
    return blank.with_agent_request_message_source(source_type, source_id).additional_properties_json


@functools.lru_cache(maxsize=64)
def _source_type(properties: str | None) -> AgentRequestMessageSourceType:
    return ChatMessage(ChatRole.USER, additional_properties=properties).get_agent_request_message_source_type()


def first_service(holders: Iterable[Any], service_type: type[T]) -> T | None:
    found = (holder.get_service(service_type) for holder in holders)
    return next((each for each in found if each is not None), None)


def only_external(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    external = AgentRequestMessageSourceType.EXTERNAL
    return [message for message in messages if _source_type(message.additional_properties_json) is external]


def without_source(messages: Iterable[ChatMessage], source_type: AgentRequestMessageSourceType) -> list[ChatMessage]:
    return [message for message in messages if _source_type(message.additional_properties_json) is not source_type]


def require_kind(providers: Iterable[object], kind: type) -> None:
    for provider in providers:
        if not isinstance(provider, kind):
            raise ConfigurationError(f"{provider!r} cannot be used here. Pass an instance of {kind.__name__}.")


def require_distinct_state_keys(providers: Iterable[Provider]) -> None:
    owners: dict[str, Provider] = {}
    for provider in providers:
        for key in set(provider.state_keys):
            if key in owners:
                names = f"{type(owners[key]).__name__} and {type(provider).__name__}"
                raise ConfigurationError(f"{names} both keep their state under {key!r}. Give one another state key.")
            owners[key] = provider
