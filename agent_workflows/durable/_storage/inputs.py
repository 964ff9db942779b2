"""Messages and answers from outside. They wait here until the superstep that took them commits."""

from collections.abc import Sequence

from agent_workflows._checkpoints import wire
from agent_workflows._sql.connection import Connection, Row
from agent_workflows.durable._storage.sessions import Session


def add_inputs(connection: Connection, session: Session, values: Sequence[bytes], now: int) -> None:
    """Raises `RunEndedError` if the session takes no input."""
    for value in values:
        session.send(session.id, now)
        session.last_input += 1
        connection.execute(
            "INSERT INTO agent_workflows_inputs VALUES (?, ?, ?)", (session.key, session.last_input, value)
        )


def read_taken(connection: Connection, session: Session) -> list[Row]:
    """The rows of the open superstep, for `checked_values`."""
    if session.consumed == session.taken:
        return []
    sql = "SELECT position, value FROM agent_workflows_inputs WHERE session = ? AND position <= ? ORDER BY position"
    return connection.execute(sql, (session.key, session.taken))


def checked_values(session: Session, rows: list[Row]) -> list[bytes]:
    expected = range(session.consumed + 1, session.taken + 1)
    if len(rows) != len(expected) or [position for position, _ in rows] != list(expected):
        raise wire.damaged(f"The input of session {session.id!r}", "a row is missing or has another position")
    return [value for _, value in rows]


def delete_taken(connection: Connection, session: Session) -> None:
    if session.consumed != session.taken:
        sql = "DELETE FROM agent_workflows_inputs WHERE session = ? AND position <= ?"
        connection.execute(sql, (session.key, session.taken))
        session.consumed = session.taken
