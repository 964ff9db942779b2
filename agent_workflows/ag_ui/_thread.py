"""A thread is a fold over its session's log.

Every id comes from a sequence number, so any worker, at any time, makes the same messages and the same AG-UI events
of the same log. Streaming, joining, replaying and reloading differ only in which of those events they send.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs
from ag_ui.core import BaseEvent, CustomEvent, StepFinishedEvent, StepStartedEvent

from agent_workflows import (
    DeliveryRetriedEvent,
    ExecutorCompletedEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    ExternalRequest,
    ExternalResponse,
    RequestClosedEvent,
    RequestInfoEvent,
    SuperStepCompletedEvent,
    SuperStepEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)
from agent_workflows._front_ends.answers import ToolResult, answer_type, call_of
from agent_workflows._json_values import JsonValueError, to_json
from agent_workflows._voided_work import Emitter, ExecutorPath, VoidableWork, emitter_of, path_of
from agent_workflows.ag_ui._errors import describe, is_model_failure
from agent_workflows.ag_ui._marker import Accepted, AgUiRequestEvent
from agent_workflows.ag_ui._questions import Questions
from agent_workflows.ag_ui._sse import MAX_EVENT_SIZE, as_bytes
from agent_workflows.ag_ui._transcript import Transcript
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    ToolApprovalRequestContent,
)

MAX_RESULT_SIZE = 64_000


@attrs.frozen
class _Call:
    """A model's call ids may repeat, so a client gets `id` instead."""

    id: str
    message_id: str
    # None for a call that is known only from its request.
    emitter: Emitter | None
    content: FunctionCallContent
    request_id: str | None = None
    result_id: str | None = None


@attrs.frozen
class RestPoint:
    """A moment at which the session had no work and no questions. Without a checkpoint, it had no state either."""

    number: int
    checkpoint_id: str | None


@attrs.frozen
class Turn:
    """An accepted request, with the calls that were open when its work began, and the last rest before that."""

    number: int
    accepted: Accepted
    calls: tuple[_Call, ...]
    rest: RestPoint | None


