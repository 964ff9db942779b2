"""A finished graph."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

import attrs

from agent_workflows._graph.bindings import ExecutorBinding, RequestPortBinding, SubworkflowBinding
from agent_workflows._graph.edges import Edge
from agent_workflows._graph.events import OutputTag
from agent_workflows._graph.message_types import TypeSpec
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolDescriptor
from agent_workflows._graph.requests import RequestPortInfo
from agent_workflows._graph.saved_types import SavedType
from agent_workflows._graph.versions import Migration

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_workflows._graph.edge_info import EdgeInfo
    from agent_workflows._tracing.telemetry import Telemetry

T = TypeVar("T")


class Workflow:
    """A graph of executors, made by `WorkflowBuilder.build` and run by an `ExecutionEnvironment`."""

    def __init__(
        self,
        start_executor_id: str,
        bindings: dict[str, ExecutorBinding],
        edges: tuple[Edge, ...],
        outputs: dict[str, frozenset[OutputTag]],
        types: tuple[SavedType, ...],
        name: str | None,
        description: str | None,
        max_supersteps: int | None,
    ) -> None:
        self.start_executor_id = start_executor_id
        self.name = name
        self.description = description
        self._bindings = bindings
        self._edges = edges
        self._outputs = outputs
        self._types = types
        self._max_supersteps = max_supersteps
        self.version = 1
        # By the version that each starts from.
        self._migrations: dict[int, Migration] = {}
        self._fingerprint: str | None = None
        self._telemetry: Telemetry | None = None
        self._derived: dict[object, Any] = {}

    def reflect_executors(self) -> dict[str, ExecutorBinding]:
        """The bindings by id, in the order that the builder met them."""
        return dict(self._bindings)

    def reflect_edges(self) -> "dict[str, list[EdgeInfo]]":
        """The edges by source id. A barrier is listed under each of its sources."""
        from agent_workflows._graph.edge_info import info_of

        edges: dict[str, list[EdgeInfo]] = {}
        for info in map(info_of, self._edges):
            for source in info.connection.source_ids:
                edges.setdefault(source, []).append(info)
        return edges

    def reflect_ports(self) -> dict[str, RequestPortInfo]:
        """The request ports by id."""
        return {id: b.port.to_port_info() for id, b in self._bindings.items() if isinstance(b, RequestPortBinding)}

    async def describe_protocol(self) -> ProtocolDescriptor:
        """What the workflow accepts as input and yields as output. Calls the factories of those executors."""
        accepted = (await self._first_binding()._create(""))._describe_input()
        return attrs.evolve(accepted, yields=tuple(dict.fromkeys(await self._yielded())), sends=())

    def bind_as_executor(self, id: str, options: ExecutorOptions | None = None) -> ExecutorBinding:
        """Use this workflow as one node of another. It advances one superstep with each of its parent's."""
        return SubworkflowBinding(self, id, options)

    def with_open_telemetry(
        self,
        tracer: "Tracer | None" = None,
        enable_sensitive_data: bool = False,
        *,
        disable_workflow_run: bool = False,
        disable_executor_process: bool = False,
        disable_edge_group_process: bool = False,
        disable_message_send: bool = False,
    ) -> Self:
        """Trace the runs that start from now on, and return this same workflow.

        The arguments and errors are those of `WorkflowBuilder.with_open_telemetry`.
        """
        from agent_workflows._tracing.spans import Spans
        from agent_workflows._tracing.telemetry import Telemetry

        self._telemetry = Telemetry(
            Spans(tracer, enable_sensitive_data),
            disable_workflow_build=True,
            disable_workflow_run=disable_workflow_run,
            disable_executor_process=disable_executor_process,
            disable_edge_group_process=disable_edge_group_process,
            disable_message_send=disable_message_send,
        )
        return self

    def to_mermaid_string(self) -> str:
        """Draw the graph as a Mermaid flowchart."""
        from agent_workflows._graph.drawing import to_mermaid

        return to_mermaid(self)

    def to_dot_string(self) -> str:
        """Draw the graph in Graphviz's DOT language."""
        from agent_workflows._graph.drawing import to_dot

        return to_dot(self)

    def __repr__(self) -> str:
        return f"Workflow({self.name or self.start_executor_id!r})"

    def _first_binding(self) -> ExecutorBinding:
        """The executor that gets the input, inside however many sub-workflows."""
        binding = self._bindings[self.start_executor_id]
        while isinstance(binding, SubworkflowBinding):
            binding = binding.workflow_instance._bindings[binding.workflow_instance.start_executor_id]
        return binding

    async def _yielded(self) -> list[TypeSpec]:
        yielded: list[TypeSpec] = []
        shown = [self._bindings[id] for id in self._outputs]
        for binding in shown:
            if not isinstance(binding, SubworkflowBinding):
                yielded += (await binding._create("")).describe_protocol().yields
            elif binding.executor_options.auto_yield_output_handler_result_object:
                shown += [binding.workflow_instance._bindings[id] for id in binding.workflow_instance._outputs]
        return yielded

    def _family(self) -> Iterator["Workflow"]:
        """This workflow and all that are nested in it."""
        waiting = [self]
        while waiting:
            workflow = waiting.pop()
            yield workflow
            waiting += [binding._inner for binding in workflow._bindings.values() if binding._inner is not None]

    def _takes_over(self, version: int) -> bool:
        """Whether a session of that version can go on in this one, as it is or through a chain of migrations."""
        steps = range(version, self.version)
        return 0 <= self.version - version <= len(self._migrations) and all(each in self._migrations for each in steps)

    def _derive(self, make: Callable[["Workflow"], T]) -> T:
        """`make(self)`, computed once. Later layers keep what they work out from the graph here."""
        if make not in self._derived:
            self._derived[make] = make(self)
        derived: T = self._derived[make]
        return derived
