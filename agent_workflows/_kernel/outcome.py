"""What goes into a delivery, and what comes out."""

from typing import Any, Protocol

from agent_workflows._graph.events import WorkflowErrorEvent, WorkflowEvent
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Envelope, Slot, Snapshot
from agent_workflows._kernel.topology import Node


class Sink(Protocol):
    """Where events go as they happen."""

    def emit(self, event: WorkflowEvent) -> None: ...

    @property
    def full(self) -> bool: ...

    async def wait_for_room(self) -> None: ...


class Step:
    """The setting of one delivery.

    `shared`: other executors run in the same superstep.
    `provisional`: the delivery may be run again, so outputs and requests wait in the outcome.
    """

    __slots__ = ("provisional", "runtime", "shared", "sink", "snapshot")

    def __init__(self, runtime: Runtime, snapshot: Snapshot, sink: Sink, shared: bool, provisional: bool) -> None:
        self.runtime = runtime
        self.snapshot = snapshot
        self.sink = sink
        self.shared = shared
        self.provisional = provisional


class Outcome:
    """All that one delivery did. None of it counts until `commit`."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.error: BaseException | None = None
        self.error_event: WorkflowErrorEvent | None = None
        self.halted = False
        # An envelope for a barrier holds a list: the message, or nothing if the barrier's target cannot handle it.
        self.sent: list[Envelope] = []
        # None deletes a state key.
        self.writes: dict[Slot, Any] = {}
        # Values that were handed out uncopied, and so may have been changed in place.
        self.touched: list[Slot] = []
        self.fields: dict[str, Any] = {}
        # [key of the sub-workflow whose parent carries it or None, the request as shown, its own port]
        self.requests: list[list[Any]] = []
        self.created: dict[str, bool] = {}
        self.undelivered: list[str] = []
        # Events not yet emitted: the first output or request of a provisional attempt, and all that followed it.
        self.held: list[WorkflowEvent] = []
