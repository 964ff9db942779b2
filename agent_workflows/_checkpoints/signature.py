"""What a checkpoint remembers of its graph, so that it is not resumed on another."""

import functools
from collections import Counter
from typing import Any

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.bindings import ExecutorBinding, RequestPortBinding, SubworkflowBinding
from agent_workflows._graph.edges import Edge, EdgeKind
from agent_workflows._graph.executor import is_library_class
from agent_workflows._graph.message_types import type_name
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.topology import escaped, key_in

# [kind, [source keys], [target keys], detail], sorted, so that the order of building does not matter.
Signature = list[list[Any]]

NODE_KINDS = ("executor", "port", "sub-workflow", "map")


_Part = tuple[str, tuple[str, ...], tuple[str, ...], str]


def graph_signature(workflow: Workflow) -> Signature:
    """Use through `workflow._derive`. Builds of one graph get the very same list."""
    parts: list[_Part] = []
    if workflow._fingerprint is not None:
        parts.append(("fingerprint", (escaped(workflow.start_executor_id),), (), workflow._fingerprint))
    frames = [(workflow, "")]
    for each, frame in frames:
        keys = {id: key_in(frame, id) for id in each._bindings}
        parts.append(("start", (keys[each.start_executor_id],), (), ""))
        for id, binding in each._bindings.items():
            kind, detail = _describe(binding)
            parts.append((kind, (keys[id],), (), detail))
            if binding._inner is not None:
                frames.append((binding._inner, keys[id]))
        for id, tags in each._outputs.items():
            parts.append(("output", (keys[id],), (), ", ".join(sorted(tag.value for tag in tags))))
        key_of = keys.__getitem__
        for edge in each._edges:
            parts.append((_kind(edge), (*map(key_of, edge.source_ids),), (*map(key_of, edge.sink_ids),), ""))
    return _in_order(tuple(parts))


@functools.lru_cache(64)
def _in_order(parts: tuple[_Part, ...]) -> Signature:
    return sorted([kind, sorted(sources), sorted(sinks), detail] for kind, sources, sinks, detail in parts)


def _describe(binding: ExecutorBinding) -> tuple[str, str]:
    if isinstance(binding, RequestPortBinding):
        return "port", f"{type_name(binding.port.request)} -> {type_name(binding.port.response)}"
    if isinstance(binding, SubworkflowBinding):
        return "sub-workflow", ""
    if binding._inner is not None:
        return "map", ""
    return "executor", "" if is_library_class(binding.executor_type) else binding.executor_type.__name__


def _kind(edge: Edge) -> str:
    if edge.kind is EdgeKind.FAN_IN:
        return "collecting barrier" if edge.collect else "barrier"
    if edge.kind is EdgeKind.FAILURE:
        return "failure edge"
    kind = "edge" if edge.kind is EdgeKind.DIRECT else "fan-out"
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
            detail = registry.current_names(detail) if old and kind in NODE_KINDS else detail
            ends = " -> ".join(", ".join(map(repr, keys)) for keys in (sources, sinks) if keys)
            found[f"{kind} {ends}" + (f" ({detail})" if detail else "")] += 1
        return found

    then, now = lines(stored, old=True), lines(current, old=False)
    differences = [f"{line} is gone" for line in then - now] + [f"{line} is new" for line in now - then]
    more = f"; and {len(differences) - 10} more" if len(differences) > 10 else ""
    return "; ".join(differences[:10]) + more


def without_class_names(signature: Signature) -> Signature:
    return [[kind, sources, sinks, "" if kind in NODE_KINDS else detail] for kind, sources, sinks, detail in signature]


def advice_on(stored: Signature, current: Signature, version: int) -> str:
    """The call that would cover the differences."""
    then, now = (
        {keys[0]: (kind, detail) for kind, keys, _, detail in each if kind in NODE_KINDS} for each in (stored, current)
    )
    if without_class_names(stored) == without_class_names(current):
        old, new = next((then[key][1], now[key][1]) for key in then if then[key] != now[key] and now[key][1])
        before, after = next(
            pair for pair in zip(old.split(" -> "), new.split(" -> "), strict=False) if len(set(pair)) > 1
        )
        return (
            f"If {before} was only renamed, add with_types({after}, old_names=[{before!r}]). "
            f"Otherwise add with_version({version + 1}).with_migration({version})."
        )
    gone, new_keys = sorted(then.keys() - now.keys()), sorted(now.keys() - then.keys())
    renamed: dict[str, str] = {}
    for key in gone:
        alike = [each for each in new_keys if now[each] == then[key] and each not in renamed.values()]
        if len(alike) == 1:
            renamed[key] = alike[0]
    removed = [key for key in gone if key not in renamed]
    arguments = f"{version}" + (f", renamed={renamed}" if renamed else "") + (f", removed={removed}" if removed else "")
    return f"To go on with such sessions, add with_version({version + 1}).with_migration({arguments})."


def version_mismatch(what: str, stored: int, current: int) -> CheckpointMismatchError:
    if stored > current:
        advice = "Deploy the newer code here."
    else:
        advice = f"Add with_migration({stored}), and one from each later version, or keep that version's code."
    return CheckpointMismatchError(
        f"{what} is of version {stored} of its workflow, and this is version {current}. {advice}"
    )
