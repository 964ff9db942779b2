"""Scenario time, which passes only when nothing else can happen. So no outcome depends on the machine's speed."""

import anyio
import anyio.lowlevel

_TURNS = 25


class Clock:
    def __init__(self):
        self.now = 0
        self.sleepers = {}

    async def sleep(self, ms):
        woken = anyio.Event()
        self.sleepers[woken] = self.now + ms
        try:
            await woken.wait()
        finally:
            self.sleepers.pop(woken, None)

    async def advance(self, ms, at_rest):
        """Return when `ms` have passed: all handlers sleep beyond that, or none sleeps and `await at_rest()`."""
        deadline = self.now + ms
        while True:
            await let_others_run()
            if self.sleepers:
                first = min(self.sleepers, key=self.sleepers.get)
                if self.sleepers[first] > deadline:
                    break
                self.now = self.sleepers.pop(first)
                first.set()
            elif await at_rest():
                break
            else:
                await anyio.sleep(0.001)
        self.now = deadline


async def let_others_run():
    for _ in range(_TURNS):
        await anyio.lowlevel.checkpoint()
