"""How a traced agent learns of the tool calls beneath it, without the tool loop importing OpenTelemetry."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from agent_workflows.agents._messages.contents import FunctionCallContent
from agent_workflows.agents._tools.functions import AIFunction

traced_invoker: ContextVar[Callable[[AIFunction, FunctionCallContent], Awaitable[object]] | None] = ContextVar(
    "traced_invoker", default=None
)


def invoke_tool(tool: AIFunction, call: FunctionCallContent) -> Awaitable[object]:
    traced = traced_invoker.get()
    return tool.invoke(call.arguments) if traced is None else traced(tool, call)
