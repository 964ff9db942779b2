"""Reads Chat Completions as servers really send them."""

import json
from typing import Any

import attrs

from agent_workflows.agents._errors import ChatClientError
from agent_workflows.agents._messages.contents import AIContent, FunctionCallContent, TextReasoningContent
from agent_workflows.agents._messages.messages import ChatFinishReason
from agent_workflows.agents._openai.answer import AnswerReader

_FINISH_REASONS = {
    **{reason.value: reason for reason in ChatFinishReason},
    **dict.fromkeys(["eos", "eos_token", "stop_sequence", "end_turn"], ChatFinishReason.STOP),
    **dict.fromkeys(["tool_call", "tool_use"], ChatFinishReason.TOOL_CALLS),
    **dict.fromkeys(["max_tokens", "model_length"], ChatFinishReason.LENGTH),
}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
# Any other field is the service's own, and goes back to it. The second line's are only ever part of an answer.
_MESSAGE_FIELDS = {
    *("role", "name", "content", "refusal", "tool_calls", "function_call"),
    *("annotations", "audio", "images", "index", "channel", "token_id", "executed_tools"),
}
_PLAIN_FIELDS = {"role", "content"}
_CALL_FIELDS = {"index", "id", "type", "function"}


@attrs.define
class _Call:
    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    extras: dict[str, Any] = attrs.field(factory=dict)

    def has_whole_arguments(self) -> bool:
        try:
            return self.arguments.rstrip().endswith("}") and isinstance(json.loads(self.arguments), dict)
        except (ValueError, RecursionError):
            return False

    def is_continued_by(self, piece: "_Call") -> bool:
        """Servers may leave out the index, give every call the same index or id, or repeat the name in each piece."""
        if piece.id and self.id and piece.id != self.id:
            return not piece.name and not self.has_whole_arguments()
        if not piece.name or not self.name:
            return True
        if piece.name != self.name:
            return False
        if not piece.arguments or self.arguments == "{}" or not self.has_whole_arguments():
            return True
        return bool(piece.id) and piece.arguments == self.arguments

    def add(self, piece: "_Call") -> None:
        self.id, self.name = self.id or piece.id, self.name or piece.name
        _merge(self.extras, piece.extras)
        if self.arguments == "{}" and piece.arguments.strip():  # It was a placeholder.
            self.arguments = piece.arguments
        elif piece.arguments not in ("{}", self.arguments) or not self.has_whole_arguments():
            self.arguments += piece.arguments


