"""What a response leaves for its caller to answer."""

from collections.abc import Iterable
from typing import TypeAlias

from agent_workflows.agents._messages.contents import (
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.messages import ChatMessage

Question: TypeAlias = ToolApprovalRequestContent | FunctionCallContent
Answer: TypeAlias = ToolApprovalResponseContent | FunctionResultContent


def open_questions(messages: Iterable[ChatMessage]) -> list[Question]:
    """The approval requests without an answer, and the calls that have neither a request nor a result."""
    calls: dict[str, FunctionCallContent] = {}
    approvals: dict[str, ToolApprovalRequestContent] = {}
    for content in (content for message in messages for content in message.contents):
        if isinstance(content, FunctionCallContent):
            calls[content.call_id] = content
        elif isinstance(content, FunctionResultContent):
            calls.pop(content.call_id, None)
        elif isinstance(content, ToolApprovalRequestContent):
            calls.pop(content.tool_call.call_id, None)
            approvals[content.request_id] = content
        elif isinstance(content, ToolApprovalResponseContent):
            approvals.pop(content.request_id, None)
    return [*approvals.values(), *calls.values()]
