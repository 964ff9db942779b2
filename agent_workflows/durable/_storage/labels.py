"""The index that finds sessions and open requests by attribute, oldest first.

A label is a digest of an attribute's name and value. The session has a row for each, and so has each open request.
"""

from collections.abc import Mapping

from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage.sealed import digest, unseal
from agent_workflows.durable._storage.sessions import Session, clear

Attribute = str | float | bool


def attributes_of(session: Session) -> dict[str, Attribute]:
    return {} if session.attributes is None else dict(unseal(session.attributes, "A session's attributes"))


def labels_of(attributes: Mapping[str, Attribute], *, of_request: bool) -> list[bytes]:
    """1 and 1.0 are equal, and True is neither."""
    values = {
        name: int(each) if type(each) is float and each.is_integer() else each for name, each in attributes.items()
    }
    return [digest(ascii((of_request, name, value))) for name, value in values.items()]


def set_attributes(connection: Connection, session: Session, sealed: bytes | None) -> None:
    if sealed == session.attributes:
        return
    session.attributes = sealed
    clear(connection, session.key, "labels")
    add(connection, session, b"", session.created)
    sql = (
        "SELECT request, asked_at FROM agent_workflows_requests WHERE session = ? AND answer IS NULL AND closed IS NULL"
    )
    for request, asked_at in connection.execute(sql, (session.key,)):
        add(connection, session, request, asked_at)


def remove_for_request(connection: Connection, session: Session, request: bytes) -> None:
    if session.attributes is not None:
        connection.execute(
            "DELETE FROM agent_workflows_labels WHERE session = ? AND request = ?", (session.key, request)
        )


def remove_for_all_requests(connection: Connection, session: Session) -> None:
    if session.attributes is not None:
        connection.execute("DELETE FROM agent_workflows_labels WHERE session = ? AND request <> ?", (session.key, b""))


def add(connection: Connection, session: Session, request: bytes, since: int) -> None:
    for label in labels_of(attributes_of(session), of_request=bool(request)):
        connection.execute(
            "INSERT INTO agent_workflows_labels VALUES (?, ?, ?, ?)", (session.key, request, label, since)
        )
