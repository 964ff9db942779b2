"""A thread's messages, and the AG-UI events that build the same ones in a client."""

import copy
from collections.abc import Iterator

import attrs
from ag_ui.core import (
    BaseEvent,
    MessagesSnapshotEvent,
    TextMessageContentEvent,
    TextMessageEndEvent,
    TextMessageStartEvent,
    ToolCallArgsEvent,
    ToolCallEndEvent,
    ToolCallResultEvent,
    ToolCallStartEvent,
)

from agent_workflows.ag_ui._marker import Json
from agent_workflows.ag_ui._sse import MAX_EVENT_SIZE, as_bytes

# In characters, of which one takes up to six bytes of JSON.
_MAX_PIECE = MAX_EVENT_SIZE // 8


@attrs.define
class _Entry:
    number: int
    message: Json
    # Joined only for a snapshot, so that a long answer takes linear time.
    pieces: list[str] = attrs.field(factory=list)

    def whole(self) -> Json:
        return {**self.message, "content": "".join(self.pieces)} if self.pieces else self.message


class Transcript:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._open: dict[str, None] = {}
        self.size = 0

    def copy(self, through: int | None = None) -> "Transcript":
        """With `through`, as it was at that sequence number, where no message was open."""
        other = copy.copy(self)
        other._entries = {
            id: _Entry(each.number, each.message, list(each.pieces))
            for id, each in self._entries.items()
            if through is None or each.number <= through
        }
        other._open = dict(self._open) if through is None else {}
        return other

    def number_of(self, id: str) -> int | None:
        """Where in the log a message began, or None for one that the thread does not have."""
        entry = self._entries.get(id)
        return None if entry is None else entry.number

    def last_id(self) -> str | None:
        return next(reversed(self._entries), None)

    def add(self, number: int, message: Json) -> None:
        if message["id"] not in self._entries:
            self._entries[message["id"]] = _Entry(number, message)
            self.size += len(as_bytes(message))

    def remove(self, id: str) -> Iterator[BaseEvent]:
        """A client only learns of this from a snapshot."""
        yield from self.close(id)
        self._entries.pop(id, None)

    def say(self, number: int, id: str, author: str | None, text: str) -> Iterator[BaseEvent]:
        self._begin(number, id, author)
        if id not in self._open:
            self._open[id] = None
            yield self._start(id)
        self._entries[id].pieces.append(text)
        self.size += len(text) + 64
        yield from (TextMessageContentEvent(message_id=id, delta=piece) for piece in _pieces(text))

    def call(self, number: int, id: str, call_id: str, name: str, arguments: str) -> Iterator[BaseEvent]:
        self._begin(number, id, None)
        entry, call = self._entries[id], {"id": call_id, "type": "function"}
        calls = [*entry.message.get("toolCalls", ()), {**call, "function": {"name": name, "arguments": arguments}}]
        entry.message = {**entry.message, "toolCalls": calls}
        self.size += len(arguments) + 256
        yield ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name, parent_message_id=id)
        yield from (ToolCallArgsEvent(tool_call_id=call_id, delta=piece) for piece in _pieces(arguments))
        yield ToolCallEndEvent(tool_call_id=call_id)

    def result(self, number: int, id: str, call_id: str, text: str) -> Iterator[BaseEvent]:
        if len(text) > _MAX_PIECE:
            text = f"{text[:_MAX_PIECE]}\n[{len(text) - _MAX_PIECE:,} more characters are not shown]"
        self.add(number, {"id": id, "role": "tool", "toolCallId": call_id, "content": text})
        yield ToolCallResultEvent(message_id=id, tool_call_id=call_id, content=text, role="tool")

    def close(self, *ids: str) -> Iterator[BaseEvent]:
        for id in ids:
            if id in self._open:
                del self._open[id]
                yield TextMessageEndEvent(message_id=id)

    def open_ids(self) -> list[str]:
        return list(self._open)

    def reopen(self) -> list[BaseEvent]:
        """For a client that joins: it appends to a message whose id it knows."""
        return [self._start(id) for id in self._open]

    def snapshot(self, checkpoint_id: str | None = None) -> BaseEvent:
        """The latest messages that fit in one event. The last carries `checkpoint_id`, for a client to send back."""
        messages: list[Json] = []
        room = MAX_EVENT_SIZE
        for entry in reversed(self._entries.values()):
            message = entry.whole()
            if (size := len(as_bytes(message)) + 1) > MAX_EVENT_SIZE:
                note = "[This message is too large to load.]"
                message = {key: value for key, value in message.items() if key != "toolCalls"} | {"content": note}
                size = len(as_bytes(message)) + 1
            if (room := room - size) < 0:
                break
            messages.append(message)
        if checkpoint_id is not None and messages:
            about = messages[0].get("metadata", {}).get("agent_framework", {}) | {"checkpoint_id": checkpoint_id}
            messages[0] = {**messages[0], "metadata": {"agent_framework": about}}
        return MessagesSnapshotEvent.model_validate({"messages": messages[::-1]})

    def _begin(self, number: int, id: str, author: str | None) -> None:
        if id not in self._entries:
            self.add(number, {"id": id, "role": "assistant", **({"name": author} if author else {})})

    def _start(self, id: str) -> BaseEvent:
        return TextMessageStartEvent(message_id=id, role="assistant", name=self._entries[id].message.get("name"))


def _pieces(text: str) -> Iterator[str]:
    return (text[start : start + _MAX_PIECE] for start in range(0, len(text), _MAX_PIECE))
