"""Takes a session from one durable environment to another, by the writes of `_storage/moves.py`."""

import anyio

from agent_workflows._errors import SessionBusyError
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._deployment import Deployment
from agent_workflows.durable._errors import SessionMovedError
from agent_workflows.durable._storage import moves
from agent_workflows.durable._storage.moves import COMMITTED, FROZEN, GONE, Move
from agent_workflows.durable._storage.schema import identity
from agent_workflows.durable._storage.sessions import Address, Notice, Session, intact, read_session


async def move_session(source: Deployment, target: Deployment, address: Address) -> None:
    def read(connection: Connection) -> tuple[Session | None, Move | None]:
        return intact(read_session(connection, address.key)), moves.read_move(connection, address.key)

    (session, move), there = await source.database.read(read), await target.database.read(read)
    if session is None:
        if move is not None and move.state == GONE and there[0] is not None and there[0].created == move.created:
            return
        raise await source.database.read(address.missing_in)
    if move is None:
        moves.check_room(address, session.created, None, *there)
    target_id = await target.database.write(identity, idempotent=True)

    began = anyio.current_time()
    session, move = await source.database.write(lambda connection: moves.freeze(connection, address), idempotent=True)
    await source.announce(session, began)
    if move.state == FROZEN:
        move = await _copy(source, target, target_id, address, move)
    if move.target != target_id:
        raise SessionMovedError(
            f"Session {address.session_id!r} is on its way to another environment. Call move_session with that one."
        )
    frozen, committed = session, move
    arrived = await target.database.write(lambda c: moves.activate(c, address, frozen, committed.copy), idempotent=True)
    if arrived is not None:
        await target.announce(arrived, anyio.current_time())
    await source.database.make_room_to_delete()
    await source.database.write(lambda c: moves.clear(c, address, committed._replace(state=COMMITTED)), idempotent=True)
    source.monitor.changed(Notice(address.key))


async def _copy(source: Deployment, target: Deployment, target_id: str, address: Address, frozen: Move) -> Move:
    """Returns the move once the source has committed it."""
    contents = await source.database.read(lambda connection: moves.read_contents(connection, address.key))
    try:
        copy = await target.database.write(lambda c: moves.receive(c, address, frozen, contents), idempotent=True)
    except SessionBusyError:
        if session := await source.database.write(lambda c: moves.thaw(c, address, frozen), idempotent=True):
            await source.announce(session, anyio.current_time())
        move = await source.database.read(lambda connection: moves.read_move(connection, address.key))
        if move is not None and (move.token, move.target) == (frozen.token, target_id):
            return move  # another caller has been quicker
        raise
    move = await source.database.write(lambda c: moves.commit(c, address, frozen, copy, target_id), idempotent=True)
    if move is None or move.copy != copy:
        await target.database.write(lambda connection: moves.discard(connection, address, copy), idempotent=True)
        raise SessionMovedError(f"Session {address.session_id!r} was moved or deleted by another caller meanwhile.")
    return move
