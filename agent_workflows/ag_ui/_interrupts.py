"""Requests as interrupts, and resume entries as responses."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from ag_ui.core import ResumeEntry

from agent_workflows import ExternalRequest, ExternalResponse
from agent_workflows._front_ends.answers import Approval, ToolResult, answer_type, call_of, response_with
from agent_workflows._front_ends.questions import prompt_of, type_name
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, json_schema, to_json
from agent_workflows.ag_ui._errors import RefusedError, logger
from agent_workflows.ag_ui._marker import Json
from agent_workflows.ag_ui._sse import MAX_EVENT_SIZE, as_bytes
from agent_workflows.agents import (
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalResponseContent,
    ToolArgumentsError,
)


class ApprovalPayload(TypedDict):
    """`Approval`, as AG-UI front ends spell it."""

    approved: bool
    editedArgs: NotRequired[dict[str, Any] | None]
    reason: NotRequired[str | None]


def payload_type(wanted: Any) -> Any:
    """For an answer's type, or a port's. A tool's result is sent bare, as any JSON."""
    if wanted in (Approval, ToolApprovalResponseContent):
        return ApprovalPayload
    return Any if wanted in (ToolResult, FunctionResultContent) else wanted


def interrupts_for(requests: Sequence[ExternalRequest], checkpoint_id: str, call_ids: Mapping[str, str]) -> list[Json]:
    interrupts = [_interrupt(each, checkpoint_id, call_ids.get(each.request_id)) for each in requests]
    if len(as_bytes(interrupts)) > MAX_EVENT_SIZE:
        for interrupt in interrupts:
            if len(as_bytes(interrupt)) > MAX_EVENT_SIZE // len(interrupts):
                _omit_data(interrupt, "it is too large for one event")
    return interrupts


def _interrupt(request: ExternalRequest, checkpoint_id: str, call_id: str | None) -> Json:
    port, call = request.port_info, call_of(request)
    try:
        schema = json_schema(_wanted(request))
    except JsonTypeError as error:
        raise RefusedError("WORKFLOW_UNANSWERABLE", f"Port {port.port_id!r} cannot be answered. {error}") from None
    about: Json = {
        "type": "workflow_request_info",
        "request_id": request.request_id,
        "source_executor_id": port.port_id,
        "request_type": type_name(port.request_type),
        "response_type": type_name(port.response_type),
        "checkpoint_id": checkpoint_id,
    }
    interrupt: Json = {
        "id": request.request_id,
        "reason": "confirmation" if port.response_type is bool else "input_required",
        "responseSchema": schema,
        "metadata": {"agent_framework": about},
    }
    if request.expires_at is not None:
        interrupt["expiresAt"] = request.expires_at.isoformat()
    data = request.data
    if call is not None:
        data = about["function_call"] = {"call_id": call_id or call.call_id, "name": call.name}
        data["arguments"] = _arguments(call)
        interrupt |= {"reason": "tool_call", "toolCallId": data["call_id"]}
        if port.response_type is ToolApprovalResponseContent:
            about["type"], interrupt["message"] = "function_approval_request", f"Allow the call to {call.name}?"
    try:
        data = to_json(data)
    except JsonValueError as error:
        _omit_data(interrupt, str(error))
        return interrupt
    about |= {"data": data, "value": data if isinstance(data, dict) else {"data": data}}
    message = data if isinstance(data, str) else prompt_of(request)
    return interrupt if message is None else {**interrupt, "message": message}


def _omit_data(interrupt: Json, why: str) -> None:
    """The interrupt is still offered, or nobody could answer or cancel it."""
    logger.warning("The data of request %r is not sent: %s", interrupt["id"], why)
    about = interrupt["metadata"]["agent_framework"]
    about |= {"data": None, "value": {}, "data_omitted": why}
    about.get("function_call", {}).pop("arguments", None)
    interrupt.pop("message", None)


def _arguments(call: FunctionCallContent) -> object:
    try:
        return call.arguments
    except ToolArgumentsError:
        return call.arguments_json


def _wanted(request: ExternalRequest) -> Any:
    wanted = answer_type(request)
    return wanted if call_of(request) is None else payload_type(wanted)


def responses_for(requests: Sequence[ExternalRequest], entries: Mapping[str, ResumeEntry]) -> list[ExternalResponse]:
    """Raises one error that names every answer at fault."""
    responses, problems = [], []
    for request in requests:
        try:
            responses.append(response_with(request, _answer(request, entries[request.request_id].payload)))
        except JsonValueError as error:
            problems.append(f"Interrupt {request.request_id!r}, payload{error.path[1:]}: {error.problem}")
    if problems:
        raise RefusedError("WORKFLOW_RESUME_INVALID_RESPONSE", "\n".join(problems))
    return responses


def _answer(request: ExternalRequest, payload: object) -> object:
    value, wanted = from_json(_wanted(request), payload), answer_type(request)
    if wanted is Approval:
        return Approval(value["approved"], value.get("reason"), value.get("editedArgs"))
    return ToolResult(value) if wanted is ToolResult else value


def answer_messages(responses: Sequence[ExternalResponse], call_ids: Mapping[str, str]) -> list[Json]:
    """The answers as the thread shows them. An approval shows as its tool's result."""
    messages: list[Json] = []
    for response in responses:
        data, id = response.data, response.request_id
        if isinstance(data, FunctionResultContent):
            messages.append({"role": "tool", "toolCallId": call_ids.get(id, data.call_id), "content": data.result})
        elif not isinstance(data, ToolApprovalResponseContent):
            about = {"agent_framework": {"request_id": id}}
            messages.append({"role": "user", "content": _text(data), "metadata": about})
    return messages


def _text(answer: object) -> str:
    try:
        data = to_json(answer)
    except JsonValueError:  # a class that keeps its arguments to itself
        return type(answer).__name__
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
