"""A session's events. They are stored a batch to a row, under the number of the last."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import well_formed
from agent_workflows._errors import CheckpointLimitError
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._errors import EventsPrunedError
from agent_workflows.durable._storage.saved_outputs import NewCheckpoint, fill_in, refer_to
from agent_workflows.durable._storage.sealed import seal, unseal
from agent_workflows.durable._storage.sessions import Session
from agent_workflows.durable._storage.short_events import put_models_back, with_each_model_once

_PAGE_BATCHES = 256
_PAGE_BYTES = 2**21
_PAGE_EVENTS = 5000
_WORTH_REFERRING = 4096


class EventBatch(NamedTuple):
    trees: list[Tree]
    value: bytes
    checkpoint_id: str | None = None


class StoredBatch(NamedTuple):
    last: int
    checkpoint_id: str | None
    trees: list[Tree]


class Handover(NamedTuple):
    """What a write here has stored, so that the session's runs here need not read it back."""

    session: Session
    # The sequence number before the write. `batches` may lack some of its events.
    after: int
    batches: Sequence[StoredBatch] = ()
    # The requests that it asked, and the ids of those that it answered. It may have changed others too.
    asked: Sequence[bytes] = ()
    answered: Sequence[str] = ()


def batches_of(trees: list[Tree], checkpoint: NewCheckpoint | None = None) -> list[EventBatch]:
    """One, unless the events are too large together. `checkpoint` goes with the last."""
    try:
        value = seal(stored := with_each_model_once(trees))
    except CheckpointLimitError:
        if len(trees) == 1:
            raise
        return batches_of(trees[: len(trees) // 2]) + batches_of(trees[len(trees) // 2 :], checkpoint)
    if checkpoint is not None and len(value) > _WORTH_REFERRING:
        value = seal([refer_to(checkpoint, each) for each in stored])
    return [EventBatch(trees, value, checkpoint and checkpoint.id)] if trees else []


def append_events(connection: Connection, session: Session, batches: Iterable[EventBatch]) -> list[StoredBatch]:
    stored = []
    for trees, value, checkpoint_id in batches:
        session.last_event += len(trees)
        stored.append(StoredBatch(session.last_event, checkpoint_id, trees))
        row = (session.key, session.last_event, checkpoint_id, value)
        connection.execute("INSERT INTO agent_workflows_events VALUES (?, ?, ?, ?)", row)
    return stored


def check_kept(session: Session, after: int) -> None:
    if after < session.first_event - 1:
        raise EventsPrunedError(
            f"Events of session {session.id!r} before number {session.first_event} have been pruned. "
            f"Read on after number {session.first_event - 1}."
        )


def read_page(connection: Connection, session: Session, after: int) -> list[StoredBatch]:
    """The next few batches, up to a few megabytes or thousand events, and at least one if the session has more."""
    check_kept(session, after)
    if after >= session.last_event:
        return []
    sql = f"""SELECT last, checkpoint, value FROM (
        SELECT *, sum(length(value)) OVER (ORDER BY last) - length(value) AS before FROM (
            SELECT last, checkpoint, value FROM agent_workflows_events WHERE session = ? AND last > ? AND last <= ?
            ORDER BY last LIMIT {_PAGE_BATCHES}
        ) AS page
    ) AS weighed WHERE before < {_PAGE_BYTES} AND (before = 0 OR last <= ?) ORDER BY last"""
    rows = connection.execute(sql, (session.key, after, session.last_event, after + _PAGE_EVENTS))
    if not rows or any(type(last) is not int for last, _, _ in rows):
        raise missing_events(after)
    batches, size = [], 0
    for last, checkpoint_id, value in rows:
        with well_formed(what := batch_name(last)):
            batches.append(StoredBatch(last, checkpoint_id, trees := unseal(value, what)))
            put_models_back(trees)
            size += len(value) + (fill_in(connection, session, checkpoint_id, trees) if checkpoint_id else 0)
        if size >= _PAGE_BYTES:
            break
    return batches


def batch_name(last: int) -> str:
    return f"The batch of events up to number {last}"


def missing_events(after: int) -> Exception:
    return wire.damaged("The session's log", f"event {after + 1} is missing or has another number")
