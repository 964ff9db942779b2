"""Requests repeat what the snapshot says of them, so that an answer is checked and recorded without one.

An id that is asked again gets another row, with a higher `number`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from agent_workflows._checkpoints import wire
from agent_workflows._kernel.lifecycle import PAUSED
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage import labels
from agent_workflows.durable._storage.sealed import digest
from agent_workflows.durable._storage.sessions import Session

_OPEN = "session = ? AND request = ? AND answer IS NULL AND closed IS NULL"


class Question(NamedTuple):
    """A request, ready to be stored."""

    request_id: str
    port_id: str
    expires: int | None
    value: bytes


class RequestRow(NamedTuple):
    number: int
    question: bytes | None
    answer: bytes | None
    # The session's last sequence number when the answer came.
    answered_after: int | None
    closed: str | None
    expires: int | None

    @property
    def is_open(self) -> bool:
        return self.answer is None and self.closed is None


def ask(connection: Connection, session: Session, questions: Sequence[Question]) -> None:
    # A microsecond apart, so that an inbox has them in order.
    for asked_at, question in enumerate(questions, connection.now() if questions else 0):
        request = digest(question.request_id)
        _close(connection, session, request, "withdrawn")  # an executor may withdraw an id and ask it anew
        connection.execute(
            """INSERT INTO agent_workflows_requests
            (session, request, number, question, owner_key, port, asked_at, expires) VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            (
                *(session.key, request, session.requests_version, question.value),
                *(session.owner_key, digest(question.port_id), asked_at, question.expires),
            ),
        )
        labels.add(connection, session, request, asked_at)


def reword(connection: Connection, session: Session, questions: Sequence[Question]) -> None:
    """Those that are still open keep their number and their place in an inbox."""
    sql = f"UPDATE agent_workflows_requests SET question = ?, port = ?, expires = ? WHERE {_OPEN}"
    for each in questions:
        connection.execute(sql, (each.value, digest(each.port_id), each.expires, session.key, digest(each.request_id)))
    session.requests_version += 1


def add_past(
    connection: Connection, session: Session, request_id: str, answer: bytes | None, closed: str | None = None
) -> None:
    session.requests_version += 1
    connection.execute(
        """INSERT INTO agent_workflows_requests (session, request, number, answer, answered_after, closed)
        VALUES (?, ?, ?, ?, ?, ?)""",
        (session.key, digest(request_id), session.requests_version, answer, session.last_event, closed),
    )


def answer(connection: Connection, session: Session, request_id: str, value: bytes) -> None:
    sql = f"UPDATE agent_workflows_requests SET answer = ?, answered_after = ?, question = NULL WHERE {_OPEN}"
    connection.execute(sql, (value, session.last_event, session.key, digest(request_id)))
    labels.remove_for_request(connection, session, digest(request_id))
    session.requests_version += 1


def close(connection: Connection, session: Session, request_id: str, reason: str) -> bool:
    """False if an answer came first."""
    was_open = connection.execute(
        f"SELECT 1 FROM agent_workflows_requests WHERE {_OPEN}", (session.key, digest(request_id))
    )
    _close(connection, session, digest(request_id), reason)
    return bool(was_open)


def forget(connection: Connection, session: Session, request_id: str) -> None:
    """An executor of the parent workflow has answered it."""
    connection.execute(f"DELETE FROM agent_workflows_requests WHERE {_OPEN}", (session.key, digest(request_id)))
    labels.remove_for_request(connection, session, digest(request_id))
    session.requests_version += 1


def _close(connection: Connection, session: Session, request: bytes, reason: str) -> None:
    sql = f"UPDATE agent_workflows_requests SET closed = ?, question = NULL WHERE {_OPEN}"
    connection.execute(sql, (reason, session.key, request))
    labels.remove_for_request(connection, session, request)
    session.requests_version += 1


def put_in_order(connection: Connection, session: Session, request_ids: list[str]) -> None:
    """Siblings add their requests as they finish. A pause lists them in the graph's order."""
    for id in request_ids:
        session.requests_version += 1
        sql = f"UPDATE agent_workflows_requests SET number = ? WHERE {_OPEN}"
        connection.execute(sql, (session.requests_version, session.key, digest(id)))


def rows_of(connection: Connection, session: Session, request_id: str) -> list[RequestRow]:
    """Oldest first."""
    sql = f"""SELECT {", ".join(RequestRow._fields)} FROM agent_workflows_requests
        WHERE session = ? AND request = ? ORDER BY number"""
    rows = [RequestRow(*row) for row in connection.execute(sql, (session.key, digest(request_id)))]
    if not all(type(row.number) is int and isinstance(row.expires, int | None) for row in rows):
        raise wire.damaged(f"Request {request_id!r}", "its row has a cell of another type")
    return rows


def read_pending(connection: Connection, session: Session) -> list[bytes]:
    sql = """SELECT question FROM agent_workflows_requests
        WHERE session = ? AND answer IS NULL AND closed IS NULL ORDER BY number"""
    questions = [question for (question,) in connection.execute(sql, (session.key,))]
    if session.status is PAUSED and len(questions) < session.open_requests:
        raise wire.damaged(f"A request of session {session.id!r}", "its row is missing. Resuming the head mends that")
    return questions
