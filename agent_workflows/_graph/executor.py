"""The base class of every node that runs code."""

import functools
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from typing_extensions import TypeVar

from agent_workflows._errors import ConfigurationError, ProtocolError
from agent_workflows._graph.annotations import generic_arguments, remember_class_scope
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import is_handler
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.message_types import Pattern, TypeSpec, alternatives
from agent_workflows._graph.notices import NOTICES
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import Protocol, ProtocolBuilder, ProtocolDescriptor
from agent_workflows._graph.requests import WRAPPERS

if TYPE_CHECKING:
    from agent_workflows._graph.bindings import ExecutorBinding

TInput = TypeVar("TInput", default=Any)
TOutput = TypeVar("TOutput", default=None)

_class_arguments: Callable[[type, type], tuple[TypeSpec | None, ...]] = functools.lru_cache(1024)(generic_arguments)


class Executor(Generic[TInput, TOutput]):
    """A node of a workflow.

    Define `handle`, mark methods with `@message_handler`, or override `configure_protocol`. Define `reset()` to let a
    workflow be run again, and `aclose()` to release something when a run closes.
    """

    saved_fields: ClassVar[tuple[str, ...]] = ()
    """Attributes that belong to the session, beside those that the base classes name.

    Checkpoints save and restore them, and each new session starts with the values that the instance first had.
    """

    _handler_names: ClassVar[tuple[str, ...]] = ()
    _all_saved_fields: ClassVar[tuple[str, ...]] = ()
    __protocol: Protocol | None = None
    # What the executor would have saved before its first message ever. The kernel's `fields` keeps it.
    _pristine: Any = None
    # Whether an open run has this instance, through whichever workflow. Only those that save themselves are marked.
    _taken = False

    def __init__(
        self, id: str, options: ExecutorOptions | None = None, declare_cross_run_shareable: bool = False
    ) -> None:
        """Raises `ConfigurationError` for an empty id."""
        if not isinstance(options, ExecutorOptions | None):
            raise ConfigurationError(f"The options of executor {id!r} must be ExecutorOptions, not {options!r}.")
        self.id = check_id(id, "An executor's id")
        self.options = options or ExecutorOptions.default
        self._cross_run_shareable = declare_cross_run_shareable

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(vars(cls).get("saved_fields"), str):
            raise ProtocolError(f"{cls.__name__}.saved_fields must be a tuple of names, not one string. Add a comma.")
        members = [vars(base) for base in reversed(cls.__mro__)]
        cls._all_saved_fields = tuple(dict.fromkeys(name for own in members for name in own.get("saved_fields", ())))
        cls._handler_names = tuple(dict.fromkeys(name for own in members for name in own if is_handler(own[name])))
        remember_class_scope(cls)

    async def handle(self, message: TInput, context: WorkflowContext) -> TOutput:
        """Handle one message. A result other than None is sent on and yielded, unless the options say otherwise."""
        raise NotImplementedError

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Declare handlers and types. The default adds `handle` and the methods marked `@message_handler`."""
        routes = protocol_builder.route_builder
        if type(self).handle is not Executor.handle and "handle" not in self._handler_names:
            message_type, output_type = self._type_arguments(Executor)
            routes.add_handler(self.handle, message_type=message_type, output_type=output_type)
        for name in self._handler_names:
            routes.add_handler(getattr(self, name))
        return protocol_builder

    async def initialize(self, context: WorkflowContext) -> None:
        """Called once in each run, before the executor's first message or restore."""

    async def on_message_delivery_starting(self, context: WorkflowContext) -> None:
        """Called before the executor's first message of a superstep."""

    async def on_message_delivery_finished(self, context: WorkflowContext) -> None:
        """Called after the executor's last message of a superstep, also when a handler raised."""

    async def on_checkpointing(self, context: WorkflowContext) -> None:
        """Write fields to state. Called after each superstep in which the executor ran, if checkpoints are on."""

    async def on_checkpoint_restored(self, context: WorkflowContext) -> None:
        """Read back what `on_checkpointing` wrote."""

    @property
    def input_types(self) -> frozenset[TypeSpec]:
        """The types that have a handler."""
        return frozenset(self.describe_protocol().accepts)

    @property
    def output_types(self) -> frozenset[TypeSpec]:
        """The types that may be yielded."""
        return frozenset(self.describe_protocol().yields)

    def can_handle(self, message_type: TypeSpec) -> bool:
        """Whether every message of the type has a handler."""
        protocol = self._get_protocol()
        if NOTICES.intersection(alternatives(message_type)) - set(protocol.accepts.annotations):
            return False
        return protocol.catch_all is not None or all(
            protocol.takes_wrapper(each)
            if each in WRAPPERS
            else any(Pattern(each).within(accepted) for accepted in protocol.accepts.patterns)
            for each in alternatives(message_type)
        )

    def describe_protocol(self) -> ProtocolDescriptor:
        """The types accepted, yielded and sent. Raises `ProtocolError` if the handlers are ill-formed."""
        return self._get_protocol().describe()

    def bind_executor(self) -> "ExecutorBinding":
        """Bind this instance, as the builder does by itself."""
        from agent_workflows._graph.bindings import ExecutorInstanceBinding

        return ExecutorInstanceBinding(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'id', '?')!r})"

    def _get_protocol(self) -> Protocol:
        if self.__protocol is None:
            self.__protocol = self._make_protocol()
        return self.__protocol

    def _make_protocol(self) -> Protocol:
        builder = ProtocolBuilder(self.id)
        self.configure_protocol(builder)
        builder._kept += filter(None, self._kept_types())
        return Protocol(builder.add_class_attribute_types(type(self)), self.options)

    def _protocol_sources(self) -> list[Any]:
        """The functions and classes that declare its types."""
        return self._get_protocol().sources

    def _itself(self, session_id: str) -> "Executor[Any, Any]":
        """The factory of an instance's binding."""
        return self

    def _type_arguments(self, base: type) -> tuple[TypeSpec | None, ...]:
        """The class's type arguments, with None for any that says nothing, so that annotations decide."""
        alias = getattr(self, "__orig_class__", None)
        found = _class_arguments(type(self), base) if alias is None else generic_arguments(alias, base)
        return tuple(None if each in (Any, types.NoneType) else each for each in found)

    def _kept_types(self) -> list[TypeSpec]:
        """Types that are only kept in state, and that checkpoints must allow."""
        return []

    def _describe_input(self) -> ProtocolDescriptor:
        """The protocol as the caller of a workflow that starts here sees it."""
        return self.describe_protocol()

    def _accepts_input(self, message: object) -> bool:
        return self._get_protocol().route_for(message) is not None

    def _explain(self, state: Mapping[str, Any]) -> str | None:
        """Say what the executor is waiting for, given its own state, to follow "Executor 'x' "."""
        return None


AnyExecutor = Executor[Any, Any]


def overrides(executor: AnyExecutor, hook: str) -> bool:
    return getattr(getattr(executor, hook), "__func__", None) is not getattr(Executor, hook)


def saves_itself(executor: AnyExecutor) -> bool:
    return bool(executor._all_saved_fields) or overrides(executor, "on_checkpointing")


def is_library_class(cls: type) -> bool:
    return cls.__module__.startswith("agent_workflows.")
