"""An executor made from a function."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Union, cast

import anyio.to_thread

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.annotations import is_async, refuse_generator, remember_scope, signature_of, underlying
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import declared_by
from agent_workflows._graph.executor import Executor, TInput, TOutput
from agent_workflows._graph.message_types import TypeSpec, alternatives, flattened
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import Protocol, ProtocolBuilder


class FunctionExecutor(Executor[TInput, TOutput]):
    """Calls `handler(message)` or `handler(message, context)`. A plain function runs in a thread.

    Types come from the function's annotations and decorators unless they are given here.
    Raises `ProtocolError` if the function takes other arguments, or is a generator.
    """

    def __init__(
        self,
        id: str,
        handler: Callable[..., Awaitable[TOutput]] | Callable[..., TOutput],
        options: ExecutorOptions | None = None,
        sent_message_types: Iterable[TypeSpec] = (),
        output_types: Iterable[TypeSpec] = (),
        declare_cross_run_shareable: bool = False,
        *,
        message_type: TypeSpec = None,
    ) -> None:
        super().__init__(id, options, declare_cross_run_shareable)
        signature = signature_of(handler) if callable(handler) else None
        if signature is None or signature.required > 2 or not signature.parameters:
            advice = " Use its own bind_as_executor method." if hasattr(handler, "bind_as_executor") else ""
            raise ProtocolError(
                f"Executor {id!r} needs a function of (message) or (message, context), not {handler!r}.{advice}"
            )
        refuse_generator(handler, id)
        remember_scope(signature.function)
        self._signature = signature
        self._function: Callable[..., Any] = handler
        self._is_async = is_async(handler)
        optional_context = len(signature.parameters) > 1 and "WorkflowContext" in str(signature.parameters[1])
        self._takes_context = signature.required == 2 or optional_context
        self._message_type = message_type
        self._sent, self._yielded = tuple(sent_message_types), tuple(output_types)

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Declare the function's types."""
        protocol_builder.route_builder._add_checked(self.handle, *self._handler_types(), overwrite=False)
        protocol_builder.add_delegate_attribute_types(self._function)
        return protocol_builder.sends_message_types(self._sent).yields_output_types(self._yielded)

    def _handler_types(self) -> tuple[TypeSpec | None, TypeSpec | None]:
        message_type, output_type = self._type_arguments(Executor)
        message_type = self._message_type or message_type or self._signature.parameter(0)
        return message_type, output_type or self._signature.returns()

    def _make_protocol(self) -> Protocol:
        if type(self) is not FunctionExecutor:
            return super()._make_protocol()
        (accepted, returned), declared, options = self._handler_types(), declared_by(self._function), self.options
        return _shared_protocol(
            None if accepted is None else tuple(dict.fromkeys(alternatives(accepted))),
            None if returned is None else tuple(alternatives(returned)),
            tuple(flattened(declared.sends + self._sent)),
            tuple(flattened(declared.yields + self._yielded)),
            options.auto_send_message_handler_result_object,
            options.auto_yield_output_handler_result_object,
        )

    def _protocol_sources(self) -> list[Any]:
        return [underlying(self._function), *super()._protocol_sources()]

    async def handle(self, message: TInput, context: WorkflowContext) -> TOutput:
        """Call the function."""
        if self._is_async:
            return cast(TOutput, await self._function(*((message, context) if self._takes_context else (message,))))
        watched = _WatchedContext(context)
        try:
            arguments = (message, watched) if self._takes_context else (message,)
            # In a list, because trio refuses a coroutine as a thread's result.
            (result,) = await anyio.to_thread.run_sync(lambda: [self._function(*arguments)])
            result = await result if inspect.isawaitable(result) else result
        finally:
            dropped = watched.close_unawaited()
        if dropped:
            raise ProtocolError(
                f"Executor {self.id!r} called context.{dropped[0]} without awaiting it, which does nothing. "
                "Make its function `async def`, and await the call."
            )
        return cast(TOutput, result)


_Types = tuple[TypeSpec, ...]


@functools.lru_cache(1024)
def _shared_protocol(
    accepted: _Types | None, returned: _Types | None, sent: _Types, yielded: _Types, sends: bool, yields: bool
) -> Protocol:
    """A durable session builds its workflow anew, and making each function's protocol would be half of that."""
    builder = ProtocolBuilder("").sends_message_types(sent).yields_output_types(yielded)
    for each in accepted or [None]:
        builder.route_builder._add_checked(None, each, returned and Union[returned], overwrite=False)  # noqa: UP007
    options = ExecutorOptions(
        auto_send_message_handler_result_object=sends, auto_yield_output_handler_result_object=yields
    )
    return Protocol(builder, options)


@WorkflowContext.register
class _WatchedContext:
    """The context of a plain function, which can await a call only by returning it or through `anyio.from_thread`."""

    def __init__(self, context: WorkflowContext) -> None:
        self._context = context
        self._calls: list[tuple[str, Coroutine[Any, Any, Any]]] = []

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._context, name)
        if not inspect.iscoroutinefunction(member):
            return member

        def call(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
            made: Coroutine[Any, Any, Any] = member(*args, **kwargs)
            self._calls.append((name, made))
            return made

        return call

    def close_unawaited(self) -> list[str]:
        dropped = [each for each in self._calls if inspect.getcoroutinestate(each[1]) == inspect.CORO_CREATED]
        for _, call in dropped:
            call.close()
        return [name for name, _ in dropped]
