"""Calls that wait at the same time go to a worker thread together.

No task runs in the background. A caller that finds a thread free takes all waiting calls there, and on its return
wakes their callers and the first of those that have come since.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.lowlevel
from anyio.lowlevel import RunVar

from agent_workflows._sql.connection import Connection
from agent_workflows._sql.workers import Workers, despite_cancellation

T = TypeVar("T")

# Each write is a subtransaction, and PostgreSQL slows down for everybody past 64 of those.
_MAX_BATCH = 60


class Call(Generic[T]):
    """A transaction's function. If its batch leaves it without an `outcome`, it still has to be run, alone."""

    __slots__ = ("function", "idempotent", "in_doubt", "is_back", "outcome", "woken")

    def __init__(self, function: Callable[[Connection], T], *, idempotent: bool) -> None:
        self.function = function
        self.idempotent = idempotent
        # A commit that held it may or may not have taken effect.
        self.in_doubt = False
        self.outcome: tuple[T] | BaseException | None = None
        self.is_back = False
        self.woken: anyio.Event | None = None

    def wake(self) -> None:
        if self.woken is not None:
            self.woken.set()

    async def wait(self) -> None:
        self.woken = anyio.Event()
        await self.woken.wait()


class Part(Call[Any]):
    """One item of a call whose function takes many, and gives a result for each."""

    __slots__ = ("item", "result")

    def __init__(self, function: Callable[..., Any], item: object) -> None:
        super().__init__(function, idempotent=True)
        self.item = item
        self.result: object = None

    @staticmethod
    def merge(parts: "list[Part]") -> Call[Any]:
        function: Callable[..., Any] = parts[0].function
        return Call(lambda connection: function(connection, [part.item for part in parts]), idempotent=True)


class _Queue:
    def __init__(self) -> None:
        self.waiting: dict[Call[Any], None] = {}
        self.busy_threads = 0
        # Whether a leader is about to take the waiting calls.
        self.is_gathering = False


# Events belong to one event loop, and a store may outlive a loop or serve several.
_queues: RunVar["WeakKeyDictionary[Batches, _Queue]"] = RunVar("agent_workflows.batches")


class Batches:
    """Runs at most `threads` batches at once for each event loop."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._workers = Workers(threads)

    async def submit(self, call: Call[Any], run: Callable[[list[Call[Any]]], None]) -> None:
        """Return when `run` has had the call. If this is cancelled, it has either had it or never will."""
        queue = self._queue()
        queue.waiting[call] = None
        try:
            while not call.is_back:
                if call in queue.waiting and self._needs_leader(queue):
                    await self._lead(queue, run)
                else:
                    await call.wait()
        finally:
            while not call.is_back and call not in queue.waiting:
                await despite_cancellation(call.wait)
            queue.waiting.pop(call, None)
            if queue.waiting and self._needs_leader(queue):
                next(iter(queue.waiting)).wake()

    def _needs_leader(self, queue: _Queue) -> bool:
        return queue.busy_threads < self._threads and not queue.is_gathering

    async def _lead(self, queue: _Queue, run: Callable[[list[Call[Any]]], None]) -> None:
        batch: list[Call[Any]] = []
        has_started = False

        def start() -> None:
            nonlocal has_started
            has_started = True
            run(batch)

        queue.busy_threads += 1
        try:
            batch += await self._gather(queue)
            await self._workers.run(start)
        finally:
            queue.busy_threads -= 1
            if not has_started:
                queue.waiting = dict.fromkeys(batch) | queue.waiting
            for call in batch:
                call.is_back = has_started
                call.wake()

    async def _gather(self, queue: _Queue) -> list[Call[Any]]:
        """Lets the tasks that are ready make their calls first, or the first of them would go alone."""
        queue.is_gathering = True
        try:
            await anyio.lowlevel.checkpoint()
        finally:
            queue.is_gathering = False
        batch = list(islice(queue.waiting, _MAX_BATCH))
        for call in batch:
            del queue.waiting[call]
        if queue.waiting and self._needs_leader(queue):
            next(iter(queue.waiting)).wake()
        return batch

    def _queue(self) -> _Queue:
        try:
            queues = _queues.get()
        except LookupError:
            queues = WeakKeyDictionary()
            _queues.set(queues)
        if self not in queues:
            queues[self] = _Queue()
        return queues[self]
