"""Clocks, and durations and moments as users give them. A moment is stored as whole microseconds since 1970."""

import datetime as dt
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from agent_workflows._errors import ConfigurationError

Duration: TypeAlias = dt.timedelta | float

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MICROSECOND = dt.timedelta(microseconds=1)
_LONGEST = dt.timedelta(days=365_250)


def check_duration(value: object, what: str) -> dt.timedelta:
    """Raises `ConfigurationError` unless `value` is a `timedelta` or seconds, from 0 to a thousand years."""
    seconds = value.total_seconds() if isinstance(value, dt.timedelta) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ConfigurationError(f"{what} must be a timedelta or a number of seconds, not {value!r}.")
    if not 0 <= seconds <= _LONGEST.total_seconds():
        raise ConfigurationError(f"{what} must be a finite duration from 0 to 1,000 years, not {value!r}.")
    return value if isinstance(value, dt.timedelta) else dt.timedelta(seconds=seconds)


def check_moment(value: object, what: str) -> dt.datetime:
    """`value` in UTC. Raises `ConfigurationError` unless it is a `datetime` with a time zone."""
    if not isinstance(value, dt.datetime):
        raise ConfigurationError(f"{what} must be a datetime, not {value!r}.")
    if value.utcoffset() is None:
        raise ConfigurationError(f"{what} is the naive datetime {value}. Give it a time zone, such as datetime.UTC.")
    try:
        return value.astimezone(dt.UTC)
    except OverflowError:
        raise ConfigurationError(f"{what} must be in the years 1 to 9999 in UTC, not {value!r}.") from None


def due_time(when: object, now: dt.datetime, what: str) -> dt.datetime:
    """A `datetime`, or a duration from `now`."""
    return check_moment(when, what) if isinstance(when, dt.datetime) else now + check_duration(when, what)


def to_microseconds(moment: dt.datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_microseconds(microseconds: int) -> dt.datetime:
    return _EPOCH + microseconds * _MICROSECOND


# Fires what is due, waits until the sessions that it woke are at rest, and returns the next due time.
Sleeper: TypeAlias = Callable[[], Awaitable[int | None]]


class Clock:
    """The time that timers and deadlines follow."""

    def now(self) -> dt.datetime:
        """The time, in UTC."""
        return from_microseconds(self._microseconds())

    def _microseconds(self) -> int:
        return time.time_ns() // 1000

    def _seconds_until(self, due: int) -> float:
        """How long to sleep. Not for long, since the machine may be suspended or its time set."""
        return min(max(due - self._microseconds(), 0) / 1e6, 1.0)

    def _add_sleeper(self, sleeper: Sleeper) -> None:
        """A clock that jumps must tell those who wait for it."""

    def _remove_sleeper(self, sleeper: Sleeper) -> None:
        pass


SYSTEM_CLOCK = Clock()
