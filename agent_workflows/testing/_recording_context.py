"""A context for calling one handler without a workflow."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from agent_workflows import PendingTimer, WorkflowContext, WorkflowEvent
from agent_workflows._times import SYSTEM_CLOCK, Clock, Duration, due_time

T = TypeVar("T")


class RecordingContext(WorkflowContext):
    """Keeps what a handler does, for a unit test to look at. Writes to state take effect at once.

    It knows no graph, so it checks no type against a protocol, and a handler's return value is not in `sent`.
    """

    def __init__(
        self,
        *,
        services: Mapping[Any, object] | None = None,
        clock: Clock | None = None,
        session_id: str = "session",
        owner: str | None = None,
        idempotency_key: str = "key",
    ) -> None:
        self.sent: list[Any] = []
        self.outputs: list[Any] = []
        self.events: list[WorkflowEvent] = []
        self.timers: dict[str, PendingTimer] = {}
        """By key. Their `executor_id` is empty."""
        self.withdrawn: list[tuple[str, str | None]] = []
        """The port id and request id of each withdrawal."""
        self.attributes: dict[str, str | float | bool] = {}
        self.halted = False
        self._services = dict(services or {})
        self._clock = clock or SYSTEM_CLOCK
        self._session_id, self._owner, self._idempotency_key = session_id, owner, idempotency_key
        self._scopes: dict[str | None, dict[str, Any]] = {}

    @property
    def session_id(self) -> str:
        return self._session_id

    @property
    def owner(self) -> str | None:
        return self._owner

    @property
    def idempotency_key(self) -> str:
        return self._idempotency_key

    @property
    def concurrent_runs_enabled(self) -> bool:
        return False

    @property
    def trace_context(self) -> None:
        return None

    def now(self) -> dt.datetime:
        return self._clock.now()

    def get_service(self, service_type: Callable[..., T]) -> T:
        if service_type in self._services:
            return cast(T, self._services[service_type])
        return super().get_service(service_type)

    async def send_message(self, message: object, target_id: str | None = None) -> None:
        self.sent.append(message)

    async def yield_output(self, output: object) -> None:
        self.outputs.append(output)

    async def add_event(self, workflow_event: WorkflowEvent) -> None:
        self.events.append(workflow_event)

    async def request_halt(self) -> None:
        self.halted = True

    async def set_timer(self, key: str, message: object, when: Duration | dt.datetime) -> None:
        self.timers[key] = PendingTimer(key, "", due_time(when, self.now(), f"The time of timer {key!r}"), message)

    async def cancel_timer(self, key: str) -> None:
        self.timers.pop(key, None)

    async def withdraw_requests(self, port_id: str, request_id: str | None = None) -> None:
        self.withdrawn.append((port_id, request_id))

    async def set_attribute(self, name: str, value: str | float | bool | None) -> None:
        _put(self.attributes, name, value)

    async def read_state(
        self, key: str, scope_name: str | None = None, *, as_type: Any = None, default: Any = None
    ) -> Any:
        return self._scopes.get(scope_name, {}).get(key, default)

    async def read_state_keys(self, scope_name: str | None = None) -> set[str]:
        return set(self._scopes.get(scope_name, ()))

    async def queue_state_update(self, key: str, value: object, scope_name: str | None = None) -> None:
        _put(self._scopes.setdefault(scope_name, {}), key, value)

    async def queue_clear_scope(self, scope_name: str | None = None) -> None:
        self._scopes.pop(scope_name, None)


def _put(values: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
