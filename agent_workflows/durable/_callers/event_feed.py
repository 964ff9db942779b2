"""Follows a session's events. It only reads, and holds nothing between two of them, so it needs no closing."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Self

from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._kernel.lifecycle import ENDED, IDLE
from agent_workflows.durable._monitor import SLOW_POLL_INTERVAL
from agent_workflows.durable._nudge import Nudge
from agent_workflows.durable._storage.sessions import Address, Notice, Session

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment

ReadPage = Callable[[Address, int], Awaitable[tuple[Session, list[WorkflowEvent]]]]


class EventFeed:
    def __init__(self, deployment: "Deployment", address: Address, after: int, read_page: ReadPage) -> None:
        self._deployment = deployment
        self._address = address
        self._after = after
        self._read_page = read_page
        self._unread: deque[WorkflowEvent] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WorkflowEvent:
        if not self._unread:
            await self._wait_for_events()
        return self._unread.popleft()

    async def aclose(self) -> None:
        """Nothing needs closing. This lets `contextlib.aclosing` wrap the feed."""

    async def _wait_for_events(self) -> None:
        changed, known = Nudge(), 0

        def on_notice(notice: Notice, handover: object) -> None:
            if notice.revision != known:
                changed.give()

        with self._deployment.monitor.reading(self._address.key, on_notice):
            while True:
                session, events = await self._read_page(self._address, self._after)
                self._address.pin(session)
                if events:
                    self._after += len(events)
                    return self._unread.extend(events)
                if session.status in (IDLE, *ENDED):
                    raise StopAsyncIteration
                known = session.revision
                while not await changed.wait(SLOW_POLL_INTERVAL):
                    self._deployment.check_entered()
