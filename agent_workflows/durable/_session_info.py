"""What a durable environment tells about a session without its workflow."""

import contextlib
import datetime as dt
from collections.abc import Mapping

import attrs

from agent_workflows._errors import CheckpointCorruptError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._kernel.lifecycle import SessionStatus
from agent_workflows._times import from_microseconds, to_microseconds
from agent_workflows.durable._storage.labels import attributes_of
from agent_workflows.durable._storage.sealed import digest, unseal
from agent_workflows.durable._storage.sessions import Address, Session


@attrs.frozen
class SessionInfo:
    """A session as it was when it was read."""

    session_id: str
    owner: str | None
    workflow_name: str
    status: SessionStatus
    head: CheckpointInfo | None
    """The checkpoint that it goes on from. After a restore that is not the latest."""
    first_sequence_number: int
    """That of the oldest event that has not been pruned."""
    last_sequence_number: int
    created_at: dt.datetime
    updated_at: dt.datetime
    error: str | None
    """Why it failed, in brief."""
    explanation: tuple[str, ...]
    """What `run.explain()` says."""
    wakes_at: dt.datetime | None = None
    """Its earliest timer or deadline."""
    workflow_version: int = 1
    attributes: Mapping[str, str | float | bool] = attrs.field(factory=dict, hash=False)
    """What its handlers have set with `context.set_attribute`."""

    @property
    def cursor(self) -> str:
        """Text that stands for this item as `start_after`."""
        return f"{to_microseconds(self.created_at)}.{Address(self.owner, self.session_id).key.hex()}"


@attrs.frozen
class OpenRequest:
    """A request that waits for its answer, as `list_requests` gives it."""

    session_id: str
    owner: str | None
    workflow_name: str
    request: ExternalRequest
    """Where its classes are not known to this environment, its `data` is plain data, as in a `CheckpointView`."""
    asked_at: dt.datetime
    attributes: Mapping[str, str | float | bool] = attrs.field(hash=False)
    """Those of its session."""

    @property
    def cursor(self) -> str:
        """Text that stands for this item as `start_after`."""
        key = Address(self.owner, self.session_id).key
        return f"{to_microseconds(self.asked_at)}.{key.hex()}.{digest(self.request.request_id).hex()}"


def explanation_of(session: Session) -> list[str]:
    notes = [] if session.notes is None else list(unseal(session.notes, "A session's notes"))
    return ["It is being moved. If that was interrupted, call move_session again.", *notes] if session.moving else notes


def info_of(session: Session) -> SessionInfo:
    """One damaged session must not keep the others from being listed."""
    try:
        explanation, attributes = explanation_of(session), attributes_of(session)
    except CheckpointCorruptError as error:
        explanation, attributes = [str(error)], {}
    return SessionInfo(
        session.id,
        session.owner,
        session.workflow,
        session.status,
        CheckpointInfo(session.id, session.head) if session.head else None,
        session.first_event,
        session.last_event,
        _moment(session.created),
        _moment(session.updated),
        session.error,
        tuple(explanation),
        None if session.wakes_at is None else _moment(session.wakes_at),
        session.workflow_version,
        attributes,
    )


def _moment(microseconds: int) -> dt.datetime:
    with contextlib.suppress(OverflowError):
        return from_microseconds(microseconds)
    return from_microseconds(0)
