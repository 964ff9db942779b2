"""Requests, responses and messages as the attributes of OpenTelemetry's conventions for generative AI."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from agent_workflows._tracing.spans import Span, Spans
from agent_workflows.agents._chat.metadata import ChatClientMetadata
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    TextReasoningContent,
    UsageDetails,
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatResponse

_DEFAULT_PORTS = {"http": 80, "https": 443}


def model_attributes(metadata: ChatClientMetadata, options: ChatOptions) -> dict[str, Any]:
    return {
        "gen_ai.provider.name": metadata.provider_name,
        "gen_ai.request.model": options.model_id or metadata.default_model_id,
    }


def request_attributes(metadata: ChatClientMetadata, options: ChatOptions) -> dict[str, Any]:
    server, format = urlsplit(metadata.provider_uri or ""), options.response_format
    return {
        **model_attributes(metadata, options),
        "server.address": server.hostname,
        "server.port": server.port or _DEFAULT_PORTS.get(server.scheme),
        "gen_ai.output.type": format and ("json" if format.is_json else "text"),
        "gen_ai.request.max_tokens": options.max_output_tokens,
        "gen_ai.request.temperature": options.temperature,
        "gen_ai.request.top_p": options.top_p,
        "gen_ai.request.frequency_penalty": options.frequency_penalty,
        "gen_ai.request.presence_penalty": options.presence_penalty,
        "gen_ai.request.seed": options.seed,
        "gen_ai.request.stop_sequences": options.stop_sequences,
    }


def note_input(spans: Spans, span: Span, messages: Sequence[ChatMessage], instructions: str | None) -> None:
    if spans.wants_payloads(span):
        spans.payload(span, "gen_ai.input.messages", [_message(each) for each in messages])
        if instructions:
            spans.payload(span, "gen_ai.system_instructions", [_part(TextContent(instructions))])


def note_response(spans: Spans, span: Span, response: ChatResponse) -> None:
    usage, reason = response.usage or UsageDetails(), response.finish_reason and str(response.finish_reason)
    attributes: dict[str, Any] = {
        "gen_ai.response.id": response.response_id,
        "gen_ai.response.model": response.model_id,
        "gen_ai.response.finish_reasons": reason and [reason],
        "gen_ai.usage.input_tokens": usage.input_token_count,
        "gen_ai.usage.output_tokens": usage.output_token_count,
        "gen_ai.usage.cache_read.input_tokens": usage.additional_counts.get("input.cached_tokens"),
        "gen_ai.usage.reasoning.output_tokens": usage.additional_counts.get("output.reasoning_tokens"),
    }
    span.set_attributes({key: value for key, value in attributes.items() if value is not None})
    if spans.wants_payloads(span):
        messages = [_message(each) | {"finish_reason": reason or "stop"} for each in response.messages]
        spans.payload(span, "gen_ai.output.messages", messages)


def _message(message: ChatMessage) -> dict[str, object]:
    return {"role": message.role.value, "parts": [_part(content) for content in message.contents]}


def _part(content: AIContent) -> dict[str, object]:
    match content:
        case TextContent():
            return {"type": "text", "content": content.text}
        case TextReasoningContent():
            return {"type": "reasoning", "content": content.text}
        case FunctionCallContent():
            return {
                "type": "tool_call",
                "id": content.call_id,
                "name": content.name,
                "arguments": content.arguments_json,
            }
        case FunctionResultContent():
            return {"type": "tool_call_response", "id": content.call_id, "response": content.result}
    return {"type": type(content).__name__}
