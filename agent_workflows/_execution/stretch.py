"""One stretch of supersteps in process, and how it is cut short."""

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._execution.event_queue import EventQueue
from agent_workflows._graph.events import ExecutorCompletedEvent, WorkflowEvent
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.siblings import deliver_side_by_side
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node

# How long a run that is being closed waits for its store, in seconds.
SAVE_DEADLINE = 30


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


class Stretch:
    def __init__(self, runtime: Runtime, snapshot: Snapshot, events: EventQueue) -> None:
        self.scope = anyio.CancelScope()
        self.step = Step(runtime, snapshot, events)
        self.is_cancelled = False
        self._events = events

    def cancel(self) -> None:
        self.is_cancelled = True
        self.scope.cancel()
        self.step.sink = _AfterCancel(self._events)

    def protect(self) -> None:
        """No handler is running, and what has been done is about to be saved. Only `cancel` cuts that short."""
        if self.step.runtime.checkpointing:
            self.scope.shield = True

    def expose(self) -> None:
        self.scope.shield = False

    def stop(self) -> None:
        """Cancel the handlers, but let a save finish."""
        if self.scope.shield:
            self.scope.deadline = min(self.scope.deadline, anyio.current_time() + SAVE_DEADLINE)
        else:
            self.cancel()

    @property
    def timed_out(self) -> bool:
        return self.scope.cancel_called and not self.is_cancelled

    async def deliver_all(self, planned: Plan) -> list[Outcome]:
        step, deliveries = self.step, planned.deliveries
        outcomes: dict[Node, Outcome] = {}

        async def deliver_one(node: Node) -> None:
            outcomes[node] = await deliver(step, node, deliveries[node])
            if len(outcomes) == len(deliveries):
                self.protect()  # the reader may see the last output, and leave, before the group is joined

        step.shared = True
        await deliver_side_by_side(list(deliveries), deliver_one)
        step.shared = False
        return [outcomes[node] for node in deliveries if node in outcomes]


def hung_store(session_id: str) -> CheckpointStoreError:
    return CheckpointStoreError(
        f"The store did not save session {session_id!r} within {SAVE_DEADLINE} s of closing its run. "
        "Attach to see where it stands."
    )
