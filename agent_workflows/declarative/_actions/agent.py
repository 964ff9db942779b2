"""InvokeAzureAgent, which runs any agent that the provider has."""

import contextlib
from collections.abc import AsyncGenerator, Sequence

import attrs

from agent_workflows import InvalidResponseError
from agent_workflows._formulas import FormulaRunError, parse_json
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    ChatMessage,
    ChatRole,
    ErrorContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolContext,
)
from agent_workflows.declarative._actions.base import Action, Ask, Exit, Port, messages_of
from agent_workflows.declarative._actions.calls import (
    OpenCall,
    answer_messages,
    open_calls,
    settlement_of,
    warn_of_unusable,
)
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._expressions import Constant
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._local_provider import OWES_MODEL_CALL, LocalAgentProvider
from agent_workflows.declarative._messages import only_speech, to_messages, to_plain, to_table, without_fence
from agent_workflows.declarative._visit import Visit


@attrs.frozen
class AgentVisit:
    """Saved while the action waits, so that an answer reaches the agent and the conversation that asked."""

    agent_name: str
    conversation_id: str | None
    calls: tuple[OpenCall, ...] = ()
    # Answers that the agent gets once no call is open.
    settled: tuple[ChatMessage, ...] = ()
    # Of approved tools, which open the reply that the model has yet to give.
    results: tuple[ChatMessage, ...] = ()

    @property
    def open_calls(self) -> list[OpenCall]:
        return [call for call in self.calls if settlement_of(call, self.settled) is None]


class InvokeAzureAgent(Action):
    exits = (Exit.NEXT, Exit.AGAIN)
    ports = (Port.INPUT, Port.APPROVAL, Port.RESULT)

    def read(self, fields: Fields) -> None:
        agent, given, output = fields.section("agent", required=True), fields.section("input"), fields.section("output")
        self.agent_name = agent.text("name", ...)
        self.agent_version = agent.text("version")
        self.conversation_id = fields.text("conversationId")
        self.input_messages = given.value("messages")
        self.arguments = given.values("arguments")
        self.loop_when = given.section("externalLoop").flag("when", False)
        self.messages = output.optional_variable("messages")
        self.response_object = output.optional_variable("responseObject")
        self.result = output.optional_variable("result")
        self.auto_send = output.flag("autoSend", True)

        provider, written = self.settings.provider, self.agent_name.expression
        name = written.value if isinstance(written, Constant) else None
        if not self.settings.has_agents:
            fields.lacks("agent_provider")
        elif isinstance(provider, LocalAgentProvider) and isinstance(name, str) and name not in provider.agents:
            agent.report("name", provider.describe_unknown(name))

    async def run(self, visit: Visit) -> Exit | Ask:
        state = AgentVisit(await visit.require(self.agent_name), await visit.get(self.conversation_id) or None)
        return await self._invoke(visit, state, to_messages(await visit.get(self.input_messages), "messages"))

    async def resume(self, visit: Visit, answer: object) -> Exit | Ask:
        state: AgentVisit = await visit.context.read_state("visit")
        if not (waiting := state.open_calls):
            return await self._answer(visit, state, only_speech(messages_of(answer)))
        given = answer_messages(answer, waiting[0])
        settled = [
            ChatMessage(ChatRole.TOOL if isinstance(each, FunctionResultContent) else ChatRole.USER, each)
            for call in waiting
            if (each := settlement_of(call, given))
        ]
        state = attrs.evolve(state, settled=(*state.settled, *settled))
        # Words in place of an answer move the conversation on, and the agent drops what it asked.
        if not (speech := only_speech(given)) and state.open_calls:
            if not settled:
                await warn_of_unusable(visit)
            return await self._ask(visit, state)
        try:
            return await self._answer(visit, state, [*state.settled, *speech])
        except InvalidResponseError as error:  # An agent checks all its answers before any tool runs.
            await warn_of_unusable(visit, str(error))
            return await self._ask(visit, attrs.evolve(state, settled=()))

    async def come_back(self, visit: Visit, is_break: bool) -> Exit | Ask:
        return await self._invoke(visit, await visit.context.read_state("visit"), ())

    async def _answer(self, visit: Visit, state: AgentVisit, messages: Sequence[ChatMessage]) -> Exit | Ask:
        if messages:
            await visit.set_last_message(messages[-1])
        return await self._invoke(visit, state, messages)

    async def _invoke(self, visit: Visit, state: AgentVisit, messages: Sequence[ChatMessage]) -> Exit | Ask:
        main = await visit.main_conversation()
        is_shown = state.conversation_id == main or await visit.get(self.auto_send)
        response = await self._stream(visit, state, messages, is_shown)
        response = attrs.evolve(response, messages=(*state.results, *response.messages))
        state = AgentVisit(state.agent_name, state.conversation_id)
        if await visit.context.read_state(OWES_MODEL_CALL):
            # So a model that fails cannot undo the record of a tool that has run.
            await visit.context.queue_state_update("visit", attrs.evolve(state, results=response.messages))
            return Exit.AGAIN
        if is_shown:
            await visit.context.yield_output(response)
            for message in only_speech(response.messages) if state.conversation_id != main else ():
                await visit.provider.create_message(main, message)
        if calls := open_calls(response.messages):
            return await self._ask(visit, attrs.evolve(state, calls=tuple(calls)))

        await visit.assign(self.messages, to_table(response.messages))
        await visit.assign(self.result, response.text)
        if self.response_object and response.messages:
            with contextlib.suppress(FormulaRunError):
                await visit.assign(self.response_object, parse_json(without_fence(response.messages[-1].text)))
        if await visit.get(self.loop_when):
            await visit.context.queue_state_update("visit", state)
            return Ask(Port.INPUT, attrs.evolve(response, messages=only_speech(response.messages)))
        await visit.context.queue_clear_scope()
        return Exit.NEXT

    async def _ask(self, visit: Visit, state: AgentVisit) -> Ask:
        await visit.context.queue_state_update("visit", state)
        port = Port.APPROVAL if isinstance(state.open_calls[0], ToolApprovalRequestContent) else Port.RESULT
        return Ask(port, AgentResponse(ChatMessage(ChatRole.ASSISTANT, state.open_calls, author_name=state.agent_name)))

    async def _stream(
        self, visit: Visit, state: AgentVisit, messages: Sequence[ChatMessage], is_shown: bool
    ) -> AgentResponse:
        arguments = to_plain(await visit.get_all(self.arguments)) or None
        version = await visit.get(self.agent_version) or None
        updates: list[AgentResponseUpdate] = []
        error: ErrorContent | None = None
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(ToolContext.within(visit.context))
            stream = visit.provider.invoke_agent(
                state.agent_name, version, state.conversation_id, messages or None, arguments
            )
            if isinstance(stream, AsyncGenerator):
                stack.push_async_callback(stream.aclose)
            async for update in stream:
                message_id = update.message_id or visit.new_id("message")
                updates.append(attrs.evolve(update, message_id=message_id, raw_representation=None))
                # An error's text reaches the caller only as the failure, which a host may choose not to show.
                if errors := [each for each in update.contents if isinstance(each, ErrorContent)]:
                    error = errors[-1]
                elif is_shown:
                    await visit.context.add_event(AgentResponseUpdateEvent(self.id, updates[-1]))
        if error is not None:
            code = f" [{error.error_code}]" if error.error_code else ""
            raise DeclarativeActionError(f"Agent {state.agent_name!r} failed{code}: {error.message}")
        return AgentResponse.from_updates(updates)
