"""Has Temporal bring a session's work to a worker.

The database says whether a session has work, and Temporal is only told to look. A caller tells it after storing its
command; should the caller die in between, or Temporal be down, any worker's sweep tells it within a few leases.
A worker that has stored a command or woken a timer does the first slice without Temporal, under a lease that the same
sweep watches.
"""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any, Literal
from urllib.parse import quote

import anyio
import anyio.lowlevel

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._kernel.lifecycle import RUNNING
from agent_workflows._kernel.siblings import sort_by_item
from agent_workflows._kernel.topology import Node
from agent_workflows._sql.connection import Connection, encode_text
from agent_workflows._sql.database import Database
from agent_workflows.durable._deployment import Deployment, Options, Task
from agent_workflows.durable._logger import logger
from agent_workflows.durable._storage import claims
from agent_workflows.durable._storage.schema import identity
from agent_workflows.durable._storage.sealed import digest
from agent_workflows.durable._storage.sessions import Session, lock_session, select_sessions
from agent_workflows.durable._workers.stepper import Turn
from agent_workflows.durable.temporal._bridge import Activities, Bridge, Server

# One activity runs supersteps of a single receiver for this many seconds.
_SLICE = 2.0
# The deliveries of one result, which keeps it far below Temporal's limit on a payload, and a history short.
_DELIVERIES_AT_ONCE = 400
# A server with a SQL database has columns of 255 characters.
_MAX_NAME = 255


