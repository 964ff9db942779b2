"""The requests that a session waits on, and how they are shown."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from agent_workflows import CheckpointInfo, CheckpointView, ExternalRequest, Workflow
from agent_workflows._front_ends.answers import answer_type
from agent_workflows._json_values import JsonTypeError, json_schema, to_readable_json
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo

_MAX_PREVIEW = 200


@attrs.frozen
class OpenQuestions:
    requests: Sequence[ExternalRequest] = ()
    pause: CheckpointInfo | None = None
    """None while the session works, and if it has left the checkpoint at which the caller read it."""


async def read_open_questions(
    environment: DurableExecutionEnvironment, workflow: Workflow, session: SessionInfo
) -> OpenQuestions:
    """It does not watch the run, because a watch makes a halted session go on."""
    # Without `after`, attaching would read the index of all checkpoints.
    run = await environment.attach(workflow, session.session_id, after=session.last_sequence_number)
    try:
        return OpenQuestions(run.pending_requests, session.head if run.pause_checkpoint == session.head else None)
    finally:
        await run.aclose()


def describe_requests(
    requests: Sequence[ExternalRequest],
    head: CheckpointView | None,
    schema_of: Callable[[ExternalRequest], Any] = lambda request: json_schema(answer_type(request)),
) -> list[dict[str, Any]]:
    """Each request as a checkpoint's view shows it, with its answer's `schema`, or the `problem` that it has none.

    One that was asked in a superstep that is still open is in no checkpoint yet.
    """
    saved = {each["request_id"]: each for each in head.requests} if head else {}
    described = []
    for request in requests:
        shown = saved.get(request.request_id) or _unsaved(request)
        try:
            described.append(shown | {"schema": schema_of(request)})
        except JsonTypeError as error:
            described.append(shown | {"problem": f"Only code can answer this request. {error}"})
    return described


def prompt_of(request: ExternalRequest) -> str | None:
    """The question in words, if the request's data has a `prompt`."""
    prompt = getattr(request.data, "prompt", None)
    return prompt if isinstance(prompt, str) and prompt else None


def preview_of(request: ExternalRequest) -> str:
    """The start of the question, for a list."""
    data = prompt_of(request) or request.data
    return (data if isinstance(data, str) else json.dumps(to_readable_json(data), ensure_ascii=False))[:_MAX_PREVIEW]


def type_name(annotation: Any) -> str:
    return getattr(annotation, "__name__", None) or str(annotation)


def _unsaved(request: ExternalRequest) -> dict[str, Any]:
    port = request.port_info
    return {
        "request_id": request.request_id,
        "port_id": port.port_id,
        "executor": None,
        "request_type": type_name(port.request_type),
        "response_type": type_name(port.response_type),
        "data": to_readable_json(request.data),
    } | ({"expires_at": request.expires_at.isoformat()} if request.expires_at else {})
