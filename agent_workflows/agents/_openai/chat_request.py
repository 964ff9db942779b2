"""Writes a request to the Chat Completions API."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from agent_workflows.agents._chat.options import ChatOptions, ChatResponseFormat
from agent_workflows.agents._errors import ChatClientError
from agent_workflows.agents._messages.contents import (
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    Media,
    TextContent,
    UriContent,
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole
from agent_workflows.agents._openai.attachments import file_name, inline_text
from agent_workflows.agents._openai.schemas import named_schema, tool_parameters
from agent_workflows.agents._tools.functions import AIFunctionDeclaration, AITool

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


@attrs.frozen(kw_only=True)
class ChatRequestWriter:
    """The fields are the points on which servers disagree. `OpenAIChatClient` describes them."""

    service: str
    send_author_names: bool
    send_stream_options: bool
    use_max_tokens: bool
    use_short_call_ids: bool

    def write(self, model: str, messages: Iterable[ChatMessage], options: ChatOptions, stream: bool) -> dict[str, Any]:
        system = [{"role": "system", "content": options.instructions}] if options.instructions else []
        body: dict[str, Any] = {
            "model": model,
            "messages": [*system, *(item for message in messages for item in self._message(message))],
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_tokens" if self.use_max_tokens else "max_completion_tokens": options.max_output_tokens,
            "frequency_penalty": options.frequency_penalty,
            "presence_penalty": options.presence_penalty,
            "seed": options.seed,
            "stop": options.stop_sequences or None,
            "reasoning_effort": options.reasoning and options.reasoning.effort,
            "response_format": options.response_format and _format(options.response_format),
            "stream": stream or None,
            "stream_options": {"include_usage": True} if stream and self.send_stream_options else None,
            "extra_body": options.additional_properties,
        }
        if options.tools:  # The service refuses the other two without tools.
            body["tools"] = [_tool(tool) for tool in options.tools]
            body["tool_choice"] = options.tool_mode
            body["parallel_tool_calls"] = options.allow_multiple_tool_calls
        return {name: value for name, value in body.items() if value is not None}

    def _message(self, message: ChatMessage) -> Iterator[dict[str, Any]]:
        for content in message.contents:
            if isinstance(content, FunctionResultContent):
                yield {"role": "tool", "tool_call_id": self._call_id(content.call_id), "content": content.result}
        calls = [self._call(content) for content in message.contents if isinstance(content, FunctionCallContent)]
        has_media = any(isinstance(content, Media) for content in message.contents)
        if not (calls or has_media or message.text):
            return
        extras = message.additional_properties.get(self.service, {}) if message.role is ChatRole.ASSISTANT else {}
        item = {**extras, "role": message.role.value, "content": message.text or None}
        if has_media or "content" in extras:
            parts = [_part(content) for content in message.contents if isinstance(content, TextContent | Media)]
            item["content"] = [*extras.get("content", ()), *parts]
        if calls:
            item["tool_calls"] = calls
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", message.author_name or "").strip("_")[:64]
        yield {**item, "name": name} if name and self.send_author_names else item

    def _call(self, call: FunctionCallContent) -> dict[str, Any]:
        extras = call.additional_properties.get(self.service, {})
        function = {**extras.get("function", {}), "name": call.name, "arguments": call.arguments_json}
        return {**extras, "id": self._call_id(call.call_id), "type": "function", "function": function}

    def _call_id(self, call_id: str) -> str:
        if not self.use_short_call_ids or re.fullmatch(r"[A-Za-z0-9]{9}", call_id):
            return call_id
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _part(content: TextContent | DataContent | UriContent) -> dict[str, Any]:
    if (text := inline_text(content)) is not None:
        return {"type": "text", "text": text}
    assert isinstance(content, Media)
    if content.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": content.uri}}
    if isinstance(content, UriContent):
        raise ChatClientError(
            f"Chat Completions takes a link only to an image, not to {content.media_type}. "
            "Send the bytes as DataContent, or use OpenAIResponsesChatClient."
        )
    if audio_format := _AUDIO_FORMATS.get(content.media_type):
        return {"type": "input_audio", "input_audio": {"data": content.base64_data, "format": audio_format}}
    return {"type": "file", "file": {"file_data": content.uri, "filename": file_name(content)}}


def _tool(tool: AITool) -> dict[str, Any]:
    if not isinstance(tool, AIFunctionDeclaration):
        raise ChatClientError(f"OpenAIChatClient can offer only functions, and {tool!r} is not one.")
    function = {"name": tool.name, "description": tool.description, "parameters": tool_parameters(tool.json_schema)}
    return {"type": "function", "function": function}


def _format(format: ChatResponseFormat) -> dict[str, Any]:
    if format.schema is None:
        return {"type": "json_object" if format.is_json else "text"}
    return {"type": "json_schema", "json_schema": named_schema(format)}