class TemporalDeployment(Deployment):
    # Most timers' supersteps are over sooner than Temporal could start a workflow for each.
    patience_for_room = 1.0

    def __init__(self, database: Database, options: Options, server: Server, task_queue: str) -> None:
        super().__init__(database, options)
        self._server = server
        self._task_queue = task_queue

    @contextlib.asynccontextmanager
    async def dispatching(self) -> AsyncIterator[Sequence[Task]]:
        self._identity = await self.database.write(identity, idempotent=True)
        self._bridge = Bridge(self._server, self.lease, self.worker.is_healthy)
        self._room = anyio.Semaphore(self.max_concurrent_sessions, fast_acquire=True)
        try:
            await self._bridge.connect()
            yield [self._work, self._sweep]
        finally:
            await self._bridge.aclose()

    async def wake(self, session: Session) -> None:
        await self._wake(session)

    def take_room(self) -> bool:
        if has_room := self._room.value > 0:
            self._room.acquire_nowait()
        return has_room

    def give_room(self) -> None:
        self._room.release()

    async def work_through(self, claim: claims.Claim) -> None:
        """Temporal is told only of what outlasts one slice, or fans out."""
        session = claim.session
        try:
            session, _ = await self.worker.advance(claim, Turn(time.monotonic() + _SLICE, spreads=True))
        finally:
            self.give_room()
            if session.status is RUNNING:  # also when this worker is stopping, so that another goes on at once
                with anyio.move_on_after(_SLICE, shield=True):
                    await self._wake(session)

    async def _wake(self, session: Session) -> bool:
        # The queue and the branch are in the id, so that a workflow that is left open, on a queue without workers or
        # behind a handler that cannot be interrupted, stands in nobody's way.
        queue, name = self._queue(session.workflow, session.workflow_version), _name_of(session)
        return await self._bridge.wake(_shortened(f"{queue}/{name}"), queue, name)

    def _queue(self, workflow: str, version: int) -> str:
        """One for each database, workflow and version, so that no worker is given a session that it cannot run."""
        name = quote(workflow, safe="", errors="surrogatepass")
        name = name if len(name) <= 200 else digest(name).hex()
        return _shortened(f"{self._task_queue}/{self._identity}/{name}" + (f"/v{version}" if version > 1 else ""))

    async def _work(self) -> None:
        queues = [self._queue(name, version) for name, version in self.catalog.runnable]
        async with self._bridge.working(queues, Activities(self._advance, self._deliver)):
            await anyio.sleep_forever()

    async def _advance(self, name: str) -> list[Any]:
        """Whether to come again, and the epoch and the deliveries and map items to spread before that."""

        def claim(connection: Connection) -> list[claims.Claim] | Literal["taken"]:
            found = lock_session(connection, bytes.fromhex(name.partition("/")[0]))
            if found is None or not (found.damage or (_name_of(found) == name and self.catalog.can_run(found))):
                return []
            if found.claimed and self.worker.is_taken(found, connection.now()):
                return "taken"  # by `work_on`, or by a worker that Temporal gave up on a moment before its lease ends
            return claims.claim_sessions(connection, [found], self.lease, self.facilities.clock)

        async with self._room:
            while True:
                with anyio.CancelScope(shield=True):  # a claim that is stored must reach the code that gives it back
                    claimed = await self.database.write(claim, idempotent=True)
                if claimed != "taken":
                    break
                await anyio.sleep(min(self.lease / 8, 0.25))
            if not claimed:
                return [False, "", []]
            session, to_spread = await self.worker.advance(claimed[0], Turn(time.monotonic() + _SLICE, spreads=True))
        await anyio.lowlevel.checkpoint_if_cancelled()
        if session.status is RUNNING and _name_of(session) != name:  # it has migrated, and so has another queue
            await self._wake(session)
            return [False, "", []]
        return [session.status is RUNNING, str(claimed[0].session.epoch), *_in_lanes(to_spread)]

    async def _deliver(self, name: str, epoch: str, nodes: str) -> None:
        """`nodes` is one delivery, or all those of one item."""
        key = bytes.fromhex(name.partition("/")[0])

        def claim(connection: Connection) -> list[claims.Claim | None]:
            session = lock_session(connection, key)
            if session is None or not self.catalog.has_version_of(session):
                return []  # the next turn migrates it, or spreads it again
            return [
                claims.claim_delivery(connection, key, int(epoch), bytes.fromhex(each)) for each in nodes.split(",")
            ]

        with anyio.CancelScope(shield=True):
            claimed = await self.database.write(claim, idempotent=True)
        async with anyio.create_task_group() as group:
            for each in filter(None, claimed):
                group.start_soon(self.worker.deliver, each)
        await anyio.lowlevel.checkpoint_if_cancelled()

    async def _sweep(self) -> None:
        runnable, params = self.catalog.runnable_condition()

        def overdue(connection: Connection) -> list[Session]:
            now = connection.now()
            rest = f"""WHERE status = 'running' AND updated < ? AND lease_until < ? AND {runnable}
                ORDER BY random() LIMIT 200"""
            return select_sessions(connection, rest, now - int(self.lease * 1e6), now, *params)

        while True:
            try:
                for session in await self.database.read(overdue):
                    if not await self._wake(session):
                        break
            except CheckpointStoreError as error:
                logger.warning("The worker waits for its database: %s", error)
            await anyio.sleep(self.lease)


def _name_of(session: Session) -> str:
    version = f"/v{session.workflow_version}" if session.workflow_version > 1 else ""
    return f"{session.key.hex()}/{session.branch}{version}"


def _shortened(name: str) -> str:
    if len(encode_text(name)) <= _MAX_NAME:
        return name
    return f"{encode_text(name)[: _MAX_NAME - 33].decode(errors='ignore')}/{digest(name).hex()}"


def _in_lanes(nodes: list[Node]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The deliveries that may all run at once, and for each list of a map its bound and its items."""
    free, queues = sort_by_item(nodes)
    queues = queues[:_DELIVERIES_AT_ONCE]

    def digests(some: list[Node]) -> str:
        return ",".join(digest(node.key).hex() for node in some)

    lanes = [(each.bound, [*map(digests, islice(each.items, _DELIVERIES_AT_ONCE // len(queues)))]) for each in queues]
    return [digests([node]) for node in free[:_DELIVERIES_AT_ONCE]], lanes
