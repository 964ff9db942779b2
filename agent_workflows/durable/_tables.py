"""The tables of a durable environment, beside the checkpoint table, and the rows that are read from them.

A session's `key` is a digest of its owner and id. Every write locks that key first, so a session's writes, and the
numbers of its events, have one order.
"""

import hashlib
import os
import time
from typing import NamedTuple

import attrs

from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection, decode_text, encode_text
from agent_workflows._sql.schema import Schema

_STATEMENTS = (
    """CREATE TABLE agent_workflows_sessions (
        key BLOB PRIMARY KEY, owner_key BLOB NOT NULL, owner BLOB, id BLOB NOT NULL, workflow BLOB NOT NULL,
        graph BLOB NOT NULL, status TEXT NOT NULL, branch TEXT NOT NULL, head TEXT, notes BLOB, error BLOB,
        created BIGINT NOT NULL, updated BIGINT NOT NULL, version BIGINT NOT NULL,
        epoch BIGINT NOT NULL, serial BIGINT NOT NULL, claimed BIGINT NOT NULL, lease_until BIGINT NOT NULL,
        crashes BIGINT NOT NULL, attempt BIGINT NOT NULL, starting BIGINT NOT NULL,
        last_input BIGINT NOT NULL, taken BIGINT NOT NULL, first_event BIGINT NOT NULL, last_event BIGINT NOT NULL,
        requests_version BIGINT NOT NULL
    )""",
    "CREATE INDEX agent_workflows_sessions_by_owner ON agent_workflows_sessions (owner_key)",
    "CREATE INDEX agent_workflows_sessions_with_work ON agent_workflows_sessions (created) WHERE status = 'running'",
    """CREATE TABLE agent_workflows_inputs (
        session BLOB NOT NULL, position BIGINT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (session, position)
    )""",
    """CREATE TABLE agent_workflows_requests (
        session BLOB NOT NULL, request BLOB NOT NULL, number BIGINT NOT NULL, question BLOB, answer BLOB,
        answered_after BIGINT, PRIMARY KEY (session, request, number)
    )""",
    "CREATE INDEX agent_workflows_requests_pending ON agent_workflows_requests (session) WHERE answer IS NULL",
    """CREATE TABLE agent_workflows_deliveries (
        session BLOB NOT NULL, node BLOB NOT NULL, state TEXT NOT NULL, attempt BIGINT NOT NULL,
        serial BIGINT NOT NULL, crashes BIGINT NOT NULL, outcome BLOB, shown BLOB NOT NULL, PRIMARY KEY (session, node)
    )""",
    """CREATE TABLE agent_workflows_events (
        session BLOB NOT NULL, last BIGINT NOT NULL, checkpoint TEXT, value BLOB NOT NULL, PRIMARY KEY (session, last)
    )""",
    "CREATE TABLE agent_workflows_identity (id TEXT NOT NULL)",
)
SCHEMAS = (
    checkpoint_table.SCHEMA,
    Schema("sessions", 1, sqlite=_STATEMENTS, postgres=[each.replace("BLOB", "BYTEA") for each in _STATEMENTS]),
)

NEW, RUNNING, PAUSED, IDLE, HALTED, FAILED, CANCELLED = (
    "new",
    "running",
    "paused",
    "idle",
    "halted",
    "failed",
    "cancelled",
)
ENDED = (FAILED, CANCELLED)


def now() -> int:
    return time.time_ns() // 1_000_000


def digest(text: str) -> bytes:
    return hashlib.sha256(encode_text(text)).digest()[:16]


def new_epoch() -> int:
    # Random, not counted, so that a worker of a deleted session matches no later session of that id.
    return int.from_bytes(os.urandom(7))


