"""What a person gives as the answer to a request.

An agent's answers repeat ids from the request, which nobody should have to copy.
"""

from typing import Annotated, Any

import attrs

from agent_workflows import ExternalRequest, ExternalResponse
from agent_workflows.agents import (
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)


@attrs.frozen
class Approval:
    approved: bool
    reason: str | None = None
    arguments: Annotated[dict[str, Any] | None, "Replaces all of the model's arguments."] = None


@attrs.frozen
class ToolResult:
    result: str
    is_error: bool = False


def call_of(request: ExternalRequest) -> FunctionCallContent | None:
    """The tool call that a request is about, if it asks for that call's approval or result."""
    data, wanted = request.data, request.port_info.response_type
    if isinstance(data, ToolApprovalRequestContent) and wanted is ToolApprovalResponseContent:
        return data.tool_call
    return data if isinstance(data, FunctionCallContent) and wanted is FunctionResultContent else None


def answer_type(request: ExternalRequest) -> Any:
    """The type whose schema a person is shown, and which their JSON must fit."""
    if call_of(request) is None:
        return request.port_info.response_type
    return Approval if isinstance(request.data, ToolApprovalRequestContent) else ToolResult


def response_with(request: ExternalRequest, answer: Any) -> ExternalResponse:
    """`answer` is of the request's `answer_type`. Raises `InvalidResponseError`."""
    if isinstance(answer, Approval):
        answer = request.data.create_response(answer.approved, answer.reason, arguments=answer.arguments)
    elif isinstance(answer, ToolResult):
        answer = FunctionResultContent(request.data.call_id, answer.result, is_error=answer.is_error)
    return request.create_response(answer)
