"""How an observer, such as tracing, sees a session at work. The kernel and the drivers know no more of it than this."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.rows import Envelope, TraceHeaders
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Link, Node


class Instrument(Protocol):
    # The caller's side

    def note_caller(self) -> None: ...

    def opening(self) -> AbstractContextManager[None]:
        """Wraps the start of a durable session."""

    def stamp(self, input: Input) -> Input: ...

    # The driver's side

    def begin(self, snapshot: Snapshot) -> None:
        """Supersteps are about to run."""

    def fail(self, error: BaseException | None) -> None: ...

    def rest(self, over: bool) -> None:
        """`over`: this process may see no more of the session."""

    def working(self) -> AbstractContextManager[None]:
        """Wraps one stretch of a worker's supersteps."""

    # The kernel's side

    def delivering(self, snapshot: Snapshot) -> AbstractContextManager[None]: ...

    def handling(self, context: DeliveryContext, envelope: Envelope) -> AbstractContextManager[Any]:
        """Wraps one message. What it yields goes to `note_result`."""

    def note_result(self, span: Any, result: object) -> None: ...

    def note_caught(self, error: BaseException) -> None:
        """The message that is being handled has failed, and the superstep goes on."""

    async def route(
        self,
        step: Step,
        outcome: Outcome,
        source: Node,
        message: object,
        target_id: str | None,
        trace: TraceHeaders,
        links: Sequence[Link],
    ) -> list[Node] | None:
        """Stands in for `routing.route`, and calls it back."""
