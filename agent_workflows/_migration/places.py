"""Finds all in a session that has no place in the new graph."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from agent_workflows._errors import text_of
from agent_workflows._graph.maps import MapBinding
from agent_workflows._graph.message_types import is_of_type, type_name, value_type_name
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse, RequestPort, RequestPortInfo
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.failures import will_be_handled
from agent_workflows._kernel.rows import Envelope, Slot, Table
from agent_workflows._kernel.runtime import Instance, Runtime
from agent_workflows._kernel.topology import Barrier, Node, lists_around, template_of
from agent_workflows._migration.outline import Outline, barrier_target, frame_of, path_of


def _named(key: str | None) -> str:
    return "the caller" if key is None else repr(path_of(key))


class Places:
    """Each check adds to `losses`. The runtime has made all its executors."""

    def __init__(
        self,
        runtime: Runtime,
        graph: Outline,
        unchanged_ports: Collection[str] = (),
        old_barriers: Collection[tuple[str, Collection[str]]] = (),
    ) -> None:
        """`old_barriers` has the key and the sources of each in the old graph, under their new names."""
        self._runtime, self._topology, self._graph = runtime, runtime.topology, graph
        self._unchanged_ports, self._old_barriers = unchanged_ports, old_barriers
        # In order, and each once.
        self.losses: dict[str, None] = {}

    def lose(self, what: str, why: str | None) -> None:
        if why is not None:
            self.losses[f"{what} has no place: {why}"] = None

    def ports_of(self, key: str) -> Mapping[str, RequestPort[Any, Any]]:
        keys = [key] if key in self._graph.kinds else [k for k in self._graph.kinds if frame_of(k) == frame_of(key)]
        ports: dict[str, RequestPort[Any, Any]] = {}
        for each in keys:
            if (instance := self._runtime.instances.get(self._topology.nodes[each])) is not None:
                ports |= {instance.port.port.id: instance.port.port} if instance.port else instance.protocol.ports
        return ports

    def _node(self, key: str) -> Node | None:
        return self._topology.nodes[template_of(key)] if self._graph.kind_of(key) else None

    def _instance(self, node: Node) -> Instance:
        while node.entry is not None:
            node = node.entry
        return self._runtime.instances[node]

    # Messages

    def check_message(
        self, envelope: Envelope, needs_edge: bool, is_new: bool = False, origin: str = "the message"
    ) -> None:
        target, source, message = envelope[:3]
        if type(message) is ExternalResponse and source is None:
            self.check_answer(message.request_id, message.data, target, message.port_info)
            return
        if type(message) is RequestTimedOut and source == target:
            why = self._why_no_timeout(target, message.request)
        else:
            why = self._why_unhandled(target, message, is_new) or (self._why_no_edge(envelope) if needs_edge else None)
        self.lose(f"{origin} from {_named(source)} to {_named(target)}, a {value_type_name(message)},", why)

    def check_input(self, input: Input) -> None:
        if not self._instance(self._topology.start).executor._accepts_input(input.data):
            why = f"{_named(self._topology.start.key)} has no handler for it"
            self.lose(f"the caller's message, a {value_type_name(input.data)},", why)

    def _why_unhandled(self, key: str, message: object, is_new: bool = True) -> str | None:
        if (node := self._node(key)) is None:
            return f"there is no executor {_named(key)}"
        if node.entry is not None and type(message) in (ExternalRequest, ExternalResponse):
            return None  # these only pass by, or go to whoever asked inside
        instance = self._instance(node)
        if instance.port is None:
            handled = instance.protocol.route_for(message) is not None
        else:  # a port is handed every message, and ignores those that it cannot ask
            handled = (node.key in self._unchanged_ports and not is_new) or not instance.port.ignores(message)
        return None if handled else f"{_named(key)} has no handler for it"

    def _why_no_edge(self, envelope: Envelope) -> str | None:
        if self._graph.is_way_in(envelope.source, envelope.target):
            return None
        source, target = self._node(envelope.source or ""), self._node(envelope.target)
        links = [link for link in (*source.links, *source.failure_links) if target in link.sinks] if source else []
        why = "its edge is gone"
        try:
            for link in links:
                if link.barrier is not None and not self._has_waited_at(link.barrier):
                    why = "a barrier on its edge now waits for another source"
                elif link.choose is None or target in [link.sinks[index] for index in link.choose(envelope.message)]:
                    return None
                else:
                    why = "the condition of its edge turns it away"
        except Exception as error:
            return f"the condition of its edge raised {type(error).__name__}: {text_of(error)}"
        return why

    def _has_waited_at(self, barrier: Barrier) -> bool:
        """Whether what the old graph let through to that barrier's target has waited for all its sources."""
        target, sources = template_of(barrier.target.key), {template_of(node.key) for node in barrier.sources}
        return any(barrier_target(key) == target and sources.issubset(old) for key, old in self._old_barriers)

    # Requests

    def check_request(self, request_id: str, asker: str, port: RequestPortInfo, shown: ExternalRequest | None) -> None:
        why = self._why_no_port(asker, port)
        if why is None and shown is not None and not is_of_type(shown.data, port.request_type):
            why = f"the port now asks with a {type_name(port.request_type)}, not a {value_type_name(shown.data)}"
        self.lose(f"request {request_id!r} of port {port.port_id!r}", why)

    def check_deadline(self, first_asker: str, request: ExternalRequest) -> None:
        if self._node(first_asker) is not None:
            self.lose(f"the deadline of request {request.request_id!r}", self._why_no_timeout(first_asker, request))

    def check_answer(self, request_id: str, data: object, asker: str, port: RequestPortInfo) -> None:
        why = self._why_no_port(asker, port)
        if why is None and not is_of_type(data, port.response_type):
            why = f"port {port.port_id!r} now takes a {type_name(port.response_type)}, not a {value_type_name(data)}"
        self.lose(f"the accepted answer to request {request_id!r}", why)

    def _why_no_port(self, asker: str, port: RequestPortInfo) -> str | None:
        if self._node(asker) is None:
            return f"there is no executor or port {_named(asker)}"
        has_port = port.port_id in self.ports_of(template_of(asker))
        return None if has_port else f"{_named(asker)} has no port {port.port_id!r}"

    def _why_no_timeout(self, asker: str, request: ExternalRequest) -> str | None:
        if (node := self._node(asker)) is None:
            return f"there is no executor or port {_named(asker)}"
        is_port = self._instance(node).port is not None
        takers = [sink for link in node.links if link.barrier is None for sink in link.sinks] if is_port else [node]
        instances = [each for each in map(self._instance, takers) if each.port is None]
        # In a map, a timeout that nobody takes is that item's failure.
        is_taken = lists_around(asker) or any(each.protocol.route_for(RequestTimedOut(request)) for each in instances)
        return None if is_taken else "no handler takes its RequestTimedOut"

    # Barriers

    def barrier_for(self, key: str, arrived: Mapping[str, Sequence[object]], sources: Iterable[str]) -> Barrier | None:
        """The new graph's barrier for messages at the one that had `key` and `sources`."""
        target, what = self._node(barrier_target(key)), f"the partly full barrier before {_named(barrier_target(key))}"
        found = {
            each: {node.key for node in each.sources}
            for each in self._topology.barriers.values()
            if each.target is target
        }
        fitting = [each for each, keys in found.items() if keys >= set(map(template_of, arrived))]
        if not fitting:
            waiting = ", ".join(map(_named, arrived))
            self.lose(what, f"no barrier there takes {waiting}" if found else "it is gone")
            return None
        barrier = min(fitting, key=lambda each: len(found[each].symmetric_difference(sources)))
        messages = [message for each in arrived.values() for message in each]
        for message in [messages] if barrier.collect else messages:
            why = self._why_unhandled(barrier_target(key), message, is_new=False)
            self.lose(f"the {value_type_name(message)} at {what}", why)
        return barrier

    # The other tables

    def check_row(self, slot: Slot, row: Any) -> None:
        (kind, *where), key = slot
        if kind == "timers":
            is_door = self._graph.kind_of(row.executor) == "sub-workflow"
            why = "a sub-workflow takes none" if is_door else self._why_unhandled(row.executor, row.message)
            self.lose(f"timer {row.key!r} of {_named(row.executor)}, a {value_type_name(row.message)},", why)
        elif kind == "lists" and self._graph.kind_of(key) != "map":
            self.lose(f"the open list of map {_named(row.map)}", "there is no such map")
        elif kind == "failures" and self.is_retried(where[0], row.classes) and self._node(row.target) is None:
            self.lose(
                f"the failed item {row.item} of map {_named(where[0])}", f"there is no executor {_named(row.target)}"
            )

    def is_retried(self, list_key: str, classes: Collection[str]) -> bool:
        """Whether an item of that list that has failed so will fail the run, and be sent again by a retry."""
        node = self._node(list_key)
        if node is None or not isinstance(node.binding, MapBinding):
            return False
        return not node.binding.return_failures and not will_be_handled(node, classes)

    def check_state(self, table: Table, names: Iterable[str]) -> None:
        kind, key = self._graph.kind_of(table[1]), table[1]
        if table[0] == "shared":
            is_there = not key or kind in ("sub-workflow", "map")
            what = f"the state in scope {table[2]!r} of {_named(key)}"
        else:
            is_there, what = kind in ("executor", "port"), f"the state of {_named(key)}"
        if not is_there:
            keys = ", ".join(map(repr, sorted(names)[:5]))
            self.lose(f"{what} ({keys})", "that executor is not in the graph, nor in the migration's removed")

    def check_field(self, key: str, name: str) -> None:
        if (node := self._node(key)) is not None and name not in self._instance(node).executor._all_saved_fields:
            self.lose(f"field {name!r} of {_named(key)}", "it is not among its saved_fields")
