"""Runs the tools that a model has called, each inside its callbacks, and turns every outcome into a result."""

import functools
import logging
from collections.abc import AsyncGenerator, Sequence

import anyio
import attrs

from agent_workflows._json_values import to_readable_json
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import ChatClientAgentOptions
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._errors import AgentError, ToolArgumentsError
from agent_workflows.agents._messages.contents import FunctionCallContent, FunctionResultContent, Media, TextContent
from agent_workflows.agents._messages.streams import setting
from agent_workflows.agents._tools.context import ToolContext
from agent_workflows.agents._tools.functions import AIFunction, AITool, ApprovalRequiredAIFunction
from agent_workflows.agents._tools.invocation import (
    BoundCallback,
    FunctionInvocationContext,
    Next,
    current_invocation,
    tool_callbacks,
)
from agent_workflows.agents._tracing.tool_span import invoke_tool

_logger = logging.getLogger("agent_workflows.agents")


class ToolCalls:
    def __init__(self, agent: AIAgent, settings: ChatClientAgentOptions, options: ChatOptions) -> None:
        self._agent, self._settings, self._options = agent, settings, options
        # By providers around the model, which the run's options do not know of.
        self.offered_to_model: dict[str, AITool] = {}
        self.last_failure: Exception | None = None
        self.terminated = False
        self._invoke_with_callbacks: Next = _invoke
        for callback in tool_callbacks.get():
            if callback.agent is agent:
                self._invoke_with_callbacks = functools.partial(_call_back, callback.call, self._invoke_with_callbacks)

    @property
    def tools(self) -> dict[str, AITool]:
        return self.offered_to_model | {tool.name: tool for tool in self._options.tools}

    def is_for_the_caller(self, call: FunctionCallContent) -> bool:
        """Whether it is a readable call of a tool without code."""
        try:
            return not isinstance(self._look_up(call), AIFunction)
        except ToolArgumentsError:
            return False

    def needs_approval(self, call: FunctionCallContent) -> bool:
        """Nobody is asked to approve a call that would be refused."""
        try:
            tool = self._look_up(call)
            if isinstance(tool, AIFunction) and _is_gated(tool):
                tool.validate(call.arguments)
                return True
        except ToolArgumentsError:
            pass
        return False

    async def run(self, calls: Sequence[FunctionCallContent], approved: bool) -> AsyncGenerator[FunctionResultContent]:
        """A result for each call, in their order."""
        if self._settings.allow_concurrent_invocation and len(calls) > 1:
            for result in await self._run_at_once(calls, approved):
                yield result
            return
        for call in calls:
            if self.terminated and not approved:
                yield FunctionResultContent(call.call_id, "The call did not run: the turn was ended.", is_error=True)
            else:
                yield await self._run_one(call, approved)

    async def _run_at_once(self, calls: Sequence[FunctionCallContent], approved: bool) -> list[FunctionResultContent]:
        results: dict[int, FunctionResultContent] = {}

        async def run(index: int) -> None:
            results[index] = await self._run_one(calls[index], approved)

        async with anyio.create_task_group() as tasks:
            for index in range(len(calls)):
                tasks.start_soon(run, index)
        return [results[index] for index in range(len(calls))]

    async def _run_one(self, call: FunctionCallContent, approved: bool) -> FunctionResultContent:
        try:
            tool = self._look_up(call)
            if not isinstance(tool, AIFunction):
                raise ToolArgumentsError(f"The tool {call.name!r} has changed. Call it again.")
            if _is_gated(tool) and not approved:
                # Its arguments are wrong, or an earlier call has only just added it.
                tool.validate(call.arguments)
                raise ToolArgumentsError(f"The tool {call.name!r} has changed. Call it again.")
            value = await self._invoke(FunctionInvocationContext(tool, call.arguments, call, self._options))
        except ToolArgumentsError as error:
            return self._failed(call, error, str(error))
        except Exception as error:
            _logger.warning("Tool %r of %r failed.", call.name, self._agent, exc_info=True)
            detail = f" {type(error).__name__}: {error}" if self._settings.include_detailed_errors else ""
            return self._failed(call, error, f"The tool failed.{detail}")
        result = _as_result(call, value)
        if result.is_error:
            self.last_failure = AgentError(result.result)
        return result

    async def _invoke(self, context: FunctionInvocationContext) -> object:
        # The callbacks are cleared for an agent that the tool runs.
        with ToolContext.for_call(context.call_content, self._agent.name), setting(tool_callbacks, ()):
            try:
                with setting(current_invocation, context):
                    return await self._invoke_with_callbacks(context)
            finally:
                self.terminated |= context.terminate

    def _look_up(self, call: FunctionCallContent) -> AITool:
        tools = self.tools
        if call.name not in tools:
            raise ToolArgumentsError(f"There is no tool {call.name!r}. There are: {', '.join(tools) or 'none'}.")
        call.arguments  # noqa: B018
        return tools[call.name]

    def _failed(self, call: FunctionCallContent, error: Exception, text: str) -> FunctionResultContent:
        self.last_failure = error
        return FunctionResultContent(call.call_id, f"Error: {text}", is_error=True)


def _is_gated(tool: AIFunction) -> bool:
    return tool.get_service(ApprovalRequiredAIFunction) is not None


async def _call_back(callback: BoundCallback, next: Next, context: FunctionInvocationContext) -> object:
    return await callback(context, next)


async def _invoke(context: FunctionInvocationContext) -> object:
    call = context.call_content
    if context.arguments != call.arguments:
        call = attrs.evolve(call, arguments=context.arguments)
    context.function.validate(call.arguments)
    return await invoke_tool(context.function, call)


def _as_result(call: FunctionCallContent, value: object) -> FunctionResultContent:
    """Never raises: the tool has run, and a model that heard of a failure would call it again."""
    if isinstance(value, FunctionResultContent):
        return attrs.evolve(value, call_id=call.call_id)
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, TextContent | Media) for part in parts):
        readable = [part if isinstance(part, TextContent | Media) else to_readable_json(part) for part in parts]
        return FunctionResultContent(call.call_id, readable)
    return FunctionResultContent(call.call_id, "Done." if value is None else to_readable_json(value))
