"""Follows a message along edges, and an output or request up through sub-workflows."""

from collections.abc import Sequence
from typing import Any

import attrs

from agent_workflows._graph.executor import is_library_class
from agent_workflows._graph.maps import check_length
from agent_workflows._graph.message_types import value_type_name
from agent_workflows._graph.notices import NOTICES, SPECIAL_MESSAGES
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._kernel.outcome import Outcome, Step
from agent_workflows._kernel.rows import CARRIED, CREATED, REQUESTS, Envelope, TraceHeaders, carried_key
from agent_workflows._kernel.topology import Link, Node, template_of

# Makes a named tuple in a third of the time that its constructor takes.
_new = tuple.__new__


async def route(
    step: Step,
    outcome: Outcome,
    source: Node,
    message: object,
    target_id: str | None,
    trace: TraceHeaders,
    links: Sequence[Link] = (),
    observed: bool = False,
) -> list[Node] | None:
    """Add the message to the outcome for each node that gets it, along `links` or else the source's own.

    Returns None if one did, or if conditions turned it away; else the nodes that had no handler for it.
    An instrument calls back, `observed`, with one link at a time.
    """
    runtime = step.runtime
    if runtime.instrument is not None and not observed:
        return await runtime.instrument.route(step, outcome, source, message, target_id, trace, links or source.links)
    instances, created = runtime.instances, step.snapshot.tables.get(CREATED, ())
    special = type(message) in SPECIAL_MESSAGES
    refused: list[Node] = []
    taken = connected = False
    for link in links or source.links:
        sinks = link.sinks
        if target_id is not None and all(sink.id != target_id for sink in sinks):
            continue
        connected = True
        if special and not await _may_cross(step, link, message, target_id):
            refused += [sink for sink in sinks if target_id in (None, sink.id)]
            continue
        if link.choose is not None:
            sinks = [sinks[index] for index in link.choose(message)]
        for sink in sinks:
            if target_id is not None and sink.id != target_id:
                continue
            if sink.entry is None:
                instance = instances.get(sink) or await runtime.instance(sink)
                handled, saves = instance.protocol.route_for(message) is not None, instance.saves
                ignored = instance.port is not None and instance.port.ignores(message)
                if sink.binding._inner is not None:
                    check_length(sink.id, message)
            else:
                handled, saves, ignored = True, True, False
            if special and type(message) in NOTICES:
                handled = await _has_use_for(step, sink, message)
            if sink.key not in created:
                outcome.created[sink.key] = saves
            barrier = link.barrier
            if barrier is not None:
                handled, ignored = handled or barrier.collect, ignored and not barrier.collect
                outcome.sent.append(Envelope(barrier.key, source.key, [message] if handled else [], trace))
            elif handled:
                outcome.sent.append(_new(Envelope, (sink.key, source.key, message, trace, None)))
            if handled and not ignored:
                taken = True
            else:
                refused.append(sink)
    return None if taken or (connected and not refused) else refused


async def _may_cross(step: Step, link: Link, wrapper: Any, target_id: str | None) -> bool:
    """Conditions and collected lists are meant for data, unless a target has a use for the request or response."""
    if type(wrapper) in NOTICES:
        return link.barrier is None
    collects = link.barrier is not None and link.barrier.collect
    if link.choose is None and not collects:
        return True
    for sink in link.sinks:
        if target_id in (None, sink.id) and await _has_use_for(step, sink, [wrapper] if collects else wrapper):
            return True
    return False


async def _has_use_for(step: Step, node: Node, message: object) -> bool:
    if node.entry is not None:
        if type(message) is not ExternalResponse:
            return await _has_use_for(step, node.entry, message)
        id = message.request_id
        return carried_key(node.key, id) in step.snapshot.table(CARRIED) or id in step.snapshot.table(REQUESTS)
    instance = await step.runtime.instance(node)
    if instance.port is None:
        found = instance.protocol.route_for(message)
        return found is not None and found.typed
    if type(message) in NOTICES:
        return False
    if type(message) is ExternalResponse:
        return message.port_info.port_id == node.id
    return (type(message) is ExternalRequest and instance.port.allow_wrapped) or instance.port._accepts_input(message)


def merge_arrivals(step: Step, sent: list[Envelope]) -> list[Envelope]:
    """Make several forms of one message one arrival at each barrier, lest the first release it without the last."""
    barriers = step.runtime.topology.barriers
    merged: dict[str, Envelope] = {}
    for envelope in sent:
        if (key := envelope.target) in barriers:
            if key in merged and not barriers[key].collect:
                envelope.message[:0] = merged[key].message
            merged[key] = envelope
    return [envelope for envelope in sent if merged.get(envelope.target, envelope) is envelope]


def note_undelivered(
    outcome: Outcome, source: Node, message: object, target_id: str | None, refused: list[Node]
) -> None:
    if refused:
        reason = f"there is no handler for it in {', '.join(repr(node.id) for node in refused[:5])}"
    elif target_id is not None:
        reason = f"it has no edge to {target_id!r}"
    elif source.tags is None and not source.is_map_target and not is_library_class(source.binding.executor_type):
        reason = "it has no outgoing edge"
    else:
        return
    kind = value_type_name(message)
    outcome.undelivered.append(f"Executor {template_of(source.key)!r} sent a {kind} that nobody got: {reason}")


async def lift_output(
    step: Step, outcome: Outcome, source: Node, output: object, trace: Any, is_result: bool = False
) -> Node | None:
    """Treat a child's output as the result of each sub-workflow around it. Returns the node that shows it, if any.

    `is_result`: a handler returned the value, perhaps only for the sake of its edges.
    """
    while source.tags is not None:
        host = source.host
        if host is None:
            return source
        if host.map is not None:
            outcome.set_result(host, output)
            return None
        options = host.binding.executor_options  # type: ignore[attr-defined]
        if options.auto_send_message_handler_result_object and (
            refused := await route(step, outcome, host, output, None, trace)
        ):
            note_undelivered(outcome, host, output, None, refused)
        if not options.auto_yield_output_handler_result_object:
            return None
        source, is_result = host, True
    if not (source.beside_outputs or (is_result and source.links) or hasattr(type(output), "__output_event__")):
        outcome.undelivered.append(
            f"Executor {template_of(source.key)!r} yielded a {value_type_name(output)} that nobody saw: "
            "its workflow names no output executor with with_output_from"
        )
    return None


async def lift_request(
    step: Step, outcome: Outcome, source: Node, request: ExternalRequest, trace: Any
) -> tuple[Node | None, ExternalRequest]:
    """Send a child's request from each sub-workflow around it, until a port or a handler of requests takes it.

    Returns that sub-workflow, or None if the caller must be asked, and the request as it is named there.
    """
    for host in source.hosts():
        port = attrs.evolve(request.port_info, port_id=f"{host.id}.{request.port_info.port_id}")
        request, before = attrs.evolve(request, port_info=port), len(outcome.sent)
        if host.map is not None:
            continue
        await route(step, outcome, host, request, None, trace)
        nodes = step.runtime.topology.nodes
        # A question is not the sub-workflow's contribution to a barrier.
        outcome.sent[before:] = [envelope for envelope in outcome.sent[before:] if envelope.target in nodes]
        if any(_carries(step, nodes[envelope.target]) for envelope in outcome.sent[before:]):
            return host, request
    return None, request


def _carries(step: Step, node: Node) -> bool:
    instance = step.runtime.instances.get(node)
    if instance is None:
        return False
    if instance.port is not None:
        return instance.port.allow_wrapped
    return ExternalRequest in instance.protocol.accepts.annotations
