"""Turns a request's new user messages, or its `forwardedProps.input`, into what the workflow accepts."""

import collections.abc
from collections.abc import Sequence
from typing import Annotated, Any, Union, get_args, get_origin

import attrs
from ag_ui.core import UserMessage

from agent_workflows import ProtocolDescriptor, Workflow
from agent_workflows._front_ends.workflows import input_types, with_turn_token
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema
from agent_workflows.ag_ui._attachments import contents_of
from agent_workflows.ag_ui._errors import invalid_input
from agent_workflows.ag_ui._marker import Json
from agent_workflows.agents import ChatMessage, ChatRole, TextContent

_LISTS: tuple[object, ...] = (
    list,
    collections.abc.Sequence,
    collections.abc.Iterable,
    collections.abc.Collection,
)


class InputConverter:
    """The ways into one workflow."""

    def __init__(self, workflow: Workflow, protocol: ProtocolDescriptor) -> None:
        accepts = protocol.accepts
        self._protocol = protocol
        self.takes_chat = protocol.is_chat_protocol() or any(
            get_origin(each) in _LISTS and get_args(each) == (ChatMessage,) for each in accepts
        )
        self._takes_message = ChatMessage in accepts
        declared = input_types(workflow, protocol)
        self._types = [each for each in declared if _is_for_clients(each)] + [Any] * protocol.accepts_all
        texts = (each for each in self._types if _unannotated(each) in (str, object, Any))
        self._text_type = next(texts, None)

    def from_messages(self, messages: Sequence[UserMessage], properties: Json | None) -> list[object]:
        """`properties` go with the last message."""
        chat = [ChatMessage(ChatRole.USER, contents_of(each), message_id=each.id) for each in messages]
        if properties:
            chat[-1] = attrs.evolve(chat[-1], additional_properties=properties)
        if self.takes_chat:
            return with_turn_token(self._protocol, chat)
        if self._takes_message:
            return [chat[-1]]
        if self._text_type is None:
            raise invalid_input("The workflow takes no text. Send its input as forwardedProps.input.")
        if not all(isinstance(content, TextContent) for content in chat[-1].contents):
            raise invalid_input(f"The workflow takes text, and message {messages[-1].id!r} has other parts.")
        return self._fitted(chat[-1].text, self._text_type, "The message")

    def from_value(self, data: object) -> list[object]:
        if not self._types:
            raise invalid_input("The workflow takes nothing from forwardedProps.input. Send a user message.")
        return self._fitted(data, Union[tuple(self._types)], "forwardedProps.input")  # noqa: UP007

    def _fitted(self, data: object, annotation: Any, name: str) -> list[object]:
        try:
            return with_turn_token(self._protocol, from_json(annotation, data))
        except JsonValueError as error:
            raise invalid_input(f"{name}{error.path[1:]}: {error.problem}") from None


def _unannotated(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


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
