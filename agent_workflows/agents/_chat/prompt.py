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
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole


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
            prompt.append(ChatMessage(ChatRole.TOOL, answers))
    return list(with_attachments_shown(prompt))


def with_attachments_shown(messages: Iterable[ChatMessage]) -> Iterator[ChatMessage]:
    """Services take only text as a tool's result, so attachments follow the results in a message from the user."""
    shown: list[str | AIContent] = []
    for message in messages:
        if shown and message.role is not ChatRole.TOOL:
            yield ChatMessage(ChatRole.USER, shown)
            shown = []
        contents = list(message.contents)
        for place, content in enumerate(contents):
            if isinstance(content, FunctionResultContent) and content.attachments:
                shown += [f"Attached to the result of tool call {content.call_id}:", *content.attachments]
                contents[place] = attrs.evolve(content, result=content.result or "See the attachment.", attachments=())
        yield attrs.evolve(message, contents=contents) if shown else message
    if shown:
        yield ChatMessage(ChatRole.USER, shown)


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
