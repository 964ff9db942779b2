"""From a snapshot, who gets which messages."""

from collections.abc import Sequence
from operator import attrgetter

import attrs

from agent_workflows._errors import MaxSuperstepsError
from agent_workflows._graph.events import (
    ExecutorCompletedEvent,
    ExecutorInvokedEvent,
    SuperStepStartedEvent,
    SuperStepStartInfo,
    WorkflowEvent,
)
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._kernel.rows import CARRIED, REQUESTS, STEPS, Envelope, Slot, carried_key
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node, Topology

_NOBODY: frozenset[str] = frozenset()
_rank = attrgetter("rank")


class Plan:
    __slots__ = ("activated", "answered", "deliveries", "entries", "limited", "started")

    # In the graph's order.
    deliveries: dict[Node, list[Envelope]]
    started: SuperStepStartedEvent
    activated: frozenset[str]

    def __init__(self) -> None:
        # Each message's passing through the door of a sub-workflow.
        self.entries: Sequence[WorkflowEvent] = ()
        # Requests of sub-workflows that a parent's executor has now answered.
        self.answered: tuple[Slot, ...] = ()
        self.limited: Sequence[Node] = ()


def plan(topology: Topology, snapshot: Snapshot) -> Plan:
    """Raises `MaxSuperstepsError` if the step would be one too many."""
    made, nodes, inbox = Plan(), topology.nodes, snapshot.inbox
    if len(inbox) == 1 and (node := nodes[inbox[0].target]).entry is None:
        made.deliveries, made.activated, source = {node: [inbox[0]]}, node.top, inbox[0].source
        info = SuperStepStartInfo(_NOBODY if source is None else nodes[source].top, source is None)
    else:
        _sort_by_node(topology, snapshot, made)
        made.activated = _NOBODY.union(*[nodes[envelope.target].top for envelope in inbox])
        sources = {envelope.source for envelope in inbox}
        info = SuperStepStartInfo(_NOBODY.union(*[nodes[key].top for key in sources if key]), None in sources)
    made.started = SuperStepStartedEvent(snapshot.step, info)

    if topology.max_supersteps is not None:
        _check_limit(topology.max_supersteps, snapshot.step, "The workflow")
    if topology.limits_children:
        made.limited = list({host: None for node in made.deliveries for host in node.hosts() if host.max_supersteps})
        for host in made.limited:
            who = f"Sub-workflow {host.key!r}" if host.map is None else f"Item {host.item_index} of map {host.id!r}"
            _check_limit(host.max_supersteps, snapshot.table(STEPS).get(host.key, 0), who)
    return made


def _sort_by_node(topology: Topology, snapshot: Snapshot, made: Plan) -> None:
    deliveries: dict[Node, list[Envelope]] = {}
    entries: list[WorkflowEvent] = []
    for envelope in snapshot.inbox:
        node: Node | None = topology.nodes[envelope.target]
        while node is not None and node.entry is not None:
            for event in (ExecutorInvokedEvent(node.id, envelope.message), ExecutorCompletedEvent(node.id)):
                if node.parents:
                    node.mark(event)
                entries.append(event)
            node, envelope = _enter(topology, snapshot, made, node, envelope)
        if node in deliveries:
            deliveries[node].append(envelope)
        elif node is not None:
            deliveries[node] = [envelope]
    made.deliveries, made.entries = {node: deliveries[node] for node in sorted(deliveries, key=_rank)}, entries


def _check_limit(limit: int | None, taken: int, who: str) -> None:
    if limit is not None and taken >= limit:
        raise MaxSuperstepsError(
            f"{who} has work left after its limit of {limit} supersteps. End the loop, or raise with_max_supersteps."
        )


def _enter(
    topology: Topology, snapshot: Snapshot, made: Plan, host: Node, envelope: Envelope
) -> tuple[Node | None, Envelope]:
    """Pass a message to a sub-workflow's start, or an answer to whoever asked inside it."""
    message = envelope.message
    if type(message) is not ExternalResponse:
        return host.entry, envelope
    slot = (CARRIED, carried_key(host.key, message.request_id))
    asker = snapshot.table(CARRIED).get(slot[1])
    if asker is None:
        slot = (REQUESTS, message.request_id)
        shown = snapshot.table(REQUESTS).get(message.request_id)
        asker = shown if shown and host in topology.nodes[shown.asker].hosts() else None
    if asker is None or slot in made.answered:
        return None, envelope
    made.answered += (slot,)
    answer = attrs.evolve(message, port_info=asker.port)
    return topology.nodes[asker.asker], envelope._replace(target=asker.asker, message=answer)
