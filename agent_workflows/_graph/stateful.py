"""Executors that keep one value in the run's state, and common ways to fold messages into it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.annotations import is_async, refuse_generator, remember_scope, signature_of
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor, TInput, TOutput
from agent_workflows._graph.message_types import TypeSpec
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder

TState = TypeVar("TState", default=Any)
TAggregate = TypeVar("TAggregate", default=Any)


@attrs.frozen(kw_only=True)
class StatefulExecutorOptions(ExecutorOptions):
    """Also says where a `StatefulExecutor` keeps its state."""

    state_key: str | None = None
    scope_name: str | None = None


class StatefulExecutor(Executor[TInput, TOutput], Generic[TState, TInput, TOutput]):
    """An executor with one state value, which checkpoints save. It has no cache, so `skip_cache` changes nothing."""

    def __init__(
        self,
        id: str,
        initial_state_factory: Callable[[], TState],
        options: StatefulExecutorOptions | None = None,
        sent_message_types: Iterable[TypeSpec] = (),
        output_types: Iterable[TypeSpec] = (),
        declare_cross_run_shareable: bool = False,
    ) -> None:
        options = options or StatefulExecutorOptions()
        super().__init__(id, options, declare_cross_run_shareable)
        self.__scope_name: str | None = getattr(options, "scope_name", None)
        # Only a shared scope needs the class to tell executors apart. Elsewhere a rename must not lose the state.
        prefix = "StatefulExecutor" if self.__scope_name is None else type(self).__name__
        self.state_key = getattr(options, "state_key", None) or f"{prefix}.State"
        self.__initial = initial_state_factory
        self.__sent, self.__yielded = tuple(sent_message_types), tuple(output_types)

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Also declare the types given to the constructor."""
        super().configure_protocol(protocol_builder)
        return protocol_builder.sends_message_types(self.__sent).yields_output_types(self.__yielded)

    async def read_state(self, context: WorkflowContext, skip_cache: bool = False) -> TState:
        """The state, made by the factory if there is none yet."""
        return await context.read_or_init_state(self.state_key, self.__initial, self.__scope_name)

    async def queue_state_update(self, state: TState, context: WorkflowContext) -> None:
        """Replace the state."""
        await context.queue_state_update(self.state_key, state, self.__scope_name)

    async def invoke_with_state(
        self,
        invocation: Callable[[TState, WorkflowContext], Awaitable[TState | None]],
        context: WorkflowContext,
        skip_cache: bool = False,
    ) -> None:
        """Replace the state with `await invocation(state, context)`. None starts it afresh."""
        await context.invoke_with_state(
            invocation, self.state_key, self.__scope_name, initial_state_factory=self.__initial
        )

    def _kept_types(self) -> list[TypeSpec]:
        return [self._type_arguments(StatefulExecutor)[0], self.__initial if isinstance(self.__initial, type) else None]


class AggregatingExecutor(Executor[TInput, TAggregate | None], Generic[TInput, TAggregate]):
    """Folds each message in with `aggregator(aggregate or None, message)`, and returns the new aggregate.

    Raises `ProtocolError` for an async aggregator.
    """

    def __init__(
        self,
        id: str,
        aggregator: Callable[[TAggregate | None, TInput], TAggregate | None],
        options: ExecutorOptions | None = None,
        declare_cross_run_shareable: bool = False,
        *,
        message_type: TypeSpec = None,
    ) -> None:
        super().__init__(id, options, declare_cross_run_shareable)
        if is_async(aggregator):
            raise ProtocolError(f"The aggregator of executor {id!r} must be a plain function.")
        refuse_generator(aggregator, id)
        self._aggregator = aggregator
        self._signature = signature_of(aggregator)
        self._message_type = message_type
        remember_scope(self._signature.function)

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Declare the aggregator's types."""
        message_type, aggregate_type = self._type_arguments(AggregatingExecutor)
        returns = aggregate_type or self._signature.returns()
        protocol_builder.route_builder.add_handler(
            self._message_type or message_type or self._signature.parameter(1),
            lambda message, context: self.handle(message, context),  # without annotations, so the function's count
            output_type=None if returns is Any else returns,
        )
        return protocol_builder.add_delegate_attribute_types(self._aggregator)

    async def handle(self, message: TInput, context: WorkflowContext) -> TAggregate | None:
        """Fold one message in."""
        aggregate = self._aggregator(await context.read_state("Aggregate"), message)
        await context.queue_state_update("Aggregate", aggregate)
        return aggregate


Aggregator = Callable[[Any, Any], Any]


def _same(value: Any) -> Any:
    return value


class StreamingAggregators:
    """Ready-made aggregators. `conversion` is applied to each message that is kept."""

    @staticmethod
    def first(conversion: Callable[[Any], Any] = _same) -> Aggregator:
        """Keep the first message."""
        return lambda kept, message: conversion(message) if kept is None else kept

    @staticmethod
    def last(conversion: Callable[[Any], Any] = _same) -> Aggregator:
        """Keep the latest message."""
        return lambda _, message: conversion(message)

    @staticmethod
    def union(conversion: Callable[[Any], Any] = _same) -> Aggregator:
        """Keep every message, in a list."""
        return lambda kept, message: [*(kept or ()), conversion(message)]
