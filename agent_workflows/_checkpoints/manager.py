"""The public face of a checkpoint store.

The codec and the tools that look into checkpoints are imported on use, as a program without checkpoints needs neither.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.memory_store import InMemoryCheckpointStore
from agent_workflows._checkpoints.session_log import SessionLog, check_info
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow

if TYPE_CHECKING:
    import datetime as dt

    from agent_workflows._checkpoints.changes import CheckpointChange
    from agent_workflows._checkpoints.history import History, Stored
    from agent_workflows._checkpoints.registry import Registry
    from agent_workflows._checkpoints.session_scan import CheckpointSummary
    from agent_workflows._checkpoints.view import CheckpointView


class CheckpointManager:
    """Encodes checkpoints into a store. Every method sees the sessions of one owner, or those that have none."""

    default: ClassVar[CheckpointManager]
    """One in-memory manager for the whole process."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store if isinstance(store, CheckpointStore) else _with_defaults(store)
        self._to_bytes = wire.to_msgpack
        self._owner: str | None = None

    @staticmethod
    def create_in_memory() -> CheckpointManager:
        """A manager that keeps its checkpoints, encoded, in this process."""
        return CheckpointManager(InMemoryCheckpointStore())

    @staticmethod
    def create(store: CheckpointStore) -> CheckpointManager:
        """A manager that writes msgpack. Raises `ConfigurationError` if `store` lacks the three methods."""
        return CheckpointManager(store)

    @staticmethod
    def create_json(store: CheckpointStore) -> CheckpointManager:
        """A manager that writes UTF-8 JSON. Either kind reads both formats."""
        manager = CheckpointManager(store)
        manager._to_bytes = wire.to_json
        return manager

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

    async def retrieve_tree(self, session_id: str) -> list[CheckpointSummary]:
        """Each checkpoint's parent, step, time and damage, in commit order. Checks checksums, and decodes no state."""
        from agent_workflows._checkpoints.session_scan import scan_session, summaries

        return summaries(await scan_session(self._log(session_id)))

    async def verify(self, session_id: str) -> list[CheckpointSummary]:
        """Rebuild every checkpoint of the session, without its classes, and return those that cannot be loaded."""
        from agent_workflows._checkpoints.session_scan import scan_session, summaries

        return [each for each in summaries(await scan_session(self._log(session_id), replay=True)) if each.damage]

    async def view(self, checkpoint: CheckpointInfo) -> CheckpointView:
        """What a checkpoint holds, as plain data. It needs neither the workflow nor its classes.

        Raises `CheckpointNotFoundError`, `CheckpointCorruptError` or `CheckpointVersionError`.
        """
        from agent_workflows._checkpoints.view import view_of

        return view_of(checkpoint, await self._read(checkpoint))

    async def diff(self, before: CheckpointInfo, after: CheckpointInfo) -> list[CheckpointChange]:
        """How the views of any two checkpoints differ. Raises as `view` does."""
        from agent_workflows._checkpoints.changes import changes_between

        return changes_between(await self._read(before), await self._read(after))

    async def prune(
        self,
        session_id: str,
        *,
        keep_last: int | None = None,
        older_than: dt.timedelta | dt.datetime | None = None,
        dry_run: bool = False,
    ) -> list[CheckpointInfo]:
        """Delete the checkpoints that are before the last `keep_last` and older than `older_than`, and return them.

        The newest checkpoint of every branch stays. So does all that a kept checkpoint builds on, if the store has no
        `replace_checkpoint`. Raises `ConfigurationError` without either limit, `CheckpointStoreError` if the store
        cannot delete, and `CheckpointCorruptError`, having deleted nothing, if a checkpoint to keep is damaged.
        """
        from agent_workflows._checkpoints import pruning
        from agent_workflows._checkpoints.session_scan import scan_session

        policy, log = pruning.Policy(keep_last, older_than), self._log(session_id)
        entries = await scan_session(log)
        kept = policy.kept(entries) | set(await self._protected(session_id))
        deleted = await pruning.prune(log, entries, kept, dry_run=dry_run)
        if deleted and not dry_run:
            await self._pruned(session_id, [info.checkpoint_id for info in deleted])
        return deleted

    async def delete_session(self, session_id: str) -> list[CheckpointInfo]:
        """Delete all of a session's checkpoints, damaged or not, and return them.

        A run that still works on the session fails at its next checkpoint.
        Raises `CheckpointStoreError` if the store cannot delete.
        """
        from agent_workflows._checkpoints import pruning

        return await pruning.delete_all(self._log(session_id))

    async def _protected(self, session_id: str) -> Collection[str]:
        """For a subclass: the ids of more checkpoints that a prune must keep. Asked after the session was listed."""
        return ()

    async def _pruned(self, session_id: str, checkpoint_ids: Sequence[str]) -> None:
        """For a subclass: called after a prune has deleted something."""

    async def _read(self, checkpoint: CheckpointInfo) -> Stored:
        return await self._log(check_info(checkpoint).session_id).read(checkpoint)

    def _log(self, session_id: str) -> SessionLog:
        return SessionLog(self._store, self._owner, session_id)

    def _registry(self, workflow: Workflow) -> Registry:
        from agent_workflows._checkpoints.registry import Registry

        return workflow._derive(Registry)

    def _history(self, workflow: Workflow, session_id: str) -> History:
        from agent_workflows._checkpoints.history import History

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
