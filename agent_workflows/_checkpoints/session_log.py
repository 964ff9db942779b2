"""One owner's one session in a store. All reading and writing passes through here, and so does the owner check."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.store import CheckpointStore, not_found
from agent_workflows._errors import (
    CheckpointConflictError,
    CheckpointNotFoundError,
    CheckpointStoreError,
    ConfigurationError,
    WorkflowError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.ids import check_id

if TYPE_CHECKING:
    from agent_workflows._checkpoints.history import Stored


def store_key(owner: str | None, session_id: str) -> str:
    """The session as a store knows it. Quoting hides every `@`, so no two owners and ids give the same key."""
    from urllib.parse import quote

    session = quote(session_id, safe="", errors="surrogatepass")
    return session if owner is None else f"{quote(owner, safe='', errors='surrogatepass')}@{session}"


def check_info(checkpoint: object) -> CheckpointInfo:
    if not isinstance(checkpoint, CheckpointInfo):
        raise ConfigurationError(f"A checkpoint is named by a CheckpointInfo, not by {checkpoint!r}.")
    return checkpoint


def can_follow(step: int, parent_step: int) -> bool:
    """A checkpoint ends the step after its parent's, or only adds answers to it."""
    return step - parent_step in (0, 1)


class SessionLog:
    def __init__(self, store: CheckpointStore, owner: str | None, session_id: str) -> None:
        self.store = store
        self.owner = owner
        self.session_id = check_id(session_id, "A session id")
        self.key = store_key(owner, session_id)

    def name(self, checkpoint_id: str) -> str:
        return f"Checkpoint {checkpoint_id!r} of session {self.session_id!r}"

    def inward(self, info: CheckpointInfo) -> CheckpointInfo:
        if check_info(info).session_id != self.session_id:
            raise not_found(self.session_id, info.checkpoint_id)
        return info if self.key == self.session_id else CheckpointInfo(self.key, info.checkpoint_id)

    def outward(self, info: CheckpointInfo) -> CheckpointInfo:
        return info if info.session_id == self.session_id else CheckpointInfo(self.session_id, info.checkpoint_id)

    @contextlib.contextmanager
    def store_errors(self, doing: str, about: CheckpointInfo | None = None) -> Iterator[None]:
        """Whatever a store raises comes out as a checkpoint error, which never shows the store's key."""
        try:
            yield
        except Exception as error:
            raise self._translate(error, doing, about) from error

    def _translate(self, error: Exception, doing: str, about: CheckpointInfo | None) -> Exception:
        if about is not None and isinstance(error, KeyError | FileNotFoundError | CheckpointNotFoundError):
            return not_found(self.session_id, about.checkpoint_id)
        if isinstance(error, WorkflowError):
            return type(error)(*error.args)
        return CheckpointStoreError(f"The store could not {doing} session {self.session_id!r}: {error!r}")

    async def index(self, with_parent: CheckpointInfo | None = None) -> list[CheckpointInfo]:
        parent = None if with_parent is None else self.inward(with_parent)
        with self.store_errors("list"):
            found = await self.store.retrieve_index(self.key, parent)
        return list(found) if self.key == self.session_id else [self.outward(info) for info in found]

    async def latest(self) -> CheckpointInfo | None:
        with self.store_errors("list"):
            found = await self.store.retrieve_latest(self.key)
        return found and self.outward(found)

    async def write(self, value: bytes, parent: CheckpointInfo | None, fork: bool) -> CheckpointInfo:
        """Unless `fork`, raises `CheckpointConflictError` if another run has gone on from `parent`."""
        try:
            if parent is None:
                made = await self.store.create_checkpoint(self.key, value, None)
            elif fork:
                made = await self._fork(value, parent)
            else:
                made = await self.store.append_checkpoint(self.key, value, self.inward(parent))
        except Exception as error:
            if parent and not fork and isinstance(error, CheckpointConflictError | CheckpointNotFoundError):
                raise CheckpointConflictError(
                    f"{self.name(parent.checkpoint_id)} is no longer the end of its branch: another run has gone on "
                    "from it, or the session was deleted. Attach again, or resume it to start a branch."
                ) from None
            about = parent if isinstance(error, CheckpointNotFoundError) else None
            raise self._translate(error, "save a checkpoint of", about) from error
        return self.outward(made)

    async def _fork(self, value: bytes, parent: CheckpointInfo) -> CheckpointInfo:
        """A prune may be about to delete any checkpoint that has a child, so only a first child builds on it."""
        with contextlib.suppress(CheckpointConflictError):
            return await self.store.append_checkpoint(self.key, value, self.inward(parent))
        if (record := wire.read(value, "The new checkpoint"))["depth"]:
            stored = await self.read(parent)
            from agent_workflows._checkpoints.history import Stored

            value = wire.writer_of(value)(Stored(stored.name, [record, stored.as_whole()], 0).as_whole())
        return await self.store.create_checkpoint(self.key, value, self.inward(parent))

    async def replace(self, info: CheckpointInfo, value: bytes) -> bool:
        with self.store_errors("rewrite a checkpoint of", info):
            return await self.store.replace_checkpoint(self.key, self.inward(info), value)

    async def delete(self, checkpoints: Sequence[CheckpointInfo]) -> None:
        with self.store_errors("delete from"):
            await self.store.delete_checkpoints(self.key, [self.inward(info) for info in checkpoints])

    async def read_record(self, info: CheckpointInfo) -> wire.Record:
        """One record, checked but without its ancestors."""
        return self.parse(info.checkpoint_id, (await self.fetch(info, 1))[0])

    async def read(self, info: CheckpointInfo) -> Stored:
        name = self.name(check_info(info).checkpoint_id)
        try:
            return await self._read_chain(info, name)
        except _BrokenChainError:
            pass
        try:  # Pruning may have made the record whole, and deleted its ancestors, between two reads.
            return await self._read_chain(info, name)
        except _BrokenChainError as error:
            raise wire.damaged(name, f"it builds on checkpoint {error.args[0]!r}, which is missing") from None

    async def _read_chain(self, info: CheckpointInfo, name: str) -> Stored:
        from agent_workflows._checkpoints.history import Stored

        chain: list[wire.Record] = []
        size, wanted, seen = 0, 1, set()
        while True:
            try:
                batch = await self.fetch(info, wanted)
            except CheckpointNotFoundError:
                if chain:
                    raise _BrokenChainError(info.checkpoint_id) from None
                raise
            for data in batch:
                record = self.parse(info.checkpoint_id, data)
                if chain and (info in seen or not can_follow(chain[-1]["step"], record["step"])):
                    raise wire.damaged(name, f"checkpoint {info.checkpoint_id!r} is not the parent that it had")
                seen.add(info)
                chain.append(record)
                size += len(data)
                if (wanted := record["depth"]) == 0:
                    return Stored(name, chain, size)
                info = CheckpointInfo(self.session_id, record["parent"])

    async def fetch(self, info: CheckpointInfo, count: int) -> Sequence[bytes]:
        key = self.inward(info)
        with self.store_errors("read", info):
            if count == 1:
                return [await self.store.retrieve_checkpoint(self.key, key)]
            return await self.store.retrieve_ancestry(self.key, key, count)

    def parse(self, checkpoint_id: str, data: bytes) -> wire.Record:
        if data is None:
            raise not_found(self.session_id, checkpoint_id)
        record = wire.read(bytes(data), self.name(checkpoint_id))
        # The stamp guards against a store that mixes sessions up, and against copied files.
        if record["owner"] != self.owner or record["session"] != self.session_id:
            raise not_found(self.session_id, checkpoint_id)
        return record


class _BrokenChainError(Exception):
    pass
