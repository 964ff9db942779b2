"""A clock that a test moves."""

import datetime as dt

import anyio.lowlevel

from agent_workflows._times import Clock, Duration, Sleeper, check_duration, check_moment, to_microseconds


class ManualClock(Clock):
    """Stands still at `start`, or at the time it was made, until it is advanced.

    Timers, deadlines and `context.now()` follow it. Leases, handler timeouts and retry waits stay on real time.
    Raises `ConfigurationError` if `start` has no time zone.
    """

    def __init__(self, start: dt.datetime | None = None) -> None:
        self._now = super()._microseconds() if start is None else to_microseconds(check_moment(start, "start"))
        self._sleepers: list[Sleeper] = []

    async def advance(self, duration: Duration) -> None:
        """Move on, stopping at each due time on the way until the sessions that it wakes are at rest.

        Raises `ConfigurationError` for a duration that is negative or not finite.
        """
        end = to_microseconds(self.now() + check_duration(duration, "The duration to advance by"))
        await anyio.lowlevel.checkpoint()
        while True:
            due_times = [await catch_up() for catch_up in list(self._sleepers)]
            if self._now >= end:
                return
            self._now = min([end, *(due for due in due_times if due is not None and due > self._now)])

    def _microseconds(self) -> int:
        return self._now

    def _seconds_until(self, due: int) -> float:
        return 0 if due <= self._now else float("inf")

    def _add_sleeper(self, sleeper: Sleeper) -> None:
        self._sleepers.append(sleeper)

    def _remove_sleeper(self, sleeper: Sleeper) -> None:
        self._sleepers.remove(sleeper)
