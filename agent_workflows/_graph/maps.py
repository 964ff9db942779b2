"""A node that works on each item of a list apart. `_kernel/maps.py` does the work."""

from typing import Any, Protocol, cast

import attrs

from agent_workflows._errors import ConfigurationError, WorkflowValidationError
from agent_workflows._graph.bindings import ExecutorBinding, ExecutorInstanceBinding, ExecutorLike, SubworkflowBinding
from agent_workflows._graph.builder import WorkflowBuilder
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor, saves_itself
from agent_workflows._graph.function_executor import FunctionExecutor
from agent_workflows._graph.protocol import ProtocolBuilder, ProtocolDescriptor
from agent_workflows._graph.workflow import Workflow

MAX_ITEMS = 1_000_000


@attrs.frozen
class ItemsFinished:
    """Tells a map that no item of one of its lists has work left. With `retry`, those that failed go again."""

    list_key: str
    retry: bool = False


class _MapContext(Protocol):
    async def _hand_out(self, items: list[Any]) -> None: ...

    async def _gather(self, finished: ItemsFinished) -> list[Any] | None: ...


def check_length(map_id: str, items: object) -> None:
    if isinstance(items, list | tuple) and len(items) > MAX_ITEMS:
        raise ConfigurationError(f"Map {map_id!r} takes up to {MAX_ITEMS:,} items, not {len(items):,}. Split the list.")


class MapExecutor(Executor[Any, Any]):
    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes = protocol_builder.route_builder
        routes.add_handler(list | tuple, self._hand_out, output_type=list)
        routes.add_handler(ItemsFinished, self._gather, output_type=list)
        return protocol_builder

    async def _hand_out(self, items: Any, context: WorkflowContext) -> list[Any] | None:
        if not items:
            return []
        check_length(self.id, items)
        await cast(_MapContext, context)._hand_out(list(items))
        return None

    async def _gather(self, finished: ItemsFinished, context: WorkflowContext) -> list[Any] | None:
        return await cast(_MapContext, context)._gather(finished)

    def _describe_input(self) -> ProtocolDescriptor:
        return ProtocolDescriptor((list, tuple), (list,), (list,), accepts_all=False)

    def _accepts_input(self, message: object) -> bool:
        check_length(self.id, message)
        return isinstance(message, list | tuple)


class MapBinding(ExecutorBinding):
    """A map's place in a graph. Make one with `bind_map`."""

    def __init__(self, body: Workflow, id: str, max_concurrency: int, return_failures: bool, is_lone: bool) -> None:
        super().__init__(id, lambda _: MapExecutor(id), MapExecutor, body)
        self._inner = body
        self.max_concurrency = max_concurrency
        self.return_failures = return_failures
        # Whether the target is one executor, whose result is the item's, and not a workflow.
        self._is_lone = is_lone


def bind_map(
    target: "ExecutorLike | Workflow", id: str, *, max_concurrency: int = 10, return_failures: bool = False
) -> ExecutorBinding:
    """A node that takes a list or tuple, gives each item to its own `target`, and sends the results as one list.

    `target` is a function binding, a factory, a port, an agent, a shareable executor, or a workflow made of those.
    At most `max_concurrency` items of a list run handlers at once. A failed item fails the node once the others have
    finished, or with `return_failures` has an `ExecutorFailure` as its result.
    Raises `WorkflowValidationError` for another target, and `ConfigurationError` for a bound under 1.
    """
    if type(max_concurrency) is not int or max_concurrency < 1:
        raise ConfigurationError(f"max_concurrency must be a whole number above 0, not {max_concurrency!r}.")
    target = target.workflow_instance if isinstance(target, SubworkflowBinding) else target
    body = target if isinstance(target, Workflow) else WorkflowBuilder(target)._assemble()
    for binding in (binding for each in body._family() for binding in each._bindings.values()):
        if binding.is_placeholder:
            raise WorkflowValidationError(
                f"Map {id!r} needs an executor or a workflow, not only the id {binding.id!r}."
            )
        if isinstance(binding, ExecutorInstanceBinding) and not _can_serve_many_items(binding):
            raise WorkflowValidationError(
                f"Map {id!r} cannot share the instance {binding.id!r} among its items. "
                f"Bind a factory in its place: bind_executor(lambda id: {binding.executor_type.__name__}(id), ...)."
            )
    return MapBinding(body, id, max_concurrency, bool(return_failures), is_lone=body is not target)


def _can_serve_many_items(binding: ExecutorInstanceBinding) -> bool:
    from agent_workflows._graph.stateful import AggregatingExecutor

    is_function = binding.executor_type in (FunctionExecutor, AggregatingExecutor)
    return is_function or (binding.supports_concurrent_shared_execution and not saves_itself(binding.executor_instance))
