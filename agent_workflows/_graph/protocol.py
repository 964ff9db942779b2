"""What an executor accepts, sends and yields, and which handler gets a message."""

import inspect
import types
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

import attrs

from agent_workflows._errors import ProtocolError
from agent_workflows._graph.annotations import is_async, refuse_generator, signature_of, underlying
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import declared_by
from agent_workflows._graph.message_types import (
    Pattern,
    TypeSet,
    TypeSpec,
    alternatives,
    flattened,
    shared_positions,
    shared_set,
    type_name,
)
from agent_workflows._graph.notices import NOTICES, SPECIAL_MESSAGES
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse, RequestPort
from agent_workflows._times import Duration, check_duration

TRequest = TypeVar("TRequest")
Handler = Callable[[Any, WorkflowContext], Awaitable[Any]]


class Route(NamedTuple):
    # None for the executor's `handle`, in a protocol that several executors share.
    handler: Handler | None
    # None if the handler does not say, and then any result passes.
    returns: TypeSpec | None
    # False if the handler's message type was left out.
    typed: bool = True


@attrs.frozen
class ProtocolDescriptor:
    """The types that an executor or workflow accepts, yields and sends."""

    accepts: tuple[TypeSpec, ...]
    yields: tuple[TypeSpec, ...]
    sends: tuple[TypeSpec, ...]
    accepts_all: bool

    def is_chat_protocol(self, allow_catch_all: bool = False) -> bool:
        """Whether a list of chat messages and a `TurnToken` are both accepted."""
        return (allow_catch_all and self.accepts_all) or bool(self._after_input(None))

    def throw_if_not_chat_protocol(self, allow_catch_all: bool = False) -> None:
        """Raise `ProtocolError` unless `is_chat_protocol`."""
        if not self.is_chat_protocol(allow_catch_all):
            raise ProtocolError(
                f"The workflow must accept list[ChatMessage] and TurnToken, but accepts {TypeSet(self.accepts)}. "
                "Start it with an agent, a ChatProtocolExecutor or a ChatForwardingExecutor."
            )

    def _after_input(self, input: object) -> list[object]:
        """What must follow the input for it to be acted on. `TurnToken` has the hook, and answers in a chat only."""
        hooks = [each.__after_input__ for each in self.accepts if hasattr(each, "__after_input__")]
        return [message for hook in hooks for message in hook(self, input)]


@attrs.frozen
class PortBinding(Generic[TRequest]):
    """An executor's own port, from `RouteBuilder.add_port_handler`."""

    port: RequestPort[Any, Any]

    async def post_request(
        self,
        request: TRequest,
        context: WorkflowContext,
        request_id: str | None = None,
        *,
        timeout: Duration | None = None,
    ) -> None:
        """Ask the caller. If there is no answer after `timeout`, this executor gets a `RequestTimedOut` instead.

        Raises `ProtocolError` for the wrong type, an id that is already pending, or a timeout that no handler takes,
        and `ConfigurationError` for a bad timeout.
        """
        asked = ExternalRequest.create(self.port, request, request_id)
        if timeout is not None:
            asked = attrs.evolve(asked, expires_at=context.now() + check_duration(timeout, "A request's timeout"))
        await context._post_request(asked)


