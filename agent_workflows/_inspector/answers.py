"""What a person gives as the answer to a request, here and on the command line.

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


def answer_type(request: ExternalRequest) -> Any:
    wanted = request.port_info.response_type
    if wanted is ToolApprovalResponseContent and isinstance(request.data, ToolApprovalRequestContent):
        return Approval
    if wanted is FunctionResultContent and isinstance(request.data, FunctionCallContent):
        return ToolResult
    return wanted


def response_with(request: ExternalRequest, answer: Any) -> ExternalResponse:
    """`answer` is of the request's `answer_type`. Raises `InvalidResponseError`."""
    if isinstance(answer, Approval):
        answer = request.data.create_response(answer.approved, answer.reason, arguments=answer.arguments)
    elif isinstance(answer, ToolResult):
        answer = FunctionResultContent(request.data.call_id, answer.result, is_error=answer.is_error)
    return request.create_response(answer)
