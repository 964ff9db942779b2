"""A workflow and all its sub-workflows, flattened into nodes that the kernel can look up by key."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agent_workflows._graph.bindings import ExecutorBinding, SubworkflowBinding
from agent_workflows._graph.edges import EdgeKind, FanInEdgeInfo
from agent_workflows._graph.events import OutputTag
from agent_workflows._graph.workflow import Workflow


class Node:
    """One executor, or one sub-workflow, whose `entry` is then its start."""

    def __init__(self, binding: ExecutorBinding, host: "Node | None", index: int) -> None:
        self.binding = binding
        self.id = binding.id
        self.host = host
        self.index = index
        self.parents: tuple[str, ...] = (*host.parents, host.id) if host else ()
        self.frame: str = host.key if host else ""
        escaped = self.id.replace("%", "%25").replace("/", "%2F")
        self.key: str = f"{host.key}/{escaped}" if host else escaped
        self.top: frozenset[str] = host.top if host else frozenset([self.id])
        self.own_table = ("own", self.key)
        self.fields_table = ("fields", self.key)
        self.links: list[Link] = []
        self.tags: frozenset[OutputTag] | None = None
        # Whether any executor of the node's own workflow is an output.
        self.beside_outputs = False
        self.entry: Node | None = None
        self.max_supersteps: int | None = None

    def hosts(self) -> Iterator["Node"]:
        """The sub-workflows around this node, innermost first."""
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

    def __init__(
        self, kind: EdgeKind, sinks: list[Node], choose: Callable[[Any], Sequence[int]] | None, barrier: Barrier | None
    ) -> None:
        self.kind = kind
        self.sinks = sinks
        self.choose = choose
        self.barrier = barrier


class Topology:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.nodes: dict[str, Node] = {}
        self.barriers: dict[str, Barrier] = {}
        frames: list[tuple[Workflow, Node | None]] = [(workflow, None)]
        for each, host in frames:
            local = {id: Node(b, host, len(self.nodes) + n) for n, (id, b) in enumerate(each._bindings.items())}
            self.nodes.update((node.key, node) for node in local.values())
            self._connect(each, local)
            if host is None:
                self.start = local[each.start_executor_id]
            else:
                host.entry, host.max_supersteps = local[each.start_executor_id], each._max_supersteps
            frames += [
                (node.binding.workflow_instance, node)
                for node in local.values()
                if isinstance(node.binding, SubworkflowBinding)
            ]
        self.frames = frames
        self.limits_children = any(host.max_supersteps for _, host in frames if host)
        self.first = self.start
        while self.first.entry is not None:
            self.first = self.first.entry

    def _connect(self, workflow: Workflow, local: dict[str, Node]) -> None:
        for id, tags in workflow._outputs.items():
            local[id].tags = tags
        for node in local.values():
            node.beside_outputs = bool(workflow._outputs)
        barriers = []
        for edge in workflow._edges:
            sources, sinks = [local[id] for id in edge.source_ids], [local[id] for id in edge.sink_ids]
            barrier = Barrier(sources, sinks[0], edge.info.collect) if isinstance(edge.info, FanInEdgeInfo) else None
            for source in sources:
                source.links.append(Link(edge.info.kind, sinks, edge.choose, barrier))
            barriers += [barrier] if barrier else []
        # Several barriers before one target are numbered by their sources, not by the order that they were added in.
        for barrier in sorted(barriers, key=lambda each: sorted(source.key for source in each.sources)):
            while barrier.key in self.barriers:
                barrier.key += "/"
            barrier.table = ("barrier", barrier.key)
            self.barriers[barrier.key] = barrier
