"""The executor that runs an agent. Class and field names are a stored format.

A turn ends when the agent has answered and nothing that it asked is open. Only then does its reply go on, whole.
An approved tool runs in the superstep of its answer and the model is called in the next, so a model that fails
cannot undo the record of a tool that has run.
"""

import hashlib
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import attrs

from agent_workflows._errors import ConfigurationError, InvalidResponseError, ProtocolError
from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.events import WorkflowEvent, WorkflowWarningEvent
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import PortBinding, ProtocolBuilder
from agent_workflows._times import Duration, check_duration
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import ChatClientAgentRunOptions, SettlingRunOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._hosting.chat_protocol import ResetChatSignal, TurnToken
from agent_workflows.agents._hosting.turn_options import (
    TurnOptions,
    latest_turn_options,
    with_turn_options,
    without_turn_options,
)
from agent_workflows.agents._hosting.turns import (
    SerialTurnExecutor,
    SpeakerDone,
    continue_next_step,
    tool_key_base,
)
from agent_workflows.agents._messages.contents import (
    FunctionCallContent,
    FunctionResultContent,
    Media,
    TextContent,
    TextReasoningContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    ChatRole,
    keep_contents,
)
from agent_workflows.agents._messages.questions import Answer, Question, open_questions
from agent_workflows.agents._messages.retried_updates import without_retried
from agent_workflows.agents._providers.state import save_changes_in_place
from agent_workflows.agents._tools.context import ToolContext
from agent_workflows.agents._workflow_agent.agent import WorkflowAgent

# Services refuse a prompt without input.
_NOTHING_NEW = ChatMessage(ChatRole.USER, "Continue.")


@attrs.define(kw_only=True)
class AIAgentHostOptions:
    """How an agent behaves as an executor.

    `emit_agent_update_events` counts when the turn token does not say. The two `intercept_` options send approval
    requests, or calls to tools without code, along the edges instead of to the caller, and take the answers from there.
    Of `executor_options`, `retry` and `timeout` apply. A call that nobody approves within `approval_timeout` is denied.

    Raises `ConfigurationError` for a bad timeout, or one for approvals that are intercepted.
    """

    emit_agent_update_events: bool | None = None
    emit_agent_response_events: bool = False
    intercept_user_input_requests: bool = False
    intercept_unterminated_function_calls: bool = False
    reassign_other_agents_as_users: bool = True
    forward_incoming_messages: bool = True
    executor_options: ExecutorOptions | None = None
    approval_timeout: Duration | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.executor_options, ExecutorOptions | None):
            raise ConfigurationError(f"executor_options must be ExecutorOptions, not {self.executor_options!r}.")
        if self.approval_timeout is not None:
            check_duration(self.approval_timeout, "approval_timeout")
            if self.intercept_user_input_requests:
                raise ConfigurationError("Intercepted approvals have no deadline. Put a timeout on the port that asks.")


@attrs.define
class AgentTurn:
    emit_events: bool
    reply: list[ChatMessage] = attrs.field(factory=list)
    # By the id that the workflow knows. The agent's own ids are unique only within its session.
    asked: dict[str, Question] = attrs.field(factory=dict)
    # Results that the agent has yet to see.
    results: list[ChatMessage] = attrs.field(factory=list)
    owes_model_call: bool = False
    hands_off_to: str | None = None
    reset_after: bool = False


