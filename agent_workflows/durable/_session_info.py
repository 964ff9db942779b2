"""What a durable environment tells about a session without its workflow."""

import datetime as dt
import enum

import attrs

from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._sql.connection import decode_text
from agent_workflows.durable._codec import load_texts
from agent_workflows.durable._tables import Session


class SessionStatus(enum.Enum):
    """Where a durable session stands."""

    NEW = "new"
    """It has had no input."""
    RUNNING = "running"
    """It has work, whether or not a worker is on it."""
    PAUSED = "paused"
    """It waits for answers."""
    IDLE = "idle"
    """It has finished, and takes more input."""
    HALTED = "halted"
    """A handler asked it to stop with work left. The next watch goes on."""
    FAILED = "failed"
    CANCELLED = "cancelled"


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


def info_of(session: Session) -> SessionInfo:
    return SessionInfo(
        session.session_id,
        session.owner_name,
        session.workflow_name,
        SessionStatus(session.status),
        CheckpointInfo(session.session_id, session.head) if session.head else None,
        session.first_event,
        session.last_event,
        dt.datetime.fromtimestamp(session.created / 1000, dt.UTC),
        dt.datetime.fromtimestamp(session.updated / 1000, dt.UTC),
        None if session.error is None else decode_text(session.error),
        tuple(load_texts(session.notes)),
    )
