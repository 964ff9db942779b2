"""Sessions that a worker holds in memory. The last few are kept, so that the next superstep need not load them."""

import contextlib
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
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows.durable._catalog import Catalog, graph_digest, runtime_for
from agent_workflows.durable._codec import Codec, Errors
from agent_workflows.durable._journal import logger
from agent_workflows.durable._tables import Session

MAX_IDLE_SESSIONS = 64


class Warm:
    def __init__(
        self, workflow: Workflow, runtime: Runtime, history: History, snapshot: Snapshot, codec: Codec
    ) -> None:
        self.runtime = runtime
        self.history = history
        self.snapshot = snapshot
        self.codec = codec
        self.graph = workflow._derive(graph_digest)
        self.branch = ""
        self.head: str | None = None
        # The first checkpoint of a branch stands alone, because a prune that began earlier may be deleting its parent.
        self.forking = False
        # The open superstep's, once its inputs are admitted.
        self.plan: Plan | None = None
        self.spoilt = False
        self.users = 0
        # The deliveries of the open superstep that have begun here, and None while one user has the whole session.
        self.lent: set[bytes | None] = set()

    def can_serve(self, session: Session, node: bytes | None) -> bool:
        if self.spoilt or (self.branch, self.head) != (session.branch, session.head):
            return False
        return not self.users if node is None else self.lent.isdisjoint((node, None))


class WarmSessions:
    def __init__(self, catalog: Catalog, store: CheckpointStore, errors: Errors) -> None:
        self._catalog = catalog
        self._store = store
        self._errors = errors
        self._sessions: dict[bytes, Warm] = {}
        self._loading: dict[bytes, anyio.Event] = {}

    @contextlib.asynccontextmanager
    async def borrow(self, session: Session, node: bytes | None = None) -> AsyncIterator[Warm]:
        """For the whole session, or for one delivery beside others. A borrower that raises spoils it."""
        warm = await self._find(session, node)
        try:
            yield warm
        except BaseException:
            warm.spoilt = True
            raise
        finally:
            warm.users -= 1
            warm.lent.discard(None)
            if warm.spoilt and self._sessions.get(session.key) is warm:
                del self._sessions[session.key]
            if self._sessions.get(session.key) is not warm:
                await self._close(warm)
            await self.trim(MAX_IDLE_SESSIONS)

    async def trim(self, keep: int) -> None:
        if len(self._sessions) > keep:
            idle = [key for key, warm in self._sessions.items() if not warm.users]
            for warm in [self._sessions.pop(key) for key in idle[: max(len(idle) - keep, 0)]]:
                await self._close(warm)

    async def _find(self, session: Session, node: bytes | None) -> Warm:
        key = session.key
        while key in self._loading:
            await self._loading[key].wait()
        warm = self._sessions.pop(key, None)
        if warm is None or not warm.can_serve(session, node):
            loaded = self._loading[key] = anyio.Event()
            try:
                if warm is not None:
                    await self._close(warm)
                warm = await self._load(session)
            finally:
                del self._loading[key]
                loaded.set()
        self._sessions[key] = warm
        warm.users += 1
        warm.lent.add(node)
        return warm

    async def _load(self, session: Session) -> Warm:
        session_id, owner = session.session_id, session.owner_name
        workflow = self._catalog.build(session.workflow_name)
        history = History(workflow, owner, session_id, to_msgpack)
        stored = None
        if session.head is not None:
            stored = await SessionLog(self._store, owner, session_id).read(CheckpointInfo(session_id, session.head))
            history.check_graph(stored)
        runtime = await runtime_for(workflow, session_id, owner)
        runtime.fall_behind()
        snapshot = Snapshot(session.key_branch, tracked=True) if stored is None else history.load(stored)
        snapshot.branch = session.key_branch
        warm = Warm(workflow, runtime, history, snapshot, Codec(workflow._derive(Registry), self._errors))
        warm.forking = stored is not None and stored.record["branch"] != session.key_branch
        warm.branch, warm.head = session.branch, session.head
        return warm

    async def _close(self, warm: Warm) -> None:
        """The last user to leave does it."""
        if not warm.users:
            with anyio.CancelScope(shield=True):
                try:
                    await warm.runtime.aclose()
                except BaseException as error:
                    if not is_failure(error):
                        raise
                    logger.exception("An executor of session %r failed to close.", warm.runtime.session_id)