@attrs.define
class Session:
    key: bytes
    owner_key: bytes
    owner: bytes | None
    id: bytes
    workflow: bytes
    # A digest of the graph that wrote the head.
    graph: bytes
    status: str = NEW
    branch: str = ""
    head: str | None = None
    notes: bytes | None = None
    error: bytes | None = None
    created: int = attrs.Factory(now)
    updated: int = 0
    # Rises with every write.
    version: int = 0
    # Only the worker that holds this epoch may write. `serial` counts its writes, so that none is made twice.
    epoch: int = 0
    serial: int = 0
    # Still set when the next worker comes, it means that the last one died.
    claimed: int = 0
    lease_until: int = 0
    crashes: int = 0
    # 0 until the open superstep's first events are stored. From then on `taken` fixes which inputs it has.
    attempt: int = 0
    starting: int = 0
    last_input: int = 0
    taken: int = 0
    first_event: int = 1
    last_event: int = 0
    requests_version: int = 0

    @property
    def session_id(self) -> str:
        return decode_text(self.id)

    @property
    def owner_name(self) -> str | None:
        return None if self.owner is None else decode_text(self.owner)

    @property
    def workflow_name(self) -> str:
        return decode_text(self.workflow)

    @property
    def pause(self) -> CheckpointInfo | None:
        return CheckpointInfo(self.session_id, self.head) if self.status == PAUSED and self.head else None

    @property
    def key_branch(self) -> str:
        """The part of `branch` that idempotency keys derive from. The rest changes with every restore."""
        return self.branch.partition(".")[0]

    def dismiss_worker(self) -> None:
        self.epoch, self.serial, self.claimed, self.lease_until = new_epoch(), 0, 0, 0


_COLUMNS = [field.name for field in attrs.fields(Session)]
SELECT_SESSIONS = f"SELECT {', '.join(_COLUMNS)} FROM agent_workflows_sessions"
_INSERT = f"INSERT INTO agent_workflows_sessions ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_MUTABLE = _COLUMNS[_COLUMNS.index("workflow") :]
_MUTABLE.remove("created")
_UPDATE = f"UPDATE agent_workflows_sessions SET {', '.join(f'{name} = ?' for name in _MUTABLE)} WHERE key = ?"


def read_session(connection: Connection, key: bytes, suffix: str = "") -> Session | None:
    rows = connection.execute(f"{SELECT_SESSIONS} WHERE key = ?{suffix}", (key,))
    return Session(*rows[0]) if rows else None


def lock_session(connection: Connection, key: bytes) -> Session | None:
    """The key's lock covers a session that does not exist yet. The row's keeps a lease's renewal from being undone."""
    connection.lock(key)
    return read_session(connection, key, " FOR UPDATE" if connection.dialect == "postgres" else "")


def save_session(connection: Connection, session: Session) -> None:
    session.updated = now()
    session.version += 1
    if session.version == 1:
        connection.execute(_INSERT, [getattr(session, name) for name in _COLUMNS])
    else:
        connection.execute(_UPDATE, [*(getattr(session, name) for name in _MUTABLE), session.key])


def clear(connection: Connection, key: bytes, *tables: str) -> None:
    for table in tables:
        connection.execute(f"DELETE FROM agent_workflows_{table} WHERE session = ?", (key,))


# Events are stored a batch to a row, under the number of the last.

_PAGE_BATCHES = 256
_PAGE_BYTES = 2**21


class EventBatch(NamedTuple):
    size: int
    value: bytes
    checkpoint_id: str | None = None


def append_events(connection: Connection, session: Session, batches: list[EventBatch]) -> None:
    for batch in batches:
        session.last_event += batch.size
        connection.execute(
            "INSERT INTO agent_workflows_events VALUES (?, ?, ?, ?)",
            (session.key, session.last_event, batch.checkpoint_id, batch.value),
        )


def read_events(connection: Connection, key: bytes, after: int) -> list[tuple[int, str | None, bytes]]:
    """A page: the next few batches, as many as fit a few megabytes, and at least one."""
    rows = "FROM agent_workflows_events WHERE session = ? AND last > ?"
    sizes = connection.execute(f"SELECT last, length(value) {rows} ORDER BY last LIMIT {_PAGE_BATCHES}", (key, after))
    through, total = after, 0
    for last, size in sizes:
        if total < _PAGE_BYTES:
            through, total = last, total + size
    sql = f"SELECT last, checkpoint, value {rows} AND last <= ? ORDER BY last"
    return connection.execute(sql, (key, after, through)) if sizes else []


