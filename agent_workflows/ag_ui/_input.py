"""Turns a request's new user messages, or its `forwardedProps.input`, into what the workflow accepts."""

import base64
import collections.abc
from collections.abc import Sequence
from typing import Any, Union, get_args, get_origin

from ag_ui.core import DataSource, Message, TextPart, UserMessage

from agent_workflows import ProtocolDescriptor
from agent_workflows._front_ends.workflows import with_turn_token
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema
from agent_workflows.ag_ui._errors import RefusedError
from agent_workflows.ag_ui._marker import Json
from agent_workflows.agents import ChatMessage, ChatRole, DataContent, TextContent

_LISTS: tuple[object, ...] = (
    list,
    collections.abc.Sequence,
    collections.abc.Iterable,
    collections.abc.Collection,
)


class InputConverter:
    """The ways into one workflow."""

    def __init__(self, protocol: ProtocolDescriptor) -> None:
        accepts = protocol.accepts
        self._protocol = protocol
        self.takes_chat = protocol.is_chat_protocol() or any(
            get_origin(each) in _LISTS and get_args(each) == (ChatMessage,) for each in accepts
        )
        self._takes_message = ChatMessage in accepts
        self._takes_text = protocol.accepts_all or any(each in (str, object, Any) for each in accepts)
        self._types = [each for each in accepts if _is_for_clients(each)] + [Any] * protocol.accepts_all

    def from_messages(self, messages: Sequence[UserMessage]) -> list[object]:
        chat = [ChatMessage(ChatRole.USER, _contents(each), message_id=each.id) for each in messages]
        if self.takes_chat:
            return with_turn_token(self._protocol, chat)
        if self._takes_message:
            return [chat[-1]]
        if not self._takes_text:
            raise _invalid("The workflow takes no text. Send its input as forwardedProps.input.")
        if not all(isinstance(content, TextContent) for content in chat[-1].contents):
            raise _invalid(f"The workflow takes text, and message {messages[-1].id!r} has other parts.")
        return [chat[-1].text]

    def from_value(self, data: object) -> list[object]:
        if not self._types:
            raise _invalid("The workflow takes nothing from forwardedProps.input. Send a user message.")
        try:
            return with_turn_token(self._protocol, from_json(Union[tuple(self._types)], data))  # noqa: UP007
        except JsonValueError as error:
            raise _invalid(f"forwardedProps.input{error.path[1:]}: {error.problem}") from None


def recorded(message: Message) -> Json | None:
    """A client's message as the thread keeps it. The client warns of fields that it does not know."""
    content = getattr(message, "content", None)
    if message.role not in ("user", "assistant", "system", "developer") or content is None:
        return None
    if isinstance(content, list):
        content = [_known_fields(part) for part in content]
    name = getattr(message, "name", None)
    return {"id": message.id, "role": message.role, "content": content, **({"name": name} if name else {})}


def _known_fields(part: Any) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    source = part.source.model_dump(by_alias=True, exclude=set(part.source.model_extra or ()))
    return {"type": part.type, "source": source}


def _contents(message: UserMessage) -> list[TextContent | DataContent]:
    if isinstance(message.content, str):
        return [TextContent(message.content)]
    contents: list[TextContent | DataContent] = []
    for index, part in enumerate(message.content):
        where = f"Part {index} of message {message.id!r}"
        if isinstance(part, TextPart):
            contents.append(TextContent(part.text))
        elif isinstance(source := getattr(part, "source", None), DataSource):
            try:
                contents.append(DataContent(base64.b64decode(source.value, validate=True), source.mime_type))
            except ValueError:
                raise _invalid(f"{where} is not valid Base64.") from None
        else:
            raise _invalid(f"{where} points to its data, and the server fetches nothing. Send the data itself.")
    return contents


def _is_for_clients(annotation: Any) -> bool:
    """The library's own types would let a client speak as the system, or answer in place of a tool."""
    if str(getattr(annotation, "__module__", "")).startswith("agent_workflows.agents"):
        return False
    if get_origin(annotation) in _LISTS and not all(map(_is_for_clients, get_args(annotation))):
        return False
    try:
        json_schema(annotation)
    except JsonTypeError:
        return False
    return True


def _invalid(message: str) -> RefusedError:
    return RefusedError("WORKFLOW_INPUT_INVALID", message)
