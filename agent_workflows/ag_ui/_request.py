"""Reads a request's body, and refuses a malformed one with a 4xx."""

import contextlib

import anyio.to_thread
import attrs
from ag_ui.core import RunAgentInput
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from agent_workflows._json_values import JsonValueError, parse_json

MAX_ID_LENGTH = 1024
_PARSED_IN_PLACE = 64 * 1024


@attrs.frozen
class RunRequest:
    body: RunAgentInput
    checkpoint_id: str | None
    input: object
    """`forwardedProps.input`, or None."""
    stops: bool

    def has_seen(self, checkpoint_id: str) -> bool:
        """Whether the history holds the message that was sent along with that pause's interrupts."""
        marks = ((message.metadata or {}).get("agent_framework") for message in self.body.messages)
        return any(isinstance(mark, dict) and mark.get("checkpoint_id") == checkpoint_id for mark in marks)


async def read_request(request: Request, max_size: int) -> RunRequest:
    # A page of another origin can send any other type with the user's cookies, without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the body with Content-Type: application/json.")
    too_large = HTTPException(413, f"The body may have {max_size:,} bytes at most.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > max_size):
        raise too_large
    body = bytearray()
    async with contextlib.aclosing(request.stream()) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > max_size:
                raise too_large
    if len(body) <= _PARSED_IN_PLACE:
        return _parse(bytes(body))
    return await anyio.to_thread.run_sync(_parse, bytes(body))


def _parse(text: bytes) -> RunRequest:
    try:
        body = RunAgentInput.model_validate(parse_json(text))
    except JsonValueError as error:
        raise HTTPException(400, f"The body cannot be read. {error.path[:200]}: {error.problem}") from None
    except ValidationError as error:
        first = error.errors()[0]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        raise HTTPException(422, f"${path[:200]}: {first['msg'][:500]}") from None
    _check_id(body.thread_id, "threadId")
    _check_id(body.run_id, "runId")
    for index, message in enumerate(body.messages):
        _check_id(message.id, f"messages[{index}].id")
    for index, entry in enumerate(body.resume or ()):
        _check_id(entry.interrupt_id, f"resume[{index}].interruptId")
    props = body.forwarded_props if isinstance(body.forwarded_props, dict) else {}
    given = {
        _check_id(props[key], f"forwardedProps.{key}")
        for key in ("checkpoint_id", "checkpointId")
        if props.get(key) is not None
    }
    if len(given) > 1:
        raise HTTPException(422, "$.forwardedProps: checkpoint_id and checkpointId differ. Send one.")
    if not isinstance(stops := props.get("cancel_run", False), bool):
        raise HTTPException(422, "$.forwardedProps.cancel_run: Expected true or false")
    return RunRequest(body, given.pop() if given else None, props.get("input"), stops)


def _check_id(value: object, path: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise HTTPException(422, f"$.{path}: Expected a string of 1 to {MAX_ID_LENGTH} characters")
    return value
