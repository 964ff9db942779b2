"""How edges are reported. Imported only on use."""

import attrs

from agent_workflows._graph.edges import Edge, EdgeKind, spell_ends


@attrs.frozen
class EdgeConnection:
    """The executors at both ends of an edge."""

    source_ids: tuple[str, ...]
    sink_ids: tuple[str, ...]

    def __str__(self) -> str:
        return spell_ends(self.source_ids, self.sink_ids)


@attrs.frozen
class EdgeInfo:
    """An edge, as `Workflow.reflect_edges` reports it."""

    kind: EdgeKind
    connection: EdgeConnection
    label: str | None


@attrs.frozen
class DirectEdgeInfo(EdgeInfo):
    """An edge from one executor to another."""

    has_condition: bool


@attrs.frozen
class FanOutEdgeInfo(EdgeInfo):
    """An edge to several executors. A switch is one."""

    has_assigner: bool


@attrs.frozen
class FanInEdgeInfo(EdgeInfo):
    """A barrier."""

    collect: bool


@attrs.frozen
class FailureEdgeInfo(EdgeInfo):
    """An edge that carries an `ExecutorFailure` when its source raises one of `exceptions`."""

    exceptions: tuple[type[BaseException], ...]


def info_of(edge: Edge) -> EdgeInfo:
    common = edge.kind, EdgeConnection(edge.source_ids, edge.sink_ids), edge.label
    match edge.kind:
        case EdgeKind.DIRECT:
            return DirectEdgeInfo(*common, edge.choose is not None)
        case EdgeKind.FAN_OUT:
            return FanOutEdgeInfo(*common, edge.choose is not None)
        case EdgeKind.FAN_IN:
            return FanInEdgeInfo(*common, edge.collect)
        case EdgeKind.FAILURE:
            return FailureEdgeInfo(*common, edge.exceptions)
