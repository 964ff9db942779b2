"""What the callbacks around a tool call are given."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import attrs

from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.contents import FunctionCallContent
from agent_workflows.agents._tools.functions import AIFunction


@attrs.define
class FunctionInvocationContext:
    """One tool call, after any approval. A callback may change `arguments` before it calls `next`.

    `options` are the run's: tools that are put in them reach the next model call, and last until the run ends.
    With `terminate` set, the run ends with this call's result, and later calls of the same reply do not run.
    """

    function: AIFunction
    arguments: dict[str, Any]
    call_content: FunctionCallContent
    options: ChatOptions
    terminate: bool = False

    @staticmethod
    def current() -> "FunctionInvocationContext | None":
        """The context of the tool that is running, if one is."""
        return current_invocation.get()


Next: TypeAlias = Callable[[FunctionInvocationContext], Awaitable[object]]
BoundCallback: TypeAlias = Callable[[FunctionInvocationContext, Next], Awaitable[object]]


class ToolCallback(NamedTuple):
    # The ChatClientAgent whose calls it wraps. Another agent may run beneath the same middleware.
    agent: object
    call: BoundCallback


current_invocation: ContextVar[FunctionInvocationContext | None] = ContextVar("current_invocation", default=None)
# Not among the run's options, which middleware in between may replace: a guard must not vanish with them.
tool_callbacks: ContextVar[tuple[ToolCallback, ...]] = ContextVar("tool_callbacks", default=())
