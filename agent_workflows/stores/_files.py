"""The store that keeps each checkpoint in a file.

agent-workflows-layout      the layout's version
locks/<xx>                  shared by sessions and never removed, so that removing a session cannot split a lock
<name>-<digest>/index       one session's checkpoints, in commit order
<name>-<digest>/<id>.json   one checkpoint; <id>.bin if it is not JSON
"""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from agent_workflows._checkpoints.full_disk import is_full_disk
from agent_workflows._checkpoints.store import CheckpointStore
from agent_workflows._errors import CheckpointStoreError, CheckpointVersionError, ConfigurationError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._sql.paths import absolute_path
from agent_workflows._sql.workers import Workers
from agent_workflows.stores._disk import locked, make_directory, write_atomically
from agent_workflows.stores._file_session import SessionDirectory

T = TypeVar("T")

_LAYOUT = 1


class FileSystemCheckpointStore(CheckpointStore):
    """Keeps each checkpoint in a file of its own under `directory`, which several processes can share.

    The directory is created on `async with` or on first use. Writes are atomic and synced. With
    `CheckpointManager.create_json` the files are JSON that a person can read. A call waits up to `lock_timeout`
    seconds for another writer.

    Raises `ConfigurationError` for a bad option. Calls raise `CheckpointStoreError` for a full disk, a lock that is
    not released or a path that cannot be used, `CheckpointCorruptError` for a missing file or a damaged index, and
    `CheckpointVersionError` for a newer release's directory.
    """

    def __init__(self, directory: str | os.PathLike[str], *, lock_timeout: float = 30) -> None:
        if not 0 <= lock_timeout <= 86_400:
            raise ConfigurationError(f"lock_timeout must be from 0 to 86,400 seconds, not {lock_timeout!r}.")
        self._root = absolute_path(directory)
        self._where = f"checkpoint directory {str(self._root)!r}"
        self._lock_timeout = lock_timeout
        self._is_open = False
        self._readers = Workers(4)
        self._writers = Workers(8)

    async def create_checkpoint(
        self, session_id: str, value: bytes, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        parent_id = None if parent is None else parent.checkpoint_id
        new_id = await self._write(session_id, lambda session: session.create(value, parent_id, only_child=False))
        return CheckpointInfo(session_id, new_id)

    async def append_checkpoint(self, session_id: str, value: bytes, parent: CheckpointInfo) -> CheckpointInfo:
        parent_id = parent.checkpoint_id
        new_id = await self._write(session_id, lambda session: session.create(value, parent_id, only_child=True))
        return CheckpointInfo(session_id, new_id)

    async def retrieve_checkpoint(self, session_id: str, key: CheckpointInfo) -> bytes:
        return await self._read(session_id, lambda session: session.ancestry(key.checkpoint_id, 1)[0])

    async def retrieve_index(
        self, session_id: str, with_parent: CheckpointInfo | None = None
    ) -> Sequence[CheckpointInfo]:
        parent_id = None if with_parent is None else with_parent.checkpoint_id
        ids = await self._read(session_id, lambda session: session.ids(parent_id))
        return [CheckpointInfo(session_id, checkpoint_id) for checkpoint_id in ids]

    async def retrieve_latest(self, session_id: str) -> CheckpointInfo | None:
        checkpoint_id = await self._read(session_id, SessionDirectory.latest)
        return None if checkpoint_id is None else CheckpointInfo(session_id, checkpoint_id)

    async def retrieve_ancestry(self, session_id: str, key: CheckpointInfo, count: int) -> Sequence[bytes]:
        return await self._read(session_id, lambda session: session.ancestry(key.checkpoint_id, count))

    async def delete_checkpoints(self, session_id: str, keys: Sequence[CheckpointInfo]) -> None:
        ids = {key.checkpoint_id for key in keys}
        await self._write(session_id, lambda session: session.delete(ids))

    async def replace_checkpoint(self, session_id: str, key: CheckpointInfo, value: bytes) -> bool:
        await self._write(session_id, lambda session: session.replace(key.checkpoint_id, value))
        return True

    async def aclose(self) -> None:
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self._readers.run(self._open)
        return self

    async def _read(self, session_id: str, action: Callable[[SessionDirectory], T]) -> T:
        return await self._readers.run(lambda: self._under_lock(session_id, action, shared=True))

    async def _write(self, session_id: str, action: Callable[[SessionDirectory], T]) -> T:
        return await self._writers.run(lambda: self._under_lock(session_id, action, shared=False))

    def _under_lock(self, session_id: str, action: Callable[[SessionDirectory], T], *, shared: bool) -> T:
        self._open()
        # The digest tells sessions apart, even where names ignore case. The name is only for people.
        digest = hashlib.sha256(session_id.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        name = re.sub(r"[^A-Za-z0-9]+", "_", session_id[:40])
        session = SessionDirectory(self._root / f"{name}-{digest}", session_id)
        lock = self._root / "locks" / digest[:2]
        with self._store_errors(), locked(lock, shared=shared, timeout=self._lock_timeout):
            return action(session)

    def _open(self) -> None:
        if self._is_open:
            return
        if "\0" in str(self._root):
            raise CheckpointStoreError(f"The {self._where} has a NUL character in its path. Choose another path.")
        marker = self._root / "agent-workflows-layout"
        with self._store_errors():
            make_directory(self._root)
            if not marker.exists():
                write_atomically(marker, b"%d\n" % _LAYOUT, through=marker.with_suffix(f".{secrets.token_hex(8)}"))
            self._check_layout(marker)
            make_directory(self._root / "locks")
        self._is_open = True

    def _check_layout(self, marker: Path) -> None:
        with marker.open("rb") as file:
            text = file.read(20).strip()
        version = int(text) if text.isdigit() else 0
        if version > _LAYOUT:
            raise CheckpointVersionError(
                f"The {self._where} has layout version {version}, and this release reads up to {_LAYOUT}. "
                "Upgrade agent-workflows-anyio."
            )
        if version != _LAYOUT:
            raise CheckpointStoreError(
                f"The {self._where} has a file {marker.name!r} that holds no layout version. "
                "Restore the file, or choose another directory."
            )

    @contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            if isinstance(error, TimeoutError):
                advice = "Try again, or raise lock_timeout."
            elif is_full_disk(error):
                advice = "Free some disk space and try again."
            else:
                advice = "Check that the path names a directory that you can write to."
            raise CheckpointStoreError(f"The {self._where} failed: {error}. {advice}") from error


FileSystemJsonCheckpointStore = FileSystemCheckpointStore
