"""One transaction for each call, in a worker thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import anyio

from agent_workflows._sql.connection import Connection
from agent_workflows._sql.pool import Pool
from agent_workflows._sql.schema import Schema
from agent_workflows._sql.workers import Workers

T = TypeVar("T")


class Database(ABC):
    """Connects on first use, and then creates or upgrades its tables.

    A transaction's function may be called again after a rollback, so it must have no effect outside the database.
    What it raises rolls the transaction back and passes through. A failure of the database is a
    `CheckpointStoreError`, and tables from a newer release are a `CheckpointVersionError`.
    A transaction that has started is finished even if its caller is cancelled.
    """

    def __init__(self, schema: Schema | Sequence[Schema], *, readers: int, writers: int) -> None:
        self._schemas = (schema,) if isinstance(schema, Schema) else tuple(schema)
        self._pool = Pool()
        # Apart, so that writes which wait for a lock cannot hold up reads.
        self._readers = Workers(readers)
        self._writers = Workers(writers)
        self._urgent_writers = Workers(1)

    async def read(self, function: Callable[[Connection], T]) -> T:
        """Call `function` on one consistent snapshot."""
        return await self._readers.run(lambda: self._transact(function, write=False, idempotent=True))

    async def write(self, function: Callable[[Connection], T], *, idempotent: bool = False, urgent: bool = False) -> T:
        """Call `function` and commit.

        In PostgreSQL writes run side by side at READ COMMITTED, so lock a row or use `Connection.lock`.
        If the connection is lost during the commit, nobody knows whether it took effect. An `idempotent` function
        is then run again; for any other the call raises. An `urgent` write does not queue behind the others.
        """
        workers = self._urgent_writers if urgent else self._writers
        return await workers.run(lambda: self._transact(function, write=True, idempotent=idempotent))

    @abstractmethod
    async def listen(self, channel: str, on_notice: Callable[[str | None], object]) -> None:
        """Until cancelled, call `on_notice` in the event loop with the payload of each `Connection.notify`.

        It is called with None whenever listening starts, or starts again after a lost connection, since notices
        before that are lost. This returns where none can arrive: in SQLite, and behind a pooler.
        """

    @abstractmethod
    async def make_room_to_delete(self) -> None:
        """Call before deleting much, so that it works on a disk that is nearly full."""

    async def open(self) -> None:
        """Connect now, to learn early of a database that cannot be used."""
        await self.read(lambda connection: None)

    async def aclose(self) -> None:
        """Close the connections, even under cancellation. A later call connects again."""
        with anyio.CancelScope(shield=True):
            await Workers(1).run(self._pool.clear)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @abstractmethod
    def _transact(self, function: Callable[[Connection], T], *, write: bool, idempotent: bool) -> T: ...