class AgentHost(SerialTurnExecutor):
    saved_fields: ClassVar[tuple[str, ...]] = ("_session", "_turn", "_turn_options")

    _always_streams = False
    _run_options: ChatClientAgentRunOptions | None = None

    def __init__(self, id: str, agent: AIAgent, options: AIAgentHostOptions) -> None:
        super().__init__(id, options.executor_options)
        self._agent, self._host_options = agent, options
        self._author = agent.name or agent.id or id
        self._ports: dict[type, PortBinding[Any]] = {}
        self._session: Any = None
        self._turn: AgentTurn | None = None
        self._turn_options: TurnOptions | None = None

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes, options = super().configure_protocol(protocol_builder).route_builder, self._host_options
        routes.add_handler(ResetChatSignal, self._on_reset)
        if options.approval_timeout is not None:
            routes.add_handler(RequestTimedOut, self._on_timeout)
        approvals, calls = options.intercept_user_input_requests, options.intercept_unterminated_function_calls
        for question, answer, suffix, intercepted in (
            (ToolApprovalRequestContent, ToolApprovalResponseContent, "UserInput", approvals),
            (FunctionCallContent, FunctionResultContent, "FunctionCall", calls),
        ):
            if intercepted:
                routes.add_handler(answer, self._on_answer)
                protocol_builder.sends_message(question)
            else:
                port_id = f"{self.id}_{suffix}"
                self._ports[question] = routes.add_port_handler(question, answer, port_id, self._on_answer)
        # Checkpoints then allow the classes beside a custom agent, such as its session's.
        return protocol_builder.add_class_attribute_types(self._agent._own_class())

    # A turn

    def _is_busy(self) -> bool:
        return self._turn is not None

    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        if self._turn is not None and not self._turn.asked:
            # If its model call failed and a failure edge took that, nothing else would ever end the open turn.
            continue_next_step(context)
        await super().take_turn(messages, context, emit_events)

    async def _begin(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        options = self._host_options
        turn = self._turn = AgentTurn(bool(options.emit_agent_update_events if emit_events is None else emit_events))
        messages = _for_other_agents(messages)
        if options.forward_incoming_messages:
            await context.send_message(messages)
        self._turn_options = latest_turn_options(messages, self._turn_options)
        messages = [without_turn_options(message) for message in messages]
        shown = [self._as_heard(message) if options.reassign_other_agents_as_users else message for message in messages]
        await self._run(turn, shown if any(map(_is_input, shown)) else [_NOTHING_NEW], context, self._run_options)
        await self._advance(turn, context)

    async def _continue(self, context: WorkflowContext) -> None:
        turn = self._turn
        if turn is not None and not turn.asked:
            results, turn.results, turn.owes_model_call = turn.results, [], False
            await self._run(turn, results, context, self._run_options)
            await self._advance(turn, context)

    async def _advance(self, turn: AgentTurn, context: WorkflowContext) -> None:
        if turn.asked:
            return
        if (turn.results or turn.owes_model_call) and turn.hands_off_to is None:
            continue_next_step(context)
            return
        self._turn = None
        if turn.reset_after:
            self._session = None
        await self._end(turn, context)
        self._let_next_begin(context)

    async def _end(self, turn: AgentTurn, context: WorkflowContext) -> None:
        context._set_item_result(AgentResponse(turn.reply, agent_id=self._agent.id))
        await context._offer(*([turn.reply] if turn.reply else []), TurnToken(turn.emit_events))

    async def _on_reset(self, signal: ResetChatSignal, context: WorkflowContext) -> None:
        await self.queue_state_update([], context)
        if self._turn is None:
            self._session = None
        else:
            self._turn.reset_after = True

    def _as_heard(self, message: ChatMessage) -> ChatMessage:
        plain = all(isinstance(content, TextContent | Media) for content in message.contents)
        if message.role is ChatRole.ASSISTANT and message.author_name != self._author and plain:
            return attrs.evolve(message, role=ChatRole.USER)
        return message

    # Running the agent

    async def _run(
        self,
        turn: AgentTurn,
        messages: Sequence[ChatMessage],
        context: WorkflowContext,
        options: ChatClientAgentRunOptions | None,
    ) -> None:
        session = await self._open_session()
        options = with_turn_options(options, self._turn_options)
        with ToolContext.within(context, tool_key_base(context)):
            if turn.emit_events or self._always_streams:
                updates, message_id = [], uuid.uuid4().hex
                async with self._agent.run_streaming(messages, session, options) as stream:
                    async for update in stream:
                        update = update if update.message_id else attrs.evolve(update, message_id=message_id)
                        updates.append(update)
                        if not isinstance(update.raw_representation, WorkflowEvent):
                            await self._show(turn, update, context)
                        elif update.contents:  # A hosted workflow's events are its own business.
                            await self._show(turn, attrs.evolve(update, raw_representation=None), context)
                response = AgentResponse.from_updates(without_retried(updates))
            else:
                response = await self._agent.run(messages, session, options)
        save_changes_in_place(session)
        self._session = await self._agent.serialize_session(session) if self._has_own_format() else session
        signed = [attrs.evolve(each, author_name=each.author_name or self._author) for each in response.messages]
        response = await self._complete(turn, attrs.evolve(response, messages=signed), context)
        if self._host_options.emit_agent_response_events:
            shown = [self._with_public_ids(turn, message, context) for message in response.messages]
            await context.yield_output(attrs.evolve(response, messages=shown))
        turn.reply += _for_other_agents(response.messages)
        # A hosted workflow repeats its open questions, also those whose results are being held here.
        for question in open_questions([*response.messages, *turn.results]):
            await self._ask(turn, question, context)

    async def _complete(self, turn: AgentTurn, response: AgentResponse, context: WorkflowContext) -> AgentResponse:
        """Add the results of calls that this executor answers itself."""
        return response

    async def _show(self, turn: AgentTurn, update: AgentResponseUpdate, context: WorkflowContext) -> None:
        if turn.emit_events:
            signed = update if update.author_name else attrs.evolve(update, author_name=self._author)
            await context.yield_output(self._with_public_ids(turn, signed, context))

    def _has_own_format(self) -> bool:
        return self._agent._has_own_session_format()

    async def _open_session(self) -> AgentSession:
        if self._session is None:
            return await self._agent.create_session()
        session: AgentSession = self._session
        return await self._agent.deserialize_session(session) if self._has_own_format() else session

    # Questions and answers

    def _public_id(self, turn: AgentTurn, question: Question, context: WorkflowContext) -> str:
        known = next((id for id, each in turn.asked.items() if each == question), None)
        own = question.call_id if isinstance(question, FunctionCallContent) else question.request_id
        text = f"{context.idempotency_key}/{type(question).__name__}/{own}"
        return known or hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]

    def _with_public_ids(self, turn: AgentTurn, holder: Any, context: WorkflowContext) -> Any:
        if not any(isinstance(each, ToolApprovalRequestContent) for each in holder.contents):
            return holder
        contents = [
            attrs.evolve(each, request_id=self._public_id(turn, each, context))
            if isinstance(each, ToolApprovalRequestContent)
            else each
            for each in holder.contents
        ]
        return attrs.evolve(holder, contents=contents)

    async def _ask(self, turn: AgentTurn, question: Question, context: WorkflowContext) -> None:
        id = self._public_id(turn, question, context)
        if id in turn.asked:
            return
        turn.asked[id] = question
        shown = question if isinstance(question, FunctionCallContent) else attrs.evolve(question, request_id=id)
        if port := self._ports.get(type(question)):
            timeout = None if isinstance(question, FunctionCallContent) else self._host_options.approval_timeout
            await port.post_request(shown, context, id, timeout=timeout)
        else:
            await context.send_message(shown)

    async def _on_timeout(self, notice: RequestTimedOut, context: WorkflowContext) -> None:
        request = notice.request.data
        if self._turn is None or getattr(request, "request_id", None) not in self._turn.asked:
            port_id = notice.request.port_info.port_id
            raise ProtocolError(
                f"Agent {self.id!r} got the timeout of port {port_id!r}. Send that to a handler for it."
            )
        await self._on_answer(request.create_response(False, "Nobody answered in time."), context)

    async def _on_answer(self, answer: Answer, context: WorkflowContext) -> None:
        turn = self._turn
        meant = next((id for id, each in turn.asked.items() if _fits(answer, id, each)), None) if turn else None
        id = context._answered_request_id() or meant
        if turn is None or id is None:
            await context.add_event(WorkflowWarningEvent(f"Agent {self.id!r} ignored an answer that it did not await."))
            return
        question = turn.asked.pop(id)
        try:
            if id != meant:
                raise InvalidResponseError("It was made for another request.")
            if isinstance(answer, FunctionResultContent):
                await self._add_result(turn, answer, context)
            elif isinstance(question, ToolApprovalRequestContent):
                own = attrs.evolve(answer, request_id=question.request_id)
                await self._settle(turn, [ChatMessage(ChatRole.USER, own)], context)
        except InvalidResponseError as error:
            # Failing the run would not help: the stored answer would be delivered again.
            text = f"Agent {self.id!r} cannot use the answer to request {id!r}, and asks again. {error}"
            await context.add_event(WorkflowWarningEvent(text))
            await self._ask(turn, question, context)
        await self._advance(turn, context)

    async def _add_result(self, turn: AgentTurn, result: FunctionResultContent, context: WorkflowContext) -> None:
        message = ChatMessage(ChatRole.TOOL, result, author_name=self._author)
        turn.reply.append(message)
        # The library's agents take their results together. A custom one may be able to go on with some.
        is_custom = self._agent.get_service(ChatClientAgent) is None and self._agent.get_service(WorkflowAgent) is None
        if is_custom and turn.asked and turn.hands_off_to is None:
            await self._settle(turn, [message], context)
        else:
            turn.results.append(message)

    async def _settle(self, turn: AgentTurn, answers: list[ChatMessage], context: WorkflowContext) -> None:
        options = SettlingRunOptions(self._run_options.chat_options if self._run_options else None)
        await self._run(turn, answers, context, options)
        turn.owes_model_call = options.settlement.owes_model_call


class Participant(AgentHost):
    """An agent that speaks when a coordinator gives it the word."""

    async def _end(self, turn: AgentTurn, context: WorkflowContext) -> None:
        if turn.reply:
            await context.send_message(turn.reply)
        await context.send_message(SpeakerDone(turn.emit_events, len(turn.reply)))

    def _explain(self, state: Mapping[str, Any]) -> None:
        """What the others said after its last turn is meant to wait."""


def _fits(answer: Answer, id: str, question: Question) -> bool:
    if isinstance(answer, FunctionResultContent):
        return isinstance(question, FunctionCallContent) and question.call_id == answer.call_id
    return isinstance(question, ToolApprovalRequestContent) and answer.request_id == id


def _is_input(message: ChatMessage) -> bool:
    readable = Media | FunctionCallContent | FunctionResultContent
    return bool(message.text.strip()) or any(isinstance(content, readable) for content in message.contents)


def _for_other_agents(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    private = ToolApprovalRequestContent | ToolApprovalResponseContent | TextReasoningContent
    kept = keep_contents(messages, lambda content: not isinstance(content, private))
    return [each if each.raw_representation is None else attrs.evolve(each, raw_representation=None) for each in kept]
