"""Which answers are good. No I/O: a driver looks the requests up, and records what comes back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from agent_workflows._errors import (
    InvalidResponseError,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    StaleCheckpointError,
    UnknownRequestError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse, check_answer
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.lifecycle import Command, SessionState
from agent_workflows._kernel.rows import GivenAnswer
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.values import same_value
from agent_workflows._times import to_microseconds

_CLOSINGS = {"timed_out": "has timed out", "withdrawn": "was withdrawn"}


class RequestRecord(NamedTuple):
    """All that a session knows of one request id."""

    open: ExternalRequest | None
    # When the open request was asked, to compare with the marks of `SessionState.earlier_pauses`.
    mark: int
    # Why it was closed, if that was the last that happened to it.
    closed: str | None
    # Oldest first.
    answers: list[GivenAnswer]


def judge_responses(
    runtime: Runtime,
    state: SessionState,
    responses: Sequence[ExternalResponse],
    at: CheckpointInfo | None,
    look_up: Callable[[str], RequestRecord],
    now: int,
) -> list[Input]:
    """Return the answers that are new. Raises if any response is bad, so that all are recorded or none."""
    state.check(Command.SEND, runtime.session_id)
    pause = state.pause if at is None else at.checkpoint_id if at.session_id == runtime.session_id else ""
    if not responses and not is_answerable(state, pause, 0):
        raise _stale(at)
    new: dict[str, Input] = {}
    for response in responses:
        if not isinstance(response, ExternalResponse):
            raise InvalidResponseError(f"{response!r} is not a response. Make one with request.create_response(data).")
        id = response.request_id
        record = RequestRecord(None, 0, None, [GivenAnswer(new[id].data, pause)]) if id in new else look_up(id)
        request, closed, given = record.open, record.closed, record.answers
        if request is not None and request.expires_at is not None and to_microseconds(request.expires_at) <= now:
            request, closed = None, "timed_out"
        if not is_answerable(state, pause, record.mark if request else 0):
            # Only a repeat of what was answered at that very pause can be meant.
            request, given = None, [each for each in given if each.at == pause]
            if not given and not closed:
                raise _stale(at)
            closed = None if given else closed
        if request is not None:
            _check_fits(runtime, request, response)
            new[id] = Input(response.data, id, pause)
        elif closed:
            raise RequestClosedError(f"Request {id!r} {_CLOSINGS[closed]}, so this answer has no effect.")
        elif not given:
            raise UnknownRequestError(f"No pending request has the id {id!r}. See run.pending_requests.")
        elif not _equal(given[-1].data, response.data):
            raise RequestAlreadyAnsweredError(f"Request {id!r} already has a different answer, which stands.")
    return list(new.values())


def is_answerable(state: SessionState, pause: str | None, mark: int) -> bool:
    """Whether the session is at that pause, or as good as at it for a request with that mark."""
    return pause == state.pause or mark < state.earlier_pauses.get(pause or "", -1)


def _check_fits(runtime: Runtime, request: ExternalRequest, response: ExternalResponse) -> None:
    asked, answered = request.port_info.port_id, response.port_info.port_id
    # A response may have been made before its port was renamed.
    if asked != answered and not any(each.renamed for each in runtime.workflow._migrations.values()):
        raise InvalidResponseError(f"Request {request.request_id!r} came from port {asked!r}, not {answered!r}.")
    check_answer(request.port_info, response.data)


def _equal(first: Any, second: Any) -> bool:
    return same_value(first, second) or (
        isinstance(first, bool) == isinstance(second, bool) and (first == second) is True
    )


def _stale(at: CheckpointInfo | None) -> StaleCheckpointError:
    return StaleCheckpointError(
        f"Checkpoint {at and at.checkpoint_id!r} is not the pause that the run is at. Read the pending requests again."
    )
