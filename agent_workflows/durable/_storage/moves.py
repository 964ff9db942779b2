"""The writes of a move from one database to another. Each may be repeated, and none leaves two live sessions.

    1. freeze    source   the session takes no command and no worker
    2. receive   target   a copy of its rows, without the session's own row, so that nothing sees it
    3. commit    source   names that one copy. From here on the move can only go forward
    4. activate  target   the session's row
    5. clear     source   all but the marker goes

The source lists the session until the last write, so whoever moves all that it lists finishes an interrupted move.
"""

import os
from typing import NamedTuple

import attrs

from agent_workflows._errors import SessionBusyError
from agent_workflows._sql.connection import Connection, Row
from agent_workflows.durable._errors import SessionMovedError
from agent_workflows.durable._storage import commands
from agent_workflows.durable._storage.sessions import Address, Session, intact, lock_session, save_session

FROZEN, ARRIVING, COMMITTED, GONE = "frozen", "arriving", "committed", "gone"

_TABLES = ("inputs", "requests", "deliveries", "timers", "labels", "events")
_CHECKPOINT_COLUMNS = "session, id, address, parent, value"


class Move(NamedTuple):
    state: str
    # The session's, which tells it from another of its id.
    created: int
    # Names one freezing, for which a copy is good.
    token: str
    copy: str = ""
    # The identity of the database that has the copy.
    target: str = ""


class Contents(NamedTuple):
    checkpoints: list[Row]
    tables: dict[str, list[Row]]


def read_move(connection: Connection, key: bytes) -> Move | None:
    rows = connection.execute(f"SELECT {', '.join(Move._fields)} FROM agent_workflows_moves WHERE session = ?", (key,))
    return Move(*rows[0]) if rows else None


def _put_move(connection: Connection, key: bytes, move: Move | None) -> None:
    connection.execute("DELETE FROM agent_workflows_moves WHERE session = ?", (key,))
    if move is not None:
        connection.execute("INSERT INTO agent_workflows_moves VALUES (?, ?, ?, ?, ?, ?)", (key, *move))


def _lock(connection: Connection, address: Address) -> tuple[Session | None, Move | None]:
    return intact(lock_session(connection, address.key)), read_move(connection, address.key)


def check_room(address: Address, created: int, token: str | None, session: Session | None, found: Move | None) -> None:
    """A session may come back to where its own marker is."""
    is_own = found is None or (found.state, found.created) == (GONE, created) or found.token == token
    if session is not None or not is_own:
        raise SessionBusyError(
            f"The target has a session {address.session_id!r} already, or its marker. Delete one of the two."
        )


def freeze(connection: Connection, address: Address) -> tuple[Session, Move]:
    session, move = _lock(connection, address)
    if session is None:
        raise address.missing_in(connection)
    if move is None:
        _put_move(connection, address.key, move := Move(FROZEN, session.created, os.urandom(8).hex()))
        session.dismiss_worker()
        session.moving = 1
        save_session(connection, session, session.updated)
    return session, move


def thaw(connection: Connection, address: Address, frozen: Move) -> Session | None:
    session, move = _lock(connection, address)
    if session is not None and move == frozen:
        _put_move(connection, address.key, None)
        session.moving = 0
        save_session(connection, session, session.updated)
    return session


def read_contents(connection: Connection, key: bytes) -> Contents:
    sql = f"SELECT {_CHECKPOINT_COLUMNS} FROM agent_workflows_checkpoints WHERE session = ? ORDER BY position"
    tables = {
        name: connection.execute(f"SELECT * FROM agent_workflows_{name} WHERE session = ?", (key,)) for name in _TABLES
    }
    return Contents(connection.execute(sql, (key,)), tables)


def receive(connection: Connection, address: Address, frozen: Move, contents: Contents) -> str:
    """Returns the copy's name. One that is there stays, as the source may have committed to it."""
    session, found = _lock(connection, address)
    check_room(address, frozen.created, frozen.token, session, found)
    if found is not None and found.state == ARRIVING:
        return found.copy
    if connection.execute("SELECT 1 FROM agent_workflows_checkpoints WHERE session = ? LIMIT 1", (address.key,)):
        raise SessionBusyError(f"The target has checkpoints of another session {address.session_id!r}. Delete them.")
    sql = f"INSERT INTO agent_workflows_checkpoints ({_CHECKPOINT_COLUMNS}) VALUES (?, ?, ?, ?, ?)"
    connection.executemany(sql, contents.checkpoints)
    for name, rows in contents.tables.items():
        if rows:
            connection.executemany(f"INSERT INTO agent_workflows_{name} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    _put_move(connection, address.key, arriving := frozen._replace(state=ARRIVING, copy=os.urandom(8).hex()))
    return arriving.copy


def commit(connection: Connection, address: Address, frozen: Move, copy: str, target: str) -> Move | None:
    """Returns how the move stands, which another caller may have decided."""
    _, move = _lock(connection, address)
    if move == frozen:
        _put_move(connection, address.key, move := frozen._replace(state=COMMITTED, copy=copy, target=target))
    return move


def discard(connection: Connection, address: Address, copy: str) -> None:
    _, move = _lock(connection, address)
    if move is not None and (move.state, move.copy) == (ARRIVING, copy):
        commands.delete(connection, address.key, address.store_key)


def activate(connection: Connection, address: Address, frozen: Session, copy: str) -> Session | None:
    """None if that has been done."""
    found, move = _lock(connection, address)
    if move is None or (move.state, move.copy) != (ARRIVING, copy):
        if all(each is None or each.created != frozen.created for each in (found, move)):
            # It may have run in the target, so it must not be copied again.
            raise SessionMovedError(
                f"Session {address.session_id!r} was deleted in the target before its move was over. "
                "The source has its history as of the move, until you delete it there too."
            )
        return None
    _put_move(connection, address.key, None)
    session = attrs.evolve(frozen, revision=0, moving=0, refused_at=0)
    session.dismiss_worker()
    save_session(connection, session, frozen.updated)
    return session


def clear(connection: Connection, address: Address, committed: Move) -> None:
    if _lock(connection, address)[1] == committed:
        commands.delete(connection, address.key, address.store_key)
        _put_move(connection, address.key, committed._replace(state=GONE))
