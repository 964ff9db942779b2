"""The checks that need the whole graph."""

import warnings
from collections import defaultdict

from agent_workflows._errors import ProtocolError, WorkflowValidationError, WorkflowWarning
from agent_workflows._graph.bindings import (
    ExecutorBinding,
    ExecutorInstanceBinding,
    RequestPortBinding,
    SubworkflowBinding,
)
from agent_workflows._graph.edges import Edge, EdgeKind, spell_ends
from agent_workflows._graph.message_types import TypeSet, alternatives, shared_set
from agent_workflows._graph.notices import ExecutorFailure, RequestTimedOut
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow


def check_graph(workflow: Workflow, validate_orphans: bool) -> None:
    bindings = workflow._bindings
    if unbound := [id for id, binding in bindings.items() if binding.is_placeholder]:
        raise WorkflowValidationError(
            f"These ids were never bound to an executor: {_listed(unbound)}. Pass each executor to bind_executor."
        )
    if validate_orphans:
        reached = _reachable(workflow)
        if orphans := [id for id in bindings if id not in reached]:
            raise WorkflowValidationError(
                f"These executors are not reachable from the start, {workflow.start_executor_id!r}: "
                f"{_listed(orphans)}. Add edges to them, or build with validate_orphans=False."
            )
    if late := [version for version in workflow._migrations if version >= workflow.version]:
        raise WorkflowValidationError(
            f"There is a migration from version {late[0]}, but the workflow is version {workflow.version}. "
            f"Add with_version({max(late) + 1})."
        )
    _check_notices(workflow)
    seen: set[int] = set()
    for each in workflow._family():
        for binding in each._bindings.values():
            if not binding.supports_concurrent_shared_execution:
                if id(binding.raw_value) in seen:
                    raise WorkflowValidationError(
                        f"The instance {binding.id!r} is in two places of the graph. Build each sub-workflow anew."
                    )
                seen.add(id(binding.raw_value))


def _check_notices(workflow: Workflow) -> None:
    """A timeout or a failure that nobody can take would end a session in silence."""
    bindings = workflow._bindings
    for edge in workflow._edges:
        if edge.kind is EdgeKind.FAILURE and not _may_take(bindings[edge.sink_ids[0]], ExecutorFailure):
            raise WorkflowValidationError(
                f"The failure edge {spell_ends(edge.source_ids, edge.sink_ids)} leads to no handler for it. "
                f"Give {edge.sink_ids[0]!r} a handler whose message is annotated as ExecutorFailure."
            )
    for id, port in bindings.items():
        if not isinstance(port, RequestPortBinding) or port.port.timeout is None:
            continue
        edges = [edge for edge in workflow._edges if edge.kind in (EdgeKind.DIRECT, EdgeKind.FAN_OUT)]
        onward = [bindings[sink] for edge in edges if id in edge.source_ids for sink in edge.sink_ids]
        feeding = [bindings[edge.source_ids[0]] for edge in edges if id in edge.sink_ids]
        # The timeout of a request that the port carries leaves the port that first asked.
        carries = port.allow_wrapped and any(isinstance(each, SubworkflowBinding) for each in feeding)
        if not carries and not any(_may_take(each, RequestTimedOut) for each in onward):
            raise WorkflowValidationError(
                f"Port {id!r} has a timeout, but nobody would hear of it. "
                "Add an edge from it to a handler whose message is annotated as RequestTimedOut."
            )


def _may_take(binding: ExecutorBinding, notice: type) -> bool:
    if isinstance(binding, SubworkflowBinding):
        return _may_take(binding.workflow_instance._first_binding(), notice)
    if isinstance(binding, ExecutorInstanceBinding):
        return binding.executor_instance.can_handle(notice)
    return not isinstance(binding, RequestPortBinding) and binding._inner is None


def _listed(ids: list[str]) -> str:
    return ", ".join(map(repr, ids))


def _reachable(workflow: Workflow) -> set[str]:
    onward: dict[str, list[str]] = defaultdict(list)
    for edge in workflow._edges:
        for source in edge.source_ids:
            onward[source] += edge.sink_ids
    reached, waiting = set(), [workflow.start_executor_id]
    while waiting:
        id = waiting.pop()
        if id not in reached:
            reached.add(id)
            waiting += onward[id]
    return reached


def warn_of_dead_edges(workflow: Workflow) -> None:
    """Only instances and ports say what they send and accept before a run, so a factory's edges are not judged."""
    bindings = workflow._bindings
    problems: dict[str, None] = {}
    for edge in workflow._edges:
        if edge.kind is EdgeKind.FAILURE:
            continue
        for source in edge.source_ids:
            for sink in edge.sink_ids:
                try:
                    sent, accepted = _sent(bindings[source]), _accepted(bindings[sink])
                except ProtocolError as error:
                    problems[str(error)] = None
                    continue
                if sent is None or accepted is None:
                    continue
                if edge.collect:
                    sent = TypeSet([list[each] for each in sent.annotations])  # type: ignore[valid-type]
                if not sent.overlaps(accepted) and not _awaits_timeout(bindings[source], accepted):
                    text = f"The edge from {source!r} to {sink!r} can never deliver: it carries {sent}, and {sink!r} "
                    advice = " Pass collect=True for a list." if _wants_list(edge, accepted) else ""
                    problems[f"{text}accepts {accepted}.{advice}"] = None
    for problem in problems:
        warnings.warn(problem, WorkflowWarning, stacklevel=3)


def _awaits_timeout(source: ExecutorBinding, accepted: TypeSet) -> bool:
    """Any port may send one, since an outer port that carries its request can set the deadline."""
    return isinstance(source, RequestPortBinding) and RequestTimedOut in accepted.annotations


def _wants_list(edge: Edge, accepted: TypeSet) -> bool:
    return edge.kind is EdgeKind.FAN_IN and not edge.collect and accepted.overlaps(TypeSet([list]))


def _sent(binding: ExecutorBinding) -> TypeSet | None:
    if isinstance(binding, RequestPortBinding):
        return shared_set(*alternatives(binding.port.response), ExternalResponse)
    if isinstance(binding, ExecutorInstanceBinding):
        protocol = binding.executor_instance._get_protocol()
        # Requests and responses need no declaration, so whoever handles a request may well send its answer.
        if not protocol.returns_anything and ExternalRequest not in protocol.accepts.annotations:
            return protocol.sends
    return None


def _accepted(binding: ExecutorBinding) -> TypeSet | None:
    if isinstance(binding, RequestPortBinding):
        return shared_set(*alternatives(binding.port.request), ExternalRequest)
    if isinstance(binding, ExecutorInstanceBinding):
        protocol = binding.executor_instance._get_protocol()
        return None if protocol.catch_all else protocol.accepts
    if isinstance(binding, SubworkflowBinding):
        accepted = _accepted(binding.workflow_instance._first_binding())
        return None if accepted is None else TypeSet([*accepted.annotations, ExternalResponse])
    return None if binding._inner is None else TypeSet([list, tuple])
