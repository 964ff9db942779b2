"""The embedded environment: the processes of one machine share a file, and take sessions by lease."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._execution.event_queue import Signal
from agent_workflows._graph.workflow import Workflow
from agent_workflows._sql.connection import Connection, encode_text
from agent_workflows._sql.sqlite import SqliteDatabase
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._claims import Claim, claim_session
from agent_workflows.durable._deployment import DEFAULT_LEASE, DEFAULT_MAX_CRASHES, Deployment, Task
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._journal import logger
from agent_workflows.durable._stepper import Placement
from agent_workflows.durable._tables import Session
from agent_workflows.durable._worker import Worker

MAX_SESSIONS_PER_WORKER = 1000
_CLAIMS_AT_ONCE = 32
_POLL_INTERVAL = 0.05
# After this many crashes a session may be what kills its workers.
_SUSPECT = 2


class _Leases(Deployment):
    _work_arrived: Signal

    @contextlib.asynccontextmanager
    async def placing(self, worker: Worker | None) -> AsyncIterator[Sequence[Task]]:
        self._work_arrived, self._hinted = Signal(), False
        self._next_suspect_at = 0.0
        yield [] if worker is None else [functools.partial(self._take_sessions, worker)]

    async def wake(self, session: Session) -> None:
        self._hinted = True
        self._work_arrived.notify()

    async def _take_sessions(self, worker: Worker) -> None:
        async with anyio.create_task_group() as group:
            while True:
                hinted, self._hinted = self._hinted, False
                try:
                    # Looking first keeps an idle worker from taking the write lock.
                    if hinted or len(await self.database.read(self._available)):
                        await self._claim_and_start(worker, group)
                except CheckpointStoreError as error:
                    logger.warning("The worker waits for its database: %s", error)
                    await anyio.sleep(1)
                if not self._hinted:
                    with anyio.move_on_after(_POLL_INTERVAL):
                        await self._work_arrived.wait()

    async def _claim_and_start(self, worker: Worker, group: TaskGroup) -> None:
        with anyio.CancelScope(shield=True):  # every claim that is stored must reach the task that gives it back
            claims = await self.database.write(self._claim)
            for claim in claims:
                group.start_soon(worker.advance, claim, Placement())
        self._hinted |= len(claims) == _CLAIMS_AT_ONCE
        await anyio.lowlevel.checkpoint_if_cancelled()

    def _available(self, connection: Connection) -> list[tuple[bytes, int]]:
        """A session that this worker is on is its own, even if a busy moment has let the lease run out."""
        names, now = [encode_text(name) for name in self.catalog.samples], tables.now()
        held = set(self._worker.held)
        room = min(_CLAIMS_AT_ONCE, MAX_SESSIONS_PER_WORKER - len(held))
        rows = connection.execute(
            f"""SELECT key, crashes + claimed, epoch FROM agent_workflows_sessions
            WHERE status = 'running' AND lease_until <= ? AND (crashes + claimed < ? OR ?)
            AND workflow IN ({", ".join("?" * len(names))}) ORDER BY created LIMIT ?""",
            (now, _SUSPECT, now >= self._next_suspect_at, *names, room + len(held)),
        )
        return [(key, crashes) for key, crashes, epoch in rows if (key, epoch) not in held][: max(room, 0)]

    def _claim(self, connection: Connection) -> list[Claim]:
        claims: list[Claim] = []
        for key, crashes in self._available(connection):
            if crashes >= _SUSPECT:
                # Suspects start one at a time, so that the guilty one does not use up the others' tries.
                if tables.now() < self._next_suspect_at:
                    continue
                self._next_suspect_at = tables.now() + self.lease * 1000
            claims += filter(None, [claim_session(connection, key, self.lease)])
        return claims


class SqliteExecutionEnvironment(DurableExecutionEnvironment):
    """Durable sessions in one SQLite file on a local disk, or in `":memory:"` until the environment is left.

    `workflows` are functions that each build a workflow. A worker that dies is replaced after `lease` seconds, and
    after `max_crashes` such deaths in one superstep its session fails. A write waits up to `lock_timeout` seconds.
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
    ) -> None:
        database = SqliteDatabase(path, tables.SCHEMAS, lock_timeout=lock_timeout)
        super().__init__(_Leases(database, workflows, worker=worker, lease=lease, max_crashes=max_crashes))
