"""What was asked and answered in a run, read from its events."""

from collections.abc import Sequence

import attrs

from agent_workflows import (
    ExecutorInvokedEvent,
    ExternalResponse,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowStartedEvent,
)
from agent_workflows._voided_work import ExecutorPath, VoidableWork, path_of
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseEvent,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AIContent,
    ChatMessage,
    ChatResponse,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    TurnToken,
)
from agent_workflows.evaluation._items import EvalItem

_TOOL_TRAFFIC = (FunctionCallContent, FunctionResultContent, ToolApprovalRequestContent)


@attrs.define
class _Turn:
    query: ChatMessage
    responses: list[ChatMessage] = attrs.field(factory=list)
    # Since the last response event, which repeats the updates before it.
    updates: list[AgentResponseUpdate] = attrs.field(factory=list)

    @property
    def reply(self) -> list[ChatMessage]:
        return [*self.responses, *AgentResponse.from_updates(self.updates).messages]

    def goes_on_with(self, message: object) -> bool:
        """A turn that stopped at a tool goes on when the answer, or the agent's own token, comes."""
        stopped_at_tool = any(isinstance(c, _TOOL_TRAFFIC) for last in self.reply[-1:] for c in last.contents)
        return stopped_at_tool and isinstance(message, ExternalResponse | AIContent | TurnToken)


class RunTranscript:
    def __init__(self, events: Sequence[WorkflowEvent]) -> None:
        self.failure: BaseException | None = None
        self._input: ChatMessage | None = None
        self._queries: dict[ExecutorPath, ChatMessage] = {}
        self._turns: dict[ExecutorPath, list[_Turn]] = {}
        self._open_turns: dict[ExecutorPath, _Turn] = {}
        self._last_turn: _Turn | None = None
        self._last_output: ChatMessage | None = None
        for event in _without_retried_updates(events):
            self._read(event)

    def overall_item(self) -> EvalItem | None:
        reply = self._last_turn.reply if self._last_turn else []
        # An orchestration's output has the last word: its manager may have written it, or put the replies in order.
        if self._last_output and [self._last_output.text] != [message.text for message in reply[-1:]]:
            reply = [self._last_output]
        return _item(self._input or ChatMessage(ChatRole.USER), reply) if reply or self._last_turn else None

    def items_by_agent(self) -> dict[str, list[EvalItem]]:
        return {"/".join(path): [_item(t.query, t.reply) for t in turns] for path, turns in self._turns.items()}

    def _read(self, event: WorkflowEvent) -> None:
        if isinstance(event, ExecutorInvokedEvent):
            self._hear(path_of(event), event.data)
        elif isinstance(event, AgentResponseUpdateEvent):
            self._turn_of(event).updates.append(event.update)
        elif isinstance(event, AgentResponseEvent):
            turn = self._turn_of(event)
            turn.responses += event.response.messages
            turn.updates.clear()
        elif isinstance(event, WorkflowOutputEvent):
            if said := [message for message in _messages_in(event.data) if message.role is ChatRole.ASSISTANT]:
                self._last_output = said[-1]
            elif isinstance(event.data, str) and self._last_turn is None:
                self._last_output = ChatMessage(ChatRole.ASSISTANT, event.data)
        elif isinstance(event, WorkflowErrorEvent):
            self.failure = event.exception
        elif isinstance(event, WorkflowStartedEvent):  # A restore revives a failed run.
            self.failure = None

    def _hear(self, path: ExecutorPath, data: object) -> None:
        if path in self._open_turns and not self._open_turns[path].goes_on_with(data):
            del self._open_turns[path]
        heard = [ChatMessage(ChatRole.USER, data)] if isinstance(data, str) else _messages_in(data)
        if asked := [message for message in heard if message.role is ChatRole.USER]:
            self._queries[path] = asked[-1]
        if self._input is None:
            self._input = asked[-1] if asked else ChatMessage(ChatRole.USER, str(data))

    def _turn_of(self, event: WorkflowOutputEvent) -> _Turn:
        path = path_of(event)
        if path not in self._open_turns:
            self._open_turns[path] = _Turn(self._queries.get(path) or self._input or ChatMessage(ChatRole.USER))
            self._turns.setdefault(path, []).append(self._open_turns[path])
        self._last_turn, self._last_output = self._open_turns[path], None
        return self._last_turn


def _item(query: ChatMessage, reply: list[ChatMessage]) -> EvalItem:
    return EvalItem(query.text, ChatResponse(reply).text, [query, *reply])


def _messages_in(data: object) -> list[ChatMessage]:
    return [each for each in (data if isinstance(data, list | tuple) else [data]) if isinstance(each, ChatMessage)]


def _without_retried_updates(events: Sequence[WorkflowEvent]) -> list[WorkflowEvent]:
    work, voided = VoidableWork[int](), set[int]()
    for index, event in enumerate(events):
        voided.update(work.follow(event))
        if isinstance(event, AgentResponseUpdateEvent):
            work.add(event, index)
    return [event for index, event in enumerate(events) if index not in voided]
