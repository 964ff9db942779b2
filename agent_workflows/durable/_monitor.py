"""Tells those in this process who care about a session that it has changed, with one query for all of them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database

POLL_INTERVAL = 0.025
_KEYS_PER_QUERY = 500

T = TypeVar("T")


class Monitor:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._readers: dict[bytes, list[Callable[[int | None], None]]] = {}
        self._workers: dict[bytes, list[tuple[int, anyio.CancelScope, float]]] = {}
        self._someone_cares = anyio.Event()

    def reading(self, key: bytes, on_version: Callable[[int | None], None]) -> contextlib.AbstractContextManager[None]:
        """`on_version` gets the session's version now and then, and None when it has surely changed."""
        return self._listed(self._readers, key, on_version)

    def working(self, key: bytes, epoch: int, scope: anyio.CancelScope) -> contextlib.AbstractContextManager[None]:
        """`scope` is cancelled when the session has another epoch."""
        return self._listed(self._workers, key, (epoch, scope, anyio.current_time()))

    def changed(self, key: bytes) -> None:
        """This process has written to the session."""
        for on_version in self._readers.get(key, ()):
            on_version(None)

    async def dismiss(self, key: bytes, epoch: int, before: float) -> None:
        """Stop the work here that began before a command which left the session at another epoch, and wait for it."""
        stale = [each for each in self._workers.get(key, ()) if each[0] != epoch and each[2] <= before]
        for _, scope, _ in stale:
            scope.cancel()
        while any(each in stale for each in self._workers.get(key, ())):
            await anyio.sleep(0.001)

    async def run(self) -> None:
        while True:
            if not (self._readers or self._workers):
                self._someone_cares = anyio.Event()
                await self._someone_cares.wait()
            await anyio.sleep(POLL_INTERVAL)
            # Only work that began before the query can be judged by its result.
            workers = {key: list(each) for key, each in self._workers.items()}
            keys = list(self._readers.keys() | workers.keys())
            try:
                found = await self._database.read(functools.partial(_versions, keys=keys))
            except CheckpointStoreError:
                await anyio.sleep(0.25)
                continue
            for key in keys:
                version, epoch = found.get(key, (-1, None))
                for on_version in self._readers.get(key, ()):
                    on_version(version)
                for held, scope, _ in workers.get(key, ()):
                    if held != epoch:
                        scope.cancel()

    @contextlib.contextmanager
    def _listed(self, lists: dict[bytes, list[T]], key: bytes, entry: T) -> Iterator[None]:
        lists.setdefault(key, []).append(entry)
        self._someone_cares.set()
        try:
            yield
        finally:
            lists[key].remove(entry)
            if not lists[key]:
                del lists[key]


def _versions(connection: Connection, keys: list[bytes]) -> dict[bytes, tuple[int, int | None]]:
    found: dict[bytes, tuple[int, int | None]] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        some = keys[start : start + _KEYS_PER_QUERY]
        sql = f"SELECT key, version, epoch FROM agent_workflows_sessions WHERE key IN ({', '.join('?' * len(some))})"
        found |= {key: (version, epoch) for key, version, epoch in connection.execute(sql, some)}
    return found
