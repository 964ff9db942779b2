"""The stores that keep checkpoints in a table."""

import os
from collections.abc import Sequence
from typing import Literal, Self

from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._sql import checkpoint_table as table
from agent_workflows._sql.database import Database
from agent_workflows._sql.sqlite import SqliteDatabase


class DatabaseCheckpointStore(CheckpointStore):
    """Makes each call one transaction on a database that has the checkpoint table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create_checkpoint(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        return await self._insert(session_id, value, parent, only_child=False)

    async def append_checkpoint(self, session_id: str, value: bytes, parent: CheckpointInfo) -> CheckpointInfo:
        return await self._insert(session_id, value, parent, only_child=True)

    async def retrieve_checkpoint(self, session_id: str, key: CheckpointInfo) -> bytes:
        return await self._database.read(lambda connection: table.retrieve(connection, session_id, key.checkpoint_id))

    async def retrieve_index(
        self, session_id: str, with_parent: CheckpointInfo | None = None
    ) -> Sequence[CheckpointInfo]:
        parent_id = None if with_parent is None else with_parent.checkpoint_id
        ids = await self._database.read(lambda connection: table.index(connection, session_id, parent_id))
        return [CheckpointInfo(session_id, checkpoint_id) for checkpoint_id in ids]

    async def retrieve_latest(self, session_id: str) -> CheckpointInfo | None:
        checkpoint_id = await self._database.read(lambda connection: table.latest(connection, session_id))
        return None if checkpoint_id is None else CheckpointInfo(session_id, checkpoint_id)

    async def retrieve_ancestry(self, session_id: str, key: CheckpointInfo, count: int) -> Sequence[bytes]:
        return await self._database.read(
            lambda connection: table.ancestry(connection, session_id, key.checkpoint_id, count)
        )

    async def delete_checkpoints(self, session_id: str, keys: Sequence[CheckpointInfo]) -> None:
        ids = [key.checkpoint_id for key in keys]
        await self._database.make_room_to_delete()
        await self._database.write(lambda connection: table.delete(connection, session_id, ids), idempotent=True)

    async def replace_checkpoint(self, session_id: str, key: CheckpointInfo, value: bytes) -> bool:
        await self._database.write(
            lambda connection: table.replace(connection, session_id, key.checkpoint_id, value), idempotent=True
        )
        return True

    async def aclose(self) -> None:
        await self._database.aclose()

    async def __aenter__(self) -> Self:
        await self._database.open()
        return self

    async def _insert(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None, *, only_child: bool
    ) -> CheckpointInfo:
        # Chosen outside the transaction, so that a retry recognises a commit whose reply was lost.
        new_id = table.new_checkpoint_id()
        parent_id = None if parent is None else parent.checkpoint_id
        await self._database.write(
            lambda connection: table.insert(connection, session_id, new_id, value, parent_id, only_child=only_child),
            idempotent=True,
        )
        return CheckpointInfo(session_id, new_id)


class SqliteCheckpointStore(DatabaseCheckpointStore):
    """Keeps checkpoints in a SQLite file on a local disk, which the processes of one machine can share.

    The file and its directory are created on `async with` or on first use. Each commit is synced to disk.
    `synchronous="NORMAL"` is faster and still survives a killed process, but a power cut can lose the last commits.
    A call waits up to `lock_timeout` seconds for another writer.

    Raises `ConfigurationError` for a bad option. Calls raise `CheckpointStoreError` for a full disk, a lock that is
    not released or another application's file, and `CheckpointVersionError` for a newer release's file.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        synchronous: Literal["FULL", "NORMAL"] = "FULL",
        lock_timeout: float = 30,
    ) -> None:
        super().__init__(SqliteDatabase(path, table.SCHEMA, synchronous=synchronous, lock_timeout=lock_timeout))


class PostgresCheckpointStore(DatabaseCheckpointStore):
    """Keeps checkpoints in PostgreSQL, which many machines can share.

    `url` is a libpq URL or keyword string. The store connects and creates its tables on `async with` or on first use,
    keeps up to ten connections, and replaces those that drop.

    Raises `ConfigurationError` without the `postgres` extra. Calls raise `CheckpointStoreError` for a bad URL or a
    server that fails or cannot be reached, and `CheckpointVersionError` for a newer release's tables.
    """

    def __init__(self, url: str) -> None:
        from agent_workflows._sql.postgres import PostgresDatabase

        super().__init__(PostgresDatabase(url, table.SCHEMA))
