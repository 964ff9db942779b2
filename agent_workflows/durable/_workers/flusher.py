"""Has the events of slow handlers stored while they run. A quick handler's wait for the write that ends it."""

from collections.abc import Callable

import anyio

from agent_workflows._execution.event_queue import Signal

# A handler that finishes within this many seconds costs no write of its own.
_LINGER = 0.005


class Flusher:
    """One for all of a worker's sessions, since most never need it."""

    def __init__(self) -> None:
        self._new: set[Callable[[], None]] = set()
        self._lingering: set[Callable[[], None]] = set()
        self._news = Signal()

    def call_soon(self, flush: Callable[[], None]) -> None:
        self._new.add(flush)
        self._news.notify()

    def never_mind(self, flush: Callable[[], None]) -> None:
        self._new.discard(flush)
        self._lingering.discard(flush)

    async def run(self) -> None:
        while True:
            if not self._new:
                await self._news.wait()
            self._lingering, self._new = self._new, set()
            await anyio.sleep(_LINGER)
            while self._lingering:
                self._lingering.pop()()
