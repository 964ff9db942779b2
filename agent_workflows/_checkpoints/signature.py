"""What a checkpoint remembers of its graph, so that it is not resumed on another."""

from collections import Counter

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._graph.bindings import ExecutorBinding, RequestPortBinding, SubworkflowBinding
from agent_workflows._graph.edges import Edge, FanInEdgeInfo
from agent_workflows._graph.executor import is_library_class
from agent_workflows._graph.message_types import type_name
from agent_workflows._kernel.topology import Topology

# [kind, [source keys], [target keys], detail], sorted, so that the order of building does not matter.
Signature = list[list[str | list[str]]]


def signature_of(topology: Topology) -> Signature:
    parts: list[tuple[str, list[str], list[str], str]] = []
    keys = {(node.host, node.id): key for key, node in topology.nodes.items()}
    for workflow, host in topology.frames:
        parts.append(("start", [keys[host, workflow.start_executor_id]], [], ""))
        for id, binding in workflow._bindings.items():
            kind, detail = _describe(binding)
            parts.append((kind, [keys[host, id]], [], detail))
        for id, tags in workflow._outputs.items():
            parts.append(("output", [keys[host, id]], [], ", ".join(sorted(tag.value for tag in tags))))
        for edge in workflow._edges:
            sources, sinks = (sorted(keys[host, id] for id in ids) for ids in (edge.source_ids, edge.sink_ids))
            parts.append((_kind(edge), sources, sinks, ""))
    return [list(part) for part in sorted(parts)]


def _describe(binding: ExecutorBinding) -> tuple[str, str]:
    if isinstance(binding, RequestPortBinding):
        return "port", f"{type_name(binding.port.request)} -> {type_name(binding.port.response)}"
    if isinstance(binding, SubworkflowBinding):
        return "sub-workflow", ""
    return "executor", "" if is_library_class(binding.executor_type) else binding.executor_type.__name__


def _kind(edge: Edge) -> str:
    if isinstance(edge.info, FanInEdgeInfo):
        return "collecting barrier" if edge.info.collect else "barrier"
    kind = "edge" if edge.info.kind.name == "DIRECT" else "fan-out"
    return kind if edge.choose is None else f"conditional {kind}"


def differences_between(stored: Signature, current: Signature, registry: Registry) -> str:
    """Empty if a checkpoint of the one graph can be resumed on the other."""
    if stored == current:
        return ""
    # A factory need not say what it makes, so an executor's class counts only where both sides know it.
    unknown = {part[1][0] for part in stored + current if part[0] == "executor" and not part[3]}

    def lines(signature: Signature, old: bool) -> Counter[str]:
        found: Counter[str] = Counter()
        for kind, sources, sinks, detail in signature:
            detail = "" if kind == "executor" and sources[0] in unknown else str(detail)
            detail = registry.current_names(detail) if old and kind != "output" else detail
            ends = " -> ".join(", ".join(map(repr, keys)) for keys in (sources, sinks) if keys)
            found[f"{kind} {ends}" + (f" ({detail})" if detail else "")] += 1
        return found

    then, now = lines(stored, old=True), lines(current, old=False)
    differences = [f"{line} is gone" for line in then - now] + [f"{line} is new" for line in now - then]
    more = f"; and {len(differences) - 10} more" if len(differences) > 10 else ""
    return "; ".join(differences[:10]) + more