class Thread:
    def __init__(self, prefix: str, first: int) -> None:
        """`prefix` tells this session from a deleted one of the same id. `first` is the first event that is kept."""
        self._prefix = prefix
        self._count = 0
        self.cursor = first - 1
        self.pruned = first > 1
        self.transcript = Transcript()
        self.turns: list[Turn] = []
        self.recorded_size = 0
        self.result: object = None
        self.error: str | None = None
        self.model_failed = False
        self.rest: RestPoint | None = None
        self._is_at_rest = False
        # Whether it has worked since its last run ended, for a timer or an operator, with no client to hear of it.
        self.has_news = False
        self.questions = Questions()
        # Where each executor last handled something other than an agent's messages.
        self.other_work_at: dict[ExecutorPath, int] = {}
        self._calls: dict[str, _Call] = {}
        # The agents' own message ids, and where each was first shown.
        self._shown: dict[str, int] = {}
        # Of the open superstep: running handlers, the message that each stream goes to, and who said it.
        self._steps: set[Emitter] = set()
        # An id may hold a dot, so two executors can have one name, which must not be open twice.
        self._step_names: dict[str, Emitter] = {}
        self._streams: dict[tuple[Emitter, str | None], str] = {}
        self._voidable = VoidableWork[str]()
        if self.pruned:
            note = "The earlier messages of this thread are no longer kept."
            self.transcript.add(self.cursor, {"id": f"{prefix}-before-{first}", "role": "system", "content": note})

    def copy(self) -> "Thread":
        other = copy.copy(self)
        changeable = (dict, list, set, Questions, Transcript, VoidableWork)
        vars(other).update({name: each.copy() for name, each in vars(self).items() if isinstance(each, changeable)})
        return other

    def just_after(self, turn: Turn) -> "Thread":
        """The thread just after an earlier request was accepted."""
        other = Thread(self._prefix, 1)
        other.cursor, other.pruned, other.transcript = turn.number, self.pruned, self.transcript.copy(turn.number)
        other.turns = [each for each in self.turns if each.number <= turn.number]
        other.recorded_size, other.rest = self.recorded_size, turn.rest
        other.questions = self.questions.as_of(turn.number)
        other.other_work_at = dict(self.other_work_at)
        other._calls = {call.id: call for call in turn.calls}
        other._shown = {id: number for id, number in self._shown.items() if number < turn.number}
        return other

    def call_ids(self) -> dict[str, str]:
        """The tool call that each request is about."""
        return {call.request_id: call.id for call in self._calls.values() if call.request_id}

    def is_client_call(self, request: ExternalRequest) -> bool:
        """Whether the request is for the result of a tool that the front end brought with its last message."""
        if answer_type(request) is not ToolResult:
            return False
        last = next((each.accepted for each in reversed(self.turns) if each.accepted["kind"] == "input"), None)
        return last is not None and request.data.name in last.get("client_tools", ())

    def reopen(self) -> list[BaseEvent]:
        return [*(StepStartedEvent(step_name=name) for name in self._step_names), *self.transcript.reopen()]

    def closing(self) -> list[BaseEvent]:
        """What ends all that is open, for a stream that stops here."""
        return list(self.copy()._close_all()) if self._steps or self.transcript.open_ids() else []

    def apply(self, event: WorkflowEvent) -> list[BaseEvent]:
        self.cursor, self._count = event.sequence_number or self.cursor, 0
        return list(self._translate(event))

    def _translate(self, event: WorkflowEvent) -> Iterator[BaseEvent]:
        void = self._voidable.follow(event)
        if isinstance(event, AgUiRequestEvent):
            yield from self._end_superstep()
            self._accept(event.accepted)
        elif isinstance(event, SuperStepEvent):
            yield from self._end_superstep()
            done = event.completion_info if isinstance(event, SuperStepCompletedEvent) else None
            self.has_news |= self._is_at_rest
            self._is_at_rest = done is not None and not done.has_pending_messages
            if done and done.checkpoint and self._is_at_rest:
                if done.has_pending_requests:
                    self.questions.pause(self.cursor, done.checkpoint.checkpoint_id)
                else:
                    self.rest = RestPoint(self.cursor, done.checkpoint.checkpoint_id)
        elif isinstance(event, WorkflowErrorEvent):
            self.model_failed = is_model_failure(event.exception)
            self.error = None if event.exception is None else describe(event.exception)
            yield from self._close_all()
        elif isinstance(event, ExecutorInvokedEvent):
            if not _is_between_agents(event.data):
                self.other_work_at[path_of(event)] = self.cursor
            yield from self._begin_step(emitter_of(event))
        elif isinstance(event, ExecutorCompletedEvent | ExecutorFailedEvent):
            yield from self._end_step(emitter_of(event))
        elif isinstance(event, DeliveryRetriedEvent):
            yield from self._take_back(event, void)
        elif isinstance(event, RequestInfoEvent):
            self.questions.ask(self.cursor, event.request.request_id, not self.is_client_call(event.request))
            yield from self._ask(event.request)
        elif isinstance(event, RequestClosedEvent):
            self.questions.closed[event.request.request_id] = event.reason
        elif isinstance(event, WorkflowOutputEvent):
            yield from self._output(event)

    def _new_id(self) -> str:
        self._count += 1
        return f"{self._prefix}-{self.cursor}-{self._count}"

    def _accept(self, accepted: Accepted) -> None:
        if "rewinds_to" in accepted:
            self.transcript = self.transcript.copy(through=accepted["rewinds_to"] - 1)
        if "began_at" in accepted:
            self.rest = RestPoint(self.cursor, accepted["began_at"])
        elif accepted["previous"]["type"] == "cancelled" and accepted["kind"] == "input":
            self.rest = RestPoint(self.cursor, None)
        self.questions.accept(self.cursor, accepted)
        for message in accepted["messages"]:
            self.transcript.add(self.cursor, {"id": self._new_id(), **message})
            self._calls.pop(message.get("toolCallId", ""), None)
        if accepted["kind"] != "resume":
            self._calls = {}
        self.turns.append(Turn(self.cursor, accepted, tuple(self._calls.values()), self.rest))
        self.recorded_size += len(as_bytes([accepted["previous"], accepted.get("state")])) + 512
        self.result = self.error = None
        self._is_at_rest = self.has_news = False

    # Steps

    def _begin_step(self, emitter: Emitter) -> Iterator[BaseEvent]:
        if (name := emitter.name(".")) not in self._step_names:
            self._step_names[name] = emitter
            yield StepStartedEvent(step_name=name)
        self._steps.add(emitter)

    def _end_step(self, emitter: Emitter) -> Iterator[BaseEvent]:
        if emitter in self._steps:
            self._steps.remove(emitter)
            yield from self.transcript.close(*self._voidable.work_of(emitter))
            # What its next handler says is another message, so that a retry of that one voids no more than its own.
            self._streams = {key: id for key, id in self._streams.items() if key[0] != emitter}
            if self._step_names.get(name := emitter.name(".")) == emitter:
                del self._step_names[name]
                yield StepFinishedEvent(step_name=name)

    def _close_all(self) -> Iterator[BaseEvent]:
        yield from self.transcript.close(*self.transcript.open_ids())
        yield from (StepFinishedEvent(step_name=name) for name in self._step_names)
        self._steps, self._step_names = set(), {}

    def _end_superstep(self) -> Iterator[BaseEvent]:
        yield from self._close_all()
        self._streams, self._voidable = {}, VoidableWork()
        self._calls = {id: call for id, call in self._calls.items() if call.result_id is None}

    def _take_back(self, event: DeliveryRetriedEvent, void: list[str]) -> Iterator[BaseEvent]:
        for id in void:
            yield from self.transcript.remove(id)
        self._streams = {key: id for key, id in self._streams.items() if id not in void}
        self._calls = {
            id: attrs.evolve(call, result_id=None) if call.result_id in void else call
            for id, call in self._calls.items()
            if call.message_id not in void
        }
        if event.data is None:
            yield from self._end_step(emitter_of(event))
        if void:
            yield self.transcript.snapshot()

    # What executors say

    def _output(self, event: WorkflowOutputEvent) -> Iterator[BaseEvent]:
        data = event.data
        if isinstance(data, AgentResponseUpdate):
            yield from self._show(event, data, live=True)
        elif (messages := _chat_messages(data)) is not None:
            # An orchestration's result repeats the conversation.
            fresh = [each for each in messages if each.message_id not in self._shown]
            for message in fresh:
                if message.role in (ChatRole.ASSISTANT, ChatRole.TOOL):
                    yield from self._show(event, message, live=False)
        else:
            if isinstance(data, str):
                id = self._new_id()
                yield from self.transcript.say(self.cursor, id, None, data) if data else ()
                yield from self.transcript.close(id)
                value: object = data
            else:
                yield (shown := custom_event("workflow_output", data))
                value = shown.value if shown.name == "workflow_output" else None
            if not event.is_intermediate():
                self.result = value if len(as_bytes(value)) <= MAX_RESULT_SIZE else None

    def _show(
        self, event: WorkflowOutputEvent, said: AgentResponseUpdate | ChatMessage, live: bool
    ) -> Iterator[BaseEvent]:
        emitter = emitter_of(event)
        key = (emitter, said.message_id)
        if said.message_id and said.contents:
            self._shown.setdefault(said.message_id, self.cursor)
        id = self._streams.get(key) if live else None
        for content in said.contents:
            if isinstance(content, FunctionResultContent):
                yield from self.transcript.close(id or "")
                self._streams.pop(key, None)
                id = None
                yield from self._answer(event, content, live)
            elif isinstance(content, ToolApprovalRequestContent):
                if call := self._open_call(emitter, content.tool_call.call_id):
                    self._calls[call.id] = attrs.evolve(call, request_id=content.request_id)
            elif isinstance(content, FunctionCallContent) or (isinstance(content, TextContent) and content.text):
                if id is None:
                    id = self._new_id()
                    if live:
                        self._streams[key] = id
                        self._voidable.add(event, id)
                if isinstance(content, TextContent):
                    yield from self.transcript.say(self.cursor, id, said.author_name, content.text)
                else:
                    yield from self._call(_Call(self._call_id(content), id, emitter, content))
        if not live:
            yield from self.transcript.close(id or "")

    # Tool calls

    def _call_id(self, content: FunctionCallContent) -> str:
        return f"{content.call_id}-{self._new_id()}"

    def _call(self, call: _Call) -> Iterator[BaseEvent]:
        self._calls[call.id] = call
        content = call.content
        return self.transcript.call(self.cursor, call.message_id, call.id, content.name, content.arguments_json)

    def _open_call(self, emitter: Emitter, call_id: str) -> _Call | None:
        calls = (call for call in reversed(self._calls.values()) if call.result_id is None)
        return next(
            (call for call in calls if call.content.call_id == call_id and call.emitter in (emitter, None)), None
        )

    def _answer(self, event: WorkflowOutputEvent, content: FunctionResultContent, live: bool) -> Iterator[BaseEvent]:
        if call := self._open_call(emitter_of(event), content.call_id):
            id = self._new_id()
            self._calls[call.id] = attrs.evolve(call, result_id=id)
            if live:
                self._voidable.add(event, id)
            yield from self.transcript.result(self.cursor, id, call.id, content.result)

    def _ask(self, request: ExternalRequest) -> Iterator[BaseEvent]:
        """An interrupt about a tool names a call that the client has seen."""
        content, id = call_of(request), request.request_id
        if content is None or id in self.call_ids():
            return
        alike = [call for call in self._calls.values() if call.content == content and call.result_id is None]
        if call := next((each for each in alike if each.request_id is None), None):
            self._calls[call.id] = attrs.evolve(call, request_id=id)
        else:
            yield from self._call(_Call(self._call_id(content), self._new_id(), None, content, id))


def custom_event(name: str, value: object) -> CustomEvent:
    """A value that cannot be sent gives a `workflow_warning` in its place."""
    try:
        data = to_json(value)
    except JsonValueError as error:
        return CustomEvent(name="workflow_warning", value=f"A {name} event was left out. {error}")
    if len(as_bytes(data)) > MAX_EVENT_SIZE:
        return CustomEvent(name="workflow_warning", value=f"A {name} event was left out, as it is too large.")
    return CustomEvent(name=name, value=data)


def _is_between_agents(message: object) -> bool:
    parts = (
        message
        if isinstance(message, list | tuple)
        else [message.data if isinstance(message, ExternalResponse) else message]
    )
    return all(type(each).__module__.startswith("agent_workflows.agents") for each in parts)


def _chat_messages(data: object) -> Iterable[ChatMessage] | None:
    if isinstance(data, AgentResponse):
        return data.messages
    items: Sequence[Any] = data if isinstance(data, Sequence) and not isinstance(data, str | bytes) else [data]
    return items if items and all(isinstance(each, ChatMessage) for each in items) else None
