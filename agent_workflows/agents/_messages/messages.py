"""Messages, responses and the updates that stream them. Class and field names are a stored format."""

import enum
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeAlias, TypeVar, overload

import attrs

from agent_workflows._json_values import JsonValueError, from_json, parse_json
from agent_workflows.agents._errors import IncompleteResponseError, StructuredOutputError
from agent_workflows.agents._messages.contents import (
    AIContent,
    Content,
    TextContent,
    TextReasoningContent,
    UsageContent,
    UsageDetails,
    as_contents,
    parse_properties,
    properties_text,
    text_of,
)

T = TypeVar("T")

_NEVER_SAVED = {"agent_workflows.saved": False}
_ATTRIBUTION = "_attribution"


class ChatRole(enum.StrEnum):
    """Who a message is from."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class ChatFinishReason(enum.StrEnum):
    """Why the model stopped."""

    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    CONTENT_FILTER = "content_filter"


class AgentRequestMessageSourceType(enum.StrEnum):
    """Where a message in an agent's request came from."""

    EXTERNAL = "External"
    CHAT_HISTORY = "ChatHistory"
    AI_CONTEXT_PROVIDER = "AIContextProvider"


def _as_role(role: ChatRole | str) -> ChatRole:
    try:
        return ChatRole(role)
    except ValueError:
        raise ValueError(f"{role!r:.80} is not one of {', '.join(ChatRole)}. A message's role comes first.") from None


@attrs.frozen
class ChatMessage:
    """One message. `contents` is a string, a content, or several. Equality compares role, contents and author.

    `additional_properties` is JSON, and is saved with the message. `raw_representation` is any object that the message
    was made from, and is never saved.

    Raises:
        ValueError: the role is unknown.
        TypeError: an item of `contents` is neither a string nor a content.
        JsonValueError: a property has no JSON form.
    """

    role: ChatRole = attrs.field(converter=_as_role)
    contents: tuple[Content, ...] = attrs.field(default=(), converter=as_contents)
    author_name: str | None = attrs.field(default=None, kw_only=True)
    message_id: str | None = attrs.field(default=None, kw_only=True, eq=False)
    created_at: datetime | None = attrs.field(default=None, kw_only=True, eq=False)
    additional_properties_json: str | None = attrs.field(
        alias="additional_properties", default=None, converter=properties_text, kw_only=True, eq=False, repr=False
    )
    raw_representation: object = attrs.field(default=None, kw_only=True, eq=False, repr=False, metadata=_NEVER_SAVED)

    @property
    def additional_properties(self) -> dict[str, Any]:
        """A copy of the properties."""
        return parse_properties(self.additional_properties_json)

    def with_additional_properties(self, properties: Mapping[str, object]) -> Self:
        """A copy of the message that has these properties too."""
        return attrs.evolve(self, additional_properties={**self.additional_properties, **properties})

    def with_agent_request_message_source(
        self, source_type: AgentRequestMessageSourceType, source_id: str | None = None
    ) -> Self:
        """A copy of the message that is marked with where it came from."""
        return self.with_additional_properties({_ATTRIBUTION: {"source_type": source_type, "source_id": source_id}})

    def get_agent_request_message_source_type(self) -> AgentRequestMessageSourceType:
        """Where the message came from. One without a mark is `EXTERNAL`."""
        source = self.additional_properties.get(_ATTRIBUTION, {})
        return AgentRequestMessageSourceType(source.get("source_type", AgentRequestMessageSourceType.EXTERNAL))

    def get_agent_request_message_source_id(self) -> str | None:
        """Which provider the message came from, if one did."""
        source_id: str | None = self.additional_properties.get(_ATTRIBUTION, {}).get("source_id")
        return source_id

    @property
    def text(self) -> str:
        """The text contents, joined."""
        return text_of(self.contents)

    def __str__(self) -> str:
        return self.text


Messages: TypeAlias = str | AIContent | ChatMessage | Iterable[str | AIContent | ChatMessage] | None


def as_messages(messages: Messages) -> tuple[ChatMessage, ...]:
    """A bare string or content is a message from the user."""
    items: Iterable[Any]
    items = [messages] if isinstance(messages, str | AIContent | ChatMessage | Mapping) else messages or ()
    return tuple(item if isinstance(item, ChatMessage) else ChatMessage(ChatRole.USER, [item]) for item in items)


def keep_contents(messages: Iterable[ChatMessage], keep: Callable[[AIContent], bool]) -> list[ChatMessage]:
    """The messages with only the contents that pass, and without those that this leaves empty."""
    pairs = ((message, tuple(filter(keep, message.contents))) for message in messages)
    return [each if kept == each.contents else attrs.evolve(each, contents=kept) for each, kept in pairs if kept]


