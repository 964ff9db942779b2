"""The events that show an agent's answer. They are shown whichever executor yields it."""

from collections.abc import Iterable
from operator import attrgetter
from typing import ClassVar

import attrs

from agent_workflows._graph.events import OutputTag, WorkflowEvent, WorkflowOutputEvent
from agent_workflows.agents._messages.contents import TextContent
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

    def _split_text(self) -> tuple[object, str] | None:
        update = self.data
        if type(self) is not AgentResponseUpdateEvent or type(update) is not AgentResponseUpdate:
            return None
        if [*map(type, update.contents)] != [TextContent] or not vars(self).keys() <= _USUAL_ATTRIBUTES:
            return None
        if type(text := str(update.contents[0])) is not str or type(self.executor_id) is not str:
            return None
        zone = getattr(update.created_at, "tzinfo", None)  # which equal times may differ in
        fields = _beside_contents(update)
        rest = (self.executor_id, self.tags, self.subworkflow_path, self.item_path, zone, fields, [*map(type, fields)])
        return rest, text

    def _with_text(self, text: str) -> WorkflowEvent:
        event, update = object.__new__(AgentResponseUpdateEvent), object.__new__(AgentResponseUpdate)
        for name, value in zip(_FIELDS, _beside_contents(self.data), strict=True):
            _set(update, name, value)
        _set(update, "contents", (TextContent(text),))
        _set(update, "raw_representation", None)
        vars(event).update(vars(self), data=update)
        return event


_USUAL_ATTRIBUTES = {"data", "executor_id", "tags", "subworkflow_path", "item_path"}
_FIELDS = [
    each.name for each in attrs.fields(AgentResponseUpdate) if each.name not in ("contents", "raw_representation")
]
_beside_contents = attrgetter(*_FIELDS)
_set = object.__setattr__
