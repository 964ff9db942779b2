"""One stretch of supersteps in process: how its deliveries run side by side, and how it is cut short."""

import anyio

from agent_workflows._execution.event_queue import EventQueue
from agent_workflows._graph.events import ExecutorCompletedEvent, WorkflowEvent
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Envelope, Snapshot
from agent_workflows._kernel.topology import Node


class _AfterCancel:
    """The sink of a cancelled step. A handler that could not be interrupted must not report success."""

    full = False

    def __init__(self, events: EventQueue) -> None:
        self._events = events

    def emit(self, event: WorkflowEvent) -> None:
        if not event._once and type(event) is not ExecutorCompletedEvent:
            self._events.emit(event)

    async def wait_for_room(self) -> None:
        pass


class Work:
    def __init__(self, runtime: Runtime, snapshot: Snapshot, events: EventQueue) -> None:
        self.scope = anyio.CancelScope()
        self.step = Step(runtime, snapshot, events, shared=False, provisional=False)
        self._events = events

    def cancel(self) -> None:
        self.scope.cancel()
        self.step.sink = _AfterCancel(self._events)

    async def deliver_all(self, planned: Plan) -> list[Outcome]:
        step = self.step
        outcomes: dict[Node, Outcome] = {}

        async def deliver_one(node: Node, envelopes: list[Envelope]) -> None:
            outcomes[node] = await deliver(step, node, envelopes)

        step.shared = True
        async with anyio.create_task_group() as group:
            for node, envelopes in planned.deliveries.items():
                group.start_soon(deliver_one, node, envelopes)
        step.shared = False
        return [outcomes[node] for node in planned.deliveries if node in outcomes]
