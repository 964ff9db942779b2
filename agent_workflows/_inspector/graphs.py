"""A graph as the page draws it: nodes as a checkpoint's view names them, and one arrow for each pair."""

from typing import Any

from agent_workflows import (
    CheckpointView,
    DirectEdgeInfo,
    EdgeKind,
    FanOutEdgeInfo,
    RequestPortBinding,
    SubworkflowBinding,
    Workflow,
)
from agent_workflows._front_ends.views import key_of

Graph = dict[str, list[dict[str, Any]]]


def stored(view: CheckpointView, labelled: Graph) -> Graph:
    labels = {(each["source"], each["target"]): each["label"] for each in labelled["edges"]}
    edges = [
        _edge(source, target, each["kind"], labels.get((source, target)))
        for each in view.edges
        for source in each["sources"]
        for target in each["targets"]
    ]
    return {"nodes": view.nodes, "edges": edges}


def reflected(workflow: Workflow, *path: str) -> Graph:
    nodes, edges = [], []
    for id, binding in workflow.reflect_executors().items():
        kind = "port" if isinstance(binding, RequestPortBinding) else "executor"
        if isinstance(binding.raw_value, Workflow):
            kind = "sub-workflow" if isinstance(binding, SubworkflowBinding) else "map"
            inner = reflected(binding.raw_value, *path, id)
            nodes += inner["nodes"]
            edges += inner["edges"]
        nodes.append({"id": key_of(*path, id), "kind": kind, "is_start": id == workflow.start_executor_id})
    for source, infos in workflow.reflect_edges().items():
        for info in infos:
            kind = "barrier" if info.kind is EdgeKind.FAN_IN else "edge"
            if info.kind is EdgeKind.FAILURE:
                kind = "failure edge"
            elif (isinstance(info, DirectEdgeInfo) and info.has_condition) or (
                isinstance(info, FanOutEdgeInfo) and info.has_assigner
            ):
                kind = "conditional edge"
            sinks = info.connection.sink_ids
            edges += [_edge(key_of(*path, source), key_of(*path, sink), kind, info.label) for sink in sinks]
    return {"nodes": nodes, "edges": edges}


def _edge(source: str, target: str, kind: str, label: str | None) -> dict[str, Any]:
    return {"source": source, "target": target, "kind": kind, "label": label}
