"""Deletes checkpoints without harming those that stay.

A kept record is made whole before its ancestors go, and nothing else is rewritten, so a kill between any two calls to
the store leaves every listed checkpoint loadable. A live run is safe because the end of every branch stays, and a
record that is added anywhere else is whole.
"""

import contextlib
import datetime as dt

from agent_workflows._checkpoints import limits
from agent_workflows._checkpoints.full_disk import is_full_disk
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.session_scan import ScannedCheckpoint, ScannedSession
from agent_workflows._checkpoints.store import CheckpointStore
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

    def kept(self, entries: ScannedSession) -> set[str]:
        """A clock may have gone back, so all that was committed after a young checkpoint counts as young."""
        ids = list(entries)
        cut = max(0, len(ids) - max(1, self._keep_last))
        young = next((position for position, id in enumerate(ids[:cut]) if self._is_young(entries[id])), cut)
        return set(ids[young:]) | (entries.keys() - {entry.parent_id for entry in entries.values()})

    def _is_young(self, entry: ScannedCheckpoint) -> bool:
        return self._age is not None and entry.time is not None and self._now - entry.time < self._age


async def prune(log: SessionLog, entries: ScannedSession, kept: set[str], *, dry_run: bool) -> list[CheckpointInfo]:
    for id, entry in entries.items():
        if id in kept and entry.error is not None:
            raise type(entry.error)(f"{entry.error} Pruning would have to keep it, so nothing was deleted.")
    deleted: set[str] = set()

    async def delete_all_but(needed: set[str]) -> None:
        doomed = [entry.info for id, entry in entries.items() if id not in needed and id not in deleted]
        if not dry_run:
            await _delete(log, doomed[::-1])  # A store may delete one at a time, and no record may outlive its parent.
        deleted.update(info.checkpoint_id for info in doomed)

    # First what can go without a rewrite, which on a full disk makes the room for one.
    await delete_all_but(_with_what_they_build_on(kept, entries))
    if type(log.store).replace_checkpoint is not CheckpointStore.replace_checkpoint:
        for id, entry in reversed(entries.items()):
            if id in kept and entry.is_patch and entry.parent_id not in kept:
                try:
                    entry.is_patch = not (dry_run or await _make_whole(log, entry))
                except CheckpointStoreError as error:
                    if not (deleted and is_full_disk(error)):
                        raise
                if entry.is_patch and entry.parent_id is not None:
                    kept.add(entry.parent_id)
        await delete_all_but(kept)
    return [entry.info for id, entry in entries.items() if id in deleted]


def _with_what_they_build_on(ids: set[str], entries: ScannedSession) -> set[str]:
    needed = set(ids)
    for id, entry in reversed(entries.items()):
        if id in needed and entry.is_patch and entry.parent_id is not None:
            needed.add(entry.parent_id)
    return needed


async def _delete(log: SessionLog, doomed: list[CheckpointInfo]) -> None:
    """A database logs what it deletes, so on a full disk a few at a time may fit where all do not."""
    batch_size = len(doomed)
    while doomed:
        try:
            await log.delete(doomed[:batch_size])
            doomed = doomed[batch_size:]
        except CheckpointStoreError as error:
            if batch_size == 1 or not is_full_disk(error):
                raise
            batch_size //= 2


async def _make_whole(log: SessionLog, entry: ScannedCheckpoint) -> bool:
    try:
        whole = entry.to_bytes((await log.read(entry.info)).as_whole())
        return len(whole) <= limits.MAX_BYTES and await log.replace(entry.info, whole)
    except CheckpointNotFoundError:  # another prune has deleted it
        return True


async def _check_owner(log: SessionLog, info: CheckpointInfo) -> None:
    """Bytes that are missing or damaged have no stamp to check."""
    try:
        [data] = await log.fetch(info, 1)
    except (CheckpointNotFoundError, CheckpointCorruptError):
        return
    with contextlib.suppress(CheckpointCorruptError):
        log.parse(info.checkpoint_id, data)


async def delete_all(log: SessionLog) -> list[CheckpointInfo]:
    deleted: list[CheckpointInfo] = []
    while index := await log.index():  # A live run may add to the session until its head is gone.
        if set(index) & set(deleted):
            raise CheckpointStoreError(f"The store still lists what it deleted from session {log.session_id!r}.")
        await _check_owner(log, index[-1])
        # Oldest first, so that a kill half way never leaves an earlier checkpoint as the head, to be run again.
        await _delete(log, index)
        deleted += index
    return deleted
