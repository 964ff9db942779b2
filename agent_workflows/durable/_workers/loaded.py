"""Sessions that a worker holds in memory. The last few are kept, so that the next superstep need not load them."""

import contextlib
import functools
import hashlib
import os
from collections.abc import AsyncIterator

import anyio

from agent_workflows._checkpoints.history import History
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._checkpoints.wire import to_msgpack
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.attempts import is_failure
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.runtime import Facilities
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node
from agent_workflows.durable._catalog import Catalog, GraphDigests, check_unbegun, runtime_for
from agent_workflows.durable._logger import logger
from agent_workflows.durable._storage.codec import Codec, Errors
from agent_workflows.durable._storage.sessions import Session
from agent_workflows.durable._workers.executor_tasks import WorkerRuntime

MAX_IDLE_SESSIONS = 64


class LoadedSession:
    def __init__(
        self, workflow: Workflow, runtime: WorkerRuntime, history: History, snapshot: Snapshot, codec: Codec
    ) -> None:
        self.runtime = runtime
        self.history = history
        self.snapshot = snapshot
        self.codec = codec
        self.version = workflow.version
        self.graph = workflow._derive(GraphDigests).whole
        self.branch = ""
        self.head: str | None = None
        # The first checkpoint of a branch stands alone, because a prune that began earlier may be deleting its parent.
        self.forking = False
        # Whether the open superstep's inputs and timers have joined the snapshot.
        self.has_admitted = False
        # The open superstep's plan and its nodes by digest, while its deliveries come one by one.
        self.spread: tuple[Plan, dict[bytes, Node]] | None = None
        # Set when the snapshot or an executor may differ from what is stored.
        self.is_unusable = False
        self.is_asleep = False
        self._last_id = os.urandom(16)
        self.users = 0
        # The deliveries of the open superstep that have begun here, and None while one user has the whole session.
        self.lent: set[bytes | None] = set()

    def can_serve(self, session: Session, node: bytes | None) -> bool:
        is_same = (self.branch, self.head, self.version) == (session.branch, session.head, session.workflow_version)
        if self.is_unusable or not is_same or self.runtime.has_lost_an_executor:
            return False
        return not self.users if node is None else self.lent.isdisjoint((node, None))

    def new_checkpoint_id(self) -> str:
        """`os.urandom` would hand the interpreter to the database's thread, in every superstep."""
        self._last_id = hashlib.blake2b(self._last_id, digest_size=16).digest()
        return self._last_id.hex()

    def end_step(self, head: str | None) -> None:
        self.head, self.has_admitted, self.spread, self.lent = head, False, None, {None}


class LoadedSessions:
    def __init__(self, catalog: Catalog, store: CheckpointStore, errors: Errors, facilities: Facilities) -> None:
        self._catalog = catalog
        self._store = store
        self._errors = errors
        self._facilities = facilities
        self._sessions: dict[bytes, LoadedSession] = {}
        self._loading: dict[bytes, anyio.Event] = {}

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Sessions are borrowed inside this block. What the block raises leaves as itself."""
        self._group = anyio.create_task_group()
        await self._group.__aenter__()
        try:
            yield
        finally:
            self._group.cancel_scope.shield = True
            try:
                await self._trim(0)
            finally:
                await self._group.__aexit__(None, None, None)

    @contextlib.asynccontextmanager
    async def borrow(self, session: Session, node: bytes | None = None) -> AsyncIterator[LoadedSession]:
        """For the whole session, or for one delivery beside others. A borrower that raises makes it unusable."""
        loaded = await self._find(session, node)
        try:
            yield loaded
        except BaseException:
            loaded.is_unusable = True
            raise
        finally:
            loaded.users -= 1
            loaded.lent.discard(None)
            # A session that sleeps may do so for weeks.
            if (loaded.is_unusable or loaded.is_asleep) and self._sessions.get(session.key) is loaded:
                del self._sessions[session.key]
            if self._sessions.get(session.key) is not loaded:
                await self._close(loaded)
            await self._trim(MAX_IDLE_SESSIONS)

    async def _trim(self, keep: int) -> None:
        if len(self._sessions) > keep:
            idle = [key for key, loaded in self._sessions.items() if not loaded.users]
            for loaded in [self._sessions.pop(key) for key in idle[: max(len(idle) - keep, 0)]]:
                await self._close(loaded)

    async def _find(self, session: Session, node: bytes | None) -> LoadedSession:
        key = session.key
        while key in self._loading:
            await self._loading[key].wait()
        loaded = self._sessions.pop(key, None)
        if loaded is None or not loaded.can_serve(session, node):
            done = self._loading[key] = anyio.Event()
            try:
                if loaded is not None:
                    await self._close(loaded)
                loaded = await self._load(session)
            finally:
                del self._loading[key]
                done.set()
        self._sessions[key] = loaded
        loaded.users += 1
        loaded.lent.add(node)
        return loaded

    async def _load(self, session: Session) -> LoadedSession:
        workflow = self._catalog.find(session.workflow, session.workflow_version).build()
        history, stored = History(workflow, session.owner, session.id, to_msgpack), None
        if session.head is None:
            check_unbegun(session, workflow)
        else:
            stored = await SessionLog(self._store, session.owner, session.id).read(
                CheckpointInfo(session.id, session.head)
            )
            history.check_graph(stored)
        make = functools.partial(WorkerRuntime, self._group)
        runtime = await runtime_for(workflow, session.id, session.owner, self._facilities, make)
        assert isinstance(runtime, WorkerRuntime)
        runtime.fall_behind()
        snapshot = Snapshot(session.key_branch, tracked=True) if stored is None else history.load(stored)
        snapshot.branch = session.key_branch
        loaded = LoadedSession(workflow, runtime, history, snapshot, Codec(workflow._derive(Registry), self._errors))
        loaded.forking = stored is not None and stored.record["branch"] != session.key_branch
        loaded.branch, loaded.head = session.branch, session.head
        return loaded

    async def _close(self, loaded: LoadedSession) -> None:
        """The last user to leave does it."""
        if not loaded.users:
            with anyio.CancelScope(shield=True):
                try:
                    await loaded.runtime.aclose()
                except BaseException as error:
                    if not is_failure(error):
                        raise
                    logger.exception("An executor of session %r failed to close.", loaded.runtime.session_id)
