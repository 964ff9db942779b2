"""Synced writes and locks between processes."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, shared: bool) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def sync_directory(path: Path) -> None:
        """Windows cannot open a directory to sync it."""

else:
    import fcntl

    def _try_lock(descriptor: int, shared: bool) -> None:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def sync_directory(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        # There fsync stops at the drive's cache. Not every file system offers the stronger call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def make_directory(path: Path) -> None:
    """Create a directory and its parents, so that they survive a power cut."""
    if not path.is_dir():
        if path.parent != path:
            make_directory(path.parent)
        path.mkdir(exist_ok=True)
        sync_directory(path.parent)


def write_synced(path: Path, data: bytes) -> None:
    """Write a whole file, or leave none."""
    try:
        with path.open("wb") as file:
            file.write(data)
            file.flush()
            sync(file.fileno())
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise


def write_atomically(path: Path, data: bytes, *, through: Path) -> None:
    write_synced(through, data)
    through.replace(path)
    sync_directory(path.parent)


@contextmanager
def locked(path: Path, *, shared: bool, timeout: float) -> Iterator[None]:
    """Hold a lock against other threads and processes. The system frees it if the process dies."""
    descriptor = os.open(path, os.O_CREAT | (os.O_RDONLY if shared else os.O_RDWR), 0o666)
    try:
        deadline = time.monotonic() + timeout
        while True:
            try:
                _try_lock(descriptor, shared)
                break
            except (BlockingIOError, PermissionError):
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"another process has held the lock {str(path)!r} for {timeout} s") from None
                time.sleep(0.002)
        try:
            yield
        finally:
            _unlock(descriptor)  # Closing is not enough if a forked child has a copy of the descriptor.
    finally:
        os.close(descriptor)
