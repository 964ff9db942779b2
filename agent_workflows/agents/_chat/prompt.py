"""Turns any history into a prompt that services accept."""

from collections.abc import Iterable, Mapping

import attrs

from agent_workflows.agents._errors import ToolArgumentsError
from agent_workflows.agents._messages.contents import (
    AIContent,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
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
                contents.append(FunctionCallContent(call_id, content.name, arguments))
                call_ids.append(call_id)
            elif isinstance(content, FunctionResultContent) and content.call_id in latest:
                results.setdefault(latest[content.call_id], attrs.evolve(content, call_id=latest[content.call_id]))
            elif isinstance(content, DataContent) or (isinstance(content, TextContent) and content.text):
                contents.append(content)
        if any(not isinstance(content, TextContent) or content.text.strip() for content in contents):
            role = ChatRole.USER if message.role is ChatRole.TOOL else message.role
            turns.append((ChatMessage(role, contents, author_name=message.author_name), call_ids))

    prompt = []
    for message, call_ids in turns:
        prompt.append(message)
        if call_ids:
            answers = [results.get(id) or FunctionResultContent(id, "No result was returned.") for id in call_ids]
            prompt.append(ChatMessage(ChatRole.TOOL, answers))
    return prompt


def _readable_arguments(call: FunctionCallContent) -> str:
    # Servers that parse the history refuse all of it for one malformed call.
    try:
        call.arguments  # noqa: B018
    except ToolArgumentsError:
        return "{}"
    return call.arguments_json
