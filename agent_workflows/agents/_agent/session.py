"""One conversation with an agent, and its JSON form. Class and field names are a stored format."""

from collections.abc import Iterable
from typing import Any, TypedDict

import attrs

from agent_workflows._json_values import JsonValueError, from_json, to_json
from agent_workflows.agents._errors import AgentSessionError
from agent_workflows.agents._messages.contents import (
    CONTENT_TYPES,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.messages import ChatMessage

_VERSION = 1
# Written only when set, so that version 0.1 can read a session that does not use them.
_OPTIONAL_FIELDS = frozenset({"additional_properties", "additional_counts", "attachments"})


@attrs.define
class AgentSession:
    """All that an agent remembers of one conversation. It can be a saved field or a state value of an executor.

    Runs add to `history`, and a reducer may shorten it. `state_bag` is for other JSON data, such as a provider's.
    """

    history: list[ChatMessage] = attrs.field(factory=list)
    pending_approvals: list[ToolApprovalRequestContent] = attrs.field(factory=list)
    answered_approvals: list[ToolApprovalResponseContent] = attrs.field(factory=list)
    state_bag: dict[str, Any] = attrs.field(factory=dict)

    def try_get_in_memory_chat_history(self) -> list[ChatMessage] | None:
        """`history`, or `None` if it is empty."""
        return self.history or None

    def set_in_memory_chat_history(self, messages: Iterable[ChatMessage]) -> None:
        """Replace `history`."""
        self.history[:] = messages


class _StoredContent(TypedDict):
    type: str
    value: dict[str, Any]


class _StoredMessage(TypedDict):
    message: ChatMessage
    contents: list[_StoredContent]


class _StoredSession(TypedDict):
    version: int
    history: list[_StoredMessage]
    pending_approvals: list[ToolApprovalRequestContent]
    answered_approvals: list[ToolApprovalResponseContent]
    state_bag: dict[str, Any]


def session_to_json(session: AgentSession) -> dict[str, Any]:
    history = [
        {
            "message": {name: value for name, value in to_json(_without_contents(message)).items() if value},
            "contents": [{"type": type(content).__name__, "value": content} for content in message.contents],
        }
        for message in session.history
    ]
    data: dict[str, Any] = to_json({"version": _VERSION, **attrs.asdict(session, recurse=False), "history": history})
    if data["state_bag"] != session.state_bag:
        raise AgentSessionError("The session's state_bag would not load as it is. Keep only plain JSON data in it.")
    return {name: value if name == "state_bag" else _without_unset(value) for name, value in data.items()}


def _without_contents(message: ChatMessage) -> ChatMessage:
    return attrs.evolve(message, contents=(), raw_representation=None)


def _without_unset(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _without_unset(value) for name, value in data.items() if value or name not in _OPTIONAL_FIELDS}
    return [_without_unset(item) for item in data] if isinstance(data, list) else data


def session_from_json(data: object) -> AgentSession:
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > _VERSION:
        raise AgentSessionError(f"The session has format {version}, and this release reads {_VERSION}. Upgrade it.")
    try:
        stored: _StoredSession = from_json(_StoredSession, data)
        history = [
            attrs.evolve(item["message"], contents=[_content(content) for content in item["contents"]])
            for item in stored["history"]
        ]
    except JsonValueError as error:
        raise AgentSessionError(f"This is not what serialize_session returns: {error}.") from error
    return AgentSession(history, stored["pending_approvals"], stored["answered_approvals"], stored["state_bag"])


def _content(stored: _StoredContent) -> Any:
    if stored["type"] not in CONTENT_TYPES:
        raise JsonValueError(f"Unknown content type {stored['type']!r}", "$.history")
    return from_json(CONTENT_TYPES[stored["type"]], stored["value"])
