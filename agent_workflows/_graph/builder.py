"""Assembles executors and edges into a workflow."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.bindings import Bindable, ExecutorBinding, ExecutorLike, ExecutorPlaceholder
from agent_workflows._graph.edges import (
    Condition,
    Edge,
    EdgeKind,
    Selector,
    spell_ends,
    typed_condition,
    typed_selector,
)
from agent_workflows._graph.events import OutputTag
from agent_workflows._graph.executor import Executor
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.message_types import TypeSpec, is_of_type
from agent_workflows._graph.requests import RequestPort
from agent_workflows._graph.saved_types import SavedType
from agent_workflows._graph.validation import check_graph, warn_of_dead_edges
from agent_workflows._graph.versions import Migration, check_version, checked_migration
from agent_workflows._graph.workflow import Workflow

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_workflows import SessionDraft
    from agent_workflows._tracing.telemetry import Telemetry


def flatten(*items: Any) -> list[Any]:
    """C#'s `params`: each item is one thing or an iterable of them."""
    flat: list[Any] = []
    for item in items:
        flat += item if isinstance(item, Iterable) and not isinstance(item, str | type) else [item]
    return flat


class SwitchBuilder:
    """The cases of a switch. The first that matches wins."""

    def __init__(self) -> None:
        self._cases: list[tuple[Callable[[Any], bool], list[ExecutorLike]]] = []
        self._default: list[ExecutorLike] = []

    def add_case(
        self, predicate: Condition, *executors: "ExecutorLike | Iterable[ExecutorLike]", message_type: TypeSpec = None
    ) -> Self:
        """Send messages that pass `predicate` to all of `executors`."""
        if predicate is None and message_type is None:
            raise WorkflowValidationError("A case needs a predicate or a message_type. For all else, use with_default.")
        self._cases.append((typed_condition(predicate, message_type), flatten(*executors)))
        return self

    def with_default(self, *executors: "ExecutorLike | Iterable[ExecutorLike]") -> Self:
        """Send messages that match no case to all of `executors`."""
        self._default += flatten(*executors)
        return self


