"""Actions that call a function or an MCP tool directly, without a model."""

from collections.abc import Sequence

import attrs

from agent_workflows._formulas import to_json, to_value
from agent_workflows._json_values import JsonValueError, to_readable_json
from agent_workflows.agents import (
    AgentResponse,
    AIFunction,
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
    ToolArgumentsError,
    ToolContext,
)
from agent_workflows.declarative._actions.base import Action, Ask, Port
from agent_workflows.declarative._actions.calls import answer_messages, settlement_of, warn_of_unusable
from agent_workflows.declarative._actions.web import header_values, read_headers
from agent_workflows.declarative._errors import DeclarativeActionError, suggestion
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._messages import content_row, json_or_text, only_speech, to_record, to_table
from agent_workflows.declarative._visit import Visit


@attrs.frozen
class PlannedCall:
    """Saved while the action waits, so that what runs is what was shown. It never holds headers."""

    call: FunctionCallContent
    needs_approval: bool
    server_url: str = ""
    server_label: str | None = None
    connection_name: str | None = None

    @property
    def approval(self) -> ToolApprovalRequestContent:
        return ToolApprovalRequestContent(self.call.call_id, self.call)

    def as_approved(self, decision: ToolApprovalResponseContent) -> FunctionCallContent:
        """Only an explicit edit changes the call. The `tool_call` of a decision is for display."""
        return attrs.evolve(self.call, arguments=decision.arguments_json or self.call.arguments_json)


class _ToolAction(Action):
    def read(self, fields: Fields) -> None:
        self.arguments = fields.values("arguments")
        self.require_approval = fields.flag("requireApproval", False)
        self.conversation_id = fields.text("conversationId")
        output = fields.section("output")
        self.result = output.optional_variable("result")
        self.messages = output.optional_variable("messages")
        self.auto_send = output.flag("autoSend", True)

    async def _plan(self, visit: Visit, name: str) -> PlannedCall:
        arguments = to_json(await visit.get_all(self.arguments), flatten=True)
        call = FunctionCallContent(visit.new_id("call"), name, arguments)
        return PlannedCall(call, await visit.get(self.require_approval))

    async def _publish(self, visit: Visit, shown: ChatMessage, for_conversation: Sequence[ChatMessage]) -> None:
        if await visit.get(self.auto_send):
            await visit.context.yield_output(AgentResponse(shown))
        if conversation_id := await visit.get(self.conversation_id):
            for message in only_speech(for_conversation):
                await visit.provider.create_message(conversation_id, message)


class InvokeFunctionTool(_ToolAction):
    ports = (Port.APPROVAL, Port.RESULT)

    def read(self, fields: Fields) -> None:
        self.function_name = fields.text("functionName", ...)
        super().read(fields)

    async def run(self, visit: Visit) -> Ask:
        planned = await self._plan(visit, await visit.require(self.function_name))
        await visit.context.queue_state_update("call", planned)
        return self._ask(planned)

    def _ask(self, planned: PlannedCall) -> Ask:
        if planned.needs_approval:
            return Ask(Port.APPROVAL, AgentResponse(ChatMessage(ChatRole.TOOL, [planned.call, planned.approval])))
        return Ask(Port.RESULT, AgentResponse(ChatMessage(ChatRole.TOOL, planned.call)))

    async def resume(self, visit: Visit, answer: object) -> Ask | None:
        planned: PlannedCall = await visit.context.read_state("call")
        messages = list(answer_messages(answer, planned.approval if planned.needs_approval else planned.call))
        settlement = settlement_of(planned.call, messages)
        if settlement is None and planned.needs_approval:
            settlement = settlement_of(planned.approval, messages)
        if settlement is None:
            await warn_of_unusable(visit)
            return self._ask(planned)
        if isinstance(settlement, ToolApprovalResponseContent) and settlement.approved:
            function, call = self._function(visit, planned.call.name), planned.as_approved(settlement)
            try:
                function.validate(call.arguments)
            except ToolArgumentsError as error:
                if call == planned.call:
                    raise
                await warn_of_unusable(visit, str(error))
                return self._ask(planned)
            with ToolContext.within(visit.context), ToolContext.for_call(call):
                value = await function.invoke(call.arguments)
            try:
                settlement = FunctionResultContent(call.call_id, "" if value is None else value)
            except JsonValueError:  # The function has run, and a retry would run it again.
                settlement = FunctionResultContent(call.call_id, to_readable_json(value))
            messages.append(ChatMessage(ChatRole.TOOL, settlement))

        await visit.context.queue_clear_scope()
        await visit.assign(self.messages, to_table(messages))
        if isinstance(settlement, ToolApprovalResponseContent):
            await visit.assign(self.result, "Error: Function invocation was not approved by user.")
            return None
        text = settlement.result
        if settlement.is_error:
            text = f"Error: {text.removeprefix('Error: ')}"
        await visit.assign(self.result, json_or_text(text))
        # As text, because a model's service refuses the result of a call that the model never made.
        report = ChatMessage(ChatRole.ASSISTANT, f"[Function {planned.call.name} result]: {text}")
        await self._publish(visit, ChatMessage(ChatRole.TOOL, settlement), [*messages, report] if text else messages)
        return None

    def _function(self, visit: Visit, name: str) -> AIFunction:
        functions = {each.name: each for each in visit.provider.functions or ()}
        if name not in functions:
            raise DeclarativeActionError(
                f"The call was approved without a result, but the provider has no function {name!r:.80}."
                f"{suggestion(name, functions)}"
            )
        return functions[name]


