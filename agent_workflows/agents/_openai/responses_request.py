"""Writes a request to the Responses API. The service stores nothing, so each request holds the whole conversation.

No item is sent with its id: the service would look for it among those that it has stored, and refuse the request.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from agent_workflows.agents._chat.options import ChatOptions, ChatResponseFormat, ReasoningOptions, ReasoningOutput
from agent_workflows.agents._errors import ChatClientError
from agent_workflows.agents._messages.contents import (
    FunctionCallContent,
    FunctionResultContent,
    Media,
    TextContent,
    TextReasoningContent,
    UriContent,
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole
from agent_workflows.agents._openai.attachments import file_name, inline_text
from agent_workflows.agents._openai.schemas import named_schema, tool_parameters
from agent_workflows.agents._tools.functions import AIFunctionDeclaration, AITool
from agent_workflows.agents._tools.hosted import HostedWebSearchTool

_SUMMARIES = {ReasoningOutput.SUMMARY: "auto", ReasoningOutput.FULL: "detailed"}
_MISSING_FROM_THE_API = ("frequency_penalty", "presence_penalty", "seed", "stop_sequences")


@attrs.frozen(kw_only=True)
class ResponsesRequestWriter:
    service: str
    include_encrypted_reasoning: bool

    def write(self, model: str, messages: Iterable[ChatMessage], options: ChatOptions, stream: bool) -> dict[str, Any]:
        if missing := [name for name in _MISSING_FROM_THE_API if getattr(options, name) not in (None, [], ())]:
            raise ChatClientError(f"The Responses API has no {missing[0]}. Leave it out, or use OpenAIChatClient.")
        more = dict(options.additional_properties or {})
        if more.get("store"):
            raise ChatClientError("store cannot be turned on: the session holds the conversation, not the service.")
        encrypted = ["reasoning.encrypted_content"] if self.include_encrypted_reasoning else []
        body: dict[str, Any] = {
            "model": model,
            "instructions": options.instructions or None,
            "input": [item for message in messages for item in self._items(message)],
            "store": False,
            "include": list(dict.fromkeys([*encrypted, *more.pop("include", ())])) or None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_output_tokens": options.max_output_tokens,
            "reasoning": _reasoning(options.reasoning) | more.pop("reasoning", {}) or None,
            "text": _text_settings(options.response_format) | more.pop("text", {}) or None,
            "stream": stream or None,
            "extra_body": more or None,
        }
        if options.tools:
            body["tools"] = [_tool(tool) for tool in options.tools]
            body["tool_choice"] = options.tool_mode
            body["parallel_tool_calls"] = options.allow_multiple_tool_calls
        return {name: value for name, value in body.items() if value is not None}

    def _items(self, message: ChatMessage) -> Iterator[dict[str, Any]]:
        for are_parts, contents in itertools.groupby(message.contents, lambda c: isinstance(c, TextContent | Media)):
            if are_parts:
                yield self._message(message, list(contents))
                continue
            for content in contents:
                if isinstance(content, FunctionCallContent):
                    call = {"call_id": content.call_id, "name": content.name, "arguments": content.arguments_json}
                    yield {**content.additional_properties.get(self.service, {}), "type": "function_call", **call}
                elif isinstance(content, FunctionResultContent):
                    yield {"type": "function_call_output", "call_id": content.call_id, "output": content.result}
                elif isinstance(content, TextReasoningContent) and (item := self._reasoning_item(content)):
                    yield item

    def _message(self, message: ChatMessage, parts: list[Any]) -> dict[str, Any]:
        extras = message.additional_properties.get(self.service, {}) if message.role is ChatRole.ASSISTANT else {}
        only_text = all(isinstance(part, TextContent) for part in parts)
        content = "".join(part.text for part in parts) if only_text else [_part(part) for part in parts]
        return {**extras, "type": "message", "role": message.role.value, "content": content}

    def _reasoning_item(self, thought: TextReasoningContent) -> dict[str, Any] | None:
        properties = thought.additional_properties
        encrypted = {"encrypted_content": thought.protected_data} if thought.protected_data else {}
        if self.service in properties:
            return {"type": "reasoning", "summary": [], **properties[self.service], **encrypted}
        if properties or not encrypted:  # It is another service's, or has nothing that a service can use.
            return None
        summary = [{"type": "summary_text", "text": thought.text}] if thought.text else []
        return {"type": "reasoning", "summary": summary, **encrypted}


def _part(content: TextContent | Media) -> dict[str, Any]:
    if (text := inline_text(content)) is not None:
        return {"type": "input_text", "text": text}
    assert isinstance(content, Media)
    if content.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": content.uri, "detail": "auto"}
    if isinstance(content, UriContent):
        return {"type": "input_file", "file_url": content.uri}
    return {"type": "input_file", "file_data": content.uri, "filename": file_name(content)}


def _tool(tool: AITool) -> dict[str, Any]:
    if isinstance(tool, HostedWebSearchTool):
        return {"type": "web_search"}
    if not isinstance(tool, AIFunctionDeclaration):
        raise ChatClientError(f"OpenAIResponsesChatClient cannot offer {tool!r}. It takes functions and web search.")
    function = {"name": tool.name, "description": tool.description, "parameters": tool_parameters(tool.json_schema)}
    # Unless it is told not to, this API makes every optional parameter required.
    return {"type": "function", **function, "strict": False}


def _reasoning(options: ReasoningOptions | None) -> dict[str, Any]:
    if options is None:
        return {}
    settings = {"effort": options.effort, "summary": options.output and _SUMMARIES.get(options.output)}
    return {name: value for name, value in settings.items() if value}


def _text_settings(format: ChatResponseFormat | None) -> dict[str, Any]:
    if format is None:
        return {}
    if format.schema is None:
        return {"format": {"type": "json_object" if format.is_json else "text"}}
    return {"format": {"type": "json_schema", "strict": False, **named_schema(format)}}
