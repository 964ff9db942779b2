"""Tells those in this process who care about a session that it has changed, with one query for all of them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows.durable._nudge import Nudge
from agent_workflows.durable._storage.events import Handover
from agent_workflows.durable._storage.sessions import CHANNEL, Notice

POLL_INTERVAL = 0.025
# Where the database sends notices, polling only makes up for those that are lost.
SLOW_POLL_INTERVAL = 2.0
_KEYS_PER_QUERY = 500

T = TypeVar("T")
Reader = Callable[[Notice, Handover | None], None]


class _Working(NamedTuple):
    epoch: int
    scope: anyio.CancelScope
    since: float


class Monitor:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._readers: dict[bytes, list[Reader]] = {}
        self._workers: dict[bytes, list[_Working]] = {}
        self._writes: dict[bytes, int] = {}
        self._held: dict[bytes, set[Notice]] = {}
        self._someone_cares = anyio.Event()
        self._look_now = Nudge()
        # The sessions that commands have claimed for the worker here.
        self.about_to_start: set[bytes] = set()
        self.gets_notices = False
        self.work_arrived = Nudge()

    def reading(self, key: bytes, reader: Reader) -> contextlib.AbstractContextManager[None]:
        """`reader` is called whenever the session may have changed. A notice can be older than the one before."""
        return self._listed(self._readers, key, reader)

    def look_soon(self) -> None:
        self._look_now.give()

    def is_worked_on_here(self, key: bytes) -> bool:
        return key in self._workers or key in self.about_to_start

    def working(self, key: bytes, epoch: int, scope: anyio.CancelScope) -> contextlib.AbstractContextManager[None]:
        """`scope` is cancelled when the session has another epoch."""
        self.about_to_start.discard(key)
        return self._listed(self._workers, key, _Working(epoch, scope, anyio.current_time()))

    def changed(self, notice: Notice, handover: Handover | None = None) -> None:
        if handover is None and notice.key in self._writes:
            self._held.setdefault(notice.key, set()).add(notice)
            return
        for reader in self._readers.get(notice.key, ()):
            reader(notice, handover)

    def begin_write(self, key: bytes) -> None:
        """The database can tell of a write before its writer hands it over, so notices wait for `end_write`."""
        self._writes[key] = self._writes.get(key, 0) + 1

    def end_write(self, key: bytes) -> None:
        if others := self._writes.pop(key) - 1:
            self._writes[key] = others
        for notice in self._held.pop(key, ()):
            for reader in self._readers.get(key, ()):
                reader(notice, None)

    async def dismiss(self, key: bytes, epoch: int, before: float) -> None:
        """Stop the work here that began before a command which left the session at another epoch, and wait for it."""
        stale = [each for each in self._workers.get(key, ()) if each.epoch != epoch and each.since <= before]
        for each in stale:
            each.scope.cancel()
        while any(each in stale for each in self._workers.get(key, ())):
            await anyio.sleep(0.001)

    async def listen(self) -> None:
        await self._database.listen(CHANNEL, self._on_notice)
        self.gets_notices = False

    def _on_notice(self, payload: str | None) -> None:
        if payload is None:  # notices before this one may be lost
            self.gets_notices = True
            self._look_now.give()
            self.work_arrived.give()
            return
        with contextlib.suppress(ValueError):  # another program may use the channel too
            notice = Notice.parse(payload)
            self.changed(notice)
            if notice.needs_worker:
                self.work_arrived.give()
            if any(each.epoch != notice.epoch for each in self._workers.get(notice.key, ())):
                self._look_now.give()  # the notice may be older than the claim

    async def poll(self) -> None:
        while True:
            if not (self._readers or self._workers):
                self._someone_cares = anyio.Event()
                await self._someone_cares.wait()
            await anyio.sleep(POLL_INTERVAL)
            if self.gets_notices:
                await self._look_now.wait(SLOW_POLL_INTERVAL)
            # Only work that began before the query can be judged by its result.
            workers = {key: list(each) for key, each in self._workers.items()}
            # A write learns all that a poll would, and without notices the next poll is near.
            keys = list((self._readers.keys() | workers.keys()) - (set() if self.gets_notices else self._writes.keys()))
            if not keys:
                continue
            try:
                found = await self._database.read(functools.partial(_read_notices, keys=keys))
            except CheckpointStoreError:
                await anyio.sleep(0.25)
                continue
            for key in keys:
                notice = found.get(key) or Notice(key)
                self.changed(notice)
                for each in workers.get(key, ()):
                    if each.epoch != notice.epoch:
                        each.scope.cancel()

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


def _read_notices(connection: Connection, keys: list[bytes]) -> dict[bytes, Notice]:
    found: dict[bytes, Notice] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        some = keys[start : start + _KEYS_PER_QUERY]
        marks = ", ".join("?" * len(some))
        sql = f"SELECT key, revision, epoch, created FROM agent_workflows_sessions WHERE key IN ({marks})"
        found |= {row[0]: Notice(*row) for row in connection.execute(sql, some)}
    return found
