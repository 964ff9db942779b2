"""A conversation as groups of messages, which are kept or dropped whole."""

import enum
from collections import Counter
from collections.abc import Iterable, Sequence

import attrs

from agent_workflows.agents._messages.contents import (
    AIContent,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    TextReasoningContent,
    UriContent,
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole

_BYTES_PER_TOKEN = 4
_SUMMARY = "_is_summary"


class GroupKind(enum.Enum):
    SYSTEM = enum.auto()
    USER = enum.auto()
    ASSISTANT_TEXT = enum.auto()
    TOOL_CALL = enum.auto()
    SUMMARY = enum.auto()


@attrs.define(eq=False)
class MessageGroup:
    """A message, or calls with their results and reasoning. Each user's message begins a turn; the first is 1."""

    kind: GroupKind
    messages: list[ChatMessage]
    turn_index: int
    open_call_ids: set[str] = attrs.field(factory=set)
    is_excluded: bool = False
    # What the model is shown in its stead.
    summary: "MessageGroup | None" = None


def summary_message(text: str) -> ChatMessage:
    return ChatMessage(ChatRole.ASSISTANT, text, additional_properties={_SUMMARY: True})


class CompactionMessageIndex:
    """What a trigger is asked about. The `included_` counts are of what the model would be shown."""

    def __init__(self, messages: Iterable[ChatMessage]) -> None:
        self._groups = _grouped(messages)
        self.included_group_count = self.included_message_count = self.included_byte_count = 0
        self._turns: Counter[int] = Counter()
        for group in self._groups:
            self._count(group, 1)

    @property
    def included_token_count(self) -> int:
        return self.included_byte_count // _BYTES_PER_TOKEN

    @property
    def included_turn_count(self) -> int:
        return len(self._turns)

    def included_groups(self) -> list[MessageGroup]:
        shown = []
        for group in self._groups:
            while group.summary is not None:
                group = group.summary
            if not group.is_excluded:
                shown.append(group)
        return shown

    def get_included_messages(self) -> list[ChatMessage]:
        return [message for group in self.included_groups() for message in group.messages]

    def removable(self, preserved_count: int) -> list[MessageGroup]:
        """Oldest first. Never a system message, a call that awaits its result, or the newest group."""
        groups = [group for group in self.included_groups() if group.kind is not GroupKind.SYSTEM]
        return [group for group in groups[: -max(preserved_count, 1)] if not group.open_call_ids]

    def exclude(self, group: MessageGroup) -> None:
        group.is_excluded = True
        self._count(group, -1)

    def include(self, group: MessageGroup) -> None:
        group.is_excluded = False
        self._count(group, 1)

    def summarize(self, excluded: MessageGroup, text: str, turn_index: int) -> None:
        excluded.summary = MessageGroup(GroupKind.SUMMARY, [summary_message(text)], turn_index)
        self._count(excluded.summary, 1)

    def _count(self, group: MessageGroup, sign: int) -> None:
        self.included_group_count += sign
        self.included_message_count += sign * len(group.messages)
        self.included_byte_count += sign * sum(_size(each) for message in group.messages for each in message.contents)
        if group.turn_index and group.kind is not GroupKind.SYSTEM:
            self._turns[group.turn_index] += sign
            if not self._turns[group.turn_index]:
                del self._turns[group.turn_index]


def _grouped(messages: Iterable[ChatMessage]) -> list[MessageGroup]:
    """A result joins its call wherever it stands, for an approval may come after other messages."""
    groups: list[MessageGroup] = []
    by_call_id: dict[str, MessageGroup] = {}
    turn = 0
    for message in messages:
        calls = [each.call_id for each in message.contents if isinstance(each, FunctionCallContent)]
        results = [each.call_id for each in message.contents if isinstance(each, FunctionResultContent)]
        joined = list(dict.fromkeys(by_call_id[id] for id in results if id in by_call_id))
        if (calls and not joined and groups and _leads_to_calls(groups[-1])) or (
            not joined and groups and _shows_attachments(message, groups[-1])
        ):
            joined = [groups[-1]]
        if joined:
            group = _merged(joined, groups, by_call_id)
            group.messages.append(message)
        else:
            kind = _kind_of(message)
            turn += kind is GroupKind.USER
            groups.append(group := MessageGroup(kind, [message], turn))
        if calls or results:
            group.kind = GroupKind.TOOL_CALL
            by_call_id.update(dict.fromkeys(calls, group))
            group.open_call_ids = {*group.open_call_ids, *calls} - {*results}
    return groups


def _merged(
    joined: list[MessageGroup], groups: list[MessageGroup], by_call_id: dict[str, MessageGroup]
) -> MessageGroup:
    """One message may hold the results of several groups' calls."""
    first, *others = sorted(joined, key=groups.index) if len(joined) > 1 else joined
    for other in others:
        groups.remove(other)
        first.messages += other.messages
        first.open_call_ids |= other.open_call_ids
        by_call_id.update({id: first for id, group in by_call_id.items() if group is other})
    return first


def _leads_to_calls(group: MessageGroup) -> bool:
    contents = [content for message in group.messages for content in message.contents]
    return bool(contents) and all(isinstance(content, TextReasoningContent) for content in contents)


def _shows_attachments(message: ChatMessage, before: MessageGroup) -> bool:
    return before.kind is GroupKind.TOOL_CALL and message.text.startswith("Attached to the result of tool call")


def _kind_of(message: ChatMessage) -> GroupKind:
    if message.role is ChatRole.ASSISTANT:
        return GroupKind.SUMMARY if _SUMMARY in message.additional_properties else GroupKind.ASSISTANT_TEXT
    return {ChatRole.SYSTEM: GroupKind.SYSTEM, ChatRole.USER: GroupKind.USER}.get(message.role, GroupKind.TOOL_CALL)


def _size(content: AIContent) -> int:
    return sum(len(part if isinstance(part, bytes) else as_bytes(part)) for part in parts_of(content))


def as_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def parts_of(content: AIContent) -> Sequence[str | bytes]:
    """All of it that a model reads."""
    match content:
        case TextContent():
            return [content.text]
        case FunctionCallContent():
            return [content.call_id, content.name, content.arguments_json]
        case FunctionResultContent():
            return [content.call_id, content.result, *(part for each in content.attachments for part in parts_of(each))]
        case TextReasoningContent():
            return [content.text, content.protected_data or ""]
        case DataContent():
            return [content.data]
        case UriContent():
            return [content.uri]
    return []
