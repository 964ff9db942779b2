"""A session's row: its `SessionState`, who works on it, and how far its inputs and events go.

A session's `key` is a digest of its owner and id. Every write locks the row first, so a session's writes, and the
numbers of its events, have one order. Times are microseconds since 1970.
"""

import functools
import itertools
import operator
import os
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from agent_workflows._checkpoints.session_log import store_key
from agent_workflows._errors import CheckpointCorruptError, CheckpointError, CheckpointNotFoundError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.lifecycle import FAILED, RUNNING, SessionState, SessionStatus
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection, Row, decode_text, encode_text
from agent_workflows._times import SYSTEM_CLOCK, Clock
from agent_workflows.durable._errors import SessionMovedError
from agent_workflows.durable._storage.sealed import digest, seal_unless_empty, unseal

CHANNEL = "agent_workflows"


@attrs.define
class Session(SessionState):
    key: bytes = b""
    owner_key: bytes = b""
    owner: str | None = None
    id: str = ""
    created: int = 0
    workflow: str = ""
    workflow_version: int = 1
    # A digest of the graph that wrote the head. Before there is one, of the graph that the session was started with.
    graph: bytes = b""
    branch: str = ""
    notes: bytes | None = None
    attributes: bytes | None = None
    # The fields of the classes that it had saved when it last came to rest. None if that is not known.
    classes: bytes | None = None
    error: str | None = None
    updated: int = 0
    # Rises with every write.
    revision: int = 0
    # Rises whenever the open requests or the timers change.
    requests_version: int = 0
    first_event: int = 1
    last_event: int = 0

    # Only the worker that holds this epoch may write. `serial` counts its writes, so that none is made twice.
    epoch: int = 0
    serial: int = 0
    # Still set when the next worker comes, it means that the last one died.
    claimed: int = 0
    lease_until: int = 0
    crashes: int = 0
    # When a worker without the session's own version last failed to migrate it.
    refused_at: int = 0
    # Set while it is frozen for a move. The table of moves says how far that has come.
    moving: int = 0

    # Once a superstep is `opened`, every attempt at it has the inputs after `consumed` up to `taken`, and `fires` the
    # timers that were due by that time. `attempt` is 0 until its first events are stored.
    opened: int = 0
    consumed: int = 0
    taken: int = 0
    last_input: int = 0
    fires: int | None = None
    attempt: int = 0
    starting: int = 0

    # What is wrong with the row. Such a session counts as failed, and is never written back.
    damage: str | None = None
    # The values of its columns when it was last read or written, so that only those that change are written.
    stored: tuple[Any, ...] = attrs.field(default=(), eq=False, repr=False)

    @property
    def pause_checkpoint(self) -> CheckpointInfo | None:
        return None if self.pause is None else CheckpointInfo(self.id, self.pause)

    @property
    def key_branch(self) -> str:
        """The part of `branch` that idempotency keys derive from. The rest changes with every restore."""
        return self.branch.partition(".")[0]

    def wake_if_due(self, now: int) -> bool:
        return self.fall_due(now, mark=self.requests_version + 1)

    def fix_next_step(self, now: int) -> None:
        if self.status is RUNNING and not self.opened:
            self.opened, self.taken, self.fires = 1, self.last_input, self.open_step(now)

    def forget_open_step(self) -> None:
        self.consumed, self.fires = self.taken, None
        self.opened = self.attempt = self.crashes = 0

    def dismiss_worker(self) -> None:
        # Random, not counted, so that a worker of a deleted session matches no later session of that id.
        self.epoch, self.serial, self.claimed, self.lease_until = int.from_bytes(os.urandom(7)), 0, 0, 0


def time_of(connection: Connection, clock: Clock, database_now: int | None = None) -> int:
    """The time that timers and deadlines are judged by. `database_now` spares asking the database again."""
    return (database_now or connection.now()) if clock is SYSTEM_CLOCK else clock._microseconds()


def owner_key(owner: str | None) -> bytes:
    return b"" if owner is None else digest(owner)


