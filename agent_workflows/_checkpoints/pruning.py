"""Deletes checkpoints without harming those that stay.

A kept record is made whole before its ancestors go, and nothing else is rewritten, so a kill between any two calls to
the store leaves every listed checkpoint loadable. A live run is safe because the end of every branch stays, and a
record that is added anywhere else is whole.
"""

import contextlib
import datetime as dt

from agent_workflows._checkpoints import limits
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._checkpoints.survey import Entry, Survey
from agent_workflows._errors import (
    CheckpointCorruptError,
    CheckpointNotFoundError,
    CheckpointStoreError,
    ConfigurationError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo


class Policy:
    def __init__(self, keep_last: int | None, older_than: dt.timedelta | dt.datetime | None) -> None:
        if keep_last is None and older_than is None:
            raise ConfigurationError("prune needs keep_last, older_than or both. To delete all, use delete_session.")
        if keep_last is not None and (type(keep_last) is not int or keep_last < 0):
            raise ConfigurationError(f"keep_last must be a whole number, 0 or more, not {keep_last!r}.")
        self._keep_last = keep_last or 0
        self._now = dt.datetime.now(dt.UTC)
        if isinstance(older_than, dt.datetime) and older_than.utcoffset() is not None:
            self._age: dt.timedelta | None = self._now - older_than
        elif older_than is None or (isinstance(older_than, dt.timedelta) and older_than >= dt.timedelta()):
            self._age = older_than
        else:
            raise ConfigurationError(
                f"older_than must be a timedelta of zero or more, or a datetime with a time zone, not {older_than!r}."
            )

    def kept(self, entries: Survey) -> set[str]:
        """A clock may have gone back, so all that was committed after a young checkpoint counts as young."""
        ids = list(entries)
        cut = max(0, len(ids) - max(1, self._keep_last))
        young = next((place for place, id in enumerate(ids[:cut]) if self._is_young(entries[id])), cut)
        return set(ids[young:]) | (entries.keys() - {entry.parent_id for entry in entries.values()})

    def _is_young(self, entry: Entry) -> bool:
        return self._age is not None and entry.time is not None and self._now - entry.time < self._age


async def prune(log: SessionLog, entries: Survey, kept: set[str], *, dry_run: bool) -> list[CheckpointInfo]:
    for id, entry in entries.items():
        if id in kept and entry.error is not None:
            raise type(entry.error)(f"{entry.error} Pruning would have to keep it, so nothing was deleted.")
    can_replace = type(log.store).replace_checkpoint is not CheckpointStore.replace_checkpoint
    for id, entry in reversed(entries.items()):
        if id in kept and entry.is_patch and entry.parent_id is not None and entry.parent_id not in kept:
            freed = can_replace and (dry_run or await _make_whole(log, entry))
            if not freed:
                kept.add(entry.parent_id)
    doomed = [entry.info for id, entry in entries.items() if id not in kept]
    if doomed and not dry_run:
        await log.delete(doomed[::-1])  # A store may delete one at a time, and no record may outlive its parent.
    return doomed


async def _make_whole(log: SessionLog, entry: Entry) -> bool:
    try:
        whole = entry.to_bytes((await log.read(entry.info)).as_whole())
        return len(whole) <= limits.MAX_BYTES and await log.replace(entry.info, whole)
    except CheckpointNotFoundError:  # another prune has deleted it
        return True


async def delete_all(log: SessionLog) -> list[CheckpointInfo]:
    deleted: list[CheckpointInfo] = []
    while index := await log.index():  # A live run may add to the session until its head is gone.
        if set(index) & set(deleted):
            raise CheckpointStoreError(f"The store still lists what it deleted from session {log.session_id!r}.")
        with contextlib.suppress(CheckpointCorruptError):
            await log.read_record(index[-1])  # for the owner's stamp
        # Oldest first, so that a kill half way never leaves an earlier checkpoint as the head, to be run again.
        await log.delete(index)
        deleted += index
    return deleted
