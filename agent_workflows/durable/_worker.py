"""Does the work on a claimed session or delivery, whoever placed it in this process."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import anyio

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._errors import CheckpointStoreError
from agent_workflows._graph.events import WorkflowErrorEvent
from agent_workflows._kernel.attempts import is_failure
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.database import Database
from agent_workflows.durable import _claims as claims
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._catalog import Catalog
from agent_workflows.durable._claims import Claim
from agent_workflows.durable._codec import Codec, Errors
from agent_workflows.durable._errors import ReplacedError, WorkerLostError
from agent_workflows.durable._journal import Journal, logger
from agent_workflows.durable._monitor import Monitor
from agent_workflows.durable._stepper import Placement, Stepper, fail
from agent_workflows.durable._tables import RUNNING, Delivery, Session
from agent_workflows.durable._warm import WarmSessions

T = TypeVar("T")


class Progress(NamedTuple):
    at_rest: bool
    to_spread: list[bytes]


class Worker:
    def __init__(
        self,
        database: Database,
        store: CheckpointStore,
        catalog: Catalog,
        errors: Errors,
        monitor: Monitor,
        lease: float,
        max_crashes: int,
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._errors = errors
        self._monitor = monitor
        self._lease = lease
        self._max_crashes = max_crashes
        # The key and epoch of each claim that is being worked on.
        self.held: list[tuple[bytes, int]] = []
        self.warm = WarmSessions(catalog, store, errors)

    async def advance(self, claim: Claim, placement: Placement) -> Progress:
        """The claim is over afterwards, however this ends."""
        session = claim.session
        to_spread: list[bytes] = []

        async def work(journal: Journal) -> Progress:
            if lost := self._lost(session.crashes):
                raise lost
            async with self.warm.borrow(session) as warm:
                journal.codec = warm.codec
                to_spread[:] = await Stepper(journal, warm, claim).advance(placement)
            return Progress(journal.session.status != RUNNING, to_spread)

        def release(connection: Connection) -> None:
            claims.release_session(connection, session.key, session.epoch, bool(to_spread))

        return await self._fenced(session, None, work, release) or Progress(False, [])

    async def deliver(self, claim: Claim) -> None:
        session, (row,) = claim.session, claim.deliveries.values()

        async def work(journal: Journal) -> None:
            async with self.warm.borrow(session, row.node) as warm:
                journal.codec = warm.codec
                await Stepper(journal, warm, claim).deliver_one(row, self._lost(row.crashes))

        def release(connection: Connection) -> None:
            claims.release_delivery(connection, session.key, session.epoch, row)

        await self._fenced(session, row, work, release, release_when_done=False)

    async def keep_leases(self) -> None:
        while True:
            await anyio.sleep(self._lease / 4)
            if self.held:
                renew = functools.partial(claims.renew_leases, held=list(set(self.held)), lease=self._lease)
                with contextlib.suppress(CheckpointStoreError):
                    await self._database.write(renew, idempotent=True, urgent=True)

    def is_taken(self, session: Session) -> bool:
        """A session that this worker is on is its own, even if a busy moment has let the lease run out."""
        return session.lease_until > tables.now() or (session.key, session.epoch) in self.held

    async def _fenced(
        self,
        session: Session,
        delivery: Delivery | None,
        work: Callable[[Journal], Awaitable[T]],
        release: Callable[[Connection], None],
        release_when_done: bool = True,
    ) -> T | None:
        """Do `work` for as long as the claim holds. Whatever goes wrong with it fails the session, not the worker."""
        codec = Codec(self._catalog.sample(session.workflow_name)._derive(Registry), self._errors)
        journal = Journal(self._database, session, codec, self._monitor.changed, delivery)
        result, held = None, True
        self.held.append((session.key, session.epoch))
        try:
            with anyio.CancelScope() as scope, self._monitor.working(session.key, session.epoch, scope):
                async with anyio.create_task_group() as group:
                    group.start_soon(journal.keep_flushing, scope)
                    try:
                        result = await work(journal)
                        held = release_when_done and bool(journal.session.claimed)
                    except BaseException as error:
                        if not is_failure(_first(error)):
                            raise
                        held = await self._give_up(journal, _first(error))
                    group.cancel_scope.cancel()
        except BaseExceptionGroup as group_error:
            # A handler that exits the process has killed its worker, and that must be counted.
            held = held and group_error.subgroup(SystemExit) is None
            raise
        finally:
            self.held.remove((session.key, session.epoch))
            if held:
                # If even this fails, the claim runs out and counts as a crash.
                with anyio.CancelScope(shield=True), contextlib.suppress(CheckpointStoreError):
                    await self._database.write(release, idempotent=True)
        return result

    async def _give_up(self, journal: Journal, error: BaseException) -> bool:
        """Returns whether the claim must still be given back."""
        if isinstance(error, ReplacedError):
            return True
        if isinstance(error, CheckpointStoreError) and not journal.refused:
            logger.warning("Session %r could not be loaded, and will be again: %s", journal.session.session_id, error)
            await anyio.sleep(1)
            return True
        try:
            journal.forget()
            await fail(journal, WorkflowErrorEvent(error))
        except ReplacedError:
            pass
        except CheckpointStoreError:
            logger.exception("Session %r failed, and even that could not be stored.", journal.session.session_id)
        return False

    def _lost(self, crashes: int) -> WorkerLostError | None:
        if crashes < self._max_crashes:
            return None
        return WorkerLostError(
            f"{crashes} workers in a row died during this superstep, so one of its handlers may be killing them. "
            "Mend it, and retry the session."
        )


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
