"""A durable environment's checkpoints, as a manager that can read and prune them but not add to them."""

from collections.abc import Collection, Sequence

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointConflictError, CheckpointStoreError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.ids import check_id
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows.durable._storage import commands, sessions
from agent_workflows.stores._databases import DatabaseCheckpointStore


class SessionStore(DatabaseCheckpointStore):
    async def _insert(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None, *, only_child: bool
    ) -> CheckpointInfo:
        raise CheckpointStoreError(
            "Only its own workers may commit to a durable environment. Run the workflow in that environment."
        )

    async def delete_checkpoints(self, session_id: str, keys: Sequence[CheckpointInfo]) -> None:
        """Also deletes the events up to the end of the last superstep whose checkpoint goes."""
        ids, key = {each.checkpoint_id for each in keys}, checkpoint_table.session_key(session_id)

        def delete(connection: Connection) -> None:
            session = sessions.intact(sessions.lock_session(connection, key))
            if session is None:
                return
            if session.moving:
                raise CheckpointConflictError("The session is being moved. Prune it where it arrives.")
            if session.head in ids:
                raise CheckpointConflictError("The session was restored while it was being pruned. Prune it again.")
            checkpoint_table.delete(connection, session_id, ids)
            sql = "SELECT last, checkpoint FROM agent_workflows_events WHERE session = ? AND checkpoint IS NOT NULL"
            if through := max((last for last, id in connection.execute(sql, (key,)) if id in ids), default=0):
                connection.execute("DELETE FROM agent_workflows_events WHERE session = ? AND last <= ?", (key, through))
                session.first_event = through + 1
                sessions.save_session(connection, session)

        await self._database.make_room_to_delete()
        await self._database.write(delete, idempotent=True)


class SessionManager(CheckpointManager):
    def __init__(self, store: SessionStore, database: Database) -> None:
        super().__init__(store)
        self._database = database

    async def delete_session(self, session_id: str) -> list[CheckpointInfo]:
        """Delete the session with its checkpoints, events and answers. A worker that is on it stops."""
        address = sessions.Address(self._owner, check_id(session_id, "A session id"))
        await self._database.make_room_to_delete()
        ids = await self._database.write(lambda connection: commands.delete(connection, address.key, address.store_key))
        return [CheckpointInfo(session_id, id) for id in ids]

    async def _protected(self, session_id: str) -> Collection[str]:
        key = sessions.Address(self._owner, session_id).key
        session = await self._database.read(lambda connection: sessions.read_session(connection, key))
        return [session.head] if session is not None and session.head else []
