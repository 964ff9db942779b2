"""A pending request as a form, and the filled form as its response."""

from typing import Annotated, Any

import attrs

from agent_workflows import ExternalRequest, ExternalResponse
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema, to_json
from agent_workflows.agents import (
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)


@attrs.frozen
class _Approval:
    approved: bool
    reason: str | None = None
    arguments: Annotated[dict[str, Any] | None, "Replaces all of the model's arguments."] = None


@attrs.frozen
class _ToolResult:
    result: str
    is_error: bool = False


def _form_type(request: ExternalRequest) -> Any:
    """An agent's answers repeat ids from the request, which nobody should have to copy."""
    wanted = request.port_info.response_type
    if wanted is ToolApprovalResponseContent and isinstance(request.data, ToolApprovalRequestContent):
        return _Approval
    if wanted is FunctionResultContent and isinstance(request.data, FunctionCallContent):
        return _ToolResult
    return wanted


def response_to(request: ExternalRequest, answer: Any) -> ExternalResponse:
    """Raises `JsonValueError`, `JsonTypeError` or `InvalidResponseError`."""
    data = from_json(_form_type(request), answer)
    if isinstance(data, _Approval):
        data = request.data.create_response(data.approved, data.reason, arguments=data.arguments)
    elif isinstance(data, _ToolResult):
        data = FunctionResultContent(request.data.call_id, data.result, is_error=data.is_error)
    return request.create_response(data)


def describe(pending: list[ExternalRequest], saved: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each request as a view shows it, with its `schema`, or a `problem` that says why it has no form.

    One that was asked in a superstep that is still open is in no checkpoint yet.
    """
    by_id = {each["request_id"]: each for each in saved}
    return [(by_id.get(each.request_id) or _unsaved(each)) | _form(each) for each in pending]


def _unsaved(request: ExternalRequest) -> dict[str, Any]:
    try:
        data = to_json(request.data)
    except JsonValueError:
        data = f"a {type(request.data).__name__} that has no JSON form"
    return {"request_id": request.request_id, "port_id": request.port_info.port_id, "executor": None, "data": data}


def _form(request: ExternalRequest) -> dict[str, Any]:
    try:
        return {"schema": json_schema(_form_type(request))}
    except JsonTypeError as error:
        return {"problem": f"Only code can answer this request. {error}"}
