"""The context that handlers get. It turns their calls into an outcome and events."""

from collections.abc import Mapping
from typing import Any

from agent_workflows._errors import ProtocolError, RunStateError, StateTypeError, WorkflowError
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.events import (
    ExecutorEvent,
    RequestInfoEvent,
    SubworkflowWarningEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowWarningEvent,
)
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.message_types import is_of_type, type_name, value_type_name
from agent_workflows._graph.requests import WRAPPERS, ExternalRequest, ExternalResponse
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.routing import lift_output, lift_request, merge_arrivals, note_undelivered, route
from agent_workflows._kernel.runtime import Instance
from agent_workflows._kernel.snapshot import REQUESTS, Slot, Table
from agent_workflows._kernel.values import ATOMS, copy_value, same_value


class DeliveryContext(WorkflowContext):
    def __init__(self, step: Step, outcome: Outcome, instance: Instance) -> None:
        self.step = step
        self.outcome = outcome
        self.node = outcome.node
        self.instance = instance
        self.open = True
        # Which message is being handled. Hooks run before the first, at -1, or after the last.
        self.place = -1
        self.message: object = None
        self.incoming_trace: Mapping[str, str] | None = None
        self.outgoing_trace: Mapping[str, str] | None = None
        self.holding = step.provisional or instance.options.retry is not None
        # Private copies of values that a sibling may be reading, or that a retry must find unchanged.
        self.copies: dict[Slot, Any] = {}

    @property
    def session_id(self) -> str:
        return self.step.runtime.session_id

    @property
    def owner(self) -> str | None:
        return self.step.runtime.owner

    @property
    def concurrent_runs_enabled(self) -> bool:
        return self.step.runtime.concurrent

    @property
    def trace_context(self) -> Mapping[str, str] | None:
        return self.incoming_trace

    @property
    def idempotency_key(self) -> str:
        import hashlib

        snapshot = self.step.snapshot
        # A step that died before its checkpoint may be run again with the answer to another request.
        request_id = self.message.request_id if type(self.message) is ExternalResponse else ""
        named = f"{snapshot.branch}/{snapshot.step}/{self.place}/{self.node.key}//{request_id}"
        return hashlib.sha256(named.encode("utf-8", "surrogatepass")).hexdigest()[:32]

    # Messages and events

    async def send_message(self, message: object, target_id: str | None = None) -> None:
        if not self.open:
            raise self._closed()
        if not self.instance.protocol.sends.accepts(message) and type(message) not in WRAPPERS:
            raise self._undeclared("sent", "sends_message", message)
        if target_id is not None and not isinstance(target_id, str):
            raise ProtocolError(f"Executor {self.node.id!r} sent to {target_id!r}. Pass the target's id.")
        refused = await route(self.step, self.outcome, self.node, message, target_id, self.outgoing_trace)
        if refused is not None:
            note_undelivered(self.outcome, self.node, message, target_id, refused)

    def _send_to_self(self, message: object) -> None:
        self.outcome.sent.append([self.node.key, self.node.key, message, self.outgoing_trace])

    def _answered_request_id(self) -> str | None:
        return self.message.request_id if isinstance(self.message, ExternalResponse) else None

    def _key_on(self, branch: str) -> str:
        return f"{branch}/{self.step.snapshot.step}/{self.place}/{self.node.key}"

    async def _offer(self, *forms: object) -> None:
        sent, before = self.outcome.sent, len(self.outcome.sent)
        refusals = [await route(self.step, self.outcome, self.node, each, None, self.outgoing_trace) for each in forms]
        sent[before:] = merge_arrivals(self.step, sent[before:])
        if all(refusals):
            note_undelivered(self.outcome, self.node, forms[-1], None, refusals[-1] or [])

    async def yield_output(self, output: object, *, is_result: bool = False) -> None:
        if not self.open:
            raise self._closed()
        # Agents' responses make their own events, which are shown whoever yields them.
        own_event = getattr(type(output), "__output_event__", None)
        if own_event is not None:
            event = own_event(output, self.node.id, self.node.tags)
            if self.node.parents:
                event.subworkflow_path = self.node.parents
            self.emit(event)
            if self.node.host is not None and self.node.tags == frozenset():
                await lift_output(self.step, self.outcome, self.node, output, self.outgoing_trace)
        elif self.instance.protocol.yields.accepts(output):
            await self.show(output, is_result)
        else:
            raise self._undeclared("yielded", "yields_output", output)
        if self.step.sink.full:
            await self.step.sink.wait_for_room()

    async def show(self, output: object, is_result: bool) -> None:
        shown_by = await lift_output(self.step, self.outcome, self.node, output, self.outgoing_trace, is_result)
        if shown_by is not None:
            self.emit(WorkflowOutputEvent(output, shown_by.id, shown_by.tags))

    async def add_event(self, workflow_event: WorkflowEvent) -> None:
        if not self.open:
            raise self._closed()
        event, parents = workflow_event, self.node.parents
        if not isinstance(event, WorkflowEvent):
            raise ProtocolError(f"Executor {self.node.id!r} added a {value_type_name(event)}, not a WorkflowEvent.")
        if isinstance(event, WorkflowErrorEvent):
            self.outcome.error = event.exception or WorkflowError(f"Executor {self.node.id!r} reported an error.")
            self.outcome.error_event = event
        elif parents and type(event) is WorkflowWarningEvent:
            self.emit(SubworkflowWarningEvent(event.data, parents[0]))
        else:
            self.emit(event)
        if self.step.sink.full:
            await self.step.sink.wait_for_room()

    def emit(self, event: WorkflowEvent) -> None:
        if self.node.parents and isinstance(event, ExecutorEvent):
            event.subworkflow_path = self.node.parents
        if self.holding and (event._once or self.outcome.held):
            self.outcome.held.append(event)
        else:
            self.step.sink.emit(event)

    async def request_halt(self) -> None:
        if not self.open:
            raise self._closed()
        self.outcome.halted = True

    async def _post_request(self, request: ExternalRequest) -> None:
        if not self.open:
            raise self._closed()
        id = request.request_id
        if id in self.step.snapshot.table(REQUESTS) or any(id == row[1].request_id for row in self.outcome.requests):
            raise duplicate_request(self.node.id, id)
        carrier, shown = await lift_request(self.step, self.outcome, self.node, request, self.outgoing_trace)
        self.outcome.requests.append([carrier and carrier.key, shown, request.port_info])
        if carrier is None:
            self.emit(RequestInfoEvent(shown))

    # State

    async def read_state(
        self, key: str, scope_name: str | None = None, *, as_type: Any = None, default: Any = None
    ) -> Any:
        slot = (self._table(scope_name), key)
        if slot in self.outcome.writes:
            value = self.outcome.writes[slot]
        elif slot in self.copies:
            value = self.copies[slot]
        else:
            value = self.step.snapshot.table(slot[0]).get(key)
            if type(value) not in ATOMS:
                contested = scope_name is not None and self.step.shared and self.step.runtime.checkpointing
                if contested or self.instance.options.retry is not None:
                    value = self.copies[slot] = copy_value(value)
                else:
                    self.outcome.touched.append(slot)
        if value is None:
            return default
        if as_type is not None and not is_of_type(value, as_type):
            raise StateTypeError(
                f"Executor {self.node.id!r} read state key {key!r} as {type_name(as_type)}, "
                f"but it holds a {value_type_name(value)}."
            )
        return value

    async def read_state_keys(self, scope_name: str | None = None) -> set[str]:
        table = self._table(scope_name)
        written = {key: value for (where, key), value in self.outcome.writes.items() if where == table}
        return {key for key, value in {**self.step.snapshot.table(table), **written}.items() if value is not None}

    async def queue_state_update(self, key: str, value: object, scope_name: str | None = None) -> None:
        self.outcome.writes[self._table(scope_name), check_id(key, "A state key")] = value

    async def queue_clear_scope(self, scope_name: str | None = None) -> None:
        table = self._table(scope_name)
        self.outcome.writes.update(((table, key), None) for key in await self.read_state_keys(scope_name))

    def keep_changed_copies(self) -> None:
        """A copy that was changed in place counts as a write."""
        for (table, key), value in self.copies.items():
            original = self.step.snapshot.table(table)[key]
            if value is original:
                self.outcome.touched.append((table, key))
            elif (table, key) not in self.outcome.writes and not same_value(value, original):
                self.outcome.writes[table, key] = value

    def _table(self, scope_name: str | None) -> Table:
        if not self.open:
            raise self._closed()
        if scope_name is None:
            return self.node.own_table
        return ("shared", self.node.frame, check_id(scope_name, "A scope name"))

    def _closed(self) -> RunStateError:
        return RunStateError(f"The context of executor {self.node.id!r} was used after its delivery had ended.")

    def _undeclared(self, verb: str, decorator: str, value: object) -> ProtocolError:
        name, sources = value_type_name(value), self.instance.protocol.sources
        kind = type(self.instance.executor)
        where = getattr(sources[0], "__name__", "it") if kind.__name__ == "FunctionExecutor" else kind.__name__
        return ProtocolError(
            f"Executor {self.node.id!r} {verb} a {name}, which it does not declare. "
            f"Add @{decorator}({name}) to {where}."
        )


def duplicate_request(executor_id: str, request_id: str) -> ProtocolError:
    return ProtocolError(f"Executor {executor_id!r} asked under the id {request_id!r}, which is already pending.")
