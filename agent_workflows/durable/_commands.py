"""What a caller can do to a session. Each function is one write transaction."""

from typing import NamedTuple

from agent_workflows._checkpoints.session_log import store_key
from agent_workflows._checkpoints.store import not_found
from agent_workflows._errors import CheckpointNotFoundError, RunStateError, StaleCheckpointError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.snapshot import new_branch
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection, encode_text
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._errors import SessionBusyError, SessionChangedError
from agent_workflows.durable._tables import EventBatch, Session

_WORK = ("inputs", "requests", "deliveries")


class Address:
    """One owner's one session."""

    def __init__(self, owner: str | None, session_id: str) -> None:
        self.owner = owner
        self.session_id = session_id
        self.store_key = store_key(owner, session_id)
        self.key = checkpoint_table.session_key(self.store_key)
        self._pinned: tuple[int, bytes] | None = None

    def pin(self, session: Session) -> None:
        """From now on, a session that has taken this one's id, or been given another workflow, counts as missing."""
        self._pinned = (session.created, session.workflow)

    def missing(self) -> CheckpointNotFoundError:
        return CheckpointNotFoundError(f"There is no session {self.session_id!r}.")

    def read(self, connection: Connection) -> Session:
        return self._checked(tables.read_session(connection, self.key))

    def lock(self, connection: Connection) -> Session:
        return self._checked(tables.lock_session(connection, self.key))

    def _checked(self, session: Session | None) -> Session:
        if session is None or self._pinned not in (None, (session.created, session.workflow)):
            raise self.missing()
        return session


def owner_key(owner: str | None) -> bytes:
    return b"" if owner is None else tables.digest(owner)


class Receipt(NamedTuple):
    """The session after a command, and the last sequence number before it."""

    session: Session
    after: int
    status_before: str = ""


class Answer(NamedTuple):
    request: bytes
    number: int
    value: bytes


class OvertakenError(Exception):
    """The session changed after the command was checked, so it must be checked again."""


def check_last(session: Session | None, if_last: int | None) -> None:
    last = session.last_event if session else 0
    if if_last is not None and last != if_last:
        raise SessionChangedError(f"The session is at sequence number {last}, not {if_last}. Read it again.")


def start(
    connection: Connection,
    address: Address,
    workflow: str,
    graph: bytes,
    inputs: list[bytes],
    events: list[EventBatch],
    if_last: int | None,
    only_over: tuple[str, ...] | None,
) -> Receipt:
    """Begin at the start executor with no state. Earlier runs of the session stay in its history.

    `only_over` names the statuses of a session that the caller expects to replace, if there is one at all.
    """
    session = tables.lock_session(connection, address.key)
    check_last(session, if_last)
    if session is not None and only_over is not None and session.status not in only_over:
        raise OvertakenError
    if session is None:
        owner = None if address.owner is None else encode_text(address.owner)
        session = Session(address.key, owner_key(address.owner), owner, encode_text(address.session_id), b"", b"")
    elif session.status in (tables.RUNNING, tables.PAUSED, tables.HALTED):
        raise SessionBusyError(
            f"Session {address.session_id!r} is {session.status}. Attach to it, cancel it, or choose another id."
        )
    session.workflow = encode_text(workflow)
    _go_to(connection, session, None, graph)
    session.status = tables.RUNNING if inputs else tables.NEW
    tables.add_inputs(connection, session, inputs)
    return _finish(connection, session, events)


def send(
    connection: Connection,
    address: Address,
    checked: Session,
    pinned: bool,
    answers: list[Answer],
    messages: list[bytes],
    events: list[EventBatch],
    if_last: int | None,
) -> Receipt:
    """`checked` is the session as the answers found it. If `pinned`, it must still be at that pause."""
    session = address.lock(connection)
    check_last(session, if_last)
    moved = (session.status, session.head) != (checked.status, checked.head)
    if session.branch != checked.branch or session.status in tables.ENDED or (pinned and moved):
        raise OvertakenError
    recorded = connection.executemany(
        """UPDATE agent_workflows_requests SET answer = ?, answered_after = ?, question = NULL
        WHERE session = ? AND request = ? AND number = ? AND answer IS NULL""",
        [(value, session.last_event, session.key, request, number) for request, number, value in answers],
    )
    if recorded != len(answers):
        raise OvertakenError
    session.requests_version += bool(answers)
    tables.add_inputs(connection, session, [answer.value for answer in answers] + messages)
    if session.status != tables.HALTED:
        session.status = tables.RUNNING
    return _finish(connection, session, events)


