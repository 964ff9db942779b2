"""The line of checkpoints that one in-process run reads and extends."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointConflictError, CheckpointMismatchError, CheckpointNotFoundError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import CREATED, Snapshot

if TYPE_CHECKING:
    from agent_workflows._checkpoints.history import History


class Loaded(NamedTuple):
    checkpoint: CheckpointInfo
    history: "History"
    snapshot: Snapshot


class Trail:
    def __init__(self, manager: CheckpointManager, runtime: Runtime) -> None:
        self._manager = manager
        self._runtime = runtime
        self.log = manager._log(runtime.session_id)
        self.history = self._new_history()
        # The checkpoint that the snapshot was last equal to, and whether a second child of it was asked for.
        self.head: CheckpointInfo | None = None
        self.forking = False

    def _new_history(self) -> "History":
        return self._manager._history(self._runtime.topology.workflow, self._runtime.session_id)

    async def load(self, checkpoint: CheckpointInfo) -> Loaded:
        """Changes nothing about the run, so that a refusal leaves it as it was."""
        stored, history = await self.log.read(checkpoint), self._new_history()
        history.check_graph(stored)
        await self._instantiate(stored.rows(CREATED))
        try:
            snapshot = history.load(stored)
        except CheckpointMismatchError:
            # The class may have been allowed by an executor that only another session had made.
            await self._instantiate(self._runtime.topology.nodes)
            snapshot = history.load(stored)
        return Loaded(checkpoint, history, snapshot)

    async def _instantiate(self, keys: Iterable[str]) -> None:
        for node in map(self._runtime.topology.nodes.__getitem__, keys):
            if node.entry is None:
                await self._runtime.instance(node)

    def move_to(self, loaded: Loaded, fork: bool) -> None:
        self.head, self.history, self.forking = loaded.checkpoint, loaded.history, fork

    async def save(self, snapshot: Snapshot) -> CheckpointInfo:
        record = self.history.record(snapshot, self.head.checkpoint_id if self.head else None)
        try:
            self.head = await self.log.write(record, self.head, self.forking)
        except CheckpointNotFoundError:  # the checkpoint that was restored has been pruned since, or all have gone
            if await self.log.latest() is None:
                raise CheckpointConflictError(
                    f"Session {self.log.session_id!r} was deleted while this run worked on it. Start a new one."
                ) from None
            self.head = await self.log.write(self.history.whole_record(snapshot, None), None, fork=True)
        self.forking = False
        return self.head

    async def is_overtaken_at(self, pause: CheckpointInfo) -> bool:
        return not self.forking and bool(await self.log.index(pause))
