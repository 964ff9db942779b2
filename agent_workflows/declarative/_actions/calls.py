"""Tool calls that wait for the caller, and the answers that settle them."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from agent_workflows import WorkflowWarningEvent
from agent_workflows.agents import (
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.declarative._events import ExternalInputResponse
from agent_workflows.declarative._visit import Visit

OpenCall: TypeAlias = ToolApprovalRequestContent | FunctionCallContent
Settlement: TypeAlias = ToolApprovalResponseContent | FunctionResultContent


def open_calls(messages: Iterable[ChatMessage]) -> list[OpenCall]:
    """The approval requests, and then the calls that have neither one nor a result."""
    calls: dict[str, FunctionCallContent] = {}
    approvals: list[OpenCall] = []
    for content in (content for message in messages for content in message.contents):
        if isinstance(content, FunctionCallContent):
            calls[content.call_id] = content
        elif isinstance(content, FunctionResultContent):
            calls.pop(content.call_id, None)
        elif isinstance(content, ToolApprovalRequestContent):
            calls.pop(content.tool_call.call_id, None)
            approvals.append(content)
    return [*approvals, *calls.values()]


def answer_messages(answer: object, first: OpenCall) -> tuple[ChatMessage, ...]:
    """A short answer is for the first open call alone, so that one yes never approves two things."""
    if isinstance(answer, ExternalInputResponse):
        return answer.messages
    if isinstance(first, ToolApprovalRequestContent):
        return (ChatMessage(ChatRole.USER, first.create_response(answer is True)),)
    return (ChatMessage(ChatRole.TOOL, FunctionResultContent(first.call_id, answer)),)


def settlement_of(call: OpenCall, messages: Sequence[ChatMessage]) -> Settlement | None:
    """If an answer both approves and refuses, the refusal counts."""
    contents = [content for message in messages for content in message.contents]
    if isinstance(call, FunctionCallContent):
        return next((c for c in contents if isinstance(c, FunctionResultContent) and c.call_id == call.call_id), None)
    decisions = [c for c in contents if isinstance(c, ToolApprovalResponseContent) and c.request_id == call.request_id]
    return min(decisions, key=lambda each: each.approved, default=None)


async def warn_of_unusable(visit: Visit, why: str = "It settles no open call.") -> None:
    """Failing the run would not help: the stored answer would be delivered again."""
    text = f"Action {visit.action_id!r} cannot use the answer, and asks again. {why}"
    await visit.context.add_event(WorkflowWarningEvent(text))
