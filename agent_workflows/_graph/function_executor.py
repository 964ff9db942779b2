"""An executor made from a function."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, cast

import anyio.to_thread

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.annotations import is_async, refuse_generator, remember_scope, signature_of
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor, TInput, TOutput
from agent_workflows._graph.message_types import TypeSpec
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder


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
        message_type, output_type = self._type_arguments(Executor)
        protocol_builder.route_builder._add_checked(
            self.handle,
            self._message_type or message_type or self._signature.parameter(0),
            output_type or self._signature.returns(),
            overwrite=False,
        )
        protocol_builder.add_delegate_attribute_types(self._function)
        return protocol_builder.sends_message_types(self._sent).yields_output_types(self._yielded)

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
