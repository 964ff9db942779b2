"""Agents' conversations, found in a checkpoint's view. So they need no code, and any checkpoint has its own."""

from collections.abc import Iterator
from typing import Any

from agent_workflows import CheckpointView
from agent_workflows._front_ends.views import class_name_in
from agent_workflows._json_values import to_readable_json
from agent_workflows.agents import AgentResponse, ChatMessage

Json = dict[str, Any]

SHOWN_WITH_A_REQUEST = 50


def conversations_in(view: CheckpointView) -> dict[str, list[Json]]:
    """For each executor, the longest list of chat messages among its saved fields."""
    longest = {executor: max(_chats(fields), key=len, default=[]) for executor, fields in view.fields.items()}
    return {executor: list(map(_message, chat)) for executor, chat in longest.items() if chat}


def as_conversation(output: object) -> list[Json] | None:
    """An output that is an agent's response, or a list of chat messages."""
    said = output.messages if isinstance(output, AgentResponse) else output
    if not (isinstance(said, list | tuple) and said and all(isinstance(each, ChatMessage) for each in said)):
        return None
    return [
        _message({"role": each.role.value, "author_name": each.author_name, "contents": map(_as_stored, each.contents)})
        for each in said
    ]


def _as_stored(content: object) -> Json:
    fields = to_readable_json(content)
    return {"$type": type(content).__name__, **(fields if isinstance(fields, dict) else {})}


def with_conversations(requests: list[Json], head: CheckpointView | None) -> list[Json]:
    """A request about a tool gains its `call`, and the end of the `conversation` that led to it."""
    conversations = conversations_in(head) if head and any(map(_call_in, requests)) else {}
    described = []
    for request in requests:
        if call := _call_in(request):
            # A request may leave a sub-workflow through another executor than the agent that made it.
            holders = (chat for chat in conversations.values() if any(call in each["parts"] for each in chat))
            chat = conversations.get(request["executor"]) or next(holders, [])
            earlier = max(0, len(chat) - SHOWN_WITH_A_REQUEST)
            request = request | {"call": call, "conversation": chat[earlier:], "earlier_messages": earlier}
        described.append(request)
    return described


def _call_in(request: Json) -> Json | None:
    data = request["data"]
    if request["response_type"] not in ("ToolApprovalResponseContent", "FunctionResultContent"):
        return None
    call = data.get("tool_call", data) if isinstance(data, dict) else None
    return _call(call) if isinstance(call, dict) and "call_id" in call else None


def _chats(data: object) -> Iterator[list[Json]]:
    if (
        isinstance(data, list)
        and data
        and all(class_name_in(each) == "ChatMessage" and "contents" in each for each in data)
    ):
        yield data
    elif isinstance(data, list | dict):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _chats(each)


def _message(message: Json) -> Json:
    role = str(message.get("role")).rpartition(".")[2].lower()
    return {"role": role, "author": message.get("author_name"), "parts": list(map(_part, message["contents"]))}


def _part(content: Json) -> Json:
    match class_name_in(content):
        case "TextContent":
            return {"kind": "text", "text": content["text"]}
        case "TextReasoningContent":
            return {"kind": "reasoning", "text": content["text"]}
        case "FunctionCallContent":
            return _call(content)
        case "FunctionResultContent":
            kind = "error" if content.get("is_error") else "result"
            return {"kind": kind, "call_id": content["call_id"], "text": content["result"]}
        case "DataContent" | "UriContent":
            name = content.get("name") or content.get("uri")
            return {"kind": "attachment", "text": " ".join(filter(None, [content["media_type"], name]))}
    return {"kind": "other", "data": content}


def _call(call: Json) -> Json:
    """What does not come from a checkpoint names the arguments as the constructor does."""
    arguments = call.get("arguments_json", call.get("arguments"))
    return {"kind": "call", "call_id": call["call_id"], "name": call["name"], "text": arguments}