def restore(
    connection: Connection,
    address: Address,
    checkpoint_id: str,
    workflow: str,
    graph: bytes,
    has_messages: bool,
    answered: list[tuple[str, bytes]],
    pending: list[tuple[str, bytes]],
    notes: bytes | None,
    events: list[EventBatch],
) -> Receipt:
    try:
        session = address.lock(connection)
        checkpoint_table.retrieve(connection, address.store_key, checkpoint_id)
    except CheckpointNotFoundError:
        raise not_found(address.session_id, checkpoint_id) from None
    # Running a step that never took effect again is no new branch, and what its handlers paid must keep its keys.
    # But input is dropped here, and other input in its place must not inherit its key.
    again = (session.status, session.head) == (tables.FAILED, checkpoint_id) and has_messages
    again = again and not tables.read_inputs(connection, session)
    keys = session.key_branch
    _go_to(connection, session, checkpoint_id, graph)
    if again:
        session.branch = f"{keys}.{session.branch}"
    for request_id, answer in answered:
        tables.add_request(connection, session, request_id, None, answer)
    for request_id, question in pending:
        tables.add_request(connection, session, request_id, question)
    session.workflow, session.notes = encode_text(workflow), notes
    session.status = tables.RUNNING if has_messages else tables.PAUSED if pending else tables.IDLE
    return _finish(connection, session, events)


def cancel(
    connection: Connection, address: Address, events: list[EventBatch], if_last: int | None, at: CheckpointInfo | None
) -> Receipt:
    session = address.lock(connection)
    check_last(session, if_last)
    if at is not None and at != session.pause:
        raise StaleCheckpointError(
            f"Session {address.session_id!r} is not paused at {at.checkpoint_id!r}. Read it again."
        )
    _drop_work(connection, session)
    before, session.status = session.status, tables.CANCELLED
    return _finish(connection, session, events)._replace(status_before=before)


def retry(connection: Connection, address: Address) -> Receipt:
    session = address.lock(connection)
    if session.status != tables.FAILED:
        raise RunStateError(f"Session {address.session_id!r} is {session.status}. Only a failed one can be retried.")
    connection.execute(
        "UPDATE agent_workflows_deliveries SET state = ?, outcome = NULL, crashes = 0 WHERE session = ? AND state <> ?",
        (tables.AGAIN, session.key, tables.DONE),
    )
    session.status, session.error, session.crashes = tables.RUNNING, None, 0
    return _finish(connection, session, [])


def go_on(connection: Connection, address: Address) -> Receipt:
    session = address.lock(connection)
    if session.status == tables.HALTED:
        session.status, session.starting = tables.RUNNING, 1
    return _finish(connection, session, [])


def delete(connection: Connection, address: Address) -> list[str]:
    """Returns the ids of the checkpoints that went with it."""
    connection.lock(address.key)
    ids = checkpoint_table.index(connection, address.store_key)
    checkpoint_table.delete(connection, address.store_key, ids)
    tables.clear(connection, address.key, *_WORK, "events")
    connection.execute("DELETE FROM agent_workflows_sessions WHERE key = ?", (address.key,))
    return ids


def _drop_work(connection: Connection, session: Session) -> None:
    if session.version:
        tables.clear(connection, session.key, *_WORK)
    session.dismiss_worker()
    session.attempt = session.crashes = 0
    session.taken = session.last_input
    session.requests_version += 1
    session.error = None


def _go_to(connection: Connection, session: Session, head: str | None, graph: bytes) -> None:
    _drop_work(connection, session)
    session.branch, session.head, session.graph, session.starting, session.notes = new_branch(), head, graph, 1, None


def _finish(connection: Connection, session: Session, events: list[EventBatch]) -> Receipt:
    after = session.last_event
    tables.append_events(connection, session, events)
    tables.save_session(connection, session)
    return Receipt(session, after)
