"""The spans of one session in this process.

The session span's headers are a row of the snapshot, so whoever goes on from a checkpoint goes on in the same trace.
The session and invocation spans outlive any one task, so they are never left current: each delivery enters them anew.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from agent_workflows._graph.edges import EdgeKind
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.routing import route
from agent_workflows._kernel.rows import TRACE, Envelope
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Link, Node
from agent_workflows._tracing.payloads import full_name
from agent_workflows._tracing.spans import (
    Context,
    Span,
    SpanKind,
    ambient,
    current_span,
    headers_of,
    links_to,
    under,
    using,
    within,
)

if TYPE_CHECKING:
    from agent_workflows._tracing.telemetry import Telemetry

_EDGE_TYPES = {
    EdgeKind.DIRECT: "DirectEdgeRunner",
    EdgeKind.FAN_OUT: "FanOutEdgeRunner",
    EdgeKind.FAN_IN: "FanInEdgeRunner",
    EdgeKind.FAILURE: "FailureEdgeRunner",
}


class SessionTracing:
    def __init__(self, telemetry: "Telemetry", runtime: Runtime) -> None:
        self._options, self._spans = telemetry, telemetry.spans
        workflow = runtime.workflow
        self._identity = {
            "workflow.id": workflow.start_executor_id,
            "workflow.name": workflow.name,
            "session.id": runtime.session_id,
        }
        # Empty in a worker, whose own current span has nothing to do with the sessions that it takes.
        self._caller = Context()
        self._session: Span | None = None
        self._invocation: Span | None = None
        self._opened: dict[str, str] | None = None

    # The caller's side

    def note_caller(self) -> None:
        self._caller = ambient()

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Wrap the start of a durable session. No process sees all of one, so its span covers only this."""
        self.note_caller()
        self._opened = self._start_session()
        try:
            with self.working():
                yield
        finally:
            self._caller = Context()

    def stamp(self, input: Input) -> Input:
        return input._replace(trace=headers_of(), session_trace=self._opened)

    # The driver's side

    def begin(self, snapshot: Snapshot) -> None:
        """Note that supersteps are about to run, if that is news."""
        if self._invocation is not None:
            return
        resumed = TRACE in snapshot.tables
        if not resumed and self._session is None and (headers := self._start_session()):
            snapshot.put(TRACE, "session", headers)
        if not self._options.disable_workflow_run:
            links = links_to(headers_of(self._caller)) if resumed and self._session is None else []
            self._invocation = self._spans.start("workflow_invoke", self._identity, self._parent(snapshot), links=links)
            self._invocation.add_event("workflow.started")

    def fail(self, error: BaseException | None) -> None:
        for span, event in ((self._invocation, "workflow.error"), (self._session, "session.error")):
            if span is not None and error is not None:
                self._spans.fail(span, error, event)

    def rest(self, over: bool) -> None:
        """`over`: this process may see no more of the session."""
        if self._invocation is not None:
            self._invocation.add_event("workflow.completed")
            self._invocation.end()
            self._invocation = None
        if over and self._session is not None:
            self._session.add_event("session.completed")
            self._session.end()
            self._session = None

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Wrap one stretch of a worker's supersteps."""
        try:
            yield
        except Exception as error:
            self.fail(error)
            raise
        finally:
            self.rest(over=True)

    def _start_session(self) -> dict[str, str] | None:
        if self._options.disable_workflow_run:
            return headers_of(self._caller)
        self._session = self._spans.start("workflow.session", self._identity, self._caller)
        self._session.add_event("session.started")
        return headers_of(within(self._session))

    def _parent(self, snapshot: Snapshot) -> Context:
        if self._invocation is not None:
            return within(self._invocation, self._caller)
        return under(snapshot.table(TRACE).get("session"), self._caller)

    # The kernel's side

    def delivering(self, snapshot: Snapshot) -> contextlib.AbstractContextManager[None]:
        return using(self._parent(snapshot))

    @contextlib.contextmanager
    def handling(self, context: DeliveryContext, envelope: Envelope) -> Iterator[Span | None]:
        if self._options.disable_executor_process:
            yield None
            return
        node, message, sender = context.node, envelope.message, envelope.trace
        attributes = {
            "executor.id": node.id,
            "executor.type": full_name(type(context.instance.executor)),
            "message.type": full_name(type(message)),
            "executor.item_path": node.item_path or None,
        }
        with self._spans.current(f"executor.process {node.id}", attributes, links=links_to(sender)) as span:
            self._spans.payload(span, "executor.input", message)
            context.outgoing_trace, earlier = headers_of(), context.outcome.error
            yield span
            if (reported := context.outcome.error) is not None and reported is not earlier:
                self._spans.fail(span, reported)

    def note_result(self, span: Span | None, result: object) -> None:
        if span is not None:
            self._spans.payload(span, "executor.output", result)

    def note_caught(self, error: BaseException) -> None:
        if not self._options.disable_executor_process:
            self._spans.fail(current_span(), error)

    async def route(
        self,
        step: Step,
        outcome: Outcome,
        source: Node,
        message: object,
        target_id: str | None,
        trace: Mapping[str, str] | None,
        links: Sequence[Link],
    ) -> list[Node] | None:
        """The kernel's `route`, an edge at a time."""
        with contextlib.ExitStack() as stack:
            if not self._options.disable_message_send:
                attributes = {"message.source_id": source.id, "message.target_id": target_id}
                span = stack.enter_context(self._spans.current("message.send", attributes, SpanKind.PRODUCER))
                self._spans.payload(span, "message.content", message)
                trace = headers_of()
            refused: list[Node] = []
            taken = connected = False
            for link in links:
                with self._crossing(source, link) as edge:
                    before = len(outcome.sent)
                    result = await route(step, outcome, source, message, target_id, trace, [link], observed=True)
                    passed = result is None and len(outcome.sent) > before
                    _set_status(edge, _status(link, passed, result))
                taken, connected = taken or passed, connected or result is None
                refused += result or ()
        return None if taken or (connected and not refused) else refused

    @contextlib.contextmanager
    def _crossing(self, source: Node, link: Link) -> Iterator[Span | None]:
        if self._options.disable_edge_group_process:
            yield None
            return
        attributes = {
            "edge_group.type": _EDGE_TYPES[link.kind],
            "message.source_id": source.id,
            "message.target_id": None if link.kind is EdgeKind.FAN_OUT else link.sinks[0].id,
        }
        with self._spans.current("edge_group.process", attributes) as span:
            try:
                yield span
            except Exception:
                _set_status(span, "exception")
                raise


def _status(link: Link, passed: bool, refused: list[Node] | None) -> str:
    if passed:
        return "delivered" if link.barrier is None else "buffered"
    if refused:
        return "dropped type mismatch"
    return "dropped condition false" if refused is None and link.kind is EdgeKind.DIRECT else "dropped target mismatch"


def _set_status(span: Span | None, status: str) -> None:
    if span is not None:
        span.set_attributes({"edge_group.delivered": status == "delivered", "edge_group.delivery_status": status})
