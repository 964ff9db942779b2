"""Chat messages as the records that formulas see, and back."""

import base64
import json
import mimetypes
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

import attrs

from agent_workflows._formulas import FormulaRunError, Value, parse_json, to_json, to_value
from agent_workflows.agents import AIContent, ChatMessage, ChatRole, DataContent, TextContent, UriContent
from agent_workflows.declarative._errors import DeclarativeActionError, suggestion
from agent_workflows.declarative._expressions import as_text, kind_of

CONTENT_TYPES = ("Text", "ImageUrl", "ImageFile")
# A file that a service hosts has only an id, which travels as a URI of this scheme.
_HOSTED_FILE = "hosted-file:"


def to_record(message: ChatMessage) -> dict[str, Value]:
    return {
        "Id": message.message_id,
        "Role": message.role.value,
        "Author": message.author_name,
        "Text": message.text,
        "Content": [row for content in message.contents if (row := content_row(content))],
        "Metadata": to_value(dict(message.additional_properties or {})),
    }


def to_table(messages: Iterable[ChatMessage]) -> Value:
    return [to_record(each) for each in messages]


def content_row(content: AIContent) -> dict[str, Value] | None:
    if isinstance(content, TextContent):
        return {"Type": "Text", "Value": content.text}
    if not isinstance(content, DataContent | UriContent):
        return None
    kind = "ImageFile" if content.uri.startswith(_HOSTED_FILE) else "ImageUrl"
    return {"Type": kind, "Value": content.uri.removeprefix(_HOSTED_FILE)}


def to_messages(value: Value, field: str) -> list[ChatMessage]:
    """Text, a record, or a table of either."""
    items = [unwrapped(row) for row in value] if isinstance(value, list) else [value]
    return [_to_message(item, field) for item in items if item is not None and item != ""]


def _to_message(value: Value, field: str) -> ChatMessage:
    if isinstance(value, str):
        return ChatMessage(ChatRole.USER, value)
    if not isinstance(value, dict) or not value.keys() & {"Content", "Text"}:
        shown = "a record without Text or Content" if isinstance(value, dict) else kind_of(value)
        raise DeclarativeActionError(f"{field!r} must be text, a message or a table of them, not {shown}.")
    rows = value.get("Content")
    if not isinstance(rows, list):
        rows = [{"Value": rows or value.get("Text")}]
    parts = [[as_text(row.get(name), name) for name in ("Type", "Value", "MediaType")] for row in rows]
    # Never the system's role: a record may have been parsed from what a user or a model wrote.
    is_agent = as_text(value.get("Role"), "Role").lower() in ("assistant", "agent")
    return ChatMessage(
        ChatRole.ASSISTANT if is_agent else ChatRole.USER,
        [to_content(kind or "Text", text, media_type) for kind, text, media_type in parts if text],
        author_name=as_text(value.get("Author"), "Author") or None,
        message_id=as_text(value.get("Id"), "Id") or None,
        additional_properties=to_metadata(value.get("Metadata")),
    )


def to_content(kind: str, value: str, media_type: str) -> AIContent:
    if kind == "Text":
        return TextContent(value)
    if kind == "ImageFile":
        return UriContent(_HOSTED_FILE + value, media_type or "image/*")
    if kind != "ImageUrl":
        raise DeclarativeActionError(f"{kind!r:.80} is no type of content.{suggestion(kind, CONTENT_TYPES)}")
    if not value.startswith("data:"):
        return UriContent(value, media_type or mimetypes.guess_type(urlsplit(value).path)[0] or "image/*")
    own_type, marker, data = value.removeprefix("data:").partition(";base64,")
    if not marker:
        raise DeclarativeActionError("An image's data: URI must be in Base64, as data:image/png;base64,...")
    return DataContent(base64.b64decode(data, validate=True), media_type or own_type)


def to_metadata(value: Value) -> dict[str, Any] | None:
    if not isinstance(value, dict | None):
        raise DeclarativeActionError(f"A message's metadata must be a record, not {kind_of(value)}.")
    return to_plain(value) or None


def to_plain(value: Value) -> Any:
    """As JSON data, for an agent or a tool."""
    return json.loads(to_json(value, flatten=True))


def json_or_text(text: str) -> Value:
    try:
        return parse_json(text) if text else None
    except FormulaRunError:
        return to_value(text)


def without_fence(text: str) -> str:
    """Models like to put JSON in a Markdown code block."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        text = text[3:-3]
        return text[4:] if text[:4].lower() == "json" else text
    return text


def unwrapped(row: dict[str, Value]) -> Value:
    return row["Value"] if row.keys() == {"Value"} else row


def only_speech(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Without tool calls, their results and their approvals."""
    return _keep(messages, lambda content: content_row(content) is not None)


def without(messages: Iterable[ChatMessage], *kinds: type[AIContent]) -> list[ChatMessage]:
    return _keep(messages, lambda content: not isinstance(content, kinds))


def _keep(messages: Iterable[ChatMessage], passes: Callable[[AIContent], bool]) -> list[ChatMessage]:
    return [attrs.evolve(each, contents=kept) for each in messages if (kept := list(filter(passes, each.contents)))]
