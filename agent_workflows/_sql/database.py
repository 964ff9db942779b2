"""Transactions in worker threads. Calls that wait together share a thread hop and a commit."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import anyio
import typing_extensions

from agent_workflows._sql.batches import Batches, Call, Part
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.pool import Pool
from agent_workflows._sql.schema import Schema
from agent_workflows._sql.workers import Workers

T = TypeVar("T")
Item = TypeVar("Item")
C = typing_extensions.TypeVar("C", bound=Connection, default=Any)


class Database(ABC, Generic[C]):
    """Connects on first use, and then creates or upgrades its tables.

    A transaction's function may be called again after a rollback, so it must have no effect outside the database.
    What it raises undoes its own changes, and no other call's, and passes through.
    A failure of the database is a
    `CheckpointStoreError`, and tables from a newer release are a `CheckpointVersionError`.
    A transaction that has started is finished even if its caller is cancelled.
    """

    def __init__(self, schema: Schema | Sequence[Schema], *, readers: int, writers: int, lone: int) -> None:
        self._schemas = (schema,) if isinstance(schema, Schema) else tuple(schema)
        self._pool: Pool[C] = Pool()
        # Apart, so that writes which wait for a lock hold up neither reads nor other writes.
        self._reads, self._lone_reads = Batches(readers), Workers(1)
        self._writes, self._lone_writes = Batches(writers), Workers(lone)
        self._urgent_writes = Workers(1)

    async def read(self, function: Callable[[Connection], T]) -> T:
        """Call `function` on one consistent snapshot, which has all that was committed before."""
        call = Call(function, idempotent=True)
        await self._reads.submit(call, functools.partial(self._transact_together, write=False))
        return await self._finish(call, self._lone_reads, write=False)

    async def write(self, function: Callable[[Connection], T], *, idempotent: bool = False, urgent: bool = False) -> T:
        """Call `function` and commit. Neither its result nor what it raises comes out before that commit is synced.

        In PostgreSQL writes run side by side at READ COMMITTED, so lock a row or use `Connection.lock`.
        If the connection is lost during the commit, nobody knows whether it took effect. An `idempotent` function
        is then run again; for any other the call raises. An `urgent` write does not queue behind the others.
        """
        call = Call(function, idempotent=idempotent)
        if not urgent:
            await self._writes.submit(call, self._write_batch)
        return await self._finish(call, self._urgent_writes if urgent else self._lone_writes, write=True)

    async def write_merged(self, function: Callable[[Connection, Sequence[Item]], Sequence[object]], item: Item) -> Any:
        """An idempotent write for which `function` is called once with the items of all who wait together.

        Returns the item's result. After a failure that is None, and the caller learns more by an ordinary write.
        """
        part = Part(function, item)
        await self._writes.submit(part, self._write_batch)
        return part.result

    def _write_batch(self, calls: list[Call[Any]]) -> None:
        groups: dict[object, list[Part]] = {}
        for call in calls:
            if isinstance(call, Part):
                groups.setdefault(call.function, []).append(call)
        merged = [(Part.merge(parts), parts) for parts in groups.values()]
        others = [call for call in calls if not isinstance(call, Part)]
        self._transact_together([call for call, _ in merged] + others, write=True)
        for call, parts in merged:
            if isinstance(call.outcome, tuple):
                for part, result in zip(parts, call.outcome[0], strict=True):
                    part.result = result

    async def _finish(self, call: Call[T], workers: Workers, *, write: bool) -> T:
        if call.outcome is None:
            return await workers.run(lambda: self._transact(call, write=write))
        if isinstance(call.outcome, BaseException):
            raise call.outcome
        return call.outcome[0]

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
    def _transact_together(self, calls: list[Call[Any]], *, write: bool) -> None:
        """Run the calls in one transaction and set their outcomes. Leave without one those that must run alone."""

    @abstractmethod
    def _transact(self, call: Call[T], *, write: bool) -> T: ...
