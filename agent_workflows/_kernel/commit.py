"""Outcomes become the next snapshot, or none of them does."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from agent_workflows._errors import StateConflictError
from agent_workflows._graph.events import (
    RequestClosedEvent,
    SubworkflowErrorEvent,
    SuperStepCompletedEvent,
    SuperStepCompletionInfo,
    WorkflowErrorEvent,
)
from agent_workflows._graph.ids import check_attribute_count
from agent_workflows._kernel.closing import RequestCloser, drop_lists, drop_work
from agent_workflows._kernel.context import duplicate_request
from agent_workflows._kernel.maps import note_finished_lists
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.rows import (
    ATTRIBUTES,
    CARRIED,
    CLOSED,
    CREATED,
    DEFERRED,
    LISTS,
    RAN,
    REQUESTS,
    SESSION,
    STATE_KINDS,
    STEPS,
    TIMERS,
    UNDELIVERED,
    BarrierArrivals,
    CarriedRequest,
    Envelope,
    HeldMessage,
    PendingRequest,
    Slot,
    carried_key,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Barrier, Topology

MAX_UNDELIVERED_KINDS = 100
# With the last sender, as many links as OpenTelemetry keeps on a span by default.
MAX_LINKED_SENDERS = 127

_NOBODY: frozenset[str] = frozenset()


class Ended(NamedTuple):
    """What a superstep ended before its time, or gathered."""

    requests: Sequence[RequestClosedEvent] = ()
    lists: Collection[str] = ()


NOTHING_ENDED = Ended()


def failure_of(outcomes: Sequence[Outcome]) -> WorkflowErrorEvent | None:
    """The one event that ends the run, if any delivery failed."""
    failed = [outcome for outcome in outcomes if outcome.error is not None]
    if not failed:
        return None
    errors = [outcome.error for outcome in failed if outcome.error is not None]
    if len(failed) == 1 and failed[0].error_event is not None:
        return failed[0].error_event
    names = ", ".join(repr(outcome.node.key) for outcome in failed[:10])
    error = errors[0] if len(errors) == 1 else BaseExceptionGroup(f"Several executors failed: {names}", errors)
    hosts = {outcome.node.parents[:1] for outcome in failed}
    if len(hosts) == 1 and (host := hosts.pop()):
        return SubworkflowErrorEvent(host[0], error)
    return WorkflowErrorEvent(error)


def commit(
    topology: Topology, snapshot: Snapshot, plan: Plan, outcomes: Sequence[Outcome]
) -> tuple[SuperStepCompletedEvent, Ended]:
    """`outcomes` are in the plan's order, and none has failed. Raises before any change if two of them clash."""
    if len(outcomes) > 1:
        _check_clashes(outcomes)
    snapshot.inbox, tables = [], snapshot.tables
    for table, key in plan.answered:
        snapshot.delete(table, key)
    for host in plan.limited:
        snapshot.put(STEPS, host.key, snapshot.table(STEPS).get(host.key, 0) + 1)
    created: list[str] = []
    updated = halted = ends = False
    for outcome in outcomes:
        if outcome.node.key not in tables.get(RAN, ()) and not outcome.node.is_function_of_item:
            snapshot.put(RAN, outcome.node.key, True)
        if outcome.created:
            created += _note_created(topology, snapshot, outcome)
        # As in .NET, a sub-workflow's state is its own affair.
        if outcome.writes and not updated and outcome.node.host is None:
            updated = any(table[0] in STATE_KINDS for table, _ in outcome.writes)
        if outcome.halted or outcome.withdrawals or outcome.ended_frames:
            halted, ends = halted or outcome.halted, True
    apply(topology, snapshot, outcomes)
    if ATTRIBUTES in tables:
        check_attribute_count(len(tables[ATTRIBUTES]))
    if SESSION in tables:  # the checkpoint before was an edit's or a migration's
        snapshot.inbox += [envelope for _, envelope in sorted(snapshot.table(DEFERRED).items())]
        snapshot.clear(DEFERRED)
        snapshot.clear(SESSION)
    ended = _end(topology, snapshot, outcomes) if ends else NOTHING_ENDED
    if LISTS in tables:
        note_finished_lists(snapshot)
    snapshot.step += 1
    info = SuperStepCompletionInfo(
        plan.activated,
        frozenset(created) if created else _NOBODY,
        bool(snapshot.inbox),
        REQUESTS in tables or CARRIED in tables,
        # As in .NET, an executor that saves itself counts as updating state at every checkpoint.
        updated or (snapshot.has_savers and snapshot.changed is not None),
    )
    completed = SuperStepCompletedEvent(snapshot.step - 1, info)
    if halted:
        completed._ends_watch = True
    return completed, ended


def _end(topology: Topology, snapshot: Snapshot, outcomes: Sequence[Outcome]) -> Ended:
    closer = RequestCloser(topology, snapshot)
    for outcome in outcomes:
        for withdrawal in outcome.withdrawals:
            closer.withdraw(withdrawal, {each.shown.request_id for each in outcome.requests[withdrawal.asked_before :]})
    if frames := {frame for outcome in outcomes for frame in outcome.ended_frames}:
        drop_work(snapshot, frames, closer)
    return Ended(closer.events, drop_lists(snapshot, frames))


