"""What a handler can do. The kernel implements it."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, overload

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._times import Duration

T = TypeVar("T")
D = TypeVar("D")


class WorkflowContext(ABC):
    """A handler's view of its run. Using it after the delivery has ended raises `RunStateError`.

    State without a `scope_name` is the executor's own. A named scope is shared by the executors of one workflow.
    A write is seen by its writer at once, and by others from the next superstep.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def session_id(self) -> str:
        """The session that the run belongs to."""

    @property
    @abstractmethod
    def owner(self) -> str | None:
        """The owner that the environment was scoped to with `for_owner`."""

    @property
    @abstractmethod
    def idempotency_key(self) -> str:
        """Names this message's handling: the same in retries and takeovers, different on another branch."""

    @property
    @abstractmethod
    def concurrent_runs_enabled(self) -> bool:
        """Whether other runs may be using the same workflow now."""

    @property
    @abstractmethod
    def trace_context(self) -> Mapping[str, str] | None:
        """The W3C trace headers that the message was sent with, if tracing is on."""

    @abstractmethod
    async def send_message(self, message: object, target_id: str | None = None) -> None:
        """Send along every outgoing edge, or only to `target_id`. Raises `ProtocolError` for an undeclared type."""

    @abstractmethod
    async def yield_output(self, output: object) -> None:
        """Show `output` to the caller, if this is an output executor. Raises `ProtocolError` for an undeclared type."""

    @abstractmethod
    async def add_event(self, workflow_event: WorkflowEvent) -> None:
        """Put an event on the run's stream now."""

    @abstractmethod
    async def request_halt(self) -> None:
        """Stop the run after this superstep. The next watch goes on."""

    @overload
    async def read_state(self, key: str, scope_name: str | None = None, *, as_type: type[T], default: D) -> T | D: ...

    @overload
    async def read_state(self, key: str, scope_name: str | None = None, *, as_type: type[T]) -> T | None: ...

    @overload
    async def read_state(
        self, key: str, scope_name: str | None = None, *, as_type: Any = None, default: Any = None
    ) -> Any: ...

    @abstractmethod
    async def read_state(
        self, key: str, scope_name: str | None = None, *, as_type: Any = None, default: Any = None
    ) -> Any:
        """Read a value, or `default`. A change in place is saved. Raises `StateTypeError` unless it is `as_type`."""

    @abstractmethod
    async def read_state_keys(self, scope_name: str | None = None) -> set[str]:
        """List the keys of a scope."""

    @abstractmethod
    async def queue_state_update(self, key: str, value: object, scope_name: str | None = None) -> None:
        """Write a value. None deletes the key."""

    @abstractmethod
    async def queue_clear_scope(self, scope_name: str | None = None) -> None:
        """Delete every key of a scope."""

    async def read_or_init_state(
        self, key: str, initial_state_factory: Callable[[], T], scope_name: str | None = None, *, as_type: Any = None
    ) -> T:
        """Read a value, first writing `initial_state_factory()` if there is none."""
        value: T | None = await self.read_state(key, scope_name, as_type=as_type)
        if value is None:
            value = initial_state_factory()
            await self.queue_state_update(key, value, scope_name)
        return value

    async def invoke_with_state(
        self,
        invocation: Callable[[Any, "WorkflowContext"], Awaitable[Any]],
        key: str,
        scope_name: str | None = None,
        *,
        initial_state_factory: Callable[[], Any] | None = None,
    ) -> None:
        """Replace a value with `await invocation(value, context)`. None stands for the initial state, both ways."""
        initial = initial_state_factory or (lambda: None)
        value = await self.read_state(key, scope_name)
        value = await invocation(initial() if value is None else value, self)
        await self.queue_state_update(key, initial() if value is None else value, scope_name)

    @property
    def attempt(self) -> int:
        """Which attempt at this message this is, from 1. It starts again after a takeover or a `retry`."""
        return 1

    @property
    def item_path(self) -> tuple[int, ...]:
        """The item's index in each enclosing map, outermost first. Empty outside a map."""
        return ()

    def now(self) -> dt.datetime:
        """The environment's clock, in UTC."""
        return dt.datetime.now(dt.UTC)

    def get_service(self, service_type: Callable[..., T]) -> T:
        """The service that the environment was given for this class. Raises `ConfigurationError` if it has none."""
        raise missing_service(service_type)

    async def set_timer(self, key: str, message: object, when: Duration | dt.datetime) -> None:
        """Have this executor get `message` after a duration, or at a time. Setting a key again replaces its timer.

        Keys are shared by the executors of one workflow. Raises `ProtocolError` if this executor has no handler for
        `message`, and `ConfigurationError` for a naive `datetime` or a negative duration.
        """
        raise NotImplementedError

    async def cancel_timer(self, key: str) -> None:
        """End a timer of this workflow. An unknown key does nothing."""
        raise NotImplementedError

    async def withdraw_requests(self, port_id: str, request_id: str | None = None) -> None:
        """Close the open requests of a port of this workflow, or one of them, and send nothing.

        An answer that was accepted first is still delivered. Raises `ProtocolError` if there is no such port.
        """
        raise NotImplementedError

    async def set_attribute(self, name: str, value: str | float | bool | None) -> None:
        """Label the session, so that a durable environment can list it by that. None deletes the label.

        Raises `ConfigurationError` for another type, or a name or text of more than 1,024 characters.
        """
        raise NotImplementedError

    async def _post_request(self, request: ExternalRequest) -> None:
        raise NotImplementedError

    def _send_to_self(self, message: object) -> None:
        """Have this executor get `message` in the next superstep, without an edge."""
        raise NotImplementedError

    def _answered_request_id(self) -> str | None:
        """The request whose answer is being handled, if it came through a port."""
        return None

    def _key_on(self, branch: str) -> str:
        """Names this message's handling as `idempotency_key` does, but with `branch` in place of the session's."""
        return f"{branch}/{self.idempotency_key}"

    async def _forward_timeout(self, notice: RequestTimedOut) -> None:
        """For a port: send the notice along its edges, or raise if nobody gets it."""
        raise NotImplementedError

    def _set_item_result(self, result: object) -> None:  # noqa: B027
        """If this executor is the target of a map, make `result` its item's. Otherwise do nothing."""

    async def _offer(self, *forms: object) -> None:
        """Send several forms of one message, of which a receiver need take only one."""
        for message in forms:
            await self.send_message(message)


def missing_service(service_type: object) -> ConfigurationError:
    name = getattr(service_type, "__name__", repr(service_type))
    return ConfigurationError(
        f"The environment has no service {name}. Pass services={{{name}: ...}} to open_environment, "
        "or in process use with_services."
    )
