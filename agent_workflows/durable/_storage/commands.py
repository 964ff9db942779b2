"""What a caller can do to a session. `SessionState` decides; each function stores that, in one write transaction.

One that returns a `Receipt` leaves the session's own row to `Deployment.command`, which may claim it at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from agent_workflows._checkpoints.store import not_found
from agent_workflows._errors import CheckpointNotFoundError, StaleCheckpointError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.answers import is_answerable
from agent_workflows._kernel.lifecycle import HALTED, RUNNING, Command, SessionStatus
from agent_workflows._kernel.snapshot import new_branch
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows._times import Clock
from agent_workflows.durable._errors import SessionChangedError
from agent_workflows.durable._storage import deliveries, labels, requests, sessions
from agent_workflows.durable._storage.events import EventBatch, append_events
from agent_workflows.durable._storage.inputs import add_inputs
from agent_workflows.durable._storage.revisions import Revised
from agent_workflows.durable._storage.sessions import Address, Session, time_of
from agent_workflows.durable._storage.summaries import RequestsOfSnapshot, Summary

_WORK = ("inputs", "requests", "deliveries", "timers")


class Receipt(NamedTuple):
    """The session after a command, and the last sequence number before it."""

    session: Session
    after: int
    status_before: SessionStatus | None = None
    answered: Sequence[str] = ()


class Submission(NamedTuple):
    """What comes with a command: messages, events to go before them, and the sequence number that it expects."""

    clock: Clock
    messages: Sequence[bytes] = ()
    events: Sequence[EventBatch] = ()
    if_last: int | None = None


class Code(NamedTuple):
    """Which workflow a session goes on in."""

    workflow: str
    version: int
    graph: bytes


class Answer(NamedTuple):
    request_id: str
    # The request's row when the answer was judged.
    row: requests.RequestRow
    value: bytes


class OvertakenError(Exception):
    """The session changed after the command was checked, so it must be checked again."""


def check_last(session: Session | None, if_last: int | None) -> None:
    last = session.last_event if session else 0
    if if_last is not None and last != if_last:
        raise SessionChangedError(f"The session is at sequence number {last}, not {if_last}. Read it again.")


def deadline_time(connection: Connection, session: Session, clock: Clock) -> int:
    """A deadline that the open superstep fires has passed, even if the clock has been set back since."""
    return max(time_of(connection, clock), session.fires or 0)


def start(
    connection: Connection,
    address: Address,
    code: Code,
    submission: Submission,
    only_over: Sequence[SessionStatus] | None,
) -> Receipt:
    """Begin at the start executor with no state. Earlier runs of the session stay in its history.

    `only_over` names the statuses of a session that the caller means to replace, if there is one at all.
    """
    session = sessions.intact(sessions.lock_session(connection, address.key))
    address.check_is_here(connection, session)
    check_last(session, submission.if_last)
    if session is None:
        owner_key = sessions.owner_key(address.owner)
        session = Session(key=address.key, owner_key=owner_key, owner=address.owner, id=address.session_id)
        session.created = connection.now()
    elif only_over is not None:
        if session.status not in only_over:
            raise OvertakenError
        session.cancel()
    session.start(session.id)
    _begin_branch(connection, session, code)
    if session.revision:
        Summary().store(connection, session)
    return _finish(connection, session, submission)


def send(
    connection: Connection,
    address: Address,
    judged: Session,
    at: CheckpointInfo | None,
    answers: list[Answer],
    submission: Submission,
) -> Receipt:
    """`judged` is the session as the answers found it. They are recorded only if that verdict still holds."""
    session = address.lock(connection)
    check_last(session, submission.if_last)
    session.check(Command.SEND, session.id)
    now = deadline_time(connection, session, submission.clock)
    mark = max((answer.row.number for answer in answers), default=0)
    is_same = (session.branch, session.workflow_version) == (judged.branch, judged.workflow_version)
    if not is_same or (at is not None and not is_answerable(session, at.checkpoint_id, mark)):
        raise OvertakenError
    are_rows_unchanged = session.requests_version == judged.requests_version
    for answer in answers:
        rows = [answer.row] if are_rows_unchanged else requests.rows_of(connection, session, answer.request_id)
        row = rows[-1] if rows else None
        if not (row and row.is_open and row.number == answer.row.number and (row.expires is None or now < row.expires)):
            raise OvertakenError
        requests.answer(connection, session, answer.request_id, answer.value)
    add_inputs(connection, session, [answer.value for answer in answers], now)
    return _finish(connection, session, submission)._replace(answered=[answer.request_id for answer in answers])


def restore(
    connection: Connection,
    address: Address,
    checkpoint_id: str,
    code: Code,
    summary: Summary,
    asked: RequestsOfSnapshot,
    submission: Submission,
    migration: Revised | None,
    may_interrupt: bool,
) -> Receipt:
    """With `migration`, the checkpoint is of an older version, and `summary` and `asked` are of the migrated one.

    Without `may_interrupt`, the caller means to go on, and a worker that holds the lease may just have been killed.
    """
    try:
        session = address.lock(connection)
        checkpoint_table.retrieve(connection, address.store_key, checkpoint_id)
    except CheckpointNotFoundError:
        raise not_found(address.session_id, checkpoint_id) from None
    check_last(session, submission.if_last)
    interrupts = may_interrupt and session.lease_until > connection.now()
    keys, keeps_keys = session.key_branch, session.keeps_keys(checkpoint_id, summary.left, interrupts)
    _begin_branch(connection, session, code)
    if keeps_keys:
        session.branch = f"{keys}.{session.branch}"
    session.restore(checkpoint_id, summary.left, retrying=keeps_keys)
    summary.store(connection, session)
    asked.store(connection, session)
    if migration is not None:
        migration.store(connection, session)
    return _finish(connection, session, submission)


def revise(connection: Connection, judged: Session, revised: Revised, clock: Clock) -> Receipt:
    """`judged` is the session that the migration or edit was made from."""
    session = sessions.lock_session(connection, judged.key)
    if session is None or (session.epoch, session.revision) != (judged.epoch, judged.revision):
        raise OvertakenError
    session.dismiss_worker()
    revised.store(connection, session)
    return _finish(connection, session, Submission(clock))


def hold(connection: Connection, address: Address, lease: float) -> Receipt:
    """Take a running session from its worker, and keep others off it for a lease."""
    session = address.lock(connection)
    if session.status is RUNNING:
        session.dismiss_worker()
        session.claimed, session.lease_until = 1, connection.now() + int(lease * 1e6)
    return Receipt(session, session.last_event)


def cancel(connection: Connection, address: Address, at: CheckpointInfo | None, submission: Submission) -> Receipt:
    session = address.lock(connection)
    check_last(session, submission.if_last)
    if at is not None and not (at.session_id == session.id and is_answerable(session, at.checkpoint_id, 0)):
        raise StaleCheckpointError(f"Session {session.id!r} is not paused at {at.checkpoint_id!r}. Read it again.")
    before = session.status
    _drop_work(connection, session)
    session.cancel()
    return _finish(connection, session, submission)._replace(status_before=before)


def retry(connection: Connection, address: Address, clock: Clock) -> Receipt:
    session = address.lock(connection)
    session.retry(session.id)
    deliveries.reset_unfinished(connection, session.key)
    session.error, session.crashes = None, 0
    return _finish(connection, session, Submission(clock))


def go_on(connection: Connection, address: Address, clock: Clock) -> Receipt:
    session = address.lock(connection)
    session.starting |= session.status is HALTED
    session.go_on()
    return _finish(connection, session, Submission(clock))


def delete(connection: Connection, key: bytes, store_key: str) -> list[str]:
    """Returns the ids of the checkpoints that went with it."""
    sessions.lock_session(connection, key)
    ids = checkpoint_table.index(connection, store_key)
    checkpoint_table.delete(connection, store_key, ids)
    sessions.clear(connection, key, *_WORK, "labels", "events", "moves")
    connection.execute("DELETE FROM agent_workflows_sessions WHERE key = ?", (key,))
    sessions.Notice(key).send(connection)
    return ids


def _drop_work(connection: Connection, session: Session) -> None:
    if session.revision:
        sessions.clear(connection, session.key, *_WORK)
        labels.remove_for_all_requests(connection, session)
    session.dismiss_worker()
    session.taken, session.error, session.refused_at = session.last_input, None, 0
    session.forget_open_step()
    session.requests_version += 1


def _begin_branch(connection: Connection, session: Session, code: Code) -> None:
    _drop_work(connection, session)
    session.workflow, session.workflow_version, session.graph = code
    session.branch, session.starting = new_branch(), 1


def _finish(connection: Connection, session: Session, submission: Submission) -> Receipt:
    after, now = session.last_event, time_of(connection, submission.clock)
    add_inputs(connection, session, submission.messages, now)
    session.wake_if_due(now)
    append_events(connection, session, submission.events)
    return Receipt(session, after)
