"""One session's directory. The caller holds the session's lock.

The index alone says which checkpoints exist. A checkpoint's file has its final name, `<id>.json` or `<id>.bin`, only
while the index lists it; on the way in and on the way out it is `<id>.tmp`, where readers also look. So a kill at
any moment leaves a valid directory, and a listed checkpoint without a file, or a final name that is not listed,
can only be damage. The one exception is deleting on a full disk, where the files must go first to make room for the
shorter index: a kill just then leaves the checkpoints that were to go listed, as damaged, for the next prune.
"""

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_workflows._checkpoints.full_disk import is_full_disk
from agent_workflows._checkpoints.store import not_found
from agent_workflows._errors import CheckpointConflictError, CheckpointCorruptError
from agent_workflows.stores._disk import make_directory, sync_directory, write_atomically, write_synced
from agent_workflows.stores._file_index import ID_PATTERN, Entry, Index, append_entry, damaged, id_after

_FINAL = (".json", ".bin")
_STAGED = ".tmp"
_CHECKPOINT_FILE = re.compile(rf"{ID_PATTERN}\.(json|bin|tmp)")


def _suffix(value: bytes) -> str:
    return ".json" if value[:1] == b"{" else ".bin"


class SessionDirectory:
    def __init__(self, path: Path, session_id: str) -> None:
        self.path = path
        self._session_id = session_id
        self._index_path = path / "index"
        self._scratch = path / "scratch"

    def create(self, value: bytes, parent_id: str | None, *, only_child: bool) -> str:
        with self._index() as index:
            last = index.last
            if parent_id is not None:
                later = index.entries(self._position(index, parent_id) + 1)
                if only_child and any(entry.parent == parent_id for entry in later):
                    raise CheckpointConflictError(
                        f"Another run has already continued session {self._session_id!r} from checkpoint {parent_id!r}."
                    )
        if last is None:
            make_directory(self.path)
            self._index_path.touch()
        else:
            self._finish_interrupted_commit(last.id)
        new_id = last.next_id if last else id_after(None)
        staged = self.path / (new_id + _STAGED)
        write_synced(staged, value)
        sync_directory(self.path)
        append_entry(self._index_path, Entry(new_id, parent_id, id_after(new_id)))
        with suppress(OSError):  # It is committed, and can be read under either name.
            staged.replace(staged.with_suffix(_suffix(value)))
        return new_id

    def ids(self, parent_id: str | None) -> list[str]:
        with self._index() as index:
            return [entry.id for entry in index.entries() if parent_id is None or entry.parent == parent_id]

    def latest(self) -> str | None:
        with self._index() as index:
            return index.last.id if index.last else None

    def ancestry(self, checkpoint_id: str, count: int) -> list[bytes]:
        with self._index() as index:
            entry = index[self._position(index, checkpoint_id)]
            values = [self._required_file(entry.id).read_bytes()]
            while len(values) < count and entry.parent and (position := index.find(entry.parent)) is not None:
                entry = index[position]
                if (file := self._file(entry.id)) is None:
                    break  # The caller may not need it, and gets the error by asking for it.
                values.append(file.read_bytes())
            return values

    def replace(self, checkpoint_id: str, value: bytes) -> None:
        with self._index() as index:
            self._position(index, checkpoint_id)
        final = self.path / (checkpoint_id + _suffix(value))
        # Overwrite under the old name first, so that there are never two files for one checkpoint.
        current = self._file(checkpoint_id) or final
        write_atomically(current, value, through=self._scratch)
        if current != final:
            current.replace(final)

    def delete(self, checkpoint_ids: Collection[str]) -> None:
        if not self.path.is_dir():
            return
        with self._index() as index:
            entries = list(index.entries())
        kept = [entry for entry in entries if entry.id not in checkpoint_ids]
        if len(kept) < len(entries):
            for entry in entries:
                if entry.id in checkpoint_ids and (file := self._file(entry.id)):
                    file.replace(file.with_suffix(_STAGED))
            sync_directory(self.path)
            if kept:
                kept[-1] = kept[-1]._replace(next_id=entries[-1].next_id)  # Never an id that has been used.
                self._shorten_index(kept)
        if not kept:
            self._index_path.unlink(missing_ok=True)
            sync_directory(self.path)
        self._sweep({entry.id for entry in kept})

    def _shorten_index(self, kept: list[Entry]) -> None:
        lines = b"".join(entry.line() for entry in kept)
        try:
            write_atomically(self._index_path, lines, through=self._scratch)
        except OSError as error:
            if not is_full_disk(error):
                raise
            self._sweep({entry.id for entry in kept})
            write_atomically(self._index_path, lines, through=self._scratch)

    def _sweep(self, listed: Collection[str]) -> None:
        for file in self._checkpoint_files():
            if file.suffix == _STAGED and file.stem not in listed:
                file.unlink()
        self._scratch.unlink(missing_ok=True)
        if not listed:
            with suppress(OSError):  # Somebody may have put a file of their own here.
                self.path.rmdir()

    def _finish_interrupted_commit(self, checkpoint_id: str) -> None:
        staged = self.path / (checkpoint_id + _STAGED)
        if staged.exists():
            staged.replace(staged.with_suffix(_suffix(staged.read_bytes())))

    @contextmanager
    def _index(self) -> Iterator[Index]:
        with self._index_path.open("rb") if self._index_path.exists() else io.BytesIO() as file:
            index = Index(self._index_path, file)
            if index.last:
                candidates = [self.path / (index.last.next_id + suffix) for suffix in _FINAL]
            else:
                candidates = sorted(self._checkpoint_files(), reverse=True)
            for candidate in candidates:
                if candidate.suffix in _FINAL and candidate.exists():
                    raise damaged(self._index_path, f"has lost the line for checkpoint {candidate.stem!r}")
            yield index

    def _checkpoint_files(self) -> list[Path]:
        try:
            return [file for file in self.path.iterdir() if _CHECKPOINT_FILE.fullmatch(file.name)]
        except FileNotFoundError:
            return []

    def _position(self, index: Index, checkpoint_id: str) -> int:
        # An id becomes part of a path only after it has been found here.
        position = index.find(checkpoint_id)
        if position is None:
            raise not_found(self._session_id, checkpoint_id)
        return position

    def _file(self, checkpoint_id: str) -> Path | None:
        names = (self.path / (checkpoint_id + suffix) for suffix in (*_FINAL, _STAGED))
        return next((name for name in names if name.exists()), None)

    def _required_file(self, checkpoint_id: str) -> Path:
        file = self._file(checkpoint_id)
        if file is None:
            raise CheckpointCorruptError(
                f"The file of checkpoint {checkpoint_id!r} of session {self._session_id!r} is missing from "
                f"{str(self.path)!r}. Restore it from a backup, or choose an earlier checkpoint."
            )
        return file
