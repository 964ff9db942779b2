"""What a running tool can know about its call."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.context import WorkflowContext
from agent_workflows.agents._messages.contents import FunctionCallContent
from agent_workflows.agents._messages.streams import setting

T = TypeVar("T")

_workflow: ContextVar[WorkflowContext | None] = ContextVar("tool_workflow", default=None)
_current: ContextVar["ToolContext | None"] = ContextVar("tool_context", default=None)
_scope: ContextVar[tuple[str, Counter[str]] | None] = ContextVar("tool_key_scope", default=None)


@attrs.frozen
class ToolContext:
    """Given to a tool's parameter of this type, which the model does not see.

    Pass `idempotency_key` to the service that the tool changes. Under `keyed_by`, it is the same when a retry makes
    the same call, even under a new call id, and differs for other arguments and for a second equal call.
    Elsewhere it follows the call id, so it holds when an approval is sent again after a failed run.
    """

    call: FunctionCallContent
    idempotency_key: str
    agent_name: str | None = None
    _workflow: WorkflowContext | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)

    @property
    def owner(self) -> str | None:
        """Whose workflow session the tool runs in. `None` without an owner, and outside a workflow."""
        return self._workflow.owner if self._workflow else None

    @property
    def session_id(self) -> str | None:
        """The workflow session that the tool runs in. `None` outside a workflow."""
        return self._workflow.session_id if self._workflow else None

    def get_service(self, service_type: Callable[..., T]) -> T:
        """The environment's service of this class. Raises `ConfigurationError` without one, or outside a workflow."""
        if self._workflow is None:
            raise ConfigurationError(
                f"Tool {self.call.name!r} asked for a service outside a workflow. "
                "In an executor of your own, run the agent inside `with ToolContext.within(context):`."
            )
        return self._workflow.get_service(service_type)

    @staticmethod
    def current() -> "ToolContext | None":
        """The context of the tool that is running, if one is."""
        return _current.get()

    @staticmethod
    @contextmanager
    def keyed_by(base_key: str) -> Iterator[None]:
        """Derive the keys of tools called in this block from `base_key`, such as `context.idempotency_key`."""
        token = _scope.set((base_key, Counter()))
        try:
            yield
        finally:
            _scope.reset(token)

    @staticmethod
    @contextmanager
    def within(context: WorkflowContext, base_key: str | None = None) -> Iterator[None]:
        """Give tools called in this block a handler's services, owner and session id, and key them by its key."""
        with setting(_workflow, context), ToolContext.keyed_by(base_key or context.idempotency_key):
            yield

    @staticmethod
    @contextmanager
    def for_call(call: FunctionCallContent, agent_name: str | None = None) -> Iterator[None]:
        """Give a tool that is invoked in this block its context, as an agent does."""
        what = json.dumps([agent_name, call.name, call.arguments], sort_keys=True)
        base, counts = _scope.get() or (call.call_id, Counter())
        counts[what] += 1
        # A run may be retried after an upgrade, so this recipe must never change.
        key = hashlib.sha256(json.dumps([base, what, counts[what]]).encode()).hexdigest()[:32]
        token = _current.set(ToolContext(call, key, agent_name, workflow=_workflow.get()))
        try:
            with ToolContext.keyed_by(key):  # For an agent that the tool runs.
                yield
        finally:
            _current.reset(token)
