"""A pending request as a form, and the filled form as its response."""

from typing import Any

from agent_workflows import ExternalRequest, ExternalResponse
from agent_workflows._inspector.answers import answer_type, response_with
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema, to_json


def response_to(request: ExternalRequest, answer: Any) -> ExternalResponse:
    """Raises `JsonValueError`, `JsonTypeError` or `InvalidResponseError`."""
    return response_with(request, from_json(answer_type(request), answer))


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
        return {"schema": json_schema(answer_type(request))}
    except JsonTypeError as error:
        return {"problem": f"Only code can answer this request. {error}"}
