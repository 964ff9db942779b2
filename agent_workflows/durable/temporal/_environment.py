"""Has Temporal place a session's work.

The database says whether a session has work, and Temporal is only told to look. A caller tells it after storing its
command; should the caller die in between, or Temporal be down, any worker's sweep tells it within a few leases.
"""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, Literal
from urllib.parse import quote

import anyio
import anyio.lowlevel
from temporalio.service import TLSConfig

from agent_workflows._errors import CheckpointStoreError, ConfigurationError
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.workflow import Workflow
from agent_workflows._sql.connection import Connection, decode_text, encode_text
from agent_workflows._sql.postgres import PostgresDatabase
from agent_workflows.durable import _claims as claims
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._deployment import DEFAULT_LEASE, DEFAULT_MAX_CRASHES, Deployment, Task
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._stepper import Placement
from agent_workflows.durable._tables import Session
from agent_workflows.durable._worker import Worker
from agent_workflows.durable.temporal._bridge import Activities, Bridge, Server

# One activity runs supersteps of a single receiver for this many seconds.
_SLICE = 2.0
# The deliveries of one result, which keeps it far below Temporal's limit on a payload.
_DELIVERIES_AT_ONCE = 1000


class _Placed(Deployment):
    server: Server
    task_queue: str

    @contextlib.asynccontextmanager
    async def placing(self, worker: Worker | None) -> AsyncIterator[Sequence[Task]]:
        self._identity = await self.database.write(tables.identity, idempotent=True)
        self._bridge = Bridge(self.server, self.lease)
        try:
            await self._bridge.connect()
            yield [] if worker is None else [functools.partial(self._work, worker), self._sweep]
        finally:
            await self._bridge.aclose()

    async def wake(self, session: Session) -> None:
        await self._wake(session.key, session.branch, session.workflow_name)

    async def _wake(self, key: bytes, branch: str, workflow: str) -> bool:
        # The queue and the branch are in the id, so that a workflow that is left open, on a queue without workers or
        # behind a handler that cannot be interrupted, stands in nobody's way.
        queue, name = self._queue(workflow), f"{key.hex()}/{branch}"
        return await self._bridge.wake(f"{queue}/{name}", queue, name)

    def _queue(self, workflow: str) -> str:
        """One for each database and workflow, so that no worker is given a session that it cannot run."""
        name = quote(workflow, safe="", errors="surrogatepass")
        return f"{self.task_queue}/{self._identity}/{name if len(name) <= 200 else tables.digest(name).hex()}"

    async def _work(self, worker: Worker) -> None:
        activities = Activities(functools.partial(self._advance, worker), functools.partial(self._deliver, worker))
        async with self._bridge.working([self._queue(name) for name in self.catalog.samples], activities):
            while True:
                self._bridge.host_seen_at = time.monotonic()
                await anyio.sleep(self.lease / 8)

    async def _advance(self, worker: Worker, name: str) -> list[Any]:
        """Whether to come again, and the epoch and deliveries to spread before that."""
        key, branch = name.split("/")

        def claim(connection: Connection) -> claims.Claim | Literal["taken"] | None:
            found = tables.lock_session(connection, bytes.fromhex(key))
            if found is None or found.branch != branch:
                return None
            if found.claimed and worker.is_taken(found):
                return "taken"  # by `work_on`, or by a worker that Temporal gave up on a moment before its lease ends
            return claims.claim_session(connection, found.key, self.lease)

        while True:
            with anyio.CancelScope(shield=True):  # a claim that is stored must reach the code that gives it back
                claimed = await self.database.write(claim, idempotent=True)
            if not isinstance(claimed, str):
                break
            await anyio.sleep(min(self.lease / 8, 0.25))
        if claimed is None:
            return [False, "", []]
        progress = await worker.advance(claimed, Placement(anyio.current_time() + _SLICE, spread=True))
        await anyio.lowlevel.checkpoint_if_cancelled()
        nodes = [node.hex() for node in progress.to_spread[:_DELIVERIES_AT_ONCE]]
        return [not progress.at_rest, str(claimed.session.epoch), nodes]

    async def _deliver(self, worker: Worker, name: str, epoch: str, node: str) -> None:
        key = name.partition("/")[0]

        def claim(connection: Connection) -> claims.Claim | None:
            return claims.claim_delivery(connection, bytes.fromhex(key), int(epoch), bytes.fromhex(node))

        with anyio.CancelScope(shield=True):
            claimed = await self.database.write(claim, idempotent=True)
        if claimed is not None:
            await worker.deliver(claimed)
        await anyio.lowlevel.checkpoint_if_cancelled()

    async def _sweep(self) -> None:
        names = [encode_text(name) for name in self.catalog.samples]

        def overdue(connection: Connection) -> list[tuple[bytes, str, bytes]]:
            return connection.execute(
                f"""SELECT key, branch, workflow FROM agent_workflows_sessions
                WHERE status = 'running' AND updated < ? AND lease_until < ?
                AND workflow IN ({", ".join("?" * len(names))}) ORDER BY random() LIMIT 200""",
                (tables.now() - int(self.lease * 1000), tables.now(), *names),
            )

        while True:
            with contextlib.suppress(CheckpointStoreError):
                for key, branch, workflow in await self.database.read(overdue):
                    if not await self._wake(key, branch, decode_text(workflow)):
                        break
            await anyio.sleep(self.lease)


class TemporalExecutionEnvironment(DurableExecutionEnvironment):
    """Durable sessions over many machines. `address` is Temporal's `host:port`, and `store` a PostgreSQL URL.

    `workflows` are functions that each build a workflow, and each gets a Temporal task queue whose name starts with
    `task_queue`. `tls` is True, or the SDK's `TLSConfig`; it is on by default with an `api_key`. A worker that dies is
    replaced after `lease` seconds, and after `max_crashes` such deaths in one delivery its session fails.

    Raises `ConfigurationError` for a bad option. Entering raises `ServerUnreachableError` or `CheckpointStoreError`.
    """

    def __init__(
        self,
        address: str,
        store: str,
        workflows: Iterable[Callable[[], Workflow]] = (),
        *,
        namespace: str = "default",
        task_queue: str = "agent-workflows",
        tls: bool | TLSConfig | None = None,
        api_key: str | None = None,
        worker: bool = True,
        lease: float = DEFAULT_LEASE,
        max_crashes: int = DEFAULT_MAX_CRASHES,
    ) -> None:
        if "@" in check_id(address, "Temporal's address") or "/" in address:
            raise ConfigurationError("Temporal's address is host:port. Pass credentials as api_key or tls.")
        if not isinstance(store, str):
            raise ConfigurationError("`store` must be the URL of a PostgreSQL database.")
        database = PostgresDatabase(store, tables.SCHEMAS)
        deployment = _Placed(database, workflows, worker=worker, lease=lease, max_crashes=max_crashes)
        deployment.server = Server(address, check_id(namespace, "Temporal's namespace"), tls, api_key)
        deployment.task_queue = check_id(task_queue, "A task queue")
        super().__init__(deployment)
