"""The checkpoint table, as functions over a connection. Those that change it need a write transaction.

`session` is a digest of the session id, and `address` and `parent` are digests of a session id with a checkpoint id.
So ids of any length fit an index, and each query can use only one index. Given two that start with the session,
PostgreSQL picks the wrong one while its statistics are stale, and every commit then reads the whole session.

Every change first locks the session, which makes the order of `position` the order of commits.
"""

import hashlib
import os
from collections.abc import Iterable

from agent_workflows._checkpoints.store import not_found
from agent_workflows._errors import CheckpointConflictError, CheckpointCorruptError
from agent_workflows._sql.connection import Connection, Row, decode_text, encode_text
from agent_workflows._sql.schema import Schema

_INDEXES = (
    "CREATE UNIQUE INDEX agent_workflows_checkpoints_by_address ON agent_workflows_checkpoints (address)",
    "CREATE INDEX agent_workflows_checkpoints_by_parent ON agent_workflows_checkpoints (parent)",
)
SCHEMA = Schema(
    "checkpoints",
    1,
    sqlite=(
        """CREATE TABLE agent_workflows_checkpoints (
            position INTEGER PRIMARY KEY, session BLOB NOT NULL, id BLOB NOT NULL,
            address BLOB NOT NULL, parent BLOB, value BLOB NOT NULL
        )""",
        # Every SQLite index ends in the row id, which is `position`.
        "CREATE INDEX agent_workflows_checkpoints_in_order ON agent_workflows_checkpoints (session)",
        *_INDEXES,
    ),
    postgres=(
        """CREATE TABLE agent_workflows_checkpoints (
            position BIGINT GENERATED ALWAYS AS IDENTITY, session BYTEA NOT NULL, id BYTEA NOT NULL,
            address BYTEA NOT NULL, parent BYTEA, value BYTEA NOT NULL, PRIMARY KEY (session, position)
        )""",
        *_INDEXES,
    ),
)

_INSERT = "INSERT INTO agent_workflows_checkpoints (session, id, address, parent, value) VALUES (?, ?, ?, ?, ?)"
_BEFORE_INSERT = """
    SELECT (SELECT 1 FROM agent_workflows_checkpoints WHERE address = ?),
           (SELECT 1 FROM agent_workflows_checkpoints WHERE address = ?),
           (SELECT count(*) FROM agent_workflows_checkpoints WHERE parent = ?)
"""
_ANCESTRY = """
    WITH RECURSIVE line (depth, position, parent, value) AS (
        SELECT 1, position, parent, value FROM agent_workflows_checkpoints WHERE address = ?
        UNION ALL
        SELECT line.depth + 1, older.position, older.parent, older.value
        FROM line JOIN agent_workflows_checkpoints AS older ON older.address = line.parent
        WHERE line.depth < ? AND older.position < line.position
    )
    SELECT depth, CAST(value AS BLOB) FROM line
"""
_LATEST = """
    SELECT CAST(id AS BLOB), CAST(address AS BLOB),
           (SELECT 1 FROM agent_workflows_checkpoints AS child WHERE child.parent = newest.address LIMIT 1)
    FROM (
        SELECT id, address FROM agent_workflows_checkpoints WHERE session = ? ORDER BY position DESC LIMIT 1
    ) AS newest
"""


def new_checkpoint_id() -> str:
    return os.urandom(16).hex()


def session_key(session_id: str) -> bytes:
    return hashlib.sha256(encode_text(session_id)).digest()[:16]


def _address(session_id: str, checkpoint_id: str) -> bytes:
    return _address_in(session_key(session_id), encode_text(checkpoint_id))


def _address_in(session: bytes, checkpoint_id: bytes) -> bytes:
    return hashlib.sha256(session + checkpoint_id).digest()[:16]


def insert(
    connection: Connection,
    session_id: str,
    checkpoint_id: str,
    value: bytes,
    parent_id: str | None = None,
    *,
    only_child: bool = False,
) -> None:
    """Add a checkpoint under an id of the caller's choice. Adding the very same one again changes nothing.

    Raises `CheckpointNotFoundError` if the parent is gone, and `CheckpointConflictError` if the id names a different
    checkpoint, or if `only_child` is set and the parent has a child.
    """
    session, address = session_key(session_id), _address(session_id, checkpoint_id)
    parent = None if parent_id is None else _address(session_id, parent_id)
    connection.lock(session)
    [(taken, has_parent, siblings)] = connection.execute(
        _BEFORE_INSERT, (address, parent, parent if only_child else None)
    )
    if taken:
        sql = "SELECT CAST(parent AS BLOB), CAST(value AS BLOB) FROM agent_workflows_checkpoints WHERE address = ?"
        if _select(connection, sql, address) == [(parent, value)]:
            return
        raise CheckpointConflictError(f"Session {session_id!r} already has a different checkpoint {checkpoint_id!r}.")
    if parent_id is not None and not has_parent:
        raise not_found(session_id, parent_id)
    if siblings:
        raise CheckpointConflictError(
            f"Another run has already continued session {session_id!r} from checkpoint {parent_id!r}."
        )
    connection.execute(_INSERT, (session, encode_text(checkpoint_id), address, parent, value))