class RouteBuilder:
    """Collects an executor's handlers. Each takes the message and the context, and is awaited."""

    def __init__(self, executor_id: str) -> None:
        self._executor_id = executor_id
        self._routes: dict[TypeSpec, Route] = {}
        self._catch_all: Route | None = None
        self._ports: dict[str, tuple[RequestPort[Any, Any], Route]] = {}
        self._handlers: list[Callable[..., Any]] = []

    @overload
    def add_handler(
        self,
        handler: Handler,
        /,
        *,
        message_type: TypeSpec = None,
        output_type: TypeSpec = None,
        overwrite: bool = False,
    ) -> Self: ...

    @overload
    def add_handler(
        self, message_type: TypeSpec, handler: Handler, /, *, output_type: TypeSpec = None, overwrite: bool = False
    ) -> Self: ...

    def add_handler(
        self,
        first: Any,
        second: Handler | None = None,
        /,
        *,
        message_type: TypeSpec = None,
        output_type: TypeSpec = None,
        overwrite: bool = False,
    ) -> Self:
        """Add a handler. Types that are not given come from its annotations.

        Raises `ProtocolError` if the type already has a handler, or has none and `overwrite` is set.
        """
        handler, message_type = (first, message_type) if second is None else (second, first)
        returns = self._route(handler, output_type).returns
        message_type = message_type or signature_of(handler).parameter(0)
        self._add_checked(handler, message_type, returns, overwrite)
        return self

    def _add_checked(self, handler: Handler | None, message_type: TypeSpec, returns: TypeSpec, overwrite: bool) -> None:
        route = Route(handler, returns, message_type is not None)
        for each in alternatives(message_type or object):
            if overwrite or each in self._routes:
                self._check_overwrite(each in self._routes, overwrite, f"handler for {type_name(each)}")
            self._routes[each] = route

    def add_catch_all(self, handler: Handler, overwrite: bool = False, *, output_type: TypeSpec = None) -> Self:
        """Add the handler for whatever no other takes. Raises `ProtocolError` as `add_handler` does."""
        self._check_overwrite(self._catch_all is not None, overwrite, "catch-all handler")
        self._catch_all = self._route(handler, output_type)
        return self

    def add_port_handler(
        self, request_type: TypeSpec, response_type: TypeSpec, id: str, handler: Handler, overwrite: bool = False
    ) -> PortBinding[Any]:
        """Give the executor a port of its own. `handler` gets the data of each answer."""
        self._check_overwrite(id in self._ports, overwrite, f"handler for port {id!r}")
        port = RequestPort.create(request_type, response_type, id)

        def on_response(response: ExternalResponse, context: WorkflowContext) -> Awaitable[Any]:
            return handler(response.data, context)

        self._ports[id] = (port, Route(on_response, self._route(handler, None).returns))
        return PortBinding(port)

    def _route(self, handler: Handler, output_type: TypeSpec) -> Route:
        name = getattr(handler, "__name__", "")
        if not callable(handler):
            raise ProtocolError(f"Executor {self._executor_id!r} was given {handler!r} as a handler.")
        if not is_async(handler):
            refuse_generator(handler, self._executor_id)
        signature = signature_of(handler)
        if inspect.ismethod(handler) and not is_async(handler) and not is_async(signature.function):
            raise ProtocolError(f"Handler {name} of executor {self._executor_id!r} must be `async def`.")
        if signature.required > 2 or len(signature.parameters) == 1:
            raise ProtocolError(f"Handler {name} of executor {self._executor_id!r} must take (message, context).")
        self._handlers.append(handler)
        return Route(handler, output_type or signature.returns())

    def _check_overwrite(self, exists: bool, overwrite: bool, what: str) -> None:
        if exists and not overwrite:
            raise ProtocolError(
                f"Executor {self._executor_id!r} has a second {what}. Remove it, or pass overwrite=True."
            )
        if overwrite and not exists:
            raise ProtocolError(f"Executor {self._executor_id!r} has no {what} to overwrite.")


