"""Does the work on a claimed session or delivery, whoever dispatched it to this process."""

import contextlib
import functools
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

import anyio

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._errors import CheckpointCorruptError, CheckpointStoreError
from agent_workflows._graph.events import WorkflowErrorEvent
from agent_workflows._kernel.attempts import is_failure
from agent_workflows._kernel.topology import Node
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._errors import ReplacedError, WorkerLostError
from agent_workflows.durable._logger import logger
from agent_workflows.durable._storage import claims
from agent_workflows.durable._storage.claims import Claim
from agent_workflows.durable._storage.codec import Codec
from agent_workflows.durable._storage.deliveries import Delivery
from agent_workflows.durable._storage.sessions import Session
from agent_workflows.durable._workers.flusher import Flusher
from agent_workflows.durable._workers.journal import Journal
from agent_workflows.durable._workers.loaded import LoadedSessions
from agent_workflows.durable._workers.migrating import migrate_claimed
from agent_workflows.durable._workers.stepper import Stepper, Turn, fail

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment

# A handler that raises one of these has killed its worker, and that must be counted.
_EXITS = (SystemExit, KeyboardInterrupt, GeneratorExit)


class Progress(NamedTuple):
    """The session as this worker last saw it."""

    session: Session
    to_spread: list[Node]


class Worker:
    def __init__(self, deployment: "Deployment") -> None:
        self._deployment = deployment
        self._database = deployment.database
        self._lease = deployment.lease
        # The key and epoch of each claim that is being worked on.
        self.held: list[tuple[bytes, int]] = []
        self.loaded = LoadedSessions(deployment.catalog, deployment.store, deployment.errors, deployment.facilities)
        self.flusher = Flusher()
        self._leases_good_at = time.monotonic()

    async def advance(self, claim: Claim, turn: Turn) -> Progress:
        """The claim is over afterwards, however this ends."""
        session, successor = claim.session, self._deployment.catalog.successor(claim.session)
        to_spread: list[Node] = []

        async def work(journal: Journal) -> None:
            if lost := self._lost(session.crashes):
                raise lost
            if successor is not None and await migrate_claimed(self._deployment, journal, successor):
                return
            async with self.loaded.borrow(session) as loaded:
                journal.codec = loaded.codec
                # What kept it from migrating may be gone after a superstep.
                own_turn = turn if successor is None else turn._replace(until=-math.inf)
                to_spread[:] = await Stepper(journal, loaded, claim, own_turn).advance()

        def release(connection: Connection) -> None:
            claims.release_session(connection, session.key, session.epoch, bool(to_spread))

        progress = Progress(await self._while_claimed(session, None, work, release), to_spread)
        if successor is not None:
            self._deployment.monitor.work_arrived.give()
        return progress

    async def deliver(self, claim: Claim) -> None:
        session, (row,) = claim.session, claim.deliveries.values()

        async def work(journal: Journal) -> None:
            async with self.loaded.borrow(session, row.node) as loaded:
                journal.codec = loaded.codec
                await Stepper(journal, loaded, claim, Turn()).deliver_one(row, self._lost(row.crashes))

        def release(connection: Connection) -> None:
            claims.release_delivery(connection, session.key, session.epoch, row)

        await self._while_claimed(session, row, work, release)

    async def keep_leases(self) -> None:
        while True:
            await anyio.sleep(self._lease / 4)
            try:
                if self.held:
                    renew = functools.partial(claims.renew_leases, held=list(set(self.held)), lease=self._lease)
                    await self._database.write(renew, idempotent=True, urgent=True)
                self._leases_good_at = time.monotonic()
            except CheckpointStoreError as error:
                logger.warning("The worker cannot renew its leases: %s", error)

    def is_healthy(self) -> bool:
        """False while its event loop is blocked or its database is out of reach. Any thread may ask."""
        return time.monotonic() - self._leases_good_at < self._lease

    def is_taken(self, session: Session, now: int) -> bool:
        """A session that this worker is on is its own, even if a busy moment has let the lease run out."""
        return session.lease_until > now or (session.key, session.epoch) in self.held

    async def _while_claimed(
        self,
        session: Session,
        delivery: Delivery | None,
        work: Callable[[Journal], Awaitable[None]],
        release: Callable[[Connection], None],
    ) -> Session:
        """Whatever goes wrong with `work` fails the session, not the worker."""
        deployment, workflow = self._deployment, self._deployment.catalog.nearest(session)
        assert workflow is not None
        codec = Codec(workflow._derive(Registry), deployment.errors)
        journal = Journal(deployment, session, codec, delivery)
        must_release, has_died = True, False
        self.held.append((session.key, session.epoch))
        try:
            with anyio.CancelScope() as scope, deployment.monitor.working(session.key, session.epoch, scope):
                async with anyio.create_task_group() as group:
                    try:
                        with journal.flushing(group, scope):
                            await work(journal)
                        must_release = delivery is None and bool(journal.session.claimed)
                    except BaseException as error:
                        has_died = BaseExceptionGroup("", [error]).subgroup(_EXITS) is not None
                        if has_died or not is_failure(_first(error)):
                            raise
                        must_release = await self._give_up(journal, _first(error))
                    group.cancel_scope.cancel()
        finally:
            self.held.remove((session.key, session.epoch))
            if must_release and not has_died:
                # If even this fails, the claim runs out and counts as a crash.
                with anyio.CancelScope(shield=True), contextlib.suppress(CheckpointStoreError):
                    await self._database.write(release, idempotent=True)
        return journal.session

    async def _give_up(self, journal: Journal, error: BaseException) -> bool:
        """Returns whether the claim must still be given back."""
        if isinstance(error, ReplacedError):
            return True
        if isinstance(error, CheckpointStoreError) and not journal.refused:
            logger.warning("Session %r could not be loaded, and will be again: %s", journal.session.id, error)
            await anyio.sleep(1)
            return True
        try:
            journal.forget()
            await fail(journal, WorkflowErrorEvent(error))
        except ReplacedError:
            pass
        except (CheckpointStoreError, CheckpointCorruptError):
            logger.exception("Session %r failed, and even that could not be stored.", journal.session.id)
        return False

    def _lost(self, crashes: int) -> WorkerLostError | None:
        if crashes < self._deployment.max_crashes:
            return None
        return WorkerLostError(
            f"{crashes} workers in a row died during this superstep, so one of its handlers may be killing them. "
            "Mend it, and retry the session."
        )


def _first(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
