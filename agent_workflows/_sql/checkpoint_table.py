"""The checkpoint table, as functions over a connection. Those that change it need a write transaction.

A session is keyed by a digest of its id, so that an id of any length fits an index. Every change first locks the
session, which makes the order of `position` the order of commits.
"""

import hashlib
import uuid
from collections.abc import Iterable

from agent_workflows._checkpoints.store import not_found
from agent_workflows._errors import CheckpointConflictError
from agent_workflows._sql.connection import Connection, decode_text, encode_text
from agent_workflows._sql.schema import Schema

_INDEXES = (
    "CREATE UNIQUE INDEX agent_workflows_checkpoints_by_id ON agent_workflows_checkpoints (session, id)",
    "CREATE INDEX agent_workflows_checkpoints_by_parent ON agent_workflows_checkpoints (session, parent)",
)
SCHEMA = Schema(
    "checkpoints",
    1,
    sqlite=(
        """CREATE TABLE agent_workflows_checkpoints (
            position INTEGER PRIMARY KEY, session BLOB NOT NULL, id BLOB NOT NULL, parent BLOB, value BLOB NOT NULL
        )""",
        # Every SQLite index ends in the row id, which is `position`.
        "CREATE INDEX agent_workflows_checkpoints_in_order ON agent_workflows_checkpoints (session)",
        *_INDEXES,
    ),
    postgres=(
        """CREATE TABLE agent_workflows_checkpoints (
            position BIGINT GENERATED ALWAYS AS IDENTITY, session BYTEA NOT NULL, id BYTEA NOT NULL, parent BYTEA,
            value BYTEA NOT NULL, PRIMARY KEY (session, position)
        )""",
        *_INDEXES,
    ),
)

_BEFORE_INSERT = """
    SELECT (SELECT 1 FROM agent_workflows_checkpoints WHERE session = ? AND id = ?),
           (SELECT 1 FROM agent_workflows_checkpoints WHERE session = ? AND id = ?),
           (SELECT count(*) FROM agent_workflows_checkpoints WHERE session = ? AND parent = ?)
"""
_ANCESTRY = """
    WITH RECURSIVE line (depth, parent, value) AS (
        SELECT 1, parent, value FROM agent_workflows_checkpoints WHERE session = ? AND id = ?
        UNION ALL
        SELECT line.depth + 1, older.parent, older.value
        FROM line CROSS JOIN agent_workflows_checkpoints AS older
        WHERE older.session = ? AND older.id = line.parent AND line.depth < ?
    )
    SELECT depth, value FROM line
"""


def new_checkpoint_id() -> str:
    return uuid.uuid4().hex


def session_key(session_id: str) -> bytes:
    return hashlib.sha256(encode_text(session_id)).digest()[:16]


def insert(
    connection: Connection,
    session_id: str,
    checkpoint_id: str,
    value: bytes,
    parent_id: str | None = None,
    *,
    only_child: bool = False,
) -> None:
    """Add a checkpoint under a short id of the caller's choice. Adding the very same one again changes nothing.

    Raises `CheckpointNotFoundError` if the parent is gone, and `CheckpointConflictError` if the id names a different
    checkpoint, or if `only_child` is set and the parent has a child.
    """
    session, key = session_key(session_id), encode_text(checkpoint_id)
    parent = None if parent_id is None else encode_text(parent_id)
    connection.lock(session)
    [(taken, has_parent, siblings)] = connection.execute(
        _BEFORE_INSERT, (session, key, session, parent, session, parent if only_child else None)
    )
    if taken:
        stored = connection.execute(
            "SELECT parent, value FROM agent_workflows_checkpoints WHERE session = ? AND id = ?", (session, key)
        )
        if stored == [(parent, value)]:
            return
        raise CheckpointConflictError(f"Session {session_id!r} already has a different checkpoint {checkpoint_id!r}.")
    if parent_id is not None and not has_parent:
        raise not_found(session_id, parent_id)
    if siblings:
        raise CheckpointConflictError(
            f"Another run has already continued session {session_id!r} from checkpoint {parent_id!r}."
        )
    connection.execute(
        "INSERT INTO agent_workflows_checkpoints (session, id, parent, value) VALUES (?, ?, ?, ?)",
        (session, key, parent, value),
    )


def retrieve(connection: Connection, session_id: str, checkpoint_id: str) -> bytes:
    """Raises `CheckpointNotFoundError`."""
    rows = connection.execute(
        "SELECT value FROM agent_workflows_checkpoints WHERE session = ? AND id = ?",
        (session_key(session_id), encode_text(checkpoint_id)),
    )
    if not rows:
        raise not_found(session_id, checkpoint_id)
    return _as_bytes(rows[0][0])


def index(connection: Connection, session_id: str, parent_id: str | None = None) -> list[str]:
    """Return the ids of the session's checkpoints, or of one checkpoint's children, in commit order."""
    sql = "SELECT position, id FROM agent_workflows_checkpoints WHERE session = ?"
    if parent_id is None:
        rows = connection.execute(sql, (session_key(session_id),))
    else:
        rows = connection.execute(f"{sql} AND parent = ?", (session_key(session_id), encode_text(parent_id)))
    # ORDER BY would tempt the planner to walk the whole session to find one checkpoint's children.
    return [decode_text(key) for _, key in sorted(rows)]


def latest(connection: Connection, session_id: str) -> str | None:
    rows = connection.execute(
        "SELECT id FROM agent_workflows_checkpoints WHERE session = ? ORDER BY position DESC LIMIT 1",
        (session_key(session_id),),
    )
    return decode_text(rows[0][0]) if rows else None


def ancestry(connection: Connection, session_id: str, checkpoint_id: str, count: int) -> list[bytes]:
    """Return up to `count` values, the checkpoint's own first. Raises `CheckpointNotFoundError`."""
    session = session_key(session_id)
    rows = connection.execute(_ANCESTRY, (session, encode_text(checkpoint_id), session, min(count, 2**31 - 1)))
    if not rows:
        raise not_found(session_id, checkpoint_id)
    return [_as_bytes(value) for _, value in sorted(rows)]


def delete(connection: Connection, session_id: str, checkpoint_ids: Iterable[str]) -> None:
    session = session_key(session_id)
    connection.lock(session)
    connection.executemany(
        "DELETE FROM agent_workflows_checkpoints WHERE session = ? AND id = ?",
        [(session, encode_text(checkpoint_id)) for checkpoint_id in checkpoint_ids],
    )


def replace(connection: Connection, session_id: str, checkpoint_id: str, value: bytes) -> None:
    """Raises `CheckpointNotFoundError`."""
    session = session_key(session_id)
    connection.lock(session)
    if not connection.executemany(
        "UPDATE agent_workflows_checkpoints SET value = ? WHERE session = ? AND id = ?",
        [(value, session, encode_text(checkpoint_id))],
    ):
        raise not_found(session_id, checkpoint_id)


def _as_bytes(value: object) -> bytes:
    # SQLite lets an edit by hand leave text or a number in the column. The reader's checksum judges the result.
    return value if isinstance(value, bytes) else encode_text(str(value))
