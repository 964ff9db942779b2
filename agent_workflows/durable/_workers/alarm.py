"""Wakes the sessions whose timers or deadlines are due. It holds nothing of them but the time of the next."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._kernel.lifecycle import RUNNING
from agent_workflows._sql.connection import Connection
from agent_workflows._times import SYSTEM_CLOCK
from agent_workflows.durable._logger import logger
from agent_workflows.durable._monitor import POLL_INTERVAL, SLOW_POLL_INTERVAL
from agent_workflows.durable._nudge import Nudge
from agent_workflows.durable._storage.sessions import Session, read_session, select_sessions, time_of
from agent_workflows.durable._workers.direct_start import DirectStart

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment

_WAITING = "wakes_at IS NOT NULL AND status IN ('paused', 'sleeping')"
_AT_ONCE = 200
# SQLite has no statistics here, and would sort all sessions of those statuses.
_INDEXED = {"sqlite": "INDEXED BY agent_workflows_sessions_by_due_time", "postgres": ""}


class Alarm:
    def __init__(self, deployment: "Deployment") -> None:
        self._deployment = deployment
        self._clock = deployment.facilities.clock
        self._set_for: float = math.inf
        self._earlier = Nudge()
        self._ringing = anyio.Lock(fast_acquire=True)
        # Under a manual clock, the sessions that it has woken and that the clock has yet to wait for.
        self._woken: set[bytes] = set()

    def expect(self, due: int) -> None:
        """The process that sets a timer wakes it on time. Others find it by polling, in case that one dies."""
        if due < self._set_for:
            self._earlier.give()

    @contextlib.contextmanager
    def following_the_clock(self) -> Iterator[None]:
        self._clock._add_sleeper(self._catch_up_with_clock)
        try:
            yield
        finally:
            self._clock._remove_sleeper(self._catch_up_with_clock)

    async def run(self) -> None:
        while True:
            seconds, self._set_for = min(SLOW_POLL_INTERVAL, self._deployment.lease / 4), math.inf
            try:
                due, now = await self._ring()
            except CheckpointStoreError as error:
                logger.warning("Timers wait for the database: %s", error)
                due, seconds = None, 1
            if due is not None:
                self._set_for = due
                # One that is due and was not woken is locked by another process, which may be frozen.
                wait = (due - now) / 1e6 if due > now else POLL_INTERVAL
                seconds = min(seconds, max(wait, 0.001)) if self._clock is SYSTEM_CLOCK else seconds
            await self._earlier.wait(seconds)

    async def _ring(self) -> tuple[int | None, int]:
        """Returns the next due time, and the time."""
        async with self._ringing:
            waits_for_room_until = -math.inf
            while True:
                due, now = await self._deployment.database.read(self._read_next)
                if due is None or due > now:
                    return due, now
                async with DirectStart(self._deployment, _AT_ONCE) as direct:
                    if direct.room:
                        waits_for_room_until = anyio.current_time() + self._deployment.patience_for_room
                    if not direct.room and anyio.current_time() < waits_for_room_until:
                        await anyio.sleep(POLL_INTERVAL)
                    elif not await self._wake_some(direct):
                        return due, now

    async def _wake_some(self, direct: DirectStart) -> bool:
        deployment = self._deployment
        woken = await deployment.database.write(functools.partial(self._wake_due, direct))
        if self._clock is not SYSTEM_CLOCK:
            self._woken.update(session.key for session in woken if deployment.catalog.can_run(session))
        for session in woken:
            deployment.note_write(session)
        async with anyio.create_task_group() as group:
            for unstarted in direct.start(woken):
                group.start_soon(deployment.wake, unstarted)
        return bool(woken)

    def _read_next(self, connection: Connection) -> tuple[int | None, int]:
        sql = f"""SELECT wakes_at FROM agent_workflows_sessions {_INDEXED[connection.dialect]}
            WHERE {_WAITING} ORDER BY wakes_at LIMIT 1"""
        # A fraction is damage, and waking that session fails it. Text sorts last, so it hides no other's time.
        due: list[Any] = [due for (due,) in connection.execute(sql) if isinstance(due, int | float)]
        return min(due, default=None), time_of(connection, self._clock)

    def _wake_due(self, direct: DirectStart, connection: Connection) -> list[Session]:
        now = time_of(connection, self._clock)
        rest = f"{_INDEXED[connection.dialect]} WHERE {_WAITING} AND wakes_at <= ? ORDER BY wakes_at LIMIT ?"
        due = select_sessions(connection, rest, now, direct.room or _AT_ONCE, locking="FOR UPDATE SKIP LOCKED")
        for session in due:
            session.wake_if_due(now)
        direct.save(connection, due)
        return due

    async def _catch_up_with_clock(self) -> int | None:
        catalog = self._deployment.catalog

        def is_running(key: bytes, connection: Connection) -> bool:
            session = read_session(connection, key)
            return session is not None and session.status is RUNNING and catalog.can_run(session)

        def read_running(connection: Connection) -> tuple[list[Session], set[bytes]]:
            timed = select_sessions(connection, "WHERE status = 'running' AND wakes_at IS NOT NULL")
            return list(filter(catalog.can_run, timed)), {key for key in awaited if is_running(key, connection)}

        awaited: set[bytes] = set()
        while True:
            due, now = await self._ring()
            awaited, self._woken = awaited | self._woken, set()
            timed, running = await self._deployment.database.read(read_running)
            awaited = running | {each.key for each in timed if (each.wakes_at or 0) <= now}
            if not awaited:
                due, now = await self._ring()  # those that have just come to rest may have new timers
                if not self._woken and (due is None or due > now):
                    return min(filter(None, (due, *(each.wakes_at for each in timed))), default=None)
            await anyio.sleep(POLL_INTERVAL / 10)
            for key in awaited:  # one at a time, since polling thousands would starve them
                while await self._deployment.database.read(functools.partial(is_running, key)):
                    await anyio.sleep(POLL_INTERVAL / 10)
