"""One stretch of supersteps in process: how its deliveries run side by side, and how it is cut short."""

from collections import deque
from contextvars import Context, copy_context

import anyio

from agent_workflows._errors import CheckpointStoreError
from agent_workflows._execution.event_queue import EventQueue
from agent_workflows._graph.events import ExecutorCompletedEvent, WorkflowEvent
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Envelope, Snapshot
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


class Work:
    def __init__(self, runtime: Runtime, snapshot: Snapshot, events: EventQueue) -> None:
        self.scope = anyio.CancelScope()
        self.step = Step(runtime, snapshot, events, shared=False, provisional=False)
        self._events = events

    def cancel(self) -> None:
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
        return self.scope.cancel_called and self.step.sink is self._events

    async def deliver_all(self, planned: Plan) -> list[Outcome]:
        """A task costs more than most deliveries, so one task takes them in turn for as long as none waits.

        As soon as one does, or leaves a context variable changed, each of the rest gets a task of its own.
        """
        step, waiting = self.step, deque(planned.deliveries.items())
        outcomes: dict[Node, Outcome] = {}

        async def deliver_one(node: Node, envelopes: list[Envelope]) -> None:
            outcomes[node] = await deliver(step, node, envelopes)
            if len(outcomes) == len(planned.deliveries):
                self.protect()  # the reader may see the last output, and leave, before the group is joined

        async def deliver_in_turn() -> None:
            group.start_soon(spread)  # which cannot begin until this task waits or ends
            variables = copy_context()
            while waiting and _is_current(variables):
                await deliver_one(*waiting.popleft())

        async def spread() -> None:
            while waiting:
                group.start_soon(deliver_one, *waiting.popleft())

        step.shared = True
        async with anyio.create_task_group() as group:
            group.start_soon(deliver_in_turn)
        step.shared = False
        return [outcomes[node] for node in planned.deliveries if node in outcomes]


def _is_current(variables: Context) -> bool:
    """By identity, because a user's value may have any `__eq__`."""
    now = copy_context()
    return len(now) == len(variables) and all(name in now and now[name] is value for name, value in variables.items())


def hung_store(session_id: str) -> CheckpointStoreError:
    return CheckpointStoreError(
        f"The store did not save session {session_id!r} within {SAVE_DEADLINE} s of closing its run. "
        "Attach to see where it stands."
    )
