"""The event that only durable sessions have."""

from agent_workflows._graph.events import WorkflowEvent


class InputSubmittedEvent(WorkflowEvent):
    """`submit` stored input here, and was given no events of the caller's own to mark the place with."""
