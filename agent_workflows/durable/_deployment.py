"""What an environment and all its owner-scoped views share: the database, the workflows and the background tasks."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from typing import Any, NoReturn

import anyio

from agent_workflows._errors import CheckpointStoreError, ConfigurationError, RunStateError
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._catalog import Catalog, Factory
from agent_workflows.durable._claims import Claim, claim_session
from agent_workflows.durable._codec import Errors
from agent_workflows.durable._commands import Receipt
from agent_workflows.durable._manager import SessionStore
from agent_workflows.durable._monitor import POLL_INTERVAL, Monitor
from agent_workflows.durable._stepper import Placement
from agent_workflows.durable._tables import Session
from agent_workflows.durable._worker import Worker

DEFAULT_LEASE = 10.0
DEFAULT_MAX_CRASHES = 5

Task = Callable[[], Coroutine[Any, Any, None]]


class Deployment(ABC):
    """A subclass decides which process works on which session."""

    monitor: Monitor

    def __init__(
        self, database: Database, workflows: Iterable[Factory], *, worker: bool, lease: float, max_crashes: int
    ) -> None:
        if not isinstance(lease, int | float) or not 0.05 <= lease <= 86_400:
            raise ConfigurationError(f"lease must be from 0.05 to 86,400 seconds, not {lease!r}.")
        if not isinstance(max_crashes, int) or max_crashes < 1:
            raise ConfigurationError(f"max_crashes must be a whole number above 0, not {max_crashes!r}.")
        self.database = database
        self.store = SessionStore(database)
        self.catalog = Catalog(workflows)
        self.errors = Errors()
        self.lease = lease
        self._works = worker and bool(self.catalog.samples)
        self._max_crashes = max_crashes
        self.entered = False

    def check_entered(self) -> None:
        if not self.entered:
            raise RunStateError("A durable environment is used inside its block: `async with environment:`.")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """To be left without an exception, so that the caller's own does not pass through the task group."""
        self.monitor = Monitor(self.database)
        worker = Worker(
            self.database, self.store, self.catalog, self.errors, self.monitor, self.lease, self._max_crashes
        )
        self._worker = worker
        try:
            await self.database.open()
            async with self.placing(worker if self._works else None) as background, anyio.create_task_group() as group:
                for task in (self.monitor.run, worker.keep_leases, *background):
                    group.start_soon(task)
                self.entered = True
                try:
                    yield
                finally:
                    self.entered = False
                    group.cancel_scope.shield = True
                    group.cancel_scope.cancel()
        finally:
            await worker.warm.trim(0)
            await self.database.aclose()

    async def command(self, command: Callable[[Connection], Receipt]) -> Receipt:
        """Store a caller's command, and see that those here and elsewhere who must act on it do."""
        self.check_entered()
        began = anyio.current_time()
        receipt = await self.database.write(command)
        session = receipt.session
        self.monitor.changed(session.key)
        await self.monitor.dismiss(session.key, session.epoch, began)
        if session.status == tables.RUNNING:
            await self.wake(session)
        return receipt

    async def work_on(self, key: bytes) -> NoReturn:
        def is_free(session: Session | None) -> bool:
            if session is None or session.status != tables.RUNNING:
                return False
            return session.workflow_name in self.catalog.samples and not self._worker.is_taken(session)

        def claim(connection: Connection) -> Claim | None:
            return claim_session(connection, key, self.lease) if is_free(tables.lock_session(connection, key)) else None

        while True:
            self.check_entered()
            claimed = None
            with contextlib.suppress(CheckpointStoreError):
                if is_free(await self.database.read(lambda connection: tables.read_session(connection, key))):
                    with anyio.CancelScope(shield=True):  # a stored claim must reach the code that gives it back
                        claimed = await self.database.write(claim)
            if claimed is not None:
                await self._worker.advance(claimed, Placement())
            await anyio.sleep(POLL_INTERVAL)

    @abstractmethod
    def placing(self, worker: Worker | None) -> contextlib.AbstractAsyncContextManager[Sequence[Task]]:
        """Connect, and give the tasks to run while the environment is entered."""

    @abstractmethod
    async def wake(self, session: Session) -> None:
        """A hint that the session has work. Losing it may only delay that work."""