class Address:
    """One owner's one session."""

    def __init__(self, owner: str | None, session_id: str) -> None:
        self.owner = owner
        self.session_id = session_id
        self.store_key = store_key(owner, session_id)
        self.key = checkpoint_table.session_key(self.store_key)
        self._pinned: tuple[int, str] | None = None

    def pin(self, session: Session) -> None:
        """From now on, a session that has taken this one's id, or been given another workflow, counts as missing."""
        self._pinned = (session.created, session.workflow)

    def missing(self) -> CheckpointNotFoundError:
        return CheckpointNotFoundError(f"There is no session {self.session_id!r}.")

    def moved(self, is_under_way: bool) -> SessionMovedError:
        if is_under_way:
            return SessionMovedError(
                f"Session {self.session_id!r} is being moved. If that was interrupted, call move_session again."
            )
        return SessionMovedError(f"Session {self.session_id!r} has moved to another environment. Use that one.")

    def missing_in(self, connection: Connection) -> SessionMovedError | CheckpointNotFoundError:
        """The error for a session that has no row."""
        states = connection.execute("SELECT state FROM agent_workflows_moves WHERE session = ?", (self.key,))
        return self.moved(is_under_way=states[0][0] != "gone") if states else self.missing()

    def check_is_here(self, connection: Connection, session: Session | None) -> None:
        if session is not None and session.moving:
            raise self.moved(is_under_way=True)
        if session is None and isinstance(error := self.missing_in(connection), SessionMovedError):
            raise error

    def read(self, connection: Connection) -> Session:
        return self._checked(connection, intact(read_session(connection, self.key)))

    def lock(self, connection: Connection) -> Session:
        return self._checked(connection, intact(lock_session(connection, self.key)))

    def _checked(self, connection: Connection, session: Session | None) -> Session:
        self.check_is_here(connection, session)
        if session is None or self._pinned not in (None, (session.created, session.workflow)):
            raise self.missing()
        return session


class _Conversion(NamedTuple):
    cell: type
    load: Callable[[Any], Any]
    dump: Callable[[Any], Any]


_TEXT = _Conversion(bytes, decode_text, encode_text)
_WORD = _Conversion(str, lambda cell: cell.encode().decode("ascii"), str)
_FLAG = _Conversion(int, bool, int)
_CONVERSIONS = {
    **dict.fromkeys(("owner", "id", "workflow", "error"), _TEXT),
    **dict.fromkeys(("branch", "head"), _WORD),
    **dict.fromkeys(("has_messages", "retrying"), _FLAG),
    "status": _Conversion(str, SessionStatus, lambda status: status.value),
    "earlier_pauses": _Conversion(bytes, lambda cell: dict(unseal(cell, "Its list of pauses")), seal_unless_empty),
}
_COLUMNS = tuple(each.name for each in attrs.fields(Session) if each.name not in ("damage", "stored"))
_BINARY = ("key", "owner_key", "graph", "notes", "attributes", "classes")
_CELL_TYPES = [
    _CONVERSIONS[name].cell if name in _CONVERSIONS else bytes if name in _BINARY else int for name in _COLUMNS
]
_NULLABLE = {each.name for each in attrs.fields(Session) if each.default is None} | {"earlier_pauses"}
_CONVERTED = [(index, _CONVERSIONS[name]) for index, name in enumerate(_COLUMNS) if name in _CONVERSIONS]
_DUMPS = {index: conversion.dump for index, conversion in _CONVERTED}
_values_of = operator.attrgetter(*_COLUMNS)
_DEFAULTS = _values_of(Session())

_INSERT = f"INSERT INTO agent_workflows_sessions ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
SESSION_COLUMNS = ", ".join(f"s.{name}" for name in _COLUMNS)


@functools.lru_cache(maxsize=256)
def _misfits(kinds: tuple[type, ...]) -> tuple[int, ...]:
    """The cells that have the wrong type, in a row with cells of these types."""
    return tuple(
        index
        for index, (name, wanted, kind) in enumerate(zip(_COLUMNS, _CELL_TYPES, kinds, strict=True))
        if kind is not wanted and not (kind is types.NoneType and name in _NULLABLE)
    )


def _with_values(values: Sequence[Any]) -> Session:
    return Session(*values, stored=tuple(values))  # type: ignore[misc]


def as_stored(session: Session) -> Session:
    """A copy, without what has not been written."""
    return _with_values(session.stored)