def append(connection: Connection, session: bytes, checkpoint_id: str, value: bytes, parent_id: str | None) -> None:
    """`insert` for a caller who has the session to itself, a new id, and a parent that cannot have been deleted."""
    id, parent = encode_text(checkpoint_id), parent_id and _address_in(session, encode_text(parent_id))
    connection.execute(_INSERT, (session, id, _address_in(session, id), parent, value))


def retrieve(connection: Connection, session_id: str, checkpoint_id: str) -> bytes:
    """Raises `CheckpointNotFoundError`."""
    sql = "SELECT CAST(value AS BLOB) FROM agent_workflows_checkpoints WHERE address = ?"
    rows = _select(connection, sql, _address(session_id, checkpoint_id))
    if not rows:
        raise not_found(session_id, checkpoint_id)
    return bytes(rows[0][0])


def index(connection: Connection, session_id: str, parent_id: str | None = None) -> list[str]:
    """Return the ids of the session's checkpoints, or of one checkpoint's children, in commit order."""
    if parent_id is not None:
        return _ids_with(connection, "parent", _address(session_id, parent_id))
    ids = dict.fromkeys(_ids_with(connection, "session", session_key(session_id)))
    # The last has no child, unless damage hides or misplaces a row. An older one must not then pass for the newest.
    moved: set[str] = set()
    while ids and (children := index(connection, session_id, next(reversed(ids)))) and children[-1] not in moved:
        moved.add(children[-1])
        ids[children[-1]] = ids.pop(children[-1], None)
    return list(ids)


def latest(connection: Connection, session_id: str) -> str | None:
    """Raises `CheckpointCorruptError` if its row is damaged."""
    for cell, address, has_child in _select(connection, _LATEST, session_key(session_id)):
        if address != _address(session_id, _listed_id(cell)):
            raise CheckpointCorruptError(
                f"The row of checkpoint {_listed_id(cell)!r} is damaged. "
                "Restore the database from a backup, or choose an earlier checkpoint."
            )
        return index(connection, session_id)[-1] if has_child else _listed_id(cell)
    return None


def ancestry(connection: Connection, session_id: str, checkpoint_id: str, count: int) -> list[bytes]:
    """Return up to `count` values, the checkpoint's own first. Raises `CheckpointNotFoundError`."""
    rows = _select(connection, _ANCESTRY, _address(session_id, checkpoint_id), min(count, 2**31 - 1))
    if not rows:
        raise not_found(session_id, checkpoint_id)
    return [value for _, value in sorted(rows)]


def delete(connection: Connection, session_id: str, checkpoint_ids: Iterable[str]) -> None:
    connection.lock(session_key(session_id))
    ids = set(checkpoint_ids)
    addresses = [(_address(session_id, checkpoint_id),) for checkpoint_id in ids]
    if connection.executemany("DELETE FROM agent_workflows_checkpoints WHERE address = ?", addresses) < len(ids):
        # A row whose id or address is damaged is listed, but not found by its address.
        session = session_key(session_id)
        sql = "SELECT position, CAST(id AS BLOB) FROM agent_workflows_checkpoints WHERE session = ?"
        connection.executemany(
            "DELETE FROM agent_workflows_checkpoints WHERE session = ? AND position = ?",
            [(session, position) for position, cell in _select(connection, sql, session) if _listed_id(cell) in ids],
        )


def replace(connection: Connection, session_id: str, checkpoint_id: str, value: bytes) -> None:
    """Raises `CheckpointNotFoundError`."""
    connection.lock(session_key(session_id))
    if not connection.executemany(
        "UPDATE agent_workflows_checkpoints SET value = ? WHERE address = ?",
        [(value, _address(session_id, checkpoint_id))],
    ):
        raise not_found(session_id, checkpoint_id)


def _select(connection: Connection, sql: str, *params: object) -> list[Row]:
    """SQLite lets an edit by hand leave text or a number in any column, so queries cast what they read to bytes."""
    return connection.execute(sql if connection.dialect == "sqlite" else sql.replace(" AS BLOB", " AS BYTEA"), params)


def _ids_with(connection: Connection, column: str, digest: bytes) -> list[str]:
    sql = f"SELECT CAST(id AS BLOB) FROM agent_workflows_checkpoints WHERE {column} = ? ORDER BY position"
    return [cell.decode() if cell.isalnum() else _listed_id(cell) for (cell,) in _select(connection, sql, digest)]


def _listed_id(cell: bytes) -> str:
    """A damaged id is still listed, so that it is reported as a checkpoint without bytes, and can be deleted."""
    try:
        return decode_text(cell) or "damaged"
    except UnicodeDecodeError:
        return cell.hex()
