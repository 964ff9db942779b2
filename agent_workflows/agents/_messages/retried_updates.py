"""Takes what a retried executor said in its dead attempt out of a workflow's updates."""

from collections.abc import Iterable

from agent_workflows._graph.events import (
    DeliveryRetriedEvent,
    ExecutorEvent,
    ExecutorInvokedEvent,
    SuperStepStartedEvent,
    WorkflowOutputEvent,
)
from agent_workflows.agents._messages.events import AgentResponseUpdateEvent
from agent_workflows.agents._messages.messages import AgentResponseUpdate

ExecutorPath = tuple[str, ...]


def executor_path(event: ExecutorEvent | WorkflowOutputEvent) -> ExecutorPath:
    return (*event.subworkflow_path, event.executor_id)


def without_retried(updates: Iterable[AgentResponseUpdate]) -> list[AgentResponseUpdate]:
    kept: dict[int, AgentResponseUpdate] = {}
    said: dict[ExecutorPath, list[int]] = {}  # In this superstep.
    invoked_at: dict[ExecutorPath, int] = {}
    for index, update in enumerate(updates):
        kept[index], event = update, update.raw_representation
        if isinstance(event, SuperStepStartedEvent):
            said.clear()
        elif isinstance(event, ExecutorInvokedEvent):
            invoked_at[executor_path(event)] = index
        elif isinstance(event, AgentResponseUpdateEvent):
            said.setdefault(executor_path(event), []).append(index)
        elif isinstance(event, DeliveryRetriedEvent):
            since = 0 if event.data is None else invoked_at.get(executor_path(event), 0)
            for each in said.get(executor_path(event), ()):
                if each >= since:
                    kept.pop(each, None)
    return list(kept.values())
