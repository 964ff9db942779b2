"""Which items of a map have ended in the open superstep, which may be long and is in no checkpoint yet."""

from collections import OrderedDict

import attrs

from agent_workflows import (
    DeliveryRetriedEvent,
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    SuperStepCompletedEvent,
    SuperStepEvent,
    WorkflowEvent,
)
from agent_workflows._front_ends.maps import Endings
from agent_workflows._front_ends.views import key_of
from agent_workflows._inspector.activity import text_of
from agent_workflows._inspector.event_log import events_after
from agent_workflows._voided_work import path_of
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo

_MAX_SESSIONS = 16


@attrs.define
class _Tally:
    cursor: int = 0
    step: int | None = None
    endings: dict[tuple[str, tuple[int, ...]], str | None] = attrs.Factory(dict)

    def apply(self, event: WorkflowEvent) -> None:
        if (event.sequence_number or 0) <= self.cursor:  # another tab has read it
            return
        self.cursor = event.sequence_number or 0
        if isinstance(event, SuperStepEvent):
            # A superstep that starts again keeps the items that had finished.
            is_over = isinstance(event, SuperStepCompletedEvent) or event.step_number != self.step
            self.step, self.endings = event.step_number, {} if is_over else self.endings
        elif isinstance(event, ExecutorEvent) and event.item_path:
            item = key_of(*path_of(event)), tuple(event.item_path)
            if isinstance(event, ExecutorCompletedEvent | ExecutorFailedEvent):
                self.endings[item] = text_of(event) if isinstance(event, ExecutorFailedEvent) else None
            elif isinstance(event, ExecutorInvokedEvent | DeliveryRetriedEvent):
                self.endings.pop(item, None)


class ItemEndings:
    """Remembers how far it has read in the last few sessions, so that a poll reads only what is new."""

    def __init__(self) -> None:
        self._tallies: OrderedDict[object, _Tally] = OrderedDict()

    async def read(self, environment: DurableExecutionEnvironment, info: SessionInfo, step: int) -> Endings:
        key = info.owner, info.session_id, info.created_at
        self._tallies[key] = tally = self._tallies.pop(key, None) or _Tally()
        if len(self._tallies) > _MAX_SESSIONS:
            self._tallies.popitem(last=False)
        async for event in events_after(environment, info, tally.cursor):
            tally.apply(event)
        return tally.endings if tally.step == step else {}
