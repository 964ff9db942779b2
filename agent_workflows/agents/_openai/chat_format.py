"""Requests and answers in the JSON of OpenAI's Chat Completions API. No I/O."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from agent_workflows.agents._chat.options import ChatOptions, ChatResponseFormat
from agent_workflows.agents._errors import ChatClientError, IncompleteResponseError
from agent_workflows.agents._messages.contents import (
    AIContent,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    UsageContent,
    UsageDetails,
)
from agent_workflows.agents._messages.messages import (
    ChatFinishReason,
    ChatMessage,
    ChatResponseUpdate,
    ChatRole,
    require_whole,
)
from agent_workflows.agents._tools.functions import AIFunctionDeclaration, AITool

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/mpeg": "mp3"}


def request_body(model: str, messages: Iterable[ChatMessage], options: ChatOptions) -> dict[str, Any]:
    system = [{"role": "system", "content": options.instructions}] if options.instructions else []
    body: dict[str, Any] = {
        "model": options.model_id or model,
        "messages": [*system, *(item for message in messages for item in _message(message))],
        "temperature": options.temperature,
        "top_p": options.top_p,
        "max_completion_tokens": options.max_output_tokens,
        "frequency_penalty": options.frequency_penalty,
        "presence_penalty": options.presence_penalty,
        "seed": options.seed,
        "stop": options.stop_sequences,
        "response_format": options.response_format and _format(options.response_format),
        "extra_body": options.additional_properties,
    }
    if options.tools:  # The service refuses the other two without tools.
        body["tools"] = [_tool(tool) for tool in options.tools]
        body["tool_choice"] = options.tool_mode
        body["parallel_tool_calls"] = options.allow_multiple_tool_calls
    return {name: value for name, value in body.items() if value is not None}


def _message(message: ChatMessage) -> Iterator[dict[str, Any]]:
    for content in message.contents:
        if isinstance(content, FunctionResultContent):
            yield {"role": "tool", "tool_call_id": content.call_id, "content": content.result}
    item: dict[str, Any] = {}
    if any(isinstance(content, DataContent) for content in message.contents):
        item["content"] = [_part(c) for c in message.contents if isinstance(c, TextContent | DataContent)]
    elif message.text:
        item["content"] = message.text
    if calls := [content for content in message.contents if isinstance(content, FunctionCallContent)]:
        item["tool_calls"] = [
            {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments_json}}
            for call in calls
        ]
    if item:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", message.author_name or "").strip("_")[:64]
        yield {"role": message.role.value, "content": None, **item, **({"name": name} if name else {})}


def _part(content: TextContent | DataContent) -> dict[str, Any]:
    if isinstance(content, TextContent):
        return {"type": "text", "text": content.text}
    if content.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": content.uri}}
    if audio_format := _AUDIO_FORMATS.get(content.media_type):
        return {"type": "input_audio", "input_audio": {"data": content.base64_data, "format": audio_format}}
    return {"type": "file", "file": {"file_data": content.uri, "filename": content.name or "attachment"}}


def _tool(tool: AITool) -> dict[str, Any]:
    if not isinstance(tool, AIFunctionDeclaration):
        raise ChatClientError(f"OpenAIChatClient can offer only functions, and {tool!r} is not one.")
    function = {"name": tool.name, "description": tool.description, "parameters": tool.json_schema}
    return {"type": "function", "function": function}


def _format(format: ChatResponseFormat) -> dict[str, Any]:
    if format.schema is None:
        return {"type": "json_object" if format.is_json else "text"}
    described = {"description": format.schema_description} if format.schema_description else {}
    return {"type": "json_schema", "json_schema": {"name": format.schema_name, "schema": format.schema, **described}}


class AnswerReader:
    """Reads a completion, whole or in chunks. Tool calls are held back until the answer is known to be whole."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._refusal = ""
        self._calls: list[dict[str, str]] = []
        self._calls_by_index: dict[int, dict[str, str]] = {}
        self._finish_reason: str | None = None
        self._usage: UsageDetails | None = None
        self._id: str | None = None
        self._created_at: datetime | None = None

    @property
    def text(self) -> str:
        return "".join(self._text)

    def read(self, chunk: Any) -> ChatResponseUpdate | None:
        try:
            return self._read(chunk)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            raise ChatClientError("The service's answer is not a chat completion. Check base_url.") from None

    def _read(self, chunk: Any) -> ChatResponseUpdate | None:
        if error := chunk.get("error"):
            raise IncompleteResponseError(f"The service reported an error: {error}", self.text)
        self._id = self._id or chunk.get("id") or None
        if self._created_at is None and chunk.get("created"):
            self._created_at = datetime.fromtimestamp(chunk["created"], UTC)
        if usage := chunk.get("usage"):  # Some servers repeat a running total.
            self._usage = UsageDetails(*(usage.get(f"{name}_tokens") for name in ("prompt", "completion", "total")))
        if not chunk.get("choices"):
            return None
        choice = chunk["choices"][0]
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or choice.get("message") or {}
        self._refusal += delta.get("refusal") or ""
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            self._read_call(piece.get("index", position), piece.get("id") or "", piece.get("function") or {})
        if not delta.get("content"):
            return None
        update = self._update([TextContent(delta["content"])])
        self._text.append(update.text)
        return update

    def _read_call(self, index: int, call_id: str, function: Any) -> None:
        call = self._calls_by_index.get(index)
        # Some servers give every call index 0, and tell them apart by id.
        if call is None or (call_id and call["call_id"] not in ("", call_id)):
            call = self._calls_by_index[index] = {"call_id": "", "name": "", "arguments": ""}
            self._calls.append(call)
        call["call_id"] = call["call_id"] or call_id
        call["name"] = call["name"] or function.get("name") or ""
        call["arguments"] += function.get("arguments") or ""

    def finish(self) -> ChatResponseUpdate:
        if self._finish_reason is None:
            raise IncompleteResponseError("The answer ended before the model had finished. Try again.", self.text)
        if self._refusal:
            raise ChatClientError(f"The model refused: {self._refusal}")
        try:
            reason = ChatFinishReason(self._finish_reason)
        except ValueError:
            if self._finish_reason not in ("eos", "eos_token", "stop_sequence"):
                raise IncompleteResponseError(
                    f"The service stopped the answer, giving the reason {self._finish_reason!r}.", self.text
                ) from None
            reason = ChatFinishReason.STOP
        require_whole(reason, self.text)
        contents: list[AIContent] = [FunctionCallContent(**call) for call in self._calls]
        return self._update([*contents, *([UsageContent(self._usage)] if self._usage else [])], reason)

    def _update(self, contents: list[AIContent], reason: ChatFinishReason | None = None) -> ChatResponseUpdate:
        return ChatResponseUpdate(
            ChatRole.ASSISTANT,
            contents,
            response_id=self._id,
            message_id=self._id,
            created_at=self._created_at,
            finish_reason=reason,
        )
