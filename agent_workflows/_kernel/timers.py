"""Timers and deadlines: which is next, and what happens when they fall due."""

import datetime as dt
from collections.abc import Iterable

from agent_workflows._graph.events import RequestClosedEvent
from agent_workflows._graph.notices import PendingTimer, RequestTimedOut
from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._kernel.closing import RequestCloser
from agent_workflows._kernel.keys import digest
from agent_workflows._kernel.lifecycle import Leftovers
from agent_workflows._kernel.rows import CARRIED, REQUESTS, TIMERS, Envelope, Slot, Timer
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Topology, is_inside, template_of
from agent_workflows._times import from_microseconds, to_microseconds

_NOTHING, _ONLY_MESSAGES = Leftovers(), Leftovers(has_messages=True)


def leftovers_of(snapshot: Snapshot) -> Leftovers:
    tables = snapshot.tables
    if not (TIMERS in tables or REQUESTS in tables or CARRIED in tables):
        return _ONLY_MESSAGES if snapshot.inbox else _NOTHING
    times = [timer.due for _, timer in _running(snapshot)]
    if deadlines := _deadlines(snapshot):
        times.append(to_microseconds(min(deadlines)[0]))
    return Leftovers(bool(snapshot.inbox), len(snapshot.table(REQUESTS)), min(times, default=None))


def pending_timers(snapshot: Snapshot) -> list[PendingTimer]:
    return [
        PendingTimer(timer.key, template_of(timer.executor), from_microseconds(timer.due), timer.message)
        for _, timer in _in_order(snapshot.table(TIMERS).items())
    ]


def fire(topology: Topology, snapshot: Snapshot, due: int) -> list[RequestClosedEvent]:
    for key, timer in _in_order(each for each in _running(snapshot) if each[1].due <= due):
        snapshot.delete(TIMERS, key)
        snapshot.inbox.append(Envelope(timer.executor, timer.executor, timer.message, timer.trace, timer.key_seed))
    closer = RequestCloser(topology, snapshot)
    for slot, request in _overdue(snapshot, from_microseconds(due)):
        if (first := closer.close(slot, "timed_out")) is not None:
            notice = RequestTimedOut(ExternalRequest(first.port, request.request_id, request.data, request.expires_at))
            seed = digest(request.request_id, request.expires_at)
            snapshot.inbox.append(Envelope(first.asker, first.asker, notice, None, seed))
    return closer.events


def _running(snapshot: Snapshot) -> Iterable[tuple[str, Timer]]:
    """The timers of a failed item wait for its retry, as those of a failed session do."""
    timers, failed = snapshot.table(TIMERS).items(), snapshot.failed_items()
    return [each for each in timers if not is_inside(each[1].executor, failed)] if failed else timers


def _in_order(timers: Iterable[tuple[str, Timer]]) -> list[tuple[str, Timer]]:
    return sorted(timers, key=lambda each: (each[1].due, each[1].order, each[0]))


def _deadlines(snapshot: Snapshot) -> list[tuple[dt.datetime, Slot, ExternalRequest]]:
    shown, carried = snapshot.table(REQUESTS).items(), snapshot.table(CARRIED).items()
    deadlines = [(row.shown.expires_at, (REQUESTS, id), row.shown) for id, row in shown if row.shown.expires_at]
    return deadlines + [(row.request.expires_at, (CARRIED, key), row.request) for key, row in carried if row.request]


def _overdue(snapshot: Snapshot, through: dt.datetime) -> list[tuple[Slot, ExternalRequest]]:
    """Earliest first, and then in the order that they were asked in."""

    def order(deadline: tuple[dt.datetime, Slot, ExternalRequest]) -> tuple[dt.datetime, list[int]]:
        expires_at, (table, key), _ = deadline
        return expires_at, snapshot.table(REQUESTS)[key].order if table == REQUESTS else [snapshot.step + 1]

    return [each[1:] for each in sorted((each for each in _deadlines(snapshot) if each[0] <= through), key=order)]
