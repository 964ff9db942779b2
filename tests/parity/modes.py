"""The environments that recordings are replayed on. To add one, subclass `Mode` and put it in `MODES`."""

import contextlib

from agent_workflows import CheckpointManager, InProcessExecution
from agent_workflows.stores import FileSystemJsonCheckpointStore


class Mode:
    """One scenario's environments, as an async context manager."""

    # Whether the lockstep observations apply.
    lockstep = False
    # Whether runs have checkpoints even if the action asks for none. Those are then not reported.
    always_checkpoints = False
    # Real seconds for which a waiting watch must stay silent to count as timed out.
    patience = 0

    def __init__(self, stage, directory, request):
        """`stage.factories()` gives the workflow factories. `request` is pytest's, for fixtures."""
        self.stage, self.directory, self.request = stage, directory, request
        self.stack = contextlib.AsyncExitStack()

    @classmethod
    def cannot_apply(cls, trace):
        """The reason to skip a recording, if there is one."""

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exc_info):
        await self.stack.aclose()

    def environment(self, checkpoints, concurrent):
        """`checkpoints` is None, "memory" or "file"."""
        raise NotImplementedError

    async def reopen_store(self):
        raise NotImplementedError

    def adjust(self, action, expected, actual):
        """Change the two segments in place for a difference of this mode's own."""


class OffThread(Mode):
    async def __aenter__(self):
        self._managers = {None: None, "memory": CheckpointManager.create_in_memory()}
        await self.reopen_store()
        return self

    def environment(self, checkpoints, concurrent):
        plain = InProcessExecution.lockstep if self.lockstep else InProcessExecution.off_thread
        return (InProcessExecution.concurrent if concurrent else plain).with_checkpointing(self._managers[checkpoints])

    async def reopen_store(self):
        await self.stack.aclose()
        store = FileSystemJsonCheckpointStore(self.directory / "checkpoints")
        self.stack.push_async_callback(store.aclose)
        self._managers["file"] = CheckpointManager.create_json(store)


class Lockstep(OffThread):
    lockstep = True


MODES = {"off_thread": OffThread, "lockstep": Lockstep}
