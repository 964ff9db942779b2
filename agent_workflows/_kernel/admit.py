"""Input from outside: which answers are good, and how input joins the snapshot."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from agent_workflows._errors import (
    InvalidResponseError,
    RequestAlreadyAnsweredError,
    StaleCheckpointError,
    UnknownRequestError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse, check_answer
from agent_workflows._kernel.snapshot import ANSWERS, REQUESTS, TRACE, Snapshot
from agent_workflows._kernel.topology import Topology
from agent_workflows._kernel.values import same_value


class Input(NamedTuple):
    """A message for the start executor, or with `request_id` an answer, given at the pause checkpoint `at`.

    With tracing on, `trace` names the sender's span, and `session_trace` the session's, if the sender started it.
    """

    data: Any
    request_id: str | None = None
    at: str | None = None
    trace: Mapping[str, str] | None = None
    session_trace: Mapping[str, str] | None = None


def admit(topology: Topology, snapshot: Snapshot, inputs: Iterable[Input]) -> None:
    for data, request_id, at, trace, session_trace in inputs:
        if session_trace is not None and TRACE not in snapshot.tables:
            snapshot.put(TRACE, "session", session_trace)
        if request_id is None:
            snapshot.inbox.append([topology.start.key, None, data, trace])
        elif request_id in snapshot.table(REQUESTS):
            _, key, _, port = snapshot.table(REQUESTS)[request_id]
            snapshot.delete(REQUESTS, request_id)
            snapshot.put(ANSWERS, request_id, [*snapshot.table(ANSWERS).get(request_id, ()), [data, at]])
            snapshot.inbox.append([key, None, ExternalResponse(port, request_id, data), trace])


def answers_to(snapshot: Snapshot, queued: Iterable[Input], request_id: str) -> list[Input]:
    """Every answer that a request has had, oldest first."""
    taken = [Input(data, request_id, at) for data, at in snapshot.table(ANSWERS).get(request_id, ())]
    return taken + [each for each in queued if each.request_id == request_id]


def check_responses(
    responses: Sequence[ExternalResponse],
    pending: Mapping[str, ExternalRequest],
    earlier: Callable[[str], list[Input]],
    pause: CheckpointInfo | None,
    at: CheckpointInfo | None,
) -> list[Input]:
    """Return the answers that are new. Raises if any response is bad, so that all are recorded or none."""
    new: dict[str, Input] = {}
    stale = at is not None and at != pause
    if stale and not responses:
        raise _stale(at)
    for response in responses:
        if not isinstance(response, ExternalResponse):
            raise InvalidResponseError(f"{response!r} is not a response. Make one with request.create_response(data).")
        id = response.request_id
        given = [new[id]] if id in new else earlier(id)
        if stale:
            # Only a repeat of what was answered at that very pause can be meant.
            given = [each for each in given if at is not None and each.at == at.checkpoint_id]
            if not given:
                raise _stale(at)
        elif id in pending and id not in new:
            port = pending[id].port_info
            if response.port_info.port_id != port.port_id:
                raise InvalidResponseError(
                    f"Request {id!r} came from port {port.port_id!r}, not {response.port_info.port_id!r}."
                )
            check_answer(port, response.data)
            new[id] = Input(response.data, id, pause.checkpoint_id if pause else None)
            continue
        if not given:
            raise UnknownRequestError(f"No pending request has the id {id!r}. See run.pending_requests.")
        if not _equal(given[-1].data, response.data):
            raise RequestAlreadyAnsweredError(f"Request {id!r} already has a different answer, which stands.")
    return list(new.values())


def _equal(first: Any, second: Any) -> bool:
    return same_value(first, second) or (
        isinstance(first, bool) == isinstance(second, bool) and (first == second) is True
    )


def _stale(at: CheckpointInfo | None) -> StaleCheckpointError:
    return StaleCheckpointError(
        f"Checkpoint {at and at.checkpoint_id!r} is not the pause that the run is at. Read the pending requests again."
    )
