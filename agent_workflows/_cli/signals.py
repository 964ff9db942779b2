"""Stops work in good order on SIGINT and SIGTERM."""

import contextlib
import signal
from collections.abc import AsyncIterator

import anyio

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.asynccontextmanager
async def until_signal() -> AsyncIterator[list[int]]:
    """The first signal cancels the block, and is put in the list. A second ends the process at once.

    The loop's own signal handling would miss both while a handler blocks it, and does not exist on Windows.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)

    async def cancel_when_noted(scope: anyio.CancelScope) -> None:
        while not received:
            await anyio.sleep(0.05)
        scope.cancel()

    before = {each: signal.signal(each, note) for each in _SIGNALS}
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_when_noted, group.cancel_scope)
            yield received
            group.cancel_scope.cancel()
    finally:
        if not received:
            for each, handler in before.items():
                signal.signal(each, handler)
