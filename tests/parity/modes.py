"""The environments that recordings are replayed on. To add one, subclass `Mode` and put it in `MODES`."""

import contextlib
import warnings

from agent_workflows import CheckpointManager, InProcessExecution, WorkflowWarning, open_environment
from agent_workflows.stores import FileSystemJsonCheckpointStore
from tests.environments import durable_url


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


class Sqlite(Mode):
    name = "sqlite"
    always_checkpoints = True
    patience = 0.2

    @classmethod
    def cannot_apply(cls, trace):
        if trace["name"].startswith("ownership_"):
            return "instance ownership: a durable environment builds the workflow anew for each session"
        return DURABLE_CANNOT_APPLY.get(trace["name"])

    async def __aenter__(self):
        self._url = durable_url(self.name, self.request)
        # The recordings count in attributes that they do not save, which a worker keeps while the session stays loaded.
        self.stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", ".*changed its attribute 'count'", WorkflowWarning)
        self._environment = await self.stack.enter_async_context(open_environment(self._url, self.stage.factories()))
        return self

    def environment(self, checkpoints, concurrent):
        return self._environment

    async def reopen_store(self):
        """Every read goes to the database already."""


class Postgres(Sqlite):
    name = "postgres"


class Temporal(Sqlite):
    name = "temporal"


DURABLE_CANNOT_APPLY = {
    "checkpoint_disabled": "a durable environment always has checkpoints",
    "checkpoint_restore_in_place": "unsaved fields: a restore builds the executors anew, so their counts start over",
}

MODES = {"off_thread": OffThread, "lockstep": Lockstep, "sqlite": Sqlite, "postgres": Postgres, "temporal": Temporal}
