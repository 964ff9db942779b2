"""Cuts short the wait of a loop that would look again anyway."""

import anyio


class Nudge:
    """One that is given while the loop is busy ends its next wait."""

    def __init__(self) -> None:
        self._given = anyio.Event()

    def give(self) -> None:
        self._given.set()

    async def wait(self, seconds: float) -> bool:
        """Whether it was given."""
        with anyio.move_on_after(seconds):
            await self._given.wait()
        if was_given := self._given.is_set():
            self._given = anyio.Event()
        return was_given
