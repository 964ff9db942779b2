"""The line of checkpoints that one in-process run reads and extends."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointConflictError, CheckpointMismatchError, CheckpointNotFoundError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.rows import CREATED
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot, new_branch

if TYPE_CHECKING:
    from agent_workflows._checkpoints.history import History, Stored
    from agent_workflows._migration.revision import Revision


class Loaded(NamedTuple):
    checkpoint: CheckpointInfo
    history: "History"
    snapshot: Snapshot
    saved_branch: str
    migration: "Revision | None" = None


class CheckpointLine:
    def __init__(self, manager: CheckpointManager, runtime: Runtime) -> None:
        self._manager = manager
        self._runtime = runtime
        self.log = manager._log(runtime.session_id)
        self.history = self._new_history()
        # The checkpoint that the snapshot was last equal to, and whether a second child of it was asked for.
        self.head: CheckpointInfo | None = None
        self.forking = False
        # What has made the snapshot from a checkpoint of an older version, until it is saved.
        self.migration: Revision | None = None
        self._saved_branch = ""

    def _new_history(self) -> "History":
        return self._manager._history(self._runtime.workflow, self._runtime.session_id)

    async def load(self, checkpoint: CheckpointInfo) -> Loaded:
        """Changes nothing about the run, so that a refusal leaves it as it was."""
        stored, history = await self.log.read(checkpoint), self._new_history()
        if stored.version != self._runtime.workflow.version:
            return await self._migrated(checkpoint, stored)
        history.check_graph(stored)
        await self._instantiate(stored.rows(CREATED))
        try:
            snapshot = history.load(stored)
        except CheckpointMismatchError:
            # The class may have been allowed by an executor that only another session had made.
            await self._instantiate(self._runtime.topology.nodes)
            snapshot = history.load(stored)
        return Loaded(checkpoint, history, snapshot, snapshot.branch)

    async def _migrated(self, checkpoint: CheckpointInfo, stored: "Stored") -> Loaded:
        from agent_workflows._migration.revision import revise

        migration = await revise(self._runtime, stored)
        snapshot = migration.snapshot
        return Loaded(checkpoint, self._new_history(), snapshot, snapshot.branch, migration)

    async def _instantiate(self, keys: Iterable[str]) -> None:
        for node in [self._runtime.topology.nodes[key] for key in keys]:
            if node.entry is None:
                await self._runtime.instance(node)

    def move_to(self, loaded: Loaded, fork: bool) -> None:
        self.head, self.history, self.forking = loaded.checkpoint, loaded.history, fork
        self._saved_branch, self.migration = loaded.saved_branch, loaded.migration

    async def reload(self, branch: str) -> Snapshot:
        """The snapshot as it was before the open superstep."""
        if self.head is None:
            return Snapshot(branch, tracked=True)
        loaded = await self.load(self.head)
        self.move_to(loaded, self.forking)
        loaded.snapshot.branch = branch
        return loaded.snapshot

    async def save(self, snapshot: Snapshot) -> CheckpointInfo:
        if self.forking and snapshot.branch == self._saved_branch and await self._has_child():
            snapshot.branch = new_branch()  # two runs that went on from the head under its keys must part here
        record = self.history.record(snapshot, self.head.checkpoint_id if self.head else None)
        try:
            self.head = await self.log.write(record, self.head, self.forking)
        except CheckpointNotFoundError:  # the checkpoint that was restored has been pruned since, or all have gone
            if await self.log.latest() is None:
                raise CheckpointConflictError(
                    f"Session {self.log.session_id!r} was deleted while this run worked on it. Start a new one."
                ) from None
            self.head = await self.log.write(self.history.whole_record(snapshot, None), None, fork=True)
        self.forking, self.migration = False, None
        return self.head

    async def is_overtaken(self) -> bool:
        return not self.forking and await self._has_child()

    async def _has_child(self) -> bool:
        """A store may ignore `with_parent`, and then lists the parent too."""
        children = await self.log.index(self.head) if self.head else []
        return bool(children) and self.head not in children