class ProtocolBuilder:
    """Collects an executor's handlers and the types that it sends and yields."""

    def __init__(self, executor_id: str) -> None:
        self.route_builder = RouteBuilder(executor_id)
        self._sends: list[TypeSpec] = []
        self._yields: list[TypeSpec] = []
        self._kept: list[TypeSpec] = []
        self._sources: list[Any] = []

    def configure_routes(self, configure_action: Callable[[RouteBuilder], object]) -> Self:
        """Call `configure_action` with the route builder."""
        configure_action(self.route_builder)
        return self

    def sends_message_types(self, message_types: Iterable[TypeSpec]) -> Self:
        """Declare types that the executor sends."""
        self._sends.extend(message_types)
        return self

    def yields_output_types(self, yielded_types: Iterable[TypeSpec]) -> Self:
        """Declare types that the executor yields."""
        self._yields.extend(yielded_types)
        return self

    def sends_message(self, message_type: TypeSpec) -> Self:
        """Declare a type that the executor sends."""
        return self.sends_message_types([message_type])

    def yields_output(self, output_type: TypeSpec) -> Self:
        """Declare a type that the executor yields."""
        return self.yields_output_types([output_type])

    sends_message_type = sends_message
    yields_output_type = yields_output

    def add_method_attribute_types(self, method: Callable[..., Any]) -> Self:
        """Declare what `@sends_message` and `@yields_output` say on a function or class."""
        self._sources.append(underlying(method))
        declared = declared_by(method)
        self._sends += declared.sends
        self._yields += declared.yields
        return self

    add_class_attribute_types = add_method_attribute_types
    add_delegate_attribute_types = add_method_attribute_types


class Protocol:
    """A finished protocol, in the form that the kernel reads."""

    def __init__(self, builder: ProtocolBuilder, options: ExecutorOptions) -> None:
        routes = builder.route_builder
        for handler in routes._handlers:
            builder.add_method_attribute_types(handler)
        self.catch_all = routes._catch_all
        self.ports = {id: port for id, (port, _) in routes._ports.items()}
        self._port_routes = {id: route for id, (_, route) in routes._ports.items()}
        self._routes = tuple(routes._routes.values())
        self._notice_routes = {kind: route for kind, route in routes._routes.items() if kind in NOTICES}
        self._routes_by_class: dict[type, Route | None] = {}
        self._positions = shared_positions(*routes._routes)
        self.accepts = shared_set(*routes._routes)

        every = [*routes._routes.values(), *self._port_routes.values(), *filter(None, [self.catch_all])]
        if not every:
            raise ProtocolError(
                f"Executor {routes._executor_id!r} has no handler. "
                "Define `handle`, mark methods with @message_handler, or add routes in `configure_protocol`."
            )
        self.returns_anything = None in [route.returns for route in every]
        results = [each for route in every for each in alternatives(route.returns) if each is not types.NoneType]
        sent = results if options.auto_send_message_handler_result_object else []
        yielded = results if options.auto_yield_output_handler_result_object else []
        self.sends = shared_set(*flattened(builder._sends), *sent)
        self.yields = shared_set(*flattened(builder._yields), *yielded)

        self.declared_types = [*self.accepts.annotations, *builder._sends, *builder._yields, *results, *builder._kept]
        self.sources = builder._sources

    def route_for(self, message: object) -> Route | None:
        if type(message) in self._routes_by_class:
            return self._routes_by_class[type(message)]
        if type(message) in SPECIAL_MESSAGES:
            return self._special_route(message)
        position = self._positions.find(message)
        found = self.catch_all if position is None else self._routes[position]
        if type(message) in self._positions.settled:
            self._routes_by_class[type(message)] = found
        return found

    def _special_route(self, message: Any) -> Route | None:
        """A handler without a type expects data, and would take a question, a refusal or a failure for a yes."""
        if type(message) in NOTICES:
            return self._notice_routes.get(type(message))
        if type(message) is ExternalResponse and message.port_info.port_id in self._port_routes:
            return self._port_routes[message.port_info.port_id]
        position = self._positions.find(message)
        return self.catch_all if position is None or not self._routes[position].typed else self._routes[position]

    def takes_wrapper(self, wrapper: type) -> bool:
        return any(self._routes[n].typed and Pattern(wrapper).within(pattern) for pattern, n in self._positions.rows)

    def describe(self) -> ProtocolDescriptor:
        accepts = self.accepts.annotations
        if self.ports and ExternalResponse not in accepts:
            accepts += (ExternalResponse,)
        return ProtocolDescriptor(accepts, self.yields.annotations, self.sends.annotations, self.catch_all is not None)
