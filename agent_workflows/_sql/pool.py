"""Idle connections, kept for reuse.

psycopg_pool connects in the background, so its callers wait out a timeout and never learn why a connection failed.
Here the caller connects. The number of worker threads bounds the number of connections.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from agent_workflows._sql.connection import Connection

C = TypeVar("C", bound=Connection)


def _close_idle(idle: dict[int, list[C]]) -> None:
    for connection in idle.pop(os.getpid(), []):
        connection.close()


class Pool(Generic[C]):
    """A thread-safe stack of connections that are outside any transaction."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By process id: a forked child must neither use nor close its parent's connections.
        self._idle: dict[int, list[C]] = {}
        weakref.finalize(self, _close_idle, self._idle)

    @contextmanager
    def borrow(self, connect: Callable[[], C]) -> Iterator[C]:
        """Lend a connection. If the block raises, roll it back, or close it if that fails too."""
        with self._lock:
            stack = self._idle.setdefault(os.getpid(), [])
            idle = stack.pop() if stack else None
        connection = idle or connect()
        reusable = False
        try:
            yield connection
            reusable = True
        except Exception:
            reusable = connection.roll_back()
            raise
        finally:
            with self._lock:
                keep = reusable and self._idle.get(os.getpid()) is stack
                if keep:
                    stack.append(connection)
            if not keep:
                connection.close()

    def clear(self) -> None:
        """Close the idle connections now, and the borrowed ones when they come back."""
        with self._lock:
            stack = self._idle.pop(os.getpid(), [])
        for connection in stack:
            connection.close()