def session_of(row: Row) -> Session:
    values, misfits = list(row), _misfits(tuple(map(type, row)))
    for index, conversion in _CONVERTED:
        if index not in misfits:
            try:
                values[index] = _DEFAULTS[index] if row[index] is None else conversion.load(row[index])
            except (ValueError, CheckpointError):
                misfits += (index,)
    for index in misfits:
        values[index] = _DEFAULTS[index]
    session, damaged = _with_values(values), [_COLUMNS[index] for index in sorted(misfits)]
    if not damaged and not 0 <= session.consumed <= session.taken <= session.last_input:
        damaged.append("last_input")
    if damaged:
        session.status = FAILED
        session.damage = (
            f"The row of session {session.id!r} is damaged, in {', '.join(damaged)}. "
            "Restore the database from a backup, or delete the session."
        )
        session.error = f"{CheckpointCorruptError.__name__}: {session.damage}"
    return session


def intact(session: Session | None) -> Session | None:
    if session is not None and session.damage is not None:
        raise CheckpointCorruptError(session.damage)
    return session


def select_sessions(connection: Connection, rest: str, *params: object, locking: str = "") -> list[Session]:
    """`rest` follows the table, which it calls `s`. `locking` is for PostgreSQL, as SQLite's writer has the file."""
    sql = f"SELECT {SESSION_COLUMNS} FROM agent_workflows_sessions AS s {rest}"
    rows = connection.execute(f"{sql} {locking}" if connection.dialect == "postgres" else sql, params)
    return [session_of(row) for row in rows]


def read_session(connection: Connection, key: bytes) -> Session | None:
    return next(iter(select_sessions(connection, "WHERE key = ?", key)), None)


def lock_session(connection: Connection, key: bytes) -> Session | None:
    """The key's lock covers a session that does not exist yet. Claims and leases take only the row's."""
    connection.lock(key)
    return next(iter(select_sessions(connection, "WHERE key = ?", key, locking="FOR UPDATE")), None)


def save_session(connection: Connection, session: Session, now: int | None = None) -> None:
    if session.damage is not None:  # so that no worker finds it again
        connection.execute("UPDATE agent_workflows_sessions SET status = 'failed' WHERE key = ?", (session.key,))
        return
    session.updated = now or connection.now()
    session.revision += 1
    before, session.stored = session.stored, _values_of(session)
    if session.revision == 1:
        connection.execute(_INSERT, _cells(session, range(len(_COLUMNS))))
    else:
        changed = tuple(itertools.compress(range(len(_COLUMNS)), map(operator.ne, before, session.stored)))
        connection.execute(_update_of(changed), [*_cells(session, changed), session.key])
    if connection.can_notify:
        Notice.of(session).send(connection)


def _cells(session: Session, indexes: Iterable[int]) -> list[object]:
    values = session.stored
    return [_DUMPS[at](values[at]) if at in _DUMPS and values[at] is not None else values[at] for at in indexes]


@functools.lru_cache(maxsize=256)
def _update_of(indexes: tuple[int, ...]) -> str:
    return f"UPDATE agent_workflows_sessions SET {', '.join(f'{_COLUMNS[at]} = ?' for at in indexes)} WHERE key = ?"


class Notice(NamedTuple):
    """Tells other processes of a write. A deleted session has revision 0."""

    key: bytes
    revision: int = 0
    epoch: int = 0
    created: int = 0
    needs_worker: bool = False

    @staticmethod
    def of(session: Session) -> "Notice":
        needs_worker = session.status is RUNNING and not session.claimed
        return Notice(session.key, session.revision, session.epoch, session.created, needs_worker)

    def send(self, connection: Connection) -> None:
        connection.notify(
            CHANNEL, f"{self.key.hex()} {self.revision} {self.epoch} {self.created} {self.needs_worker:d}"
        )

    @staticmethod
    def parse(payload: str) -> "Notice":
        key, revision, epoch, created, needs_worker = payload.split()
        return Notice(bytes.fromhex(key), int(revision), int(epoch), int(created), needs_worker == "1")


def clear(connection: Connection, key: bytes, *tables: str) -> None:
    for table in tables:
        connection.execute(f"DELETE FROM agent_workflows_{table} WHERE session = ?", (key,))
