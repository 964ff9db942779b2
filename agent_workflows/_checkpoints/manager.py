"""The public face of a checkpoint store."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.history import History
from agent_workflows._checkpoints.memory_store import InMemoryCheckpointStore
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow


class CheckpointManager:
    """Encodes checkpoints into a store. Every method sees the sessions of one owner, or those that have none."""

    default: ClassVar["CheckpointManager"]
    """One in-memory manager for the whole process."""

    def __init__(self, store: CheckpointStore, to_bytes: Callable[[wire.Record], bytes] = wire.to_msgpack) -> None:
        self._store = store if isinstance(store, CheckpointStore) else _with_defaults(store)
        self._to_bytes = to_bytes
        self._owner: str | None = None

    @staticmethod
    def create_in_memory() -> "CheckpointManager":
        """A manager that keeps its checkpoints, encoded, in this process."""
        return CheckpointManager(InMemoryCheckpointStore())

    @staticmethod
    def create(store: CheckpointStore) -> "CheckpointManager":
        """A manager that writes msgpack. Raises `ConfigurationError` if `store` lacks the three methods."""
        return CheckpointManager(store)

    @staticmethod
    def create_json(store: CheckpointStore) -> "CheckpointManager":
        """A manager that writes UTF-8 JSON. Either kind reads both formats."""
        return CheckpointManager(store, wire.to_json)

    async def get_latest_checkpoint(self, session_id: str) -> CheckpointInfo | None:
        """The last checkpoint committed. Raises `CheckpointCorruptError` if it is damaged."""
        log = self._log(session_id)
        latest = await log.latest()
        if latest is not None:
            await log.read_record(latest)
        return latest

    async def retrieve_index(self, session_id: str, with_parent: CheckpointInfo | None = None) -> list[CheckpointInfo]:
        """The session's checkpoints over all branches in commit order, or only the children of `with_parent`."""
        return await self._log(session_id).index(with_parent)

    def _log(self, session_id: str) -> SessionLog:
        return SessionLog(self._store, self._owner, session_id)

    def _history(self, workflow: Workflow, session_id: str) -> History:
        return History(workflow, self._owner, session_id, self._to_bytes)

    def _for_owner(self, owner: str) -> Self:
        if self._owner not in (None, owner):
            raise ConfigurationError("This checkpoint manager already belongs to another owner.")
        scoped = copy.copy(self)
        scoped._owner = owner
        return scoped


def _with_defaults(store: Any) -> CheckpointStore:
    """Give the optional methods to a store that does not derive from `CheckpointStore`."""
    if missing := sorted(name for name in CheckpointStore.__abstractmethods__ if not hasattr(store, name)):
        raise ConfigurationError(f"{store!r} is not a checkpoint store: it has no {', '.join(missing)}.")
    own = [name for name in vars(CheckpointStore) if not name.startswith("_") and hasattr(store, name)]
    methods = {name: staticmethod(getattr(store, name)) for name in own}
    adapted: CheckpointStore = type(type(store).__name__, (CheckpointStore,), methods)()
    return adapted


CheckpointManager.default = CheckpointManager.create_in_memory()
