"""The executors of a handoff workflow. Class, field and state names are a stored format.

One executor acts at a time, so they can share the conversation in state. Each agent remembers how far it has read.
"""

import enum
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar, TypeAlias

import attrs

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.declarations import message_handler, sends_message, yields_output
from agent_workflows._graph.events import WorkflowWarningEvent
from agent_workflows._graph.executor import Executor
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import ChatClientAgentRunOptions
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._hosting.chat_protocol import ChatProtocolExecutor
from agent_workflows.agents._hosting.host import AgentHost, AgentTurn, AIAgentHostOptions
from agent_workflows.agents._hosting.turns import TAKES_STRINGS, WaitingTurn
from agent_workflows.agents._messages.contents import AIContent, FunctionCallContent, FunctionResultContent
from agent_workflows.agents._messages.messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    ChatRole,
    keep_contents,
)
from agent_workflows.agents._messages.questions import open_questions
from agent_workflows.agents._orchestrations.base import resolved
from agent_workflows.agents._tools.functions import AIFunctionDeclaration

START, END = "HandoffStart", "HandoffEnd"
FUNCTION_PREFIX = "handoff_to_"

TerminationCondition: TypeAlias = Callable[[Sequence[ChatMessage]], bool | Awaitable[bool]]

_SCOPE = "HandoffOrchestration"
_CONVERSATION, _BUSY, _LAST_SPEAKER = "Conversation", "Busy", "LastSpeaker"
_ARGUMENTS = {"type": "object", "properties": {"reason": {"type": "string", "description": "Why, in a few words."}}}


class HandoffToolCallFilteringBehavior(enum.Enum):
    """Which tool calls of the other agents, with their results, an agent is not shown."""

    NONE = "none"
    HANDOFF_ONLY = "handoff_only"
    ALL = "all"


@attrs.frozen
class HandoffState:
    """Whoever gets this has the word."""

    emit_events: bool | None
    speaker: str | None = None
    autonomous_turns: int = 0


async def _extend_conversation(messages: Iterable[ChatMessage], context: WorkflowContext) -> list[ChatMessage]:
    conversation = [*await context.read_state(_CONVERSATION, _SCOPE, default=()), *messages]
    await context.queue_state_update(_CONVERSATION, conversation, _SCOPE)
    return conversation


@sends_message(HandoffState | WaitingTurn)
class HandoffStart(ChatProtocolExecutor):
    def __init__(self, id: str, initial_id: str, returns_to: Collection[str]) -> None:
        super().__init__(id, TAKES_STRINGS)
        self._initial_id, self._returns_to = initial_id, returns_to

    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        if await context.read_state(_BUSY, _SCOPE):
            # Only the end knows when the open turn is over.
            await context.send_message(WaitingTurn(tuple(messages), emit_events), END)
            return
        await context.queue_state_update(_BUSY, True, _SCOPE)
        await _extend_conversation(messages, context)
        previous = await context.read_state(_LAST_SPEAKER, _SCOPE)  # A new version may have no such agent.
        speaker = previous if previous in self._returns_to else self._initial_id
        await context.send_message(HandoffState(emit_events), speaker)

    @message_handler
    async def _on_waiting_turn(self, turn: WaitingTurn, context: WorkflowContext) -> None:
        await self.take_turn(list(turn.messages), context, turn.emit_events)


