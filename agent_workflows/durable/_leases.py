"""The environments that need only a database: their workers look for sessions, and take them by lease."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from agent_workflows._errors import CheckpointStoreError, ConfigurationError
from agent_workflows._graph.workflow import Workflow
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows._sql.sqlite import SqliteDatabase
from agent_workflows._times import Clock
from agent_workflows.durable._deployment import (
    DEFAULT_LEASE,
    DEFAULT_MAX_CONCURRENT_SESSIONS,
    DEFAULT_MAX_CRASHES,
    Deployment,
    Options,
    Task,
)
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._logger import logger
from agent_workflows.durable._monitor import SLOW_POLL_INTERVAL
from agent_workflows.durable._storage.claims import Claim, claim_sessions
from agent_workflows.durable._storage.schema import SCHEMAS
from agent_workflows.durable._storage.sessions import Session, select_sessions
from agent_workflows.durable._workers.probation import SUSPECT, Probation
from agent_workflows.durable._workers.stepper import Turn

_CLAIMS_AT_ONCE = 64
_POLL_INTERVAL = 0.05
# A worker that has found nothing for a second looks less often, which keeps it under 1% of a core.
_LOOKS_UNTIL_IDLE, _IDLE_POLL_INTERVAL = 20, 0.125


class _Leases(Deployment):
    @contextlib.asynccontextmanager
    async def dispatching(self) -> AsyncIterator[Sequence[Task]]:
        self._probation = Probation(self.lease, self.max_crashes)
        # The sessions that are being worked on, and the room that a search for more may fill.
        self._busy = self._promised = 0
        yield [self._take_sessions]

    async def wake(self, session: Session) -> None:
        self.monitor.work_arrived.give()

    def take_room(self) -> bool:
        has_room = self._busy + self._promised < self.max_concurrent_sessions
        self._busy += has_room
        return has_room

    def give_room(self) -> None:
        if self._busy + self._promised >= self.max_concurrent_sessions:
            self.monitor.work_arrived.give()
        self._busy -= 1

    async def _take_sessions(self) -> None:
        is_expected, idle_looks = True, 0
        async with anyio.create_task_group() as group:
            while True:
                room = self._promised = min(_CLAIMS_AT_ONCE, self.max_concurrent_sessions - self._busy)
                find = functools.partial(self._find, room, set(self.worker.held), *self._probation.allowance())
                try:
                    # Looking first keeps an idle worker from taking the write lock.
                    if room and (is_expected or len(await self.database.read(find))):
                        idle_looks = 0
                        await self._claim_and_start(find, group)
                except CheckpointStoreError as error:
                    logger.warning("The worker waits for its database: %s", error)
                    await anyio.sleep(1)
                self._promised = 0
                idle_looks += 1
                seconds = _POLL_INTERVAL if idle_looks < _LOOKS_UNTIL_IDLE else _IDLE_POLL_INTERVAL
                seconds = min(SLOW_POLL_INTERVAL, self.lease / 4) if self.monitor.gets_notices else seconds
                is_expected = await self.monitor.work_arrived.wait(seconds)

    async def _claim_and_start(self, find: Callable[..., list[Session]], group: TaskGroup) -> None:
        def claim(connection: Connection) -> list[Claim]:
            locked = find(connection, locking="FOR UPDATE SKIP LOCKED")
            return claim_sessions(connection, locked, self.lease, self.facilities.clock)

        with anyio.CancelScope(shield=True):  # every claim that is stored must reach the task that gives it back
            claims = await self.database.write(claim)
            for each in claims:
                self._busy += 1
                self._probation.begin(each.session.key, each.session.crashes)
                group.start_soon(self.work_through, each)
        if len(claims) == _CLAIMS_AT_ONCE or any(each.session.crashes >= SUSPECT for each in claims):
            self.monitor.work_arrived.give()
        await anyio.lowlevel.checkpoint_if_cancelled()

    async def work_through(self, claim: Claim) -> None:
        await self.worker.advance(claim, Turn())
        self._probation.acquit(claim.session.key)
        if claim.session.crashes >= SUSPECT:
            self.monitor.work_arrived.give()
        self.give_room()

    def _find(
        self,
        room: int,
        held: set[tuple[bytes, int]],
        room_for_suspects: int,
        crashes_below: int,
        connection: Connection,
        locking: str = "",
    ) -> list[Session]:
        """A session that this worker is on is its own, even if a busy moment has let the lease run out."""
        runnable, params = self.catalog.runnable_condition()
        found = select_sessions(
            connection,
            f"""WHERE status = 'running' AND lease_until <= ? AND crashes + claimed < ? AND {runnable}
            ORDER BY created LIMIT ?""",
            *(connection.now(), crashes_below if room_for_suspects else SUSPECT, *params, room + len(held)),
            locking=locking,
        )
        free = sorted((each for each in found if (each.key, each.epoch) not in held), key=_suspicion)[:room]
        suspects = [each for each in free if _suspicion(each)][:room_for_suspects]
        early = [each for each in suspects if not self._probation.is_last_try(_suspicion(each))]
        return [each for each in free if not _suspicion(each)] + (early or suspects[:1])


def _suspicion(session: Session) -> int:
    crashes = session.crashes + session.claimed
    return crashes if crashes >= SUSPECT else 0


def postgres_database(url: str, what: str) -> Database:
    from agent_workflows._sql.postgres import PostgresDatabase

    if not isinstance(url, str):
        raise ConfigurationError(f"`{what}` must be the URL of a PostgreSQL database.")
    return PostgresDatabase(url, SCHEMAS)


class SqliteExecutionEnvironment(DurableExecutionEnvironment):
    """Durable sessions in one SQLite file on a local disk, or in `":memory:"` until the environment is left.

    `workflows` are functions that each build a workflow. A worker that dies is replaced after `lease` seconds, and
    after `max_crashes` such deaths in one superstep its session fails. A worker has up to `max_concurrent_sessions`
    at once. A write waits up to `lock_timeout` seconds. Handlers get `services` from `context.get_service`, and `clock`
    is a `testing.ManualClock`.
    Raises `ConfigurationError` for a bad option; entering raises `CheckpointStoreError` for a file that cannot be used.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        workflows: Iterable[Callable[[], Workflow]] = (),
        *,
        worker: bool = True,
        lease: float = DEFAULT_LEASE,
        max_crashes: int = DEFAULT_MAX_CRASHES,
        lock_timeout: float = 30,
        max_concurrent_sessions: int = DEFAULT_MAX_CONCURRENT_SESSIONS,
        services: Mapping[Any, object] | None = None,
        clock: Clock | None = None,
    ) -> None:
        options = Options(workflows, worker, lease, max_crashes, max_concurrent_sessions, services, clock)
        super().__init__(_Leases(SqliteDatabase(path, SCHEMAS, lock_timeout=lock_timeout), options))


class PostgresExecutionEnvironment(DurableExecutionEnvironment):
    """Durable sessions in a PostgreSQL database that workers on any number of machines share.

    It needs the `postgres` extra. `url` goes to libpq as it is. The options are those of `SqliteExecutionEnvironment`.
    Raises `ConfigurationError` for a bad option; entering raises `CheckpointStoreError` if the database cannot be used.
    """

    def __init__(
        self,
        url: str,
        workflows: Iterable[Callable[[], Workflow]] = (),
        *,
        worker: bool = True,
        lease: float = DEFAULT_LEASE,
        max_crashes: int = DEFAULT_MAX_CRASHES,
        max_concurrent_sessions: int = DEFAULT_MAX_CONCURRENT_SESSIONS,
        services: Mapping[Any, object] | None = None,
        clock: Clock | None = None,
    ) -> None:
        options = Options(workflows, worker, lease, max_crashes, max_concurrent_sessions, services, clock)
        super().__init__(_Leases(postgres_database(url, "url"), options))
