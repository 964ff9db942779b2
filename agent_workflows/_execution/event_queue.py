"""The events that a run has emitted and its reader has not yet taken."""

from collections import deque

import anyio

from agent_workflows._graph.events import RequestInfoEvent, WorkflowEvent
from agent_workflows._graph.requests import ExternalRequest

MAX_UNREAD_EVENTS = 100_000
# How long a run, or its reader, may keep the event loop to itself, in seconds. They get the same, so that a reader
# that is quicker than its run never falls behind.
TIME_SLICE = 0.001


class Signal:
    """Wakes whoever waits now. Waiters check their own condition in a loop."""

    __slots__ = ("waited_on",)

    def __init__(self) -> None:
        self.waited_on: anyio.Event | None = None

    def notify(self) -> None:
        if self.waited_on is not None:
            self.waited_on.set()
            self.waited_on = None

    async def wait(self) -> None:
        if self.waited_on is None:
            self.waited_on = anyio.Event()
        await self.waited_on.wait()


class EventQueue:
    """Emitting only marks the reader as ready, so events pass in batches, yet none waits while a handler does."""

    def __init__(self) -> None:
        self.unread: deque[WorkflowEvent] = deque()
        self.news = Signal()
        self.room = Signal()
        # Requests shown by the open superstep, which can be answered before it commits.
        self.asked: dict[str, ExternalRequest] = {}

    def emit(self, event: WorkflowEvent) -> None:
        self.unread.append(event)
        if type(event) is RequestInfoEvent:
            self.asked[event.request.request_id] = event.request
        if self.news.waited_on is not None:
            self.news.notify()

    @property
    def full(self) -> bool:
        return len(self.unread) >= MAX_UNREAD_EVENTS

    async def wait_for_room(self) -> None:
        while self.full:
            await self.room.wait()

    def clear(self) -> None:
        self.unread.clear()
        self.asked.clear()
        self.room.notify()
