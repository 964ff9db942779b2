"""What a running tool can know about its call."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs

from agent_workflows.agents._messages.contents import FunctionCallContent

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
    def for_call(call: FunctionCallContent, agent_name: str | None = None) -> Iterator[None]:
        """Give a tool that is invoked in this block its context, as an agent does."""
        what = json.dumps([agent_name, call.name, call.arguments], sort_keys=True)
        base, counts = _scope.get() or (call.call_id, Counter())
        counts[what] += 1
        # A run may be retried after an upgrade, so this recipe must never change.
        key = hashlib.sha256(json.dumps([base, what, counts[what]]).encode()).hexdigest()[:32]
        token = _current.set(ToolContext(call, key, agent_name))
        try:
            with ToolContext.keyed_by(key):  # For an agent that the tool runs.
                yield
        finally:
            _current.reset(token)
