"""A session's `index` file: one line for each checkpoint, in commit order.

A line reads `<id> <parent or -> <next id> <crc32>`, padded with spaces to 128 bytes. Lines of one width can be read by
position, and never straddle a disk sector, so an append is whole or absent. An id is a rising number and a random
part, so lines are sorted by id. The next id tells a reader which file would exist if later lines had been lost.
"""

import os
import re
import secrets
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from agent_workflows._errors import CheckpointCorruptError
from agent_workflows.stores._disk import sync

ID_PATTERN = r"[0-9]{10}-[0-9a-f]{20}"
_WIDTH = 128
_LINE = re.compile(f"({ID_PATTERN}) ({ID_PATTERN}|-) ({ID_PATTERN}) ")


def id_after(checkpoint_id: str | None) -> str:
    number = 0 if checkpoint_id is None else int(checkpoint_id.partition("-")[0])
    return f"{number + 1:010}-{secrets.token_hex(10)}"


class Entry(NamedTuple):
    id: str
    parent: str | None
    next_id: str

    def line(self) -> bytes:
        fields = f"{self.id} {self.parent or '-'} {self.next_id}".encode()
        return (b"%s %08x" % (fields, zlib.crc32(fields))).ljust(_WIDTH - 1) + b"\n"


def damaged(path: Path, problem: str) -> CheckpointCorruptError:
    return CheckpointCorruptError(
        f"The checkpoint index {str(path)!r} {problem}. Restore its directory from a backup, "
        "or remove the directory to give up the session."
    )


def append_entry(path: Path, entry: Entry) -> None:
    """Add a line durably, or leave the file as it was."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            rest = entry.line()
            while rest:
                rest = rest[file.write(rest) :]
            sync(file.fileno())
        except OSError:
            file.truncate(size)
            raise


class Index:
    """Reads only the lines that it is asked for, and checks each."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._length, extra = divmod(file.seek(0, os.SEEK_END), _WIDTH)
        if extra:
            raise damaged(path, "is truncated or was edited")
        self.last = self[self._length - 1] if self._length else None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Entry:
        self._file.seek(position * _WIDTH)
        line = self._file.read(_WIDTH)
        if match := _LINE.match(line.decode("latin-1")):
            entry = Entry(match[1], None if match[2] == "-" else match[2], match[3])
            if entry.line() == line:
                return entry
        raise damaged(self._path, f"is damaged at line {position + 1}")

    def entries(self, start: int = 0) -> Iterator[Entry]:
        return (self[position] for position in range(start, self._length))

    def find(self, checkpoint_id: str) -> int | None:
        """Return the position of an id, which may be any text."""
        if self.last and self.last.id == checkpoint_id:
            return self._length - 1
        position = bisect_left(self, checkpoint_id, key=lambda entry: entry.id)
        return position if position < self._length and self[position].id == checkpoint_id else None
