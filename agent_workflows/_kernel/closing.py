"""Ends work before its time: a request that times out or is withdrawn, and all that a failed sub-workflow had open."""

import functools
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from agent_workflows._graph.events import ClosingReason, RequestClosedEvent
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._kernel.rows import (
    CARRIED,
    CLOSED,
    KEYED_KINDS,
    LISTS,
    RAN,
    REQUESTS,
    STEPS,
    TIMERS,
    ClosedRequest,
    Slot,
    carried_request_id,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node, Topology, is_inside


class Withdrawal(NamedTuple):
    # The key of the sub-workflow whose executor withdraws, or "".
    frame: str
    port_id: str
    request_id: str | None
    # How many requests the delivery had made by then. It may withdraw and ask anew.
    asked_before: int


class RequestCloser:
    """A carried request has a row for each port that it has passed. Closing any of them closes all."""

    def __init__(self, topology: Topology, snapshot: Snapshot) -> None:
        self._nodes, self._snapshot = topology.nodes, snapshot
        self._carried: dict[str, list[str]] = defaultdict(list)
        for key in snapshot.table(CARRIED):
            self._carried[carried_request_id(key)].append(key)
        messages = [envelope.message for envelope in snapshot.inbox]
        self._answered = {each.request_id for each in messages if type(each) is ExternalResponse}
        self._on_their_way = {each.request_id for each in messages if type(each) is ExternalRequest}
        self.events: list[RequestClosedEvent] = []

    def close(self, slot: Slot, reason: ClosingReason) -> ClosedRequest | None:
        """Returns who first asked, or None if the request is closed already or its answer is on the way."""
        snapshot, (table, key) = self._snapshot, slot
        id = key if table == REQUESTS else carried_request_id(key)
        if key not in snapshot.table(table) or (table == CARRIED and id in self._answered):
            return None
        asker = self._nodes[snapshot.table(table)[key].asker]
        slots = [(CARRIED, each) for each in self._carried.get(id, ())] + [(REQUESTS, id)]
        rows = {each: row for each in slots if (row := snapshot.table(each[0]).get(each[1])) is not None}
        rows = {each: row for each, row in rows.items() if _on_one_way_out(asker, self._nodes[row.asker])}
        first = max(rows.values(), key=lambda row: len(self._nodes[row.asker].parents))
        closed = ClosedRequest(reason, first.asker, first.port)
        if (shown := rows.get((REQUESTS, id))) is not None:
            snapshot.put(CLOSED, id, closed)
            self.events.append(event := RequestClosedEvent(shown.shown, reason))
            if item_path := self._nodes[first.asker].item_path:
                event.item_path = item_path
        for each in rows:
            snapshot.delete(*each)
        if id in self._on_their_way:
            snapshot.inbox = [
                each
                for each in snapshot.inbox
                if type(each.message) is not ExternalRequest or each.message.request_id != id
            ]
        return closed

    def withdraw(self, withdrawal: Withdrawal, spared: Collection[str]) -> None:
        for slot, id in self._by_port.get((withdrawal.frame, withdrawal.port_id), ()):
            if withdrawal.request_id in (None, id) and id not in spared:
                self.close(slot, "withdrawn")

    def withdraw_all_inside(self, frames: Collection[str]) -> None:
        for slot, _, asker, _ in self._open():
            if is_inside(asker.key, frames):
                self.close(slot, "withdrawn")

    @functools.cached_property
    def _by_port(self) -> dict[tuple[str, str], list[tuple[Slot, str]]]:
        """Each open request under every workflow around it, with the id that its port has there."""
        found: dict[tuple[str, str], list[tuple[Slot, str]]] = defaultdict(list)
        for slot, id, asker, port_id in self._open():
            for host in asker.hosts():
                found[host.key, port_id].append((slot, id))
                port_id = f"{host.id}.{port_id}"
            found["", port_id].append((slot, id))
        return found

    def _open(self) -> list[tuple[Slot, str, Node, str]]:
        pending = sorted(self._snapshot.table(REQUESTS).items(), key=lambda item: item[1].order)
        rows = [((REQUESTS, id), id, row) for id, row in pending]
        rows += [((CARRIED, key), carried_request_id(key), row) for key, row in self._snapshot.table(CARRIED).items()]
        return [(slot, id, self._nodes[row.asker], row.port.port_id) for slot, id, row in rows]


def _on_one_way_out(first: Node, second: Node) -> bool:
    """Whether one's workflow is, or holds, the other's. Sub-workflows side by side may choose the same request id."""
    outer, inner = sorted((first.frame, second.frame), key=len)
    return not outer or outer == inner or is_inside(inner, (outer,))


def drop_work(snapshot: Snapshot, frames: Collection[str], closer: RequestCloser) -> None:
    """End all that these sub-workflows, items or lists have open. State stays, and accepted answers are delivered."""
    closer.withdraw_all_inside(frames)
    snapshot.inbox = [
        each for each in snapshot.inbox if type(each.message) is ExternalResponse or not is_inside(each.target, frames)
    ]
    for key in [key for key, timer in snapshot.table(TIMERS).items() if is_inside(timer.executor, frames)]:
        snapshot.delete(TIMERS, key)
    for table in [table for table in snapshot.tables if table[0] == "barrier" and is_inside(table[1][1:], frames)]:
        snapshot.clear(table)


def drop_lists(snapshot: Snapshot, frames: Collection[str]) -> set[str]:
    """Delete every trace of the lists that are among these keys or inside them, and return their keys."""
    lists = {key for key in snapshot.table(LISTS) if is_inside(f"{key}/", frames)}
    if lists:
        snapshot.inbox = [each for each in snapshot.inbox if not is_inside(each.target, lists)]
        for table in [each for each in snapshot.tables if each[0] in KEYED_KINDS and is_inside(f"{each[1]}/", lists)]:
            snapshot.clear(table)
        for table in (LISTS, RAN, STEPS):
            for key in [key for key in snapshot.table(table) if is_inside(f"{key}/", lists)]:
                snapshot.delete(table, key)
    return lists
