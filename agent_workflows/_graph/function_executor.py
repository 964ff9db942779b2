"""An executor made from a function."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, cast

import anyio.to_thread

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.annotations import is_async, remember_scope, signature_of
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor, TInput, TOutput
from agent_workflows._graph.message_types import TypeSpec
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder


class FunctionExecutor(Executor[TInput, TOutput]):
    """Calls `handler(message)` or `handler(message, context)`. A plain function runs in a thread.

    Types come from the function's annotations and decorators unless they are given here.
    Raises `ProtocolError` if the function takes other arguments.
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
            raise ProtocolError(
                f"Executor {id!r} needs a function of (message) or (message, context), not {handler!r}."
            )
        remember_scope(signature.function)
        self._signature = signature
        self._function: Callable[..., Any] = handler
        self._is_async = is_async(handler)
        optional_context = "WorkflowContext" in str(signature.parameters[1:2])
        self._takes_context = signature.required == 2 or optional_context
        self._message_type = message_type
        self._sent, self._yielded = tuple(sent_message_types), tuple(output_types)

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Declare the function's types."""
        message_type, output_type = self._type_arguments(Executor)
        protocol_builder.route_builder.add_handler(
            self._message_type or message_type or self._signature.parameter(0),
            lambda message, context: self.handle(message, context),  # without annotations, so the function's count
            output_type=output_type or self._signature.returns(),
        )
        protocol_builder.add_delegate_attribute_types(self._function)
        return protocol_builder.sends_message_types(self._sent).yields_output_types(self._yielded)

    async def handle(self, message: TInput, context: WorkflowContext) -> TOutput:
        """Call the function."""
        arguments = (message, context) if self._takes_context else (message,)
        if self._is_async:
            return cast(TOutput, await self._function(*arguments))
        result = await anyio.to_thread.run_sync(self._function, *arguments)
        return cast(TOutput, await result if inspect.isawaitable(result) else result)
