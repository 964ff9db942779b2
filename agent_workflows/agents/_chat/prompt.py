"""Turns any history into a prompt that services accept."""

from collections.abc import Iterable, Iterator, Mapping

import attrs

from agent_workflows.agents._errors import ToolArgumentsError
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    FunctionResultContent,
    Media,
    TextContent,
    TextReasoningContent,
    UriContent,
)
from agent_workflows.agents._messages.messages import AgentRequestMessageSourceType, ChatMessage, ChatRole

ATTACHMENTS_HEADING = "Attached to the result of tool call"
_COMMON_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def claim_call_id(call_id: str, used: set[str]) -> str:
    """Some models number their calls from zero in every answer, or give no id."""
    stem = call_id or "call"
    number = 1
    while not call_id or call_id in used:
        number += 1
        call_id = f"{stem}_{number}"
    used.add(call_id)
    return call_id


def to_prompt(history: Iterable[ChatMessage], edited_arguments: Mapping[str, str]) -> list[ChatMessage]:
    """Give every call a unique id and one result, directly after it, and leave out what a model cannot read."""
    turns: list[tuple[ChatMessage, list[str]]] = []
    results: dict[str, FunctionResultContent] = {}
    latest: dict[str, str] = {}  # A result belongs to the nearest earlier call with its id.
    used: set[str] = set()
    for message in history:
        contents: list[AIContent] = []
        call_ids = []
        for content in message.contents:
            if isinstance(content, FunctionCallContent) and message.role is ChatRole.ASSISTANT:
                call_id = latest[content.call_id] = claim_call_id(content.call_id, used)
                arguments = edited_arguments.get(call_id) or _readable_arguments(content)
                contents.append(attrs.evolve(content, call_id=call_id, arguments=arguments))
                call_ids.append(call_id)
            elif isinstance(content, FunctionResultContent) and content.call_id in latest:
                results.setdefault(latest[content.call_id], attrs.evolve(content, call_id=latest[content.call_id]))
            elif _is_readable(content, message.role):
                contents.append(content)
        if any(map(_says_something, contents)):
            role = ChatRole.USER if message.role is ChatRole.TOOL else message.role
            same = role is message.role and tuple(contents) == message.contents
            turns.append((message if same else attrs.evolve(message, role=role, contents=contents), call_ids))

    prompt = []
    for message, call_ids in turns:
        prompt.append(message)
        if call_ids:
            answers = [results.get(id) or FunctionResultContent(id, "No result was returned.") for id in call_ids]
            prompt.append(_from_same_source(ChatMessage(ChatRole.TOOL, answers), message))
    return list(with_attachments_shown(prompt))


def with_attachments_shown(messages: Iterable[ChatMessage]) -> Iterator[ChatMessage]:
    """Services take only text as a tool's result, so attachments follow the results in a message from the user."""
    waiting: list[ChatMessage] = []
    for message in messages:
        if message.role is not ChatRole.TOOL:
            yield from waiting
            waiting.clear()
        contents = list(message.contents)
        shown: list[str | AIContent] = []
        for place, content in enumerate(contents):
            if isinstance(content, FunctionResultContent) and content.attachments:
                shown += [f"{ATTACHMENTS_HEADING} {content.call_id}:"]
                shown += map(_as_shown, content.attachments)
                contents[place] = attrs.evolve(content, result=content.result or "See the attachment.", attachments=())
        yield attrs.evolve(message, contents=contents) if shown else message
        if shown:
            waiting.append(_from_same_source(ChatMessage(ChatRole.USER, shown), message))
    yield from waiting


def _from_same_source(message: ChatMessage, origin: ChatMessage) -> ChatMessage:
    source = origin.get_agent_request_message_source_type()
    if source is AgentRequestMessageSourceType.EXTERNAL:
        return message
    return message.with_agent_request_message_source(source, origin.get_agent_request_message_source_id())


def _as_shown(attachment: Media) -> str | Media:
    """A service refuses the whole request for a file that it cannot read, and the tool has already run."""
    if attachment.media_type in _COMMON_IMAGE_TYPES:
        return attachment
    if isinstance(attachment, UriContent):
        return f"{attachment.uri} ({attachment.media_type})"
    if attachment.media_type.startswith(("text/", "application/json")):
        return attachment.data.decode(errors="replace")
    if attachment.media_type == "application/pdf":
        return attachment
    return f"{len(attachment.data)} bytes of {attachment.media_type}, which cannot be shown."


def _is_readable(content: AIContent, role: ChatRole) -> bool:
    if isinstance(content, TextReasoningContent):
        return role is ChatRole.ASSISTANT
    return isinstance(content, Media) or (isinstance(content, TextContent) and bool(content.text))


def _says_something(content: AIContent) -> bool:
    if isinstance(content, TextContent):
        return bool(content.text.strip())
    return not isinstance(content, TextReasoningContent)


def _readable_arguments(call: FunctionCallContent) -> str:
    # Servers that parse the history refuse all of it for one malformed call.
    try:
        call.arguments  # noqa: B018
    except ToolArgumentsError:
        return "{}"
    return call.arguments_json