@sends_message(HandoffState)
class HandoffAgent(AgentHost):
    saved_fields: ClassVar[tuple[str, ...]] = ("_state", "_seen_count", "_unseen_results")

    _always_streams = True

    def __init__(
        self,
        id: str,
        agent: AIAgent,
        options: AIAgentHostOptions,
        reasons: Mapping[str, str],
        instructions: str,
        filtering: HandoffToolCallFilteringBehavior,
    ) -> None:
        super().__init__(id, agent, options)
        self._filtering = filtering
        self._targets = {f"{FUNCTION_PREFIX}{number}": target for number, target in enumerate(reasons, 1)}
        if tools := [AIFunctionDeclaration(name, reasons[to], _ARGUMENTS) for name, to in self._targets.items()]:
            chat_options = ChatOptions(instructions=instructions, tools=tools)
            self._run_options = ChatClientAgentRunOptions(chat_options)
        self._state = HandoffState(None)
        self._seen_count = 0
        self._unseen_results: list[ChatMessage] = []

    @message_handler
    async def _on_word(self, state: HandoffState, context: WorkflowContext) -> None:
        self._state = state
        news = (await context.read_state(_CONVERSATION, _SCOPE))[self._seen_count :]
        await self._begin([*self._unseen_results, *self._filtered(news)], context, state.emit_events)

    async def _complete(self, turn: AgentTurn, response: AgentResponse, context: WorkflowContext) -> AgentResponse:
        unanswered = [each for each in open_questions(response.messages) if isinstance(each, FunctionCallContent)]
        calls = [call for call in unanswered if call.name in self._targets]
        if not calls:
            return response
        turn.hands_off_to = self._targets[calls[-1].name]
        if len(calls) > 1:
            text = f"Agent {self.id!r} asked for {len(calls)} handoffs at once. It gets the last, {calls[-1].name}."
            await context.add_event(WorkflowWarningEvent(text))
        results = [FunctionResultContent(call.call_id, "Not transferred.") for call in calls[:-1]]
        update = AgentResponseUpdate(
            ChatRole.TOOL,
            [*results, FunctionResultContent(calls[-1].call_id, "Transferred.")],
            author_name=self._author,
            agent_id=self._agent.id,
            response_id=response.response_id,
            message_id=uuid.uuid4().hex,
        )
        await self._show(turn, update, context)
        added = AgentResponse.from_updates([update]).messages
        turn.results += added
        return attrs.evolve(response, messages=response.messages + added)

    async def _end(self, turn: AgentTurn, context: WorkflowContext) -> None:
        self._seen_count, self._unseen_results = len(await _extend_conversation(turn.reply, context)), turn.results
        if turn.hands_off_to not in self._targets.values():  # Also one that a new version does not have.
            await context.send_message(attrs.evolve(self._state, speaker=self.id), END)
        else:
            await context.send_message(HandoffState(self._state.emit_events, self.id), turn.hands_off_to)

    def _filtered(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        if self._filtering is HandoffToolCallFilteringBehavior.NONE:
            return messages
        everything = self._filtering is HandoffToolCallFilteringBehavior.ALL
        hidden: dict[str, bool] = {}  # By call id. Agents may use the same one, so the latest call counts.

        def keep(content: AIContent) -> bool:
            if isinstance(content, FunctionCallContent):
                hidden[content.call_id] = everything or content.name.startswith(FUNCTION_PREFIX)
            return not (
                isinstance(content, FunctionCallContent | FunctionResultContent) and hidden.get(content.call_id)
            )

        return keep_contents(messages, keep)


@sends_message(HandoffState | WaitingTurn)
@yields_output(list[ChatMessage])
class HandoffEnd(Executor):
    saved_fields: ClassVar[tuple[str, ...]] = ("_waiting",)

    def __init__(
        self, id: str, autonomy: Mapping[str, tuple[int, str]], should_end: TerminationCondition | None
    ) -> None:
        super().__init__(id)
        self._autonomy, self._should_end = autonomy, should_end
        self._waiting: list[WaitingTurn] = []

    @message_handler
    async def _on_word(self, state: HandoffState, context: WorkflowContext) -> None:
        conversation = list(await context.read_state(_CONVERSATION, _SCOPE))
        limit, prompt = self._autonomy.get(state.speaker or "", (0, ""))
        ended = self._should_end is not None and await resolved(self._should_end(list(conversation)))
        if not ended and state.autonomous_turns < limit:
            await _extend_conversation([ChatMessage(ChatRole.USER, prompt)], context)
            await context.send_message(attrs.evolve(state, autonomous_turns=state.autonomous_turns + 1), state.speaker)
            return
        await context.queue_state_update(_BUSY, None, _SCOPE)
        await context.queue_state_update(_LAST_SPEAKER, state.speaker, _SCOPE)
        await context.yield_output(conversation)
        await self._release(context)

    @message_handler
    async def _on_waiting_turn(self, turn: WaitingTurn, context: WorkflowContext) -> None:
        self._waiting.append(turn)
        if not await context.read_state(_BUSY, _SCOPE):
            await self._release(context)

    async def _release(self, context: WorkflowContext) -> None:
        if self._waiting:
            await context.send_message(self._waiting.pop(0), START)
