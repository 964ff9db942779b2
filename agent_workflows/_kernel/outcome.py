"""What goes into a delivery, and what comes out."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from agent_workflows._graph.events import WorkflowErrorEvent, WorkflowEvent
from agent_workflows._graph.requests import ExternalRequest, RequestPortInfo
from agent_workflows._kernel.closing import Withdrawal
from agent_workflows._kernel.rows import Envelope, Slot
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node


class Sink(Protocol):
    """Where events go as they happen."""

    def emit(self, event: WorkflowEvent) -> None: ...

    @property
    def full(self) -> bool: ...

    async def wait_for_room(self) -> None: ...


class Step:
    """The setting of a superstep's deliveries.

    `shared`: other executors run in the same superstep.
    `provisional`: a delivery may be run again, so outputs and requests wait in the outcome.
    `retrying`: the superstep has failed before.
    """

    __slots__ = ("provisional", "retrying", "runtime", "shared", "sink", "snapshot")

    def __init__(
        self, runtime: Runtime, snapshot: Snapshot, sink: Sink, shared: bool = False, provisional: bool = False
    ) -> None:
        self.runtime = runtime
        self.snapshot = snapshot
        self.sink = sink
        self.shared = shared
        self.provisional = provisional
        self.retrying = False


class AskedRequest(NamedTuple):
    # The key of the sub-workflow whose parent carries the request, or None if the caller is asked.
    carrier: str | None
    shown: ExternalRequest
    port: RequestPortInfo


class Outcome:
    """All that one delivery did. None of it counts until `commit`."""

    # Few deliveries have these, so they are replaced, not changed.
    fields: Mapping[str, Any] = MappingProxyType({})
    withdrawals: tuple[Withdrawal, ...] = ()
    # The keys of sub-workflows and items that have failed, and of lists that have been gathered.
    ended_frames: tuple[str, ...] = ()

    def __init__(self, node: Node) -> None:
        self.node = node
        self.error: BaseException | None = None
        self.error_event: WorkflowErrorEvent | None = None
        self.halted = False
        self.sent: list[Envelope] = []
        # State, timers, attributes and the rows of maps. None deletes.
        self.writes: dict[Slot, Any] = {}
        # Values that were handed out uncopied, and so may have been changed in place.
        self.touched: list[Slot] = []
        self.requests: list[AskedRequest] = []
        self.created: dict[str, bool] = {}
        self.undelivered: list[str] = []
        # Events not yet emitted: the first output or request of a provisional attempt, and all that followed it.
        self.held: list[WorkflowEvent] = []

    def set_result(self, item: Node, result: object) -> None:
        self.writes[("results", item.list_key), str(item.item_index)] = result