class InvokeMcpTool(_ToolAction):
    ports = (Port.APPROVAL,)

    def read(self, fields: Fields) -> None:
        self.server_url = fields.text("serverUrl", ...)
        self.server_label = fields.text("serverLabel")
        self.tool_name = fields.text("toolName", ...)
        self.headers = read_headers(fields)
        self.connection_name = fields.section("connection").text("name")
        super().read(fields)
        if self.settings.mcp_tool_handler is None:
            fields.lacks("mcp_tool_handler")

    async def run(self, visit: Visit) -> Ask | None:
        planned = attrs.evolve(
            await self._plan(visit, await visit.require(self.tool_name)),
            server_url=await visit.require(self.server_url),
            server_label=await visit.get(self.server_label) or None,
            connection_name=await visit.get(self.connection_name) or None,
        )
        if planned.needs_approval:
            await visit.context.queue_state_update("call", planned)
            return self._ask(planned)
        await self._call(visit, planned, planned.call)
        return None

    def _ask(self, planned: PlannedCall) -> Ask:
        server = planned.server_label or planned.server_url
        return Ask(Port.APPROVAL, AgentResponse(ChatMessage(ChatRole.ASSISTANT, planned.approval, author_name=server)))

    async def resume(self, visit: Visit, answer: object) -> Ask | None:
        planned: PlannedCall = await visit.context.read_state("call")
        decision = settlement_of(planned.approval, answer_messages(answer, planned.approval))
        if not isinstance(decision, ToolApprovalResponseContent):
            await warn_of_unusable(visit)
            return self._ask(planned)
        await visit.context.queue_clear_scope()
        if decision.approved:
            await self._call(visit, planned, planned.as_approved(decision))
        else:
            await visit.assign(self.result, "Error: MCP tool invocation was not approved by user.")
            await visit.assign(self.messages, None)
        return None

    async def _call(self, visit: Visit, planned: PlannedCall, call: FunctionCallContent) -> None:
        if self.settings.mcp_tool_handler is None:
            raise DeclarativeActionError("The workflow was built without an mcp_tool_handler.")
        outputs = await self.settings.mcp_tool_handler.invoke_tool(
            planned.server_url,
            planned.server_label,
            call.name,
            call.arguments or None,
            await header_values(visit, self.headers),
            planned.connection_name,
        )
        contents = [
            TextContent(self.settings.masked_reply(each.text)) if isinstance(each, TextContent) else each
            for each in ChatMessage(ChatRole.TOOL, outputs).contents
        ]
        values = [json_or_text(str(row["Value"])) for each in contents if (row := content_row(each))]
        await visit.assign(self.result, to_value(values))
        await visit.assign(self.messages, to_record(ChatMessage(ChatRole.TOOL, contents)))
        await self._publish(visit, ChatMessage(ChatRole.TOOL, contents), [ChatMessage(ChatRole.ASSISTANT, contents)])