def apply(topology: Topology, snapshot: Snapshot, outcomes: Sequence[Outcome]) -> None:
    # A collecting barrier waits for the whole step, so that its list does not depend on which source comes last.
    collecting: dict[Barrier, Envelope] = {}
    for outcome in outcomes:
        if outcome.writes or outcome.fields or outcome.touched:
            _write_state(snapshot, outcome)
        for envelope in outcome.sent:
            if envelope.target not in topology.barriers:
                snapshot.inbox.append(envelope)
                continue
            barrier = topology.barriers[envelope.target]
            _hold(snapshot, barrier, envelope)
            if barrier.collect:
                collecting[barrier] = envelope
            else:
                release_if_full(snapshot, barrier, envelope)
        if outcome.requests:
            _note_requests(snapshot, outcome)
        if outcome.undelivered:
            _note_undelivered(snapshot, outcome)
    for barrier in collecting:
        release_if_full(snapshot, barrier, collecting[barrier])


def _note_requests(snapshot: Snapshot, outcome: Outcome) -> None:
    writer = outcome.node.key
    for carrier, request, port in outcome.requests:
        if carrier is None:
            order = [snapshot.step, len(snapshot.table(REQUESTS))]
            snapshot.put(REQUESTS, request.request_id, PendingRequest(order, writer, request, port), writer)
            snapshot.delete(CLOSED, request.request_id)
        else:
            row = CarriedRequest(writer, port, None if request.expires_at is None else request)
            snapshot.put(CARRIED, carried_key(carrier, request.request_id), row, writer)


def _note_undelivered(snapshot: Snapshot, outcome: Outcome) -> None:
    for text in outcome.undelivered:
        known = snapshot.table(UNDELIVERED)
        if text in known or len(known) < MAX_UNDELIVERED_KINDS:
            snapshot.put(UNDELIVERED, text, known.get(text, 0) + 1)


def _write_state(snapshot: Snapshot, outcome: Outcome) -> None:
    writer = outcome.node.key
    if outcome.touched and snapshot.changed is not None:
        snapshot.changed.update(dict.fromkeys(outcome.touched, writer))
    for (table, key), value in outcome.writes.items():
        snapshot.put_or_delete(table, key, value, writer)
    for name, value in outcome.fields.items():
        snapshot.put(outcome.node.fields_table, name, value, writer)


def _note_created(topology: Topology, snapshot: Snapshot, outcome: Outcome) -> list[str]:
    new = [key for key in outcome.created if key not in snapshot.table(CREATED) and not topology.nodes[key].items]
    if (start := topology.start).entry is not None and start.key not in snapshot.table(CREATED):
        new.append(start.key)
    for key in new:
        saves = outcome.created.get(key, True)
        snapshot.put(CREATED, key, saves)
        snapshot.has_savers |= saves
    return [node.id for node in map(topology.nodes.__getitem__, new) if node.host is None]


def _hold(snapshot: Snapshot, barrier: Barrier, envelope: Envelope) -> None:
    source, held = envelope.source or "", snapshot.table(barrier.table)
    row = held.get(source) or BarrierArrivals(len(held), [])
    row.messages.extend(HeldMessage(message, envelope.trace) for message in envelope.message)
    snapshot.put(barrier.table, source, row, source)


def release_if_full(snapshot: Snapshot, barrier: Barrier, last: Envelope) -> None:
    """When every source has sent a message, release all, grouped by source in order of first arrival."""
    held, trace = snapshot.table(barrier.table), last.trace
    if len(held) < len(barrier.sources):
        return
    rows = sorted(held.items(), key=lambda item: item[1].order)
    released = [Envelope(barrier.target.key, source, *each) for source, row in rows for each in row.messages]
    if barrier.collect:
        if trace is not None:
            others = [each.trace["traceparent"] for each in released if each.trace and each.trace != trace]
            trace = {**trace, "others": " ".join(others[:MAX_LINKED_SENDERS])} if others else trace
        released = [Envelope(barrier.target.key, last.source, [each.message for each in released], trace)]
    snapshot.inbox += released
    snapshot.clear(barrier.table)


def _name_of(slot: Slot) -> str:
    table, key = slot
    if table == TIMERS:
        return f"timer {key.split('//', 1)[1]!r}"
    return f"attribute {key!r}" if table == ATTRIBUTES else f"key {key!r} of scope {table[-1]!r}"


def _check_clashes(outcomes: Sequence[Outcome]) -> None:
    writers: dict[Slot, str] = {}
    asked: set[tuple[str | None, str]] = set()
    for outcome in outcomes:
        id = outcome.node.id
        for slot in outcome.writes:
            if slot in writers and slot[0][0] != "results":  # an item's last output is its result
                raise StateConflictError(
                    f"Executors {writers[slot]!r} and {id!r} both changed {_name_of(slot)} "
                    "in one superstep. Give each its own key, or send the values to one executor."
                )
            writers[slot] = id
        for carrier, request, _ in outcome.requests:
            if (carrier, request.request_id) in asked:
                raise duplicate_request(id, request.request_id)
            asked.add((carrier, request.request_id))
