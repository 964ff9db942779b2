"""Reads a whole session, each record once, to find its shape and its damage."""

import copy
import datetime as dt
from collections import Counter
from collections.abc import Callable
from typing import Any

import anyio.lowlevel
import attrs

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import apply_changes, well_formed
from agent_workflows._checkpoints.session_log import SessionLog, can_follow
from agent_workflows._errors import (
    CheckpointCorruptError,
    CheckpointError,
    CheckpointLimitError,
    CheckpointNotFoundError,
    CheckpointVersionError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.rows import Slot

UNREADABLE = (CheckpointCorruptError, CheckpointVersionError, CheckpointLimitError)
_BATCH_RECORDS = 512
_BATCH_BYTES = 8 * 2**20


@attrs.frozen
class CheckpointSummary:
    """One checkpoint's position in its session.

    `parent` is None for the first checkpoint, and where the parent has been pruned. `damage` says why the checkpoint
    cannot be loaded, or is None. `step` and `time` are None if its own bytes cannot be read.
    """

    info: CheckpointInfo
    parent: CheckpointInfo | None
    step: int | None
    time: dt.datetime | None
    damage: str | None

    def to_json(self) -> dict[str, Any]:
        """The summary as data for `json.dumps`."""
        return {
            "session_id": self.info.session_id,
            "checkpoint_id": self.info.checkpoint_id,
            "parent_id": self.parent and self.parent.checkpoint_id,
            "step": self.step,
            "time": self.time and self.time.isoformat(),
            "damage": self.damage,
        }


def time_of(record: wire.Record) -> dt.datetime:
    return dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(milliseconds=record["time"])


@attrs.define
class ScannedCheckpoint:
    info: CheckpointInfo
    parent_id: str | None = None
    step: int | None = None
    time: dt.datetime | None = None
    is_patch: bool = False
    changes: list[Any] = attrs.Factory(list)
    to_bytes: Callable[[wire.Record], bytes] = wire.to_msgpack
    error: CheckpointError | None = None


# By checkpoint id, in commit order, so a parent comes before its children.
ScannedSession = dict[str, ScannedCheckpoint]


def summaries(entries: ScannedSession) -> list[CheckpointSummary]:
    infos: dict[str | None, CheckpointInfo] = {id: entry.info for id, entry in entries.items()}
    return [
        CheckpointSummary(each.info, infos.get(each.parent_id), each.step, each.time, str(each.error or "") or None)
        for each in entries.values()
    ]


async def scan_session(log: SessionLog, *, replay: bool = False) -> ScannedSession:
    """With `replay`, also applies every change, which finds a record that is intact but does not fit its parent."""
    index = await log.index()
    while True:
        entries = {info.checkpoint_id: ScannedCheckpoint(info) for info in index}
        await _read_all(log, entries, keep_changes=replay)
        await _follow_chains(log, entries, replay)
        if not any(entry.error for entry in entries.values()):
            return entries
        # What another process prunes meanwhile looks like damage.
        listed, index = index, await log.index()
        if set(listed) <= set(index):
            return entries


async def _read_all(log: SessionLog, entries: ScannedSession, keep_changes: bool) -> None:
    """Newest first, because a store hands over many ancestors in one call."""
    unread, count = dict(entries), 1
    while unread:
        await anyio.lowlevel.checkpoint()
        _, entry = unread.popitem()
        try:
            batch = await log.fetch(entry.info, count)
        except (CheckpointCorruptError, CheckpointNotFoundError) as error:
            missing = wire.damaged(log.name(entry.info.checkpoint_id), "it is listed, but its bytes are missing")
            entry.error, batch = missing if isinstance(error, CheckpointNotFoundError) else error, []
        used = size = 0
        for data in batch:
            _fill_in(log, entry, data, keep_changes)
            used, size = used + 1, size + len(data)
            if used == len(batch) or (parent := unread.pop(entry.parent_id or "", None)) is None:
                break
            entry = parent
        count = max(1, min(2 * used, _BATCH_RECORDS, used * _BATCH_BYTES // (size + 1)))


def _fill_in(log: SessionLog, entry: ScannedCheckpoint, data: bytes, keep_changes: bool) -> None:
    try:
        record = log.parse(entry.info.checkpoint_id, data)
    except UNREADABLE as error:
        entry.error = error
        return
    entry.parent_id, entry.step, entry.time = record["parent"], record["step"], time_of(record)
    entry.is_patch, entry.to_bytes = record["depth"] > 0, wire.writer_of(data)
    if keep_changes:
        entry.changes = record["changes"]


async def _follow_chains(log: SessionLog, entries: ScannedSession, replay: bool) -> None:
    dependants = Counter(entry.parent_id for entry in entries.values() if entry.is_patch)
    states: dict[str, dict[Slot, Tree]] = {}
    earlier: ScannedSession = {}
    previous: CheckpointInfo | None = None
    for id, entry in entries.items():
        parent = earlier.get(entry.parent_id or "")
        if entry.step is None:
            # Only the store still knows the parent, and it can be asked only for children.
            if previous is not None and entry.info in await log.index(previous):
                entry.parent_id = previous.checkpoint_id
        elif entry.is_patch and (problem := _problem_with(parent, entry.step)):
            entry.error = wire.damaged(log.name(id), f"it builds on checkpoint {entry.parent_id!r}, which {problem}")
        elif replay:
            trees: dict[Slot, Tree] = {}
            try:
                with well_formed(log.name(id)):
                    if entry.is_patch and (parent_id := entry.parent_id) is not None:
                        dependants[parent_id] -= 1
                        trees = copy.deepcopy(states[parent_id]) if dependants[parent_id] else states.pop(parent_id)
                    apply_changes(trees, entry.changes)
            except UNREADABLE as error:
                entry.error = error
            if dependants[id]:
                states[id] = trees
            await anyio.lowlevel.checkpoint()
        earlier[id], previous = entry, entry.info


def _problem_with(parent: ScannedCheckpoint | None, step: int) -> str | None:
    if parent is None:
        return "is missing"
    if parent.error is not None or parent.step is None:
        return "cannot be loaded"
    return None if can_follow(step, parent.step) else "is not the parent that it had"