@attrs.frozen
class ChatResponseUpdate:
    """A piece of a model's answer. It prints as its text.

    `additional_properties` go to its message. `raw_representation` is what it was made from, and is never saved.
    """

    role: ChatRole | None = None
    contents: tuple[Content, ...] = attrs.field(default=(), converter=as_contents)
    author_name: str | None = attrs.field(default=None, kw_only=True)
    response_id: str | None = attrs.field(default=None, kw_only=True)
    message_id: str | None = attrs.field(default=None, kw_only=True)
    created_at: datetime | None = attrs.field(default=None, kw_only=True)
    finish_reason: ChatFinishReason | None = attrs.field(default=None, kw_only=True)
    model_id: str | None = attrs.field(default=None, kw_only=True)
    additional_properties_json: str | None = attrs.field(
        alias="additional_properties", default=None, converter=properties_text, kw_only=True, eq=False, repr=False
    )
    raw_representation: object = attrs.field(default=None, kw_only=True, eq=False, repr=False, metadata=_NEVER_SAVED)

    @property
    def additional_properties(self) -> dict[str, Any]:
        """A copy of the properties."""
        return parse_properties(self.additional_properties_json)

    @property
    def text(self) -> str:
        """The text contents, joined."""
        return text_of(self.contents)

    def __str__(self) -> str:
        return self.text


def _shared_fields(update: ChatResponseUpdate) -> dict[str, Any]:
    return {field.alias or field.name: getattr(update, field.name) for field in attrs.fields(ChatResponseUpdate)}


@attrs.frozen
class AgentResponseUpdate(ChatResponseUpdate):
    """A piece of an agent's answer. It prints as its text."""

    agent_id: str | None = attrs.field(default=None, kw_only=True)

    @classmethod
    def from_chat_response_update(cls, update: ChatResponseUpdate) -> Self:
        """The same piece, as an agent's."""
        return cls(**_shared_fields(update))

    def as_chat_response_update(self) -> ChatResponseUpdate:
        """The same piece, as a model's."""
        return ChatResponseUpdate(**_shared_fields(self))

    def __output_event__(self, executor_id: str, tags: object) -> object:
        return _update_event()(executor_id, self)


@functools.cache
def _update_event() -> Any:
    """Its module imports this one, and an import for each token would be slow."""
    from agent_workflows.agents._messages.events import AgentResponseUpdateEvent

    return AgentResponseUpdateEvent


@attrs.frozen
class ChatResponse:
    """A model's whole answer. It prints as its text."""

    messages: tuple[ChatMessage, ...] = attrs.field(default=(), converter=as_messages)
    response_id: str | None = attrs.field(default=None, kw_only=True)
    created_at: datetime | None = attrs.field(default=None, kw_only=True)
    finish_reason: ChatFinishReason | None = attrs.field(default=None, kw_only=True)
    usage: UsageDetails | None = attrs.field(default=None, kw_only=True)
    model_id: str | None = attrs.field(default=None, kw_only=True)

    @property
    def text(self) -> str:
        """The text of each message that has any, a line apart."""
        return "\n".join(text for message in self.messages if (text := message.text))

    def __str__(self) -> str:
        return self.text

    @overload
    def parse(self, as_type: type[T]) -> T: ...
    @overload
    def parse(self, as_type: object) -> Any: ...
    def parse(self, as_type: object) -> Any:
        """Read the last text as JSON of this type. A Markdown fence around it is allowed.

        Raises:
            StructuredOutputError: the text is not JSON, or does not fit; the error names the field.
        """
        text = next((text for message in reversed(self.messages) if (text := message.text.strip())), "")
        if fenced := re.fullmatch(r"```(?:json)?(.*)```", text, re.DOTALL):
            text = fenced[1]
        try:
            return from_json(as_type, parse_json(text))
        except JsonValueError as error:
            name = getattr(as_type, "__name__", as_type)
            raise StructuredOutputError(
                f"The answer is not a valid {name}: {error}. It began {text[:80]!r}."
            ) from error

    def to_chat_response_updates(self) -> list[ChatResponseUpdate]:
        """One update for each message, and one for the usage."""
        return [update.as_chat_response_update() for update in to_updates(self)]

    @classmethod
    def from_updates(cls, updates: Iterable[ChatResponseUpdate]) -> Self:
        """Merge a stream by message id, even an interleaved one. A change of role or author starts a new message."""
        updates = list(updates)
        usages = [c.details for update in updates for c in update.contents if isinstance(c, UsageContent)]
        shared = [field.name for field in attrs.fields(cls) if field.name not in ("messages", "usage")]
        return cls(
            [message for group in _by_message(updates) if (message := _merge(group)).contents],
            usage=sum(usages, UsageDetails()) if usages else None,
            **{name: _last(updates, name) for name in shared},
        )


