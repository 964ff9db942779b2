"""Which of the things that an executor said a retry takes back. `DeliveryRetriedEvent` states the rule."""

from typing import Generic, NamedTuple, TypeVar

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


class Emitter(NamedTuple):
    """An executor, as one item of a map has it. Outside any map `item_path` is empty."""

    path: ExecutorPath
    item_path: tuple[int, ...]

    def name(self, separator: str) -> str:
        return separator.join(self.path) + "".join(f"[{index}]" for index in self.item_path)


def emitter_of(event: ExecutorEvent | WorkflowOutputEvent) -> Emitter:
    return Emitter(path_of(event), tuple(event.item_path))


class VoidableWork(Generic[T]):
    """Whatever a reader has made of the open superstep's live events, such as messages on a screen."""

    def __init__(self) -> None:
        self._work: dict[Emitter, list[T]] = {}
        self._handler_began_at: dict[Emitter, int] = {}

    def add(self, event: ExecutorEvent | WorkflowOutputEvent, work: T) -> None:
        """`work` stands or falls with the attempt that emitted `event`."""
        self._work.setdefault(emitter_of(event), []).append(work)

    def follow(self, event: object) -> list[T]:
        """Call it with every event, in order. Returns the work that this one voids."""
        if isinstance(event, SuperStepEvent):
            self._work, self._handler_began_at = {}, {}
        elif isinstance(event, ExecutorInvokedEvent):
            self._handler_began_at[emitter_of(event)] = len(self.work_of(emitter_of(event)))
        elif isinstance(event, DeliveryRetriedEvent):
            emitter = emitter_of(event)
            work, kept = self.work_of(emitter), 0 if event.data is None else self._handler_began_at.get(emitter, 0)
            self._work[emitter], self._handler_began_at[emitter] = work[:kept], kept
            return work[kept:]
        return []

    def work_of(self, emitter: Emitter) -> list[T]:
        return self._work.get(emitter, [])

    def copy(self) -> "VoidableWork[T]":
        other = VoidableWork[T]()
        other._work = {emitter: list(work) for emitter, work in self._work.items()}
        other._handler_began_at = dict(self._handler_began_at)
        return other
