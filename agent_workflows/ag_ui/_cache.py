"""Folds that this worker has already made, so that a long thread is read once and not on every request.

Each is a function of the log alone. Losing one costs time, and changes no answer.
"""

from collections import OrderedDict

from agent_workflows.ag_ui._thread import Thread
from agent_workflows.durable import SessionInfo

MAX_THREADS = 1000
MAX_SIZE = 32_000_000


class ThreadCache:
    def __init__(self) -> None:
        self._threads: OrderedDict[object, Thread] = OrderedDict()
        self._size = 0

    def get(self, session: SessionInfo) -> Thread:
        """The caller's own copy, which is not ahead of `session`."""
        thread = self._threads.get(_key(session))
        if thread is not None and thread.cursor <= session.last_sequence_number:
            return thread.copy()
        return Thread(prefix_of(session), session.first_sequence_number)

    def put(self, session: SessionInfo, thread: Thread) -> None:
        key = _key(session)
        if (kept := self._threads.pop(key, None)) is not None:
            self._size -= _size_of(kept)
        self._threads[key] = kept = thread.copy() if kept is None or kept.cursor < thread.cursor else kept
        self._size += _size_of(kept)
        while len(self._threads) > MAX_THREADS or self._size > MAX_SIZE:
            self._size -= _size_of(self._threads.popitem(last=False)[1])


def prefix_of(session: SessionInfo) -> str:
    return f"{round(session.created_at.timestamp() * 1000):x}"


def _key(session: SessionInfo) -> object:
    return session.owner, session.session_id, session.created_at, session.first_sequence_number


def _size_of(thread: Thread) -> int:
    return thread.transcript.size + thread.recorded_size
