"""A workflow and all its sub-workflows, flattened into nodes that the kernel can look up by key.

A key is an escaped id after the key of its sub-workflow: `child/check`. The graph inside a map is there once as a
template, `lines/check`, which never runs, and once more for each item: `lines/%#3-0/17/check` is in item 17 of the list
that `lines` was given first in superstep 3. No escaped id has `%#` in it.
"""

import copy
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from agent_workflows._graph.bindings import ExecutorBinding, SubworkflowBinding
from agent_workflows._graph.edges import EdgeKind
from agent_workflows._graph.events import ExecutorEvent, OutputTag, WorkflowEvent
from agent_workflows._graph.function_executor import FunctionExecutor
from agent_workflows._graph.workflow import Workflow

_ITEM_PART = re.compile(r"/%#(\d+)-(\d+)(?:/(\d+))?")


def escaped(id: str) -> str:
    return id.replace("%", "%25").replace("/", "%2F")


def key_in(frame: str, id: str) -> str:
    return f"{frame}/{escaped(id)}" if frame else escaped(id)


def template_of(key: str) -> str:
    return _ITEM_PART.sub("", key) if "%#" in key else key


def item_parts_of(key: str) -> str:
    return "".join(part[0] for part in _ITEM_PART.finditer(key)) if "%#" in key else ""


def item_path_of(key: str) -> list[int]:
    return [int(part[3]) for part in _ITEM_PART.finditer(key) if part[3]]


def lists_around(key: str) -> list[str]:
    return [key[: part.end(2)] for part in _ITEM_PART.finditer(key)] if "%#" in key else []


def is_inside(key: str, frames: Container[str]) -> bool:
    """Whether the key starts with that of one of these sub-workflows, lists or items, and goes on."""
    end = key.find("/")
    while end != -1:
        if key[:end] in frames:
            return True
        end = key.find("/", end + 1)
    return False


def class_names(kinds: Iterable[type]) -> list[str]:
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in kinds]


class Node:
    """One executor; or one sub-workflow or item, whose `entry` is then its start."""

    # Only an item has these: its map, its list's key, and its index there.
    map: "Node | None" = None
    list_key = ""
    item_index = -1
    failure_links: "tuple[Link, ...]" = ()

    def __init__(self, binding: ExecutorBinding, host: "Node | None", rank: tuple[int, ...]) -> None:
        self.binding = binding
        self.id = binding.id
        self.host = host
        # Sorts nodes into the graph's order.
        self.rank = rank
        self.parents: tuple[str, ...] = (*host.parents, host.id) if host else ()
        self.frame: str = host.key if host else ""
        self.key: str = key_in(self.frame, self.id)
        self.top: frozenset[str] = host.top if host else frozenset([self.id])
        # The items that the node is inside, outermost first.
        self.items: tuple[Node, ...] = host.items if host else ()
        self.item_path: tuple[int, ...] = host.item_path if host else ()
        # An item's function has no life of its own, so the session need not remember that it has run.
        self.is_function_of_item = bool(self.items) and type(binding.raw_value) is FunctionExecutor
        self.links: list[Link] = []
        # Whether a failure here may be taken by a failure edge or a map.
        self.may_be_caught: bool = host is not None and host.may_be_caught
        # Whether this is the one executor that a map gives its items to, so that its result is the item's.
        self.is_map_target = False
        self.tags: frozenset[OutputTag] | None = None
        # Whether any executor of the node's own workflow is an output.
        self.beside_outputs = False
        self.entry: Node | None = None
        self.max_supersteps: int | None = None

    @property
    def own_table(self) -> tuple[str, str]:
        return "own", self.key

    @property
    def fields_table(self) -> tuple[str, str]:
        return "fields", self.key

    def mark(self, event: WorkflowEvent) -> None:
        """Say which sub-workflows and items an event of this node is from."""
        if isinstance(event, ExecutorEvent):
            event.subworkflow_path = self.parents
        if self.item_path:
            object.__setattr__(event, "item_path", self.item_path)

    def hosts(self) -> Iterator["Node"]:
        """The sub-workflows and items around this node, innermost first."""
        host = self.host
        while host is not None:
            yield host
            host = host.host


class Barrier:
    def __init__(self, sources: list[Node], target: Node, collect: bool) -> None:
        self.sources = sources
        self.target = target
        self.collect = collect
        # No node's key starts with a slash, so both can address a message.
        self.key = f"/{target.key}"
        self.table: tuple[str, ...] = ()


class Link:
    """An edge, as seen from one source."""

    # For a failure edge, the names of the classes that it takes.
    catches: frozenset[str] = frozenset()

    def __init__(
        self, kind: EdgeKind, sinks: list[Node], choose: Callable[[Any], Sequence[int]] | None, barrier: Barrier | None
    ) -> None:
        self.kind = kind
        self.sinks = sinks
        self.choose = choose
        self.barrier = barrier