class WorkflowBuilder:
    """Builds a workflow from executors, ports, agents, bindings and ids.

    Each method raises `WorkflowValidationError`, naming the mistake, as soon as one can be seen. A `message_type`
    that is not given comes from the function's annotation; a message of another type does not pass.
    """

    def __init__(self, start: ExecutorLike) -> None:
        self._bindings: dict[str, ExecutorBinding] = {}
        self._bindables: dict[int, tuple[Bindable, ExecutorBinding]] = {}
        self._edges: list[Edge] = []
        self._unconditional: set[tuple[str, str]] = set()
        self._barriers: set[tuple[frozenset[str], str]] = set()
        self._outputs: dict[str, frozenset[OutputTag]] = {}
        self._types: list[SavedType] = []
        self._name: str | None = None
        self._description: str | None = None
        self._max_supersteps: int | None = None
        self._version = 1
        self._migrations: dict[int, Migration] = {}
        self._fingerprint: str | None = None
        self._telemetry: Telemetry | None = None
        self._start_id = self._track(start)

    def bind_executor(self, registration: ExecutorLike) -> Self:
        """Supply the executor for an id that edges name."""
        if self._as_binding(registration).is_placeholder:
            raise WorkflowValidationError(
                f"bind_executor needs an executor or factory, not only the id {registration!r}."
            )
        self._track(registration)
        return self

    def add_edge(
        self,
        source: ExecutorLike,
        target: ExecutorLike,
        condition: Condition | None = None,
        *,
        label: str | None = None,
        idempotent: bool = False,
        message_type: TypeSpec = None,
    ) -> Self:
        """Connect two executors. A second edge without a condition is refused, or ignored if `idempotent`."""
        conditional = condition is not None or message_type is not None
        passes = typed_condition(condition, message_type) if conditional else None
        source_id, target_id = self._track(source), self._track(target)
        if passes is None:
            if idempotent and (source_id, target_id) in self._unconditional:
                return self
            self._claim(source_id, [target_id])
        choose = None if passes is None else lambda message: (0,) if passes(message) else ()
        self._edges.append(Edge(EdgeKind.DIRECT, (source_id,), (target_id,), label, choose))
        return self

    def add_chain(
        self, source: ExecutorLike, executors: Iterable[ExecutorLike], allow_repetition: bool = False
    ) -> Self:
        """Connect `source` and `executors` in a line."""
        ids = [self._track(each) for each in flatten(source, executors)]
        if not allow_repetition and len(set(ids)) < len(ids):
            repeated = next(id for position, id in enumerate(ids) if id in ids[:position])
            raise WorkflowValidationError(
                f"Executor {repeated!r} occurs twice in the chain. Pass allow_repetition=True if that is meant."
            )
        for before, after in pairwise(ids):
            self.add_edge(before, after, idempotent=True)
        return self

    def add_fan_out_edge(
        self,
        source: ExecutorLike,
        targets: Iterable[ExecutorLike],
        target_selector: Selector | None = None,
        *,
        label: str | None = None,
        message_type: TypeSpec = None,
    ) -> Self:
        """Send each message to all targets, or to the indexes that `target_selector(message, count)` gives."""
        source_id = self._track(source)
        target_ids = tuple(self._track(each) for each in flatten(targets))
        if not target_ids:
            raise WorkflowValidationError(f"The fan-out from {source_id!r} has no targets.")
        choose = None
        if target_selector is None and message_type is None:
            self._claim(source_id, target_ids)
        else:
            choose = typed_selector(target_selector, message_type, len(target_ids))
        self._edges.append(Edge(EdgeKind.FAN_OUT, (source_id,), target_ids, label, choose))
        return self

    def add_switch(self, source: ExecutorLike, configure_switch: Callable[[SwitchBuilder], object]) -> Self:
        """Send each message to the targets of the first case that it passes, or to the default."""
        switch = SwitchBuilder()
        configure_switch(switch)
        source_id = self._track(source)
        targets_by_id: dict[str, int] = {}

        def indexes(executors: list[ExecutorLike]) -> list[int]:
            return list(
                dict.fromkeys(targets_by_id.setdefault(self._track(each), len(targets_by_id)) for each in executors)
            )

        cases = [(passes, indexes(executors)) for passes, executors in switch._cases]
        default = indexes(switch._default)
        if not targets_by_id:
            raise WorkflowValidationError(f"The fan-out from {source_id!r} has no targets.")

        def choose(message: object) -> list[int]:
            return next((to for passes, to in cases if passes(message)), default)

        self._edges.append(Edge(EdgeKind.FAN_OUT, (source_id,), tuple(targets_by_id), None, choose))
        return self

    def add_fan_in_barrier_edge(
        self, sources: Iterable[ExecutorLike], target: ExecutorLike, label: str | None = None, *, collect: bool = False
    ) -> Self:
        """Hold messages until every source has sent one, then deliver them one by one, or as one list if `collect`."""
        source_ids = tuple(dict.fromkeys(self._track(each) for each in flatten(sources)))
        target_id = self._track(target)
        if not source_ids:
            raise WorkflowValidationError(f"The barrier before {target_id!r} has no sources.")
        if (frozenset(source_ids), target_id) in self._barriers:
            ends = spell_ends(source_ids, [target_id])
            raise WorkflowValidationError(f"The barrier {ends} exists already, and would deliver twice.")
        self._barriers.add((frozenset(source_ids), target_id))
        self._edges.append(Edge(EdgeKind.FAN_IN, source_ids, (target_id,), label, collect=collect))
        return self

    def add_failure_edge(
        self,
        source: ExecutorLike,
        target: ExecutorLike,
        exceptions: type[BaseException] | Iterable[type[BaseException]] = Exception,
        *,
        label: str | None = None,
    ) -> Self:
        """Send `target` an `ExecutorFailure` when `source` fails at a message, after its retries, and go on.

        What the handler did for that message is dropped. The first edge whose `exceptions` match wins.
        """
        kinds = tuple(flatten(exceptions))
        if not kinds or not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
            raise WorkflowValidationError(f"A failure edge takes one or more exception classes, not {exceptions!r}.")
        self._edges.append(
            Edge(EdgeKind.FAILURE, (self._track(source),), (self._track(target),), label, exceptions=kinds)
        )
        return self

    def forward_message(
        self,
        message_type: TypeSpec,
        source: ExecutorLike,
        targets: "ExecutorLike | Iterable[ExecutorLike]",
        condition: Condition | None = None,
    ) -> Self:
        """Send only messages of one type, that also pass `condition`, to the targets."""
        each = flatten(targets)
        if len(each) == 1:
            return self.add_edge(source, each[0], condition, message_type=message_type)
        passes = typed_condition(condition, message_type)
        return self.add_switch(source, lambda switch: switch.add_case(passes, each))

    def forward_except(
        self, message_type: TypeSpec, source: ExecutorLike, targets: "ExecutorLike | Iterable[ExecutorLike]"
    ) -> Self:
        """Send all messages but those of one type to the targets."""
        return self.forward_message(object, source, targets, lambda message: not is_of_type(message, message_type))

    def add_external_call(
        self, request_type: TypeSpec, response_type: TypeSpec, source: ExecutorLike, port_id: str
    ) -> Self:
        """Add a port that `source` asks and gets its answers from."""
        port = RequestPort.create(request_type, response_type, port_id)
        return self.add_edge(source, port).add_edge(port, source)

    def with_output_from(
        self, *executors: "ExecutorLike | Iterable[ExecutorLike]", tag: OutputTag | None = None
    ) -> Self:
        """Show the caller what these executors yield."""
        for id in map(self._track, flatten(*executors)):
            self._outputs[id] = self._outputs.get(id, frozenset()) | ({tag} if tag else set())
        return self

    def with_intermediate_output_from(self, *executors: "ExecutorLike | Iterable[ExecutorLike]") -> Self:
        """Show the caller what these executors yield, tagged `OutputTag.INTERMEDIATE`."""
        return self.with_output_from(*executors, tag=OutputTag.INTERMEDIATE)

    def with_name(self, name: str) -> Self:
        """Name the workflow. A durable environment finds a session's workflow by it."""
        self._name = check_id(name, "A workflow's name")
        return self

    def with_description(self, description: str) -> Self:
        """Describe the workflow."""
        self._description = description
        return self

    def with_version(self, version: int) -> Self:
        """Number this graph. The default is 1. Only the outermost workflow's version counts."""
        self._version = check_version(version)
        return self

    def with_migration(
        self,
        from_version: int,
        *,
        renamed: Mapping[str, str] | None = None,
        removed: Iterable[str] = (),
        edit: "Callable[[SessionDraft], object] | None" = None,
    ) -> Self:
        """Say how a session of `from_version` becomes one of the next version.

        `renamed` maps old ids to new ones, and `removed` names executors whose state may go. An id inside a
        sub-workflow is written `child/id`. `edit` is called after the renames, perhaps more than once for a session.
        """
        if check_version(from_version) in self._migrations:
            raise WorkflowValidationError(f"There is a migration from version {from_version} already.")
        self._migrations[from_version] = checked_migration(renamed, removed, edit)
        return self

    def with_fingerprint(self, fingerprint: str) -> Self:
        """Make a text, such as the digest of a definition, part of the graph, so that a change needs a new version."""
        self._fingerprint = check_id(fingerprint, "A fingerprint")
        return self

    def with_max_supersteps(self, limit: int) -> Self:
        """Fail with `MaxSuperstepsError` if work is left after this many supersteps in all."""
        if not isinstance(limit, int) or limit < 1:
            raise WorkflowValidationError(f"The superstep limit must be a whole number above 0, not {limit!r}.")
        self._max_supersteps = limit
        return self

    def with_types(
        self,
        *types: type | Iterable[type],
        encode: Callable[[Any], Any] | None = None,
        decode: Callable[[Any], Any] | None = None,
        old_names: Iterable[str] = (),
        upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> Self:
        """Allow more classes in checkpoints.

        For a single class, `encode` and `decode` turn it into a value that can be saved and back,
        and `old_names` are names that it had when older checkpoints were written.
        `upgrade(fields)` returns the fields that the class has now, for saved ones that no longer fit it.
        """
        classes, names = flatten(*types), tuple(flatten(old_names))
        if wrong := [each for each in classes if not isinstance(each, type)]:
            raise WorkflowValidationError(f"with_types takes classes, not {wrong[0]!r}.")
        if (encode is None) != (decode is None):
            raise WorkflowValidationError("with_types needs both encode and decode, or neither.")
        if upgrade is not None and (not callable(upgrade) or encode):
            raise WorkflowValidationError("upgrade is a function of the saved fields, for a class without a codec.")
        if (encode or names or upgrade) and len(classes) != 1:
            raise WorkflowValidationError(
                "with_types takes one class at a time with encode, decode, old_names or upgrade."
            )
        self._types += [SavedType(each, encode, decode, names, upgrade) for each in classes]
        return self

    def with_open_telemetry(
        self,
        tracer: "Tracer | None" = None,
        enable_sensitive_data: bool = False,
        *,
        disable_workflow_build: bool = False,
        disable_workflow_run: bool = False,
        disable_executor_process: bool = False,
        disable_edge_group_process: bool = False,
        disable_message_send: bool = False,
    ) -> Self:
        """Record OpenTelemetry spans, with `tracer` or else the global provider. Each `disable_` drops one kind.

        Messages, results and the text of errors are recorded only with `enable_sensitive_data`.
        Raises `ConfigurationError` if `tracer` is not a tracer, or the `otel` extra is missing.
        """
        from agent_workflows._tracing.spans import Spans
        from agent_workflows._tracing.telemetry import Telemetry

        self._telemetry = Telemetry(
            Spans(tracer, enable_sensitive_data),
            disable_workflow_build=disable_workflow_build,
            disable_workflow_run=disable_workflow_run,
            disable_executor_process=disable_executor_process,
            disable_edge_group_process=disable_edge_group_process,
            disable_message_send=disable_message_send,
        )
        return self

    def build(self, validate_orphans: bool = True) -> Workflow:
        """Check the graph and make the workflow. Warns, with `WorkflowWarning`, of an edge that can never deliver."""
        workflow = self._assemble()
        with nullcontext() if self._telemetry is None else self._telemetry.building(workflow):
            check_graph(workflow, validate_orphans)
            warn_of_dead_edges(workflow)
        return workflow

    def _assemble(self) -> Workflow:
        workflow = Workflow(
            self._start_id,
            dict(self._bindings),
            tuple(self._edges),
            dict(self._outputs),
            tuple(self._types),
            self._name,
            self._description,
            self._max_supersteps,
        )
        workflow.version, workflow._migrations = self._version, dict(self._migrations)
        workflow._fingerprint, workflow._telemetry = self._fingerprint, self._telemetry
        return workflow

    def _claim(self, source_id: str, target_ids: Sequence[str]) -> None:
        claimed = set()
        for target_id in target_ids:
            if (source_id, target_id) in self._unconditional or (source_id, target_id) in claimed:
                raise WorkflowValidationError(
                    f"An edge from {source_id!r} to {target_id!r} exists already, and a second would deliver twice. "
                    "Remove it, or pass idempotent=True to add_edge."
                )
            claimed.add((source_id, target_id))
        self._unconditional |= claimed

    def _as_binding(self, given: object) -> ExecutorBinding:
        if isinstance(given, ExecutorBinding):
            return given
        if isinstance(given, Executor):
            return given.bind_executor()
        if isinstance(given, str):
            return ExecutorPlaceholder(given)
        if isinstance(given, RequestPort):
            return given.bind_as_executor()
        if isinstance(given, Bindable) and not isinstance(given, type):
            if id(given) not in self._bindables:
                self._bindables[id(given)] = (given, given.__workflow_binding__(len(self._bindings)))
            return self._bindables[id(given)][1]
        if isinstance(given, Workflow):
            advice = 'Use workflow.bind_as_executor("id").'
        elif isinstance(given, type):
            advice = 'Make an instance, or use bind_executor(factory, "id").'
        else:
            advice = 'For a function, use bind_as_executor(function, "id").'
        raise WorkflowValidationError(f"{given!r} is not an executor, port, agent, binding or id. {advice}")

    def _track(self, given: object) -> str:
        if type(given) is str and given in self._bindings:
            return given
        binding = self._as_binding(given)
        known = self._bindings.get(binding.id)
        if known is None or known.is_placeholder:
            self._bindings[binding.id] = binding
        elif not binding.is_placeholder and not _same_source(known, binding):
            raise WorkflowValidationError(
                f"The id {binding.id!r} already belongs to another executor. Give each its own id."
            )
        return binding.id


def _same_source(known: ExecutorBinding, other: ExecutorBinding) -> bool:
    if isinstance(known.raw_value, RequestPort):
        return known.raw_value == other.raw_value
    return known is other or (known.raw_value is not None and known.raw_value is other.raw_value)
