"""The store behind `CheckpointManager.create_in_memory`."""

import os
from collections.abc import Sequence
from itertools import count

from agent_workflows._checkpoints.store import CheckpointStore, not_found
from agent_workflows._errors import CheckpointConflictError
from agent_workflows._graph.checkpoint_info import CheckpointInfo


class _Entry:
    __slots__ = ("has_child", "info", "parent", "value")

    def __init__(self, info: CheckpointInfo, value: bytes, parent: str | None) -> None:
        self.info = info
        self.value = value
        self.parent = parent
        self.has_child = False


class InMemoryCheckpointStore(CheckpointStore):
    def __init__(self) -> None:
        self._sessions: dict[str, dict[str, _Entry]] = {}
        # The prefix keeps an id from naming something else in another manager.
        self._ids = map(f"{os.urandom(4).hex()}-{{}}".format, count(1))

    def _entry(self, session_id: str, key: CheckpointInfo) -> _Entry:
        try:
            return self._sessions[session_id][key.checkpoint_id]
        except KeyError:
            raise not_found(session_id, key.checkpoint_id) from None

    async def create_checkpoint(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        if parent is not None:
            self._entry(session_id, parent).has_child = True
        self._sessions.setdefault(session_id, {})
        return self._add(session_id, value, parent.checkpoint_id if parent else None)

    async def append_checkpoint(self, session_id: str, value: bytes, parent: CheckpointInfo) -> CheckpointInfo:
        entry = self._entry(session_id, parent)
        if entry.has_child:
            raise CheckpointConflictError(f"Checkpoint {parent.checkpoint_id!r} already has a child.")
        entry.has_child = True
        return self._add(session_id, value, parent.checkpoint_id)

    def _add(self, session_id: str, value: bytes, parent_id: str | None) -> CheckpointInfo:
        id = next(self._ids)
        info = CheckpointInfo(session_id, id)
        self._sessions[session_id][id] = _Entry(info, value, parent_id)
        return info

    async def retrieve_checkpoint(self, session_id: str, key: CheckpointInfo) -> bytes:
        return self._entry(session_id, key).value

    async def retrieve_index(
        self, session_id: str, with_parent: CheckpointInfo | None = None
    ) -> Sequence[CheckpointInfo]:
        entries = self._sessions.get(session_id, {})
        if with_parent is None:
            return [entry.info for entry in entries.values()]
        parent = entries.get(with_parent.checkpoint_id)
        if parent is not None and not parent.has_child:
            return []
        return [entry.info for entry in entries.values() if entry.parent == with_parent.checkpoint_id]

    async def retrieve_latest(self, session_id: str) -> CheckpointInfo | None:
        return next((entry.info for entry in reversed(self._sessions.get(session_id, {}).values())), None)

    async def retrieve_ancestry(self, session_id: str, key: CheckpointInfo, count: int) -> Sequence[bytes]:
        line, entries = [self._entry(session_id, key)], self._sessions[session_id]
        while len(line) < count and line[-1].parent in entries:
            line.append(entries[line[-1].parent or ""])
        return [entry.value for entry in line]

    async def delete_checkpoints(self, session_id: str, keys: Sequence[CheckpointInfo]) -> None:
        entries = self._sessions.get(session_id, {})
        for key in keys:
            entries.pop(key.checkpoint_id, None)
        if not entries:
            self._sessions.pop(session_id, None)

    async def replace_checkpoint(self, session_id: str, key: CheckpointInfo, value: bytes) -> bool:
        self._entry(session_id, key).value = value
        return True
