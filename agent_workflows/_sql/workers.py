"""Blocking calls in worker threads, under a limit that the application's own threads do not count against."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

T = TypeVar("T")

# A limiter belongs to one event loop, and a store may outlive a loop or serve several.
_limiters: RunVar["WeakKeyDictionary[Workers, anyio.CapacityLimiter]"] = RunVar("agent_workflows.limiters")


async def despite_cancellation(wait: Callable[[], Awaitable[object]]) -> None:
    """For a task that is already being cancelled. Call it in a loop: asyncio's own `Task.cancel()` ends it early."""
    with suppress(anyio.get_cancelled_exc_class()), anyio.CancelScope(shield=True):
        await wait()


class Workers:
    """Runs at most `count` calls at once for each event loop."""

    def __init__(self, count: int) -> None:
        self._count = count

    async def run(self, function: Callable[[], T]) -> T:
        """Call `function` in a thread. If this is cancelled, the call has either finished or will never start."""
        progress: Future[None] = Future()

        def call() -> T:
            if not progress.set_running_or_notify_cancel():
                raise RuntimeError("The call was cancelled before it started.")
            try:
                return function()
            finally:
                progress.set_result(None)

        try:
            return await anyio.to_thread.run_sync(call, limiter=self._limiter())
        except anyio.get_cancelled_exc_class():
            # asyncio's own Task.cancel() goes through the shield that anyio puts around a thread.
            while not progress.cancel() and not progress.done():
                await despite_cancellation(
                    lambda: anyio.to_thread.run_sync(wait, [progress], limiter=anyio.CapacityLimiter(1))
                )
            raise

    def _limiter(self) -> anyio.CapacityLimiter:
        try:
            limiters = _limiters.get()
        except LookupError:
            limiters = WeakKeyDictionary()
            _limiters.set(limiters)
        if self not in limiters:
            limiters[self] = anyio.CapacityLimiter(self._count)
        return limiters[self]
