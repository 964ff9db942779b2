"""Takes what a retried executor said in its dead attempt out of a workflow's updates."""

from collections.abc import Iterable

from agent_workflows._graph.events import (
    DeliveryRetriedEvent,
    ExecutorEvent,
    ExecutorInvokedEvent,
    SuperStepStartedEvent,
    WorkflowOutputEvent,
)
from agent_workflows.agents._events import AgentResponseUpdateEvent
from agent_workflows.agents._messages import AgentResponseUpdate

Place = tuple[str, ...]


def place_of(event: ExecutorEvent | WorkflowOutputEvent) -> Place:
    return (*event.subworkflow_path, event.executor_id)


def surviving(updates: Iterable[AgentResponseUpdate]) -> list[AgentResponseUpdate]:
    kept: dict[int, AgentResponseUpdate] = {}
    said: dict[Place, list[int]] = {}  # In this superstep.
    invoked_at: dict[Place, int] = {}
    for index, update in enumerate(updates):
        kept[index], event = update, update.raw_representation
        if isinstance(event, SuperStepStartedEvent):
            said.clear()
        elif isinstance(event, ExecutorInvokedEvent):
            invoked_at[place_of(event)] = index
        elif isinstance(event, AgentResponseUpdateEvent):
            said.setdefault(place_of(event), []).append(index)
        elif isinstance(event, DeliveryRetriedEvent):
            since = 0 if event.data is None else invoked_at.get(place_of(event), 0)
            for each in said.get(place_of(event), ()):
                if each >= since:
                    kept.pop(each, None)
    return list(kept.values())
