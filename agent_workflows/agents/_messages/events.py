"""The events that show an agent's answer. They are shown whichever executor yields it."""

from collections.abc import Iterable
from typing import ClassVar

from agent_workflows._graph.events import OutputTag, WorkflowOutputEvent
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate


class AgentResponseEvent(WorkflowOutputEvent):
    """An agent's whole response."""

    def __init__(
        self, executor_id: str, response: AgentResponse, tags: OutputTag | Iterable[OutputTag] | None = None
    ) -> None:
        super().__init__(response, executor_id, tags)

    @property
    def response(self) -> AgentResponse:
        """The same as `data`."""
        response: AgentResponse = self.data
        return response


class AgentResponseUpdateEvent(WorkflowOutputEvent):
    """A piece of an agent's response, shown while the agent runs. A `DeliveryRetriedEvent` voids it."""

    _once: ClassVar[bool] = False

    def __init__(
        self, executor_id: str, update: AgentResponseUpdate, tags: OutputTag | Iterable[OutputTag] | None = None
    ) -> None:
        super().__init__(update, executor_id, tags)

    @property
    def update(self) -> AgentResponseUpdate:
        """The same as `data`."""
        update: AgentResponseUpdate = self.data
        return update

    def as_response(self) -> AgentResponse:
        """A response made of this one update."""
        return AgentResponse.from_updates([self.update])
