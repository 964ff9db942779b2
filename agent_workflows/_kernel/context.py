"""The context that handlers get. It turns their calls into an outcome and events."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from agent_workflows._errors import (
    ProtocolError,
    RequestClosedError,
    RunStateError,
    StateTypeError,
    WorkflowError,
)
from agent_workflows._graph.context import WorkflowContext, missing_service
from agent_workflows._graph.events import (
    RequestInfoEvent,
    SubworkflowWarningEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowWarningEvent,
)
from agent_workflows._graph.ids import check_attribute, check_id
from agent_workflows._graph.maps import ItemsFinished
from agent_workflows._graph.message_types import contrast, is_of_type, value_type_name
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import WRAPPERS, ExternalRequest, ExternalResponse
from agent_workflows._kernel import keys, maps
from agent_workflows._kernel.closing import Withdrawal
from agent_workflows._kernel.outcome import AskedRequest, Outcome, Step
from agent_workflows._kernel.routing import lift_output, lift_request, merge_arrivals, note_undelivered, route
from agent_workflows._kernel.rows import ATTRIBUTES, REQUESTS, TIMERS, Envelope, Slot, Table, Timer, timer_key
from agent_workflows._kernel.runtime import Instance
from agent_workflows._kernel.values import ATOMS, copy_value, same_value
from agent_workflows._times import Duration, due_time, to_microseconds

T = TypeVar("T")


class DeliveryContext(WorkflowContext):
    # Which message is being handled. Hooks run before the first, at -1, or after the last, and have no envelope.
    position = -1
    envelope: Envelope | None = None
    message: object = None
    attempt_number = 1
    outgoing_trace: Mapping[str, str] | None = None

    def __init__(self, step: Step, outcome: Outcome, instance: Instance, envelopes: Sequence[Envelope] = ()) -> None:
        self.step = step
        self.outcome = outcome
        self.node = outcome.node
        self.instance = instance
        self.envelopes = envelopes
        self.open = True
        # Whether what a handler does may have to be undone.
        self.undoable = instance.options.retry is not None or outcome.node.may_be_caught
        self.holding = step.provisional or self.undoable
        # Private copies of values that a sibling may be reading, or that must be found unchanged after an undoing.
        self.copies: dict[Slot, Any] = {}

    @property
    def session_id(self) -> str:
        return self.step.runtime.session_id

    @property
    def owner(self) -> str | None:
        return self.step.runtime.owner

    @property
    def concurrent_runs_enabled(self) -> bool:
        return self.step.runtime.concurrent or bool(self.node.items)

    @property
    def trace_context(self) -> Mapping[str, str] | None:
        envelope = self.envelope or (self.envelopes[-1] if self.position > 0 else None)
        return envelope.trace if envelope else None

    @property
    def attempt(self) -> int:
        return self.attempt_number

    @property
    def item_path(self) -> tuple[int, ...]:
        return self.node.item_path

    @property
    def idempotency_key(self) -> str:
        return keys.digest(self.step.snapshot.branch, self.key_seed)

    @property
    def key_seed(self) -> str:
        if self.envelope is not None and self.envelope.key_seed is not None:
            return self.envelope.key_seed
        seed = keys.positional_seed(self.step.snapshot, self.node.key, self.position, self.message)
        # A hook works on all the messages, and other input may take the place of those from outside.
        outside = [each.key_seed or "" for each in self.envelopes if each.source is None] if not self.envelope else []
        return seed + "".join(outside)

    def _key_on(self, branch: str) -> str:
        return f"{branch}/{keys.position_in_run(self.step.snapshot, self.node.key, self.position)}"

    def now(self) -> dt.datetime:
        return self.step.runtime.facilities.clock.now()

    def get_service(self, service_type: Callable[..., T]) -> T:
        services = self.step.runtime.facilities.services
        if service_type not in services:
            raise missing_service(service_type)
        return cast(T, services[service_type])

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
        self.outcome.sent.append(Envelope(self.node.key, self.node.key, message, self.outgoing_trace))

    def _answered_request_id(self) -> str | None:
        return self.message.request_id if isinstance(self.message, ExternalResponse) else None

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
        if self.node.parents:
            self.node.mark(event)
        if self.holding and (event._once or self.outcome.held):
            self.outcome.held.append(event)
        else:
            self.step.sink.emit(event)

    async def request_halt(self) -> None:
        if not self.open:
            raise self._closed()
        self.outcome.halted = True

    # Requests and timers

    async def _post_request(self, request: ExternalRequest) -> None:
        if not self.open:
            raise self._closed()
        id, outcome = request.request_id, self.outcome
        if id in self.step.snapshot.table(REQUESTS) or any(id == row.shown.request_id for row in outcome.requests):
            raise duplicate_request(self.node.id, id)
        has_deadline = request.expires_at is not None and not self.node.items
        if has_deadline and self.instance.protocol.route_for(RequestTimedOut(request)) is None:
            raise self.unhandled_timeout(request)
        carrier, shown = await lift_request(self.step, outcome, self.node, request, self.outgoing_trace)
        outcome.requests.append(AskedRequest(None if carrier is None else carrier.key, shown, request.port_info))
        if carrier is None:
            self.emit(RequestInfoEvent(shown))

    async def withdraw_requests(self, port_id: str, request_id: str | None = None) -> None:
        if not self.open:
            raise self._closed()
        if not await self.step.runtime.has_port(self.node, check_id(port_id, "A port's id")):
            raise ProtocolError(
                f"Executor {self.node.id!r} withdrew from {port_id!r}, which is no port of its workflow."
            )
        request_id = None if request_id is None else check_id(request_id, "A request id")
        self.outcome.withdrawals += (Withdrawal(self.node.frame, port_id, request_id, len(self.outcome.requests)),)

    async def _forward_timeout(self, notice: RequestTimedOut) -> None:
        before = len(self.outcome.sent)
        await route(self.step, self.outcome, self.node, notice, None, self.outgoing_trace)
        if len(self.outcome.sent) == before:
            raise self.unhandled_timeout(notice.request)

    def unhandled_timeout(self, request: ExternalRequest) -> WorkflowError:
        port_id = request.port_info.port_id
        if self.node.items:
            return RequestClosedError(f"Request {request.request_id!r} of port {port_id!r} has timed out.")
        return ProtocolError(
            f"No handler takes the timeout of a request of port {port_id!r}. "
            "Add one whose message is annotated as RequestTimedOut."
        )

    async def set_timer(self, key: str, message: object, when: Duration | dt.datetime) -> None:
        slot, node, writes = self._timer_slot(key), self.node, self.outcome.writes
        due = to_microseconds(due_time(when, self.now(), f"The time of timer {key!r}"))
        if self.instance.protocol.route_for(message) is None:
            raise ProtocolError(
                f"Executor {node.id!r} set timer {key!r} with a {value_type_name(message)}, "
                "which it has no handler for."
            )
        seed, order = keys.digest(self.key_seed, f"timer/{key}"), [self.step.snapshot.step, len(writes)]
        writes[slot] = Timer(due, order, node.key, key, message, self.outgoing_trace, seed)

    async def cancel_timer(self, key: str) -> None:
        slot = self._timer_slot(key)
        if slot[1] in self.step.snapshot.table(TIMERS):
            self.outcome.writes[slot] = None
        else:
            self.outcome.writes.pop(slot, None)

    def _timer_slot(self, key: str) -> Slot:
        if not self.open:
            raise self._closed()
        return TIMERS, timer_key(self.node.frame, check_id(key, "A timer's key"))

    # Maps

    async def _hand_out(self, items: list[Any]) -> None:
        await maps.hand_out(self, items)

    async def _gather(self, finished: ItemsFinished) -> list[Any] | None:
        return maps.gather(self, finished)

    def _set_item_result(self, result: object) -> None:
        if self.node.is_map_target:
            self.outcome.set_result(self.node.items[-1], result)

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
                if contested or self.undoable:
                    value = self.copies[slot] = copy_value(value)
                else:
                    self.outcome.touched.append(slot)
        if value is None:
            return default
        if as_type is not None and not is_of_type(value, as_type):
            wanted, held = contrast(as_type, value)
            raise StateTypeError(
                f"Executor {self.node.id!r} read state key {key!r} as {wanted}, but it holds a {held}."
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

    async def set_attribute(self, name: str, value: str | float | bool | None) -> None:
        if not self.open:
            raise self._closed()
        self.outcome.writes[ATTRIBUTES, check_id(name, "An attribute's name")] = check_attribute(name, value)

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
        name, sources = value_type_name(value), self.instance.executor._protocol_sources()
        kind = type(self.instance.executor)
        where = getattr(sources[0], "__name__", "it") if kind.__name__ == "FunctionExecutor" else kind.__name__
        return ProtocolError(
            f"Executor {self.node.id!r} {verb} a {name}, which it does not declare. "
            f"Add @{decorator}({name}) to {where}."
        )


def duplicate_request(executor_id: str, request_id: str) -> ProtocolError:
    return ProtocolError(f"Executor {executor_id!r} asked under the id {request_id!r}, which is already pending.")