@attrs.frozen
class AgentResponse(ChatResponse):
    """All that an agent said in one run, with its tool calls and their results. It prints as its text."""

    agent_id: str | None = attrs.field(default=None, kw_only=True)

    def to_agent_response_updates(self) -> list[AgentResponseUpdate]:
        """One update for each message, and one for the usage."""
        return to_updates(self, self.agent_id)

    def __output_event__(self, executor_id: str, tags: object) -> object:
        from agent_workflows.agents._messages.events import AgentResponseEvent

        return AgentResponseEvent(executor_id, self)


def to_updates(response: ChatResponse, agent_id: str | None = None) -> list[AgentResponseUpdate]:
    base = AgentResponseUpdate(
        agent_id=agent_id,
        response_id=response.response_id,
        created_at=response.created_at,
        finish_reason=response.finish_reason,
        model_id=response.model_id,
    )
    updates = [
        attrs.evolve(
            base,
            role=message.role,
            contents=message.contents,
            author_name=message.author_name,
            message_id=message.message_id,
            created_at=message.created_at or response.created_at,
            additional_properties=message.additional_properties_json,
            raw_representation=message.raw_representation,
        )
        for message in response.messages
    ]
    if response.usage is not None:
        updates.append(attrs.evolve(base, contents=UsageContent(response.usage)))
    return updates or [base]


def require_whole(finish_reason: ChatFinishReason | None, text: str) -> None:
    if finish_reason == ChatFinishReason.LENGTH:
        raise IncompleteResponseError(
            "The model reached its length limit before it finished. Raise max_output_tokens or shorten the prompt.",
            text,
        )
    if finish_reason == ChatFinishReason.CONTENT_FILTER:
        raise IncompleteResponseError("The service's content filter stopped the answer.", text)


def _last(updates: Sequence[ChatResponseUpdate], name: str) -> Any:
    return next((value for update in reversed(updates) if (value := getattr(update, name, None)) is not None), None)


# What tells one message of a stream from another.
_MARKS = ("message_id", "role", "author_name")


def _by_message(updates: Iterable[ChatResponseUpdate]) -> list[list[ChatResponseUpdate]]:
    groups: list[list[ChatResponseUpdate]] = []
    known: list[dict[str, object]] = []
    latest: dict[str | None, int] = {}
    at = -1
    for values, alike in itertools.groupby(updates, operator.attrgetter(*_MARKS)):
        marks = {name: value for name, value in zip(_MARKS, values, strict=True) if value}
        message_id = marks.get("message_id")
        at = latest.get(message_id, at)
        if not groups or any(known[at].get(name, value) != value for name, value in marks.items()):
            at = len(groups)
            groups.append([])
            known.append({})
        if message_id:
            latest[message_id] = at
        known[at].update(marks)
        groups[at].extend(alike)
    return groups


def _merge(updates: Sequence[ChatResponseUpdate]) -> ChatMessage:
    parts = (content for update in updates for content in update.contents if not isinstance(content, UsageContent))
    contents: list[AIContent] = []
    for kind, run in itertools.groupby(parts, type):
        if issubclass(kind, TextReasoningContent):
            contents.extend(_join_reasoning(run))
        elif not issubclass(kind, TextContent):
            contents.extend(run)
        elif text := text_of(run):
            contents.append(TextContent(text))
    return ChatMessage(
        _last(updates, "role") or ChatRole.ASSISTANT,
        contents,
        additional_properties={
            k: v
            for update in updates
            if update.additional_properties_json
            for k, v in update.additional_properties.items()
        },
        **{name: _last(updates, name) for name in ("author_name", "message_id", "created_at")},
    )


def _join_reasoning(pieces: Iterable[Any]) -> Iterator[TextReasoningContent]:
    """A piece that has the service's own data ends a thought, for the service wants each one back apart."""
    texts = []
    for piece in pieces:
        texts.append(piece.text)
        if piece.protected_data is not None or piece.additional_properties_json:
            yield attrs.evolve(piece, text="".join(texts))
            texts.clear()
    if text := "".join(texts):
        yield TextReasoningContent(text)