# Inputs wait here until the superstep that took them commits.


def add_inputs(connection: Connection, session: Session, values: list[bytes]) -> None:
    rows = [(session.key, session.last_input + place, value) for place, value in enumerate(values, 1)]
    session.last_input += len(values)
    connection.executemany("INSERT INTO agent_workflows_inputs VALUES (?, ?, ?)", rows)


def read_inputs(connection: Connection, session: Session) -> list[tuple[int, bytes]]:
    """Those of the open superstep, or if none is open, all that wait."""
    if not session.attempt and session.last_input == session.taken:
        return []
    return connection.execute(
        "SELECT position, value FROM agent_workflows_inputs WHERE session = ? AND position <= ? ORDER BY position",
        (session.key, session.taken if session.attempt else session.last_input),
    )


# Requests repeat what the snapshot says of them, so that an answer is checked and recorded without one.


def add_request(
    connection: Connection, session: Session, request_id: str, question: bytes | None, answer: bytes | None = None
) -> None:
    session.requests_version += 1
    connection.execute(
        "INSERT INTO agent_workflows_requests VALUES (?, ?, ?, ?, ?, ?)",
        (session.key, digest(request_id), session.requests_version, question, answer, session.last_event),
    )


def put_requests_in_order(connection: Connection, session: Session, request_ids: list[str]) -> None:
    """Siblings add their requests as they finish. A pause lists them in the graph's order."""
    rows = [(session.requests_version + n, session.key, digest(id)) for n, id in enumerate(request_ids, 1)]
    session.requests_version += len(rows)
    sql = "UPDATE agent_workflows_requests SET number = ? WHERE session = ? AND request = ? AND answer IS NULL"
    connection.executemany(sql, rows)


def read_pending(connection: Connection, key: bytes) -> list[bytes]:
    sql = "SELECT number, question FROM agent_workflows_requests WHERE session = ? AND answer IS NULL"
    return [question for _, question in sorted(connection.execute(sql, (key,)))]


# A delivery has a row while its superstep is open, unless it is alone and succeeds.

STARTED, DONE, BROKEN, AGAIN = "started", "done", "failed", "again"


@attrs.define
class Delivery:
    node: bytes
    state: str = AGAIN
    attempt: int = 0
    serial: int = 0
    crashes: int = 0
    outcome: bytes | None = None
    # The digests, end to end, of outputs that a failed attempt has shown.
    shown: bytes = b""

    @property
    def finished(self) -> bool:
        return self.state in (DONE, BROKEN)


def read_deliveries(connection: Connection, key: bytes, node: bytes | None = None) -> dict[bytes, Delivery]:
    sql = "SELECT node, state, attempt, serial, crashes, outcome, shown FROM agent_workflows_deliveries"
    if node is None:
        rows = connection.execute(f"{sql} WHERE session = ?", (key,))
    else:
        rows = connection.execute(f"{sql} WHERE session = ? AND node = ?", (key, node))
    return {row[0]: Delivery(*row) for row in rows}


def save_delivery(connection: Connection, key: bytes, delivery: Delivery) -> None:
    connection.execute(
        """INSERT INTO agent_workflows_deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, node) DO UPDATE
        SET state = excluded.state, attempt = excluded.attempt, serial = excluded.serial, crashes = excluded.crashes,
            outcome = excluded.outcome, shown = excluded.shown""",
        (key, *attrs.astuple(delivery)),
    )


def identity(connection: Connection) -> str:
    """A random name for this database, made on first use. Needs a write transaction."""
    connection.lock(b"identity")
    if not (rows := connection.execute("SELECT id FROM agent_workflows_identity")):
        rows = [(os.urandom(4).hex(),)]
        connection.execute("INSERT INTO agent_workflows_identity VALUES (?)", rows[0])
    return str(rows[0][0])
