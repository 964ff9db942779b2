"""Translates between a workflow's events and requests, and an agent's updates and contents."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from agent_workflows._errors import InvalidResponseError
from agent_workflows._graph.events import (
    RequestInfoEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)
from agent_workflows._graph.message_types import is_of_type
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._json_values import JsonTypeError, JsonValueError, from_json, parse_json
from agent_workflows._voided_work import ExecutorPath, path_of
from agent_workflows.agents._messages.contents import (
    AIContent,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.events import AgentResponseEvent, AgentResponseUpdateEvent
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate, ChatMessage, ChatRole
from agent_workflows.agents._messages.retried_updates import without_retried

_AGENT_EVENTS = (AgentResponseEvent, AgentResponseUpdateEvent)


class Translator:
    """Makes the updates of one run. Every event gives at least one, which holds it as `raw_representation`."""

    def __init__(self, agent_id: str | None, include_exception_details: bool, include_outputs: bool) -> None:
        self._agent_id, self._details, self._outputs = agent_id, include_exception_details, include_outputs
        self._response_id = uuid.uuid4().hex
        self._streamed: set[tuple[ExecutorPath, str | None]] = set()
        # A call is shown once its result or approval request follows. Else it becomes a request, and is shown as that.
        self._calls: dict[tuple[ExecutorPath, str], AgentResponseUpdate] = {}

    def updates(self, event: WorkflowEvent) -> list[AgentResponseUpdate]:
        return list(self._translate(event)) or [self._update(event, ())]

    def request(self, request: ExternalRequest) -> AgentResponseUpdate:
        return self._update(RequestInfoEvent(request), [_as_content(request)])

    def merge(self, updates: Iterable[AgentResponseUpdate]) -> AgentResponse:
        """A workflow's own result stands for all that its agents said on the way."""
        kept = [update for update in without_retried(updates) if update.contents]
        whole = AgentResponse.from_updates(kept)
        if any(_is_result(each.raw_representation) for each in kept):
            others = [each for each in kept if not isinstance(each.raw_representation, _AGENT_EVENTS)]
            whole = attrs.evolve(AgentResponse.from_updates(others), usage=whole.usage)
        return attrs.evolve(whole, response_id=self._response_id, agent_id=self._agent_id)

    def _translate(self, event: WorkflowEvent) -> Iterator[AgentResponseUpdate]:
        if isinstance(event, AgentResponseUpdateEvent):
            if (event.update.message_id or "").strip():
                self._streamed.add((path_of(event), event.update.message_id))
            yield from self._relay(path_of(event), attrs.evolve(event.update, raw_representation=event))
        elif isinstance(event, AgentResponseEvent):
            for message in event.response.messages if self._outputs else ():
                if (path_of(event), message.message_id) not in self._streamed:
                    yield from self._relay(path_of(event), self._from_message(event, message))
        elif isinstance(event, WorkflowErrorEvent):
            text = _describe(event.exception) if self._details else "The workflow failed."
            yield self._update(event, [ErrorContent(text)])
        elif isinstance(event, WorkflowOutputEvent) and (self._outputs or _is_result(event)):
            items = event.data if isinstance(event.data, list | tuple) else [event.data]
            if all(isinstance(item, ChatMessage) for item in items):
                yield from (self._from_message(event, item) for item in items if self._outputs)
            elif isinstance(event.data, str) or all(isinstance(item, AIContent) for item in items):
                yield self._update(event, items)

    def _relay(self, executor: ExecutorPath, update: AgentResponseUpdate) -> Iterator[AgentResponseUpdate]:
        shown = []
        for content in update.contents:
            if isinstance(content, FunctionCallContent):
                self._calls[executor, content.call_id] = attrs.evolve(update, contents=content)
                continue
            about = content.tool_call if isinstance(content, ToolApprovalRequestContent) else content
            if call := self._calls.pop((executor, getattr(about, "call_id", "")), None):
                yield call
            if about is content:
                shown.append(content)
        yield attrs.evolve(update, contents=shown)

    def _from_message(self, event: WorkflowEvent, message: ChatMessage) -> AgentResponseUpdate:
        # Under an id of its own, or merging would join it to the same message as it was streamed.
        update = self._update(event, message.contents)
        return attrs.evolve(update, role=message.role, author_name=message.author_name, created_at=message.created_at)

    def _update(self, event: WorkflowEvent, contents: Sequence[str | AIContent]) -> AgentResponseUpdate:
        return AgentResponseUpdate(
            ChatRole.ASSISTANT,
            contents,
            agent_id=self._agent_id,
            response_id=self._response_id,
            message_id=uuid.uuid4().hex,
            raw_representation=event,
        )


def _describe(error: BaseException | None) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own text only counts the causes.
        return f"{error.message} ({'; '.join(map(_describe, error.exceptions))})"
    return str(error) or type(error).__name__


def _is_result(event: object) -> bool:
    return isinstance(event, WorkflowOutputEvent) and not isinstance(event, _AGENT_EVENTS) and not event.tags


def _as_content(request: ExternalRequest) -> AIContent:
    if isinstance(request.data, ToolApprovalRequestContent):
        return attrs.evolve(request.data, request_id=request.request_id)
    if isinstance(request.data, FunctionCallContent):
        return attrs.evolve(request.data, call_id=request.request_id)
    try:
        return FunctionCallContent(request.request_id, request.port_info.port_id, {"data": request.data})
    except (JsonValueError, JsonTypeError):
        return FunctionCallContent(request.request_id, request.port_info.port_id, {"data": str(request.data)})


def as_response(
    request: ExternalRequest, answer: ToolApprovalResponseContent | FunctionResultContent
) -> ExternalResponse:
    """Raises `InvalidResponseError` if the answer does not fit the request's port."""
    asked, wanted = request.data, request.port_info.response_type
    if isinstance(answer, ToolApprovalResponseContent):
        own_id = asked.request_id if isinstance(asked, ToolApprovalRequestContent) else answer.request_id
        return request.create_response(attrs.evolve(answer, request_id=own_id))
    if isinstance(asked, ToolApprovalRequestContent):
        raise InvalidResponseError(f"Request {request.request_id!r} asks for approval. Use its create_response.")
    if isinstance(asked, FunctionCallContent) and is_of_type(answer, wanted):
        return request.create_response(attrs.evolve(answer, call_id=asked.call_id))
    try:
        return request.create_response(_read(answer.result, wanted))
    except (JsonValueError, JsonTypeError) as error:
        raise InvalidResponseError(f"The result for request {request.request_id!r} does not fit: {error}.") from error


def _read(text: str, wanted: object) -> Any:
    """A result is kept as text: a string as it is, and any other value as JSON."""
    if is_of_type(text, wanted):
        return text
    try:
        data = parse_json(text)
    except JsonValueError:
        data = text
    return from_json(wanted, data)