class ChatAnswerReader(AnswerReader):
    def __init__(self, service: str, *, wrapped: bool) -> None:
        super().__init__(service, wrapped=wrapped)
        self._started_calls: list[_Call] = []

    def _read_whole(self, answer: Any) -> list[AIContent]:
        choice = self._first_choice(answer)
        if not choice:
            raise ChatClientError("The service's answer has no choices. Check base_url.")
        message = choice.get("message") or choice.get("delta") or {}
        self._started_calls = [_read_call(call) for call in message.get("tool_calls") or ()]
        contents = self._read_message(message)
        self._note_finish(choice.get("finish_reason") or "stop")  # HTTP has shown that none of it is missing.
        return contents

    def _read_event(self, event: Any) -> list[AIContent]:
        choice = self._first_choice(event)
        # Some servers end a stream with the whole message again.
        has_begun = self.text if "message" in choice and not self._started_calls else True
        delta = choice.get("delta") or (None if has_begun else choice["message"]) or {}
        for piece in delta.get("tool_calls") or ():
            self._add_piece(_read_call(piece))
        contents = self._read_message(delta)
        if reason := choice.get("finish_reason"):
            self._note_finish(reason)
        return contents

    def _first_choice(self, chunk: Any) -> Any:
        self._note_identity(chunk.get("id"), chunk.get("model"), chunk.get("created"))
        self._note_usage(chunk.get("usage"), "prompt", "completion")
        return chunk["choices"][0] if chunk.get("choices") else {}

    def _note_finish(self, reason: str) -> None:
        if reason.lower() not in _FINISH_REASONS:
            raise self._broken(f"The service stopped the answer, giving the reason {reason!r}.")
        if self._finish_reason not in (ChatFinishReason.LENGTH, ChatFinishReason.CONTENT_FILTER):
            self._finish_reason = _FINISH_REASONS[reason.lower()]

    def _read_message(self, message: Any) -> list[AIContent]:
        if _PLAIN_FIELDS.issuperset(message) and type(message.get("content")) is str:  # nearly every token
            return self._say(message["content"])
        self._refusal += message.get("refusal") or ""
        _merge(self._message_extras, _extras(message, _MESSAGE_FIELDS))
        thoughts = [text for name in _REASONING_FIELDS if (text := message.get(name)) and isinstance(text, str)]
        contents: list[AIContent] = [TextReasoningContent(text) for text in thoughts[:1]]
        content = message.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            contents += self._say(part) if isinstance(part, str) else self._read_part(part)
        return contents

    def _read_part(self, part: Any) -> list[AIContent]:
        match part.get("type", "text"):
            case "text" | "output_text":
                return self._say(part.get("text") or "")
            case "refusal":
                self._refusal += part.get("refusal") or ""
            case "thinking":
                _merge(self._message_extras, {"content": [part]})
                thought = part.get("thinking") or ""
                text = thought if isinstance(thought, str) else "".join(each.get("text", "") for each in thought)
                return [TextReasoningContent(text)]
        return []

    def _add_piece(self, piece: _Call) -> None:
        same_place = [call for call in self._started_calls if piece.index is None or call.index == piece.index]
        same_id = [call for call in same_place if piece.id and call.id == piece.id]
        if same_place and (call := (same_id or same_place)[-1]).is_continued_by(piece):
            call.add(piece)
        else:
            self._started_calls.append(piece)

    def _calls(self) -> list[FunctionCallContent]:
        return [
            FunctionCallContent(
                call.id,
                call.name,
                None if call.arguments.strip() in ("", "null") else call.arguments,
                additional_properties=self._for_service(call.extras),
            )
            for call in self._started_calls
            if call.name or call.arguments
        ]


def _read_call(call: Any) -> _Call:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    if not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, ensure_ascii=False)
    extras = _extras(call, _CALL_FIELDS)
    if inside_function := _extras(function, {"name", "arguments"}):
        extras["function"] = inside_function
    return _Call(call.get("index"), str(call.get("id") or ""), function.get("name") or "", arguments or "", extras)


def _extras(item: dict[str, Any], standard: set[str]) -> dict[str, Any]:
    # DeepSeek wants its field back even when it is empty.
    return {
        name: value
        for name, value in item.items()
        if name not in standard and (value or (name == "reasoning_content" and value == ""))
    }


def _merge(extras: dict[str, Any], more: dict[str, Any], growing: tuple[str, ...] = _REASONING_FIELDS) -> None:
    """Add a chunk's fields. Text under a `growing` name is appended, as are lists; any other value is replaced."""
    for name, value in more.items():
        known = extras.get(name)
        if isinstance(known, dict) and isinstance(value, dict):
            _merge(known, value)
        elif isinstance(known, list) and isinstance(value, list):
            for item in value:
                if known and _is_same_thought(known[-1], item):
                    _merge(known[-1], item, growing=("text", "summary", "thinking"))
                else:
                    known.append(item)
        elif name in growing and isinstance(known, str) and isinstance(value, str):
            extras[name] = known + value
        elif value or name not in extras:
            extras[name] = value


def _is_same_thought(earlier: object, later: object) -> bool:
    """A streamed thought comes in pieces, and its signature fits only the whole."""
    return (
        isinstance(earlier, dict)
        and isinstance(later, dict)
        and earlier.get("type") in ("thinking", "text", "reasoning.text", "reasoning.summary")
        and (earlier["type"], earlier.get("index")) == (later.get("type"), later.get("index"))
        and not earlier.get("signature")
    )