class Topology:
    """Like all that a workflow derives, it does not refer back to it, so that dropping one needs no collector."""

    def __init__(self, workflow: Workflow) -> None:
        self.max_supersteps = workflow._max_supersteps
        self.nodes: dict[str, Node] = {}
        self.barriers: dict[str, Barrier] = {}
        frames = self._add_frames(workflow, None, ())
        self.start = self.first = self.nodes[escaped(workflow.start_executor_id)]
        self.limits_children = any(each._max_supersteps for each, host in frames if host)
        self.has_maps = any(host.entry is None for _, host in frames if host)
        while self.first.entry is not None:
            self.first = self.first.entry

    def for_session(self) -> "Topology":
        """With maps, a copy that gains an item's nodes when one of them is first looked up."""
        if not self.has_maps:
            return self
        own = copy.copy(self)
        own.nodes, own.barriers = _NodesOnDemand(self.nodes, own), dict(self.barriers)
        return own

    def forget_items(self, list_keys: Container[str]) -> list[Node]:
        self.barriers = {key: each for key, each in self.barriers.items() if not is_inside(key[1:], list_keys)}
        return [self.nodes.pop(key) for key in list(self.nodes) if is_inside(key, list_keys)]

    def _add_item(self, key_inside: str) -> None:
        part = _ITEM_PART.match(key_inside, max(key_inside.rfind("/%#"), 0))
        if part is None or part[3] is None or key_inside[: part.end()] in self.nodes:
            return
        map = self.nodes[key_inside[: part.start()]]
        if map.binding._inner is None or map.entry is not None:
            return
        item = Node(map.binding, map.host, (*map.rank, int(part[1]), int(part[2]), int(part[3])))
        item.key, item.map, item.may_be_caught = key_inside[: part.end()], map, True
        item.list_key, item.item_index = key_inside[: part.end(2)], int(part[3])
        item.items, item.item_path = (*map.items, item), (*map.item_path, item.item_index)
        self.nodes[item.key] = item
        self._add_frames(map.binding._inner, item, item.rank)
        assert item.entry is not None
        item.entry.is_map_target = map.binding._is_lone  # type: ignore[attr-defined]

    def _add_frames(
        self, workflow: Workflow, outermost: Node | None, rank: tuple[int, ...]
    ) -> list[tuple[Workflow, Node | None]]:
        frames, count = [(workflow, outermost)], 0
        for each, host in frames:
            local = {id: Node(b, host, (*rank, n)) for n, (id, b) in enumerate(each._bindings.items(), count)}
            count += len(local)
            if each._edges or each._outputs:
                self._connect(each, local)
            if host is not None and (host is outermost or isinstance(host.binding, SubworkflowBinding)):
                host.entry, host.max_supersteps = local[each.start_executor_id], each._max_supersteps
            for node in local.values():
                self.nodes[node.key], inner = node, node.binding._inner
                if inner is not None and (outermost is None or isinstance(node.binding, SubworkflowBinding)):
                    frames.append((inner, node))
        return frames

    def _connect(self, workflow: Workflow, local: dict[str, Node]) -> None:
        for id, tags in workflow._outputs.items():
            local[id].tags = tags
        for node in local.values():
            node.beside_outputs = bool(workflow._outputs)
        barriers = []
        for edge in workflow._edges:
            sources, sinks = [local[id] for id in edge.source_ids], [local[id] for id in edge.sink_ids]
            barrier = Barrier(sources, sinks[0], edge.collect) if edge.kind is EdgeKind.FAN_IN else None
            link = Link(edge.kind, sinks, edge.choose, barrier)
            for source in sources:
                if edge.kind is EdgeKind.FAILURE:
                    link.catches, source.may_be_caught = frozenset(class_names(edge.exceptions)), True
                    source.failure_links += (link,)
                else:
                    source.links.append(link)
            barriers += [barrier] if barrier else []
        # Several barriers before one target are numbered by their sources, not by the order that they were added in.
        for barrier in sorted(barriers, key=lambda each: sorted(source.key for source in each.sources)):
            while barrier.key in self.barriers:
                barrier.key += "/"
            barrier.table = ("barrier", barrier.key)
            self.barriers[barrier.key] = barrier


class _NodesOnDemand(dict[str, Node]):
    def __init__(self, nodes: dict[str, Node], topology: Topology) -> None:
        super().__init__(nodes)
        self._topology = topology

    def __missing__(self, key: str) -> Node:
        self._topology._add_item(key)
        if key not in self:
            raise KeyError(key)
        return self[key]
