"""How a graph gets the executor for each id: an instance, a factory, a port or a whole workflow."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, runtime_checkable

import attrs
from typing_extensions import TypeVar

from agent_workflows._errors import ProtocolError, WorkflowValidationError
from agent_workflows._graph.annotations import signature_of
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import AnyExecutor, Executor
from agent_workflows._graph.function_executor import FunctionExecutor
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.message_types import TypeSpec, alternatives
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.port_executor import PortExecutor
from agent_workflows._graph.requests import RequestPort

if TYPE_CHECKING:
    from agent_workflows._graph.workflow import Workflow

TOptions = TypeVar("TOptions", default=Any)
Factory = Callable[[str], AnyExecutor | Awaitable[AnyExecutor]]


class ExecutorBinding:
    """An executor's place in a graph. `factory(session_id)` gives the executor for one run."""

    is_shared_instance = False
    supports_concurrent_shared_execution = True
    supports_resetting = False
    # The graph inside a sub-workflow or a map.
    _inner: "Workflow | None" = None

    def __init__(
        self, id: str, factory: Factory | None, executor_type: type = Executor, raw_value: object = None
    ) -> None:
        self.id = check_id(id, "An executor's id")
        self.factory = factory
        self.executor_type = executor_type
        self.raw_value = raw_value

    @property
    def is_placeholder(self) -> bool:
        """Whether this is only an id, to be bound later."""
        return isinstance(self, ExecutorPlaceholder)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def _create(self, session_id: str) -> AnyExecutor:
        made = self.factory(session_id) if self.factory else None
        return self._checked(await made if inspect.isawaitable(made) else made)

    def _checked(self, executor: object) -> AnyExecutor:
        if not isinstance(executor, Executor) or getattr(executor, "id", None) != self.id:
            raise ProtocolError(
                f"The factory bound as {self.id!r} must return an executor with that id, not {executor!r}."
            )
        return executor


class ExecutorPlaceholder(ExecutorBinding):
    """An id whose executor is bound elsewhere in the same builder."""

    def __init__(self, id: str) -> None:
        super().__init__(id, None)


class ExecutorInstanceBinding(ExecutorBinding):
    """One instance that serves every run of the workflow."""

    is_shared_instance = True

    def __init__(self, executor_instance: AnyExecutor) -> None:
        kind = type(executor_instance)
        if not hasattr(executor_instance, "_cross_run_shareable"):
            raise WorkflowValidationError(f"{kind.__name__}.__init__ must call super().__init__(id).")
        super().__init__(executor_instance.id, executor_instance._itself, kind, executor_instance)
        self.executor_instance = executor_instance
        self.supports_concurrent_shared_execution = executor_instance._cross_run_shareable
        self.supports_resetting = callable(getattr(executor_instance, "reset", None))


class RequestPortBinding(ExecutorBinding):
    """A request port."""

    def __init__(self, port: RequestPort[Any, Any], allow_wrapped: bool | None = None) -> None:
        self.port = port
        self.allow_wrapped = wraps = port.allow_wrapped if allow_wrapped is None else allow_wrapped
        super().__init__(port.id, lambda _: PortExecutor(port, wraps), PortExecutor, port)


class SubworkflowBinding(ExecutorBinding):
    """A workflow inside another. Its outputs are this node's results.

    Raises `WorkflowValidationError` for a retry or timeout, which belong on the executors inside.
    """

    def __init__(self, workflow_instance: "Workflow", id: str, executor_options: ExecutorOptions | None = None) -> None:
        super().__init__(id, None, type(workflow_instance), workflow_instance)
        self.workflow_instance = self._inner = workflow_instance
        self.executor_options = executor_options or ExecutorOptions.default
        if self.executor_options.retry or self.executor_options.timeout:
            raise WorkflowValidationError(
                f"Sub-workflow {id!r} cannot have a retry or timeout. Set them on the executors inside it."
            )


@runtime_checkable
class Bindable(Protocol):
    """Something from a later layer, such as an agent, that can stand in a graph."""

    def __workflow_binding__(self, position: int, /) -> ExecutorBinding:
        """`position` is how many executors the builder has met before this one."""


ExecutorLike: TypeAlias = "AnyExecutor | ExecutorBinding | RequestPort[Any, Any] | Bindable | str"


@attrs.frozen
class ExecutorConfig(Generic[TOptions]):
    """What a factory that was bound with options gets in place of the id."""

    id: str
    options: TOptions


def bind_executor(
    factory: Callable[..., AnyExecutor | Awaitable[AnyExecutor]] | AnyExecutor,
    id: str | None = None,
    options: object = None,
) -> ExecutorBinding:
    """Bind a factory, plain or async, that makes a new executor for each run.

    It gets as many of `(id, session_id)` as it requires; with `options`, an `ExecutorConfig` in place of the id.
    The id defaults to the name of the class that it returns. Raises `WorkflowValidationError` for another signature.
    """
    if isinstance(factory, Executor):
        return factory.bind_executor()
    make, signature, made = factory, signature_of(factory), None
    with contextlib.suppress(ProtocolError):
        made = signature.returns()
    kind = made if isinstance(made, type) and issubclass(made, Executor) else Executor
    if signature.required > 2:
        raise WorkflowValidationError(f"The factory {factory!r} may require only the arguments (id, session_id).")
    if id is None and kind is Executor:
        raise WorkflowValidationError(f"The factory {factory!r} does not say what it returns, so it needs an id.")
    id = kind.__name__ if id is None else id
    first = id if options is None else ExecutorConfig(id, options)
    return ExecutorBinding(id, lambda session_id: make(*(first, session_id)[: signature.required]), kind, factory)


def bind_as_executor(
    function: Callable[..., Any],
    id: str,
    options: ExecutorOptions | None = None,
    threadsafe: bool = False,
    *,
    message_type: TypeSpec = None,
    sent_message_types: Iterable[TypeSpec] = (),
    output_types: Iterable[TypeSpec] = (),
) -> ExecutorBinding:
    """Bind a function of `(message)` or `(message, context)`. A plain one runs in a thread.

    A function whose second parameter is annotated as anything but a context is an aggregator, `(aggregate, message)`.
    `threadsafe` lets concurrent runs share it. Raises `ProtocolError` for another signature.
    """
    if callable(function) and _is_aggregator(function):
        from agent_workflows._graph.stateful import AggregatingExecutor

        return AggregatingExecutor(id, function, options, threadsafe, message_type=message_type).bind_executor()
    return ExecutorInstanceBinding(
        FunctionExecutor(id, function, options, sent_message_types, output_types, threadsafe, message_type=message_type)
    )


def _is_aggregator(function: Callable[..., Any]) -> bool:
    if getattr(function, "__qualname__", "").startswith("StreamingAggregators."):
        return True
    signature = signature_of(function)
    if signature.required != 2 or signature.parameters[1] is None:
        return False
    try:
        second = signature.parameter(1)
        return second not in (Any, object) and not any(map(_is_context, alternatives(second)))
    except ProtocolError:
        return False


def _is_context(annotation: TypeSpec) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, WorkflowContext)
