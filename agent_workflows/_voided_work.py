"""Which of the things that an executor said a retry takes back. `DeliveryRetriedEvent` states the rule."""

from typing import Generic, TypeVar

from agent_workflows._graph.events import (
    DeliveryRetriedEvent,
    ExecutorEvent,
    ExecutorInvokedEvent,
    SuperStepEvent,
    WorkflowOutputEvent,
)

T = TypeVar("T")

ExecutorPath = tuple[str, ...]
"""An executor's sub-workflows, outermost first, and then its id."""


def path_of(event: ExecutorEvent | WorkflowOutputEvent) -> ExecutorPath:
    return (*event.subworkflow_path, event.executor_id)


class VoidableWork(Generic[T]):
    """Whatever a reader has made of the open superstep's live events, such as messages on a screen."""

    def __init__(self) -> None:
        self._items: dict[ExecutorPath, list[T]] = {}
        self._handler_began_at: dict[ExecutorPath, int] = {}

    def add(self, event: ExecutorEvent | WorkflowOutputEvent, item: T) -> None:
        """`item` stands or falls with the attempt that emitted `event`."""
        self._items.setdefault(path_of(event), []).append(item)

    def follow(self, event: object) -> list[T]:
        """Call it with every event, in order. Returns the items that this one voids."""
        if isinstance(event, SuperStepEvent):
            self._items, self._handler_began_at = {}, {}
        elif isinstance(event, ExecutorInvokedEvent):
            self._handler_began_at[path_of(event)] = len(self.items_of(path_of(event)))
        elif isinstance(event, DeliveryRetriedEvent):
            path = path_of(event)
            items, kept = self.items_of(path), 0 if event.data is None else self._handler_began_at.get(path, 0)
            self._items[path], self._handler_began_at[path] = items[:kept], kept
            return items[kept:]
        return []

    def items_of(self, path: ExecutorPath) -> list[T]:
        return self._items.get(path, [])

    def copy(self) -> "VoidableWork[T]":
        other = VoidableWork[T]()
        other._items = {path: list(items) for path, items in self._items.items()}
        other._handler_began_at = dict(self._handler_began_at)
        return other
