"""What an environment and all its owner-scoped views share: the database, the workflows and the background tasks."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import anyio

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._errors import CheckpointStoreError, ConfigurationError, RunStateError
from agent_workflows._execution.event_queue import Signal
from agent_workflows._kernel.lifecycle import RUNNING, WAITING
from agent_workflows._kernel.runtime import Facilities
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows._times import Clock
from agent_workflows.durable._catalog import Catalog, Factory, runtime_for, without_classes
from agent_workflows.durable._monitor import POLL_INTERVAL, Monitor
from agent_workflows.durable._storage.claims import Claim, claim_sessions
from agent_workflows.durable._storage.codec import Codec, Errors
from agent_workflows.durable._storage.commands import Receipt
from agent_workflows.durable._storage.events import Handover
from agent_workflows.durable._storage.manager import SessionStore
from agent_workflows.durable._storage.sessions import Notice, Session, lock_session, read_session, time_of
from agent_workflows.durable._workers.alarm import Alarm
from agent_workflows.durable._workers.direct_start import DirectStart
from agent_workflows.durable._workers.stepper import Turn
from agent_workflows.durable._workers.worker import Worker

DEFAULT_LEASE = 10.0
DEFAULT_MAX_CRASHES = 5
DEFAULT_MAX_CONCURRENT_SESSIONS = 1000

Task = Callable[[], Coroutine[Any, Any, None]]


class Options(NamedTuple):
    """Those that every durable environment has."""

    workflows: Iterable[Factory]
    worker: bool
    lease: float
    max_crashes: int
    max_concurrent_sessions: int
    services: Mapping[Any, object] | None
    clock: Clock | None


class Deployment(ABC):
    """A subclass decides which process works on which session."""

    monitor: Monitor
    worker: Worker
    # The seconds that due timers wait for room in a worker that their fellows have filled, before they are dispatched.
    patience_for_room = 0.0

    def __init__(self, database: Database, options: Options) -> None:
        if not isinstance(options.lease, int | float) or not 0.05 <= options.lease <= 86_400:
            raise ConfigurationError(f"lease must be from 0.05 to 86,400 seconds, not {options.lease!r}.")
        self.lease = options.lease
        self.max_crashes = check_count(options.max_crashes, "max_crashes")
        self.max_concurrent_sessions = check_count(options.max_concurrent_sessions, "max_concurrent_sessions")
        self.facilities = Facilities().with_services(options.services).with_clock(options.clock)
        self.database = database
        self.store = SessionStore(database)
        self.catalog = Catalog(options.workflows, options.lease)
        self.errors = Errors()
        self.works = options.worker and bool(self.catalog.versions)
        self.entered = False

    def check_entered(self) -> None:
        if not self.entered:
            raise RunStateError("A durable environment is used inside its block: `async with environment:`.")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """To be left without an exception, so that the caller's own does not pass through the task group."""
        self.monitor, self.worker, self._alarm = Monitor(self.database), Worker(self), Alarm(self)
        self._claimed: list[Claim] = []
        self._has_claimed = Signal()
        own: list[Task] = [self.monitor.listen, self.monitor.poll, self.worker.keep_leases, self.worker.flusher.run]
        try:
            await self.database.open()
            async with self.worker.loaded.kept(), self.dispatching() as dispatchers, anyio.create_task_group() as group:
                for task in (*own, *((self._alarm.run, self._start_claimed, *dispatchers) if self.works else ())):
                    group.start_soon(task)
                self.entered = True
                try:
                    with self._alarm.following_the_clock() if self.works else contextlib.nullcontext():
                        yield
                finally:
                    self.entered = False
                    group.cancel_scope.shield = True
                    group.cancel_scope.cancel()
        finally:
            await self.database.aclose()

    async def command(self, command: Callable[[Connection], Receipt]) -> Receipt:
        """Store a caller's command, and see that those here and elsewhere who must act on it do."""
        self.check_entered()
        began = anyio.current_time()

        def store(connection: Connection) -> Receipt:
            receipt = command(connection)
            direct.save(connection, [receipt.session])
            return receipt

        async with DirectStart(self, 1) as direct:
            receipt = await self.database.write(store)
            session = receipt.session
            self.note_write(session, Handover(session, receipt.after, answered=receipt.answered))
            await self.monitor.dismiss(session.key, session.epoch, began)
            for unstarted in direct.start([session]):
                await self.wake(unstarted)
            return receipt

    def start_soon(self, claim: Claim) -> None:
        self._claimed.append(claim)
        self.monitor.about_to_start.add(claim.session.key)
        self._has_claimed.notify()

    async def _start_claimed(self) -> None:
        """A task of the deployment's starts them, so that handlers do not get the caller's context variables."""
        async with anyio.create_task_group() as group:
            while True:
                try:
                    if not self._claimed:
                        await self._has_claimed.wait()
                finally:  # under cancellation, they only give their claims back
                    claimed, self._claimed = self._claimed, []
                    for claim in claimed:
                        group.start_soon(self.work_through, claim)

    async def announce(self, session: Session, began: float) -> None:
        """`began` is the loop's time before the write."""
        self.note_write(session)
        await self.monitor.dismiss(session.key, session.epoch, began)
        if session.status is RUNNING:
            await self.wake(session)

    async def codec_for(self, session: Session) -> Codec:
        """For reading a session without being given its workflow."""
        workflow = self.catalog.nearest(session) or without_classes()
        await (await runtime_for(workflow, session.id, session.owner, self.facilities)).aclose(shared_too=False)
        return Codec(workflow._derive(Registry), self.errors)

    def note_write(self, session: Session, handover: Handover | None = None) -> None:
        self.monitor.changed(Notice.of(session), handover)
        if session.wakes_at is not None and session.status in WAITING:
            self._alarm.expect(session.wakes_at)

    async def work_on(self, key: bytes) -> NoReturn:
        clock = self.facilities.clock

        def is_free(connection: Connection, session: Session | None) -> bool:
            if session is None or not self.catalog.can_run(session):
                return False
            session.wake_if_due(time_of(connection, clock))
            return session.status is RUNNING and not self.worker.is_taken(session, connection.now())

        def claim(connection: Connection) -> list[Claim]:
            session = lock_session(connection, key)
            return claim_sessions(
                connection, [session] if session and is_free(connection, session) else [], self.lease, clock
            )

        while True:
            self.check_entered()
            claims = []
            with contextlib.suppress(CheckpointStoreError):
                if await self.database.read(lambda connection: is_free(connection, read_session(connection, key))):
                    with anyio.CancelScope(shield=True):  # a stored claim must reach the code that gives it back
                        claims = await self.database.write(claim)
            for claimed in claims:
                await self.worker.advance(claimed, Turn())
            await anyio.sleep(POLL_INTERVAL)

    @abstractmethod
    def dispatching(self) -> contextlib.AbstractAsyncContextManager[Sequence[Task]]:
        """Connect, and give the tasks that bring a worker its sessions."""

    @abstractmethod
    def take_room(self) -> bool:
        """Count one more session against `max_concurrent_sessions`, if it fits."""

    @abstractmethod
    def give_room(self) -> None: ...

    @abstractmethod
    async def work_through(self, claim: Claim) -> None:
        """Work on a session that a `DirectStart` has claimed, and then give back its room."""

    @abstractmethod
    async def wake(self, session: Session) -> None:
        """A hint that the session has work. Losing it may only delay that work."""


def check_count(value: int, name: str) -> int:
    if type(value) is not int or not 1 <= value < 2**62:
        raise ConfigurationError(f"{name} must be a whole number above 0, not {value!r}.")
    return value
