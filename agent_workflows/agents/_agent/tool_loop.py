"""One run of a `ChatClientAgent`: settle approvals, then call the model and its tools until it answers.

The run gathers its changes here and writes them to the session in one step at its end, so a run that fails or is
cancelled leaves no trace. The history holds calls and results; approvals are kept beside it, where only this
module writes, so nothing in a message can make a call look approved.
"""

import logging
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs

from agent_workflows._errors import InvalidResponseError, RequestAlreadyAnsweredError, UnknownRequestError
from agent_workflows._json_values import to_readable_json
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import ChatClientAgentOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._chat.options import ChatOptions, ChatToolMode
from agent_workflows.agents._chat.prompt import claim_call_id, to_prompt
from agent_workflows.agents._errors import AgentSessionError, ToolArgumentsError, ToolLoopError
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.messages import (
    AgentResponseUpdate,
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
    require_whole,
)
from agent_workflows.agents._messages.streams import Stream
from agent_workflows.agents._tools.context import calling
from agent_workflows.agents._tools.functions import AIFunction, ApprovalRequiredAIFunction
from agent_workflows.agents._tracing.tool_span import invoke_tool

AskModel = Callable[[Sequence[ChatMessage], ChatOptions], AsyncIterator[ChatResponseUpdate]]

_logger = logging.getLogger("agent_workflows.agents")
_APPROVAL_CONTENTS = (ToolApprovalRequestContent, ToolApprovalResponseContent)

# Approvals that some run is acting on, by session. Two runs at once must not both spend one.
_being_spent: dict[tuple[int, str], "ToolLoop"] = {}


class ToolLoop:
    def __init__(
        self,
        agent: AIAgent,
        limits: ChatClientAgentOptions,
        options: ChatOptions,
        session: AgentSession,
        ask_model: AskModel,
    ) -> None:
        self._agent, self._limits, self._options = agent, limits, options
        self._session, self._ask_model = session, ask_model
        self._tools = {tool.name: tool for tool in options.tools}
        self._response_id = uuid.uuid4().hex
        self._failure: Exception | None = None

    async def run(self, messages: Sequence[ChatMessage], settle_only: bool) -> AsyncGenerator[AgentResponseUpdate]:
        # Read when the work starts, not when the stream is made: another run may spend an approval in between.
        self._history = list(self._session.history)
        self._known = len(self._history)
        self._pending = {request.request_id: request for request in self._session.pending_approvals}
        self._answered = {answer.request_id: answer for answer in self._session.answered_approvals}
        contents = [content for message in messages for content in message.contents]
        answers = self._new_answers(contents)
        incoming = [
            attrs.evolve(message, contents=kept)
            for message in messages
            if (kept := [content for content in message.contents if not isinstance(content, _APPROVAL_CONTENTS)])
        ]
        only_repeats = not answers and not incoming and any(isinstance(c, _APPROVAL_CONTENTS) for c in contents)
        if any(not isinstance(c, FunctionResultContent) for message in incoming for c in message.contents):
            for request_id, request in self._pending.items():
                answers.setdefault(request_id, request.create_response(False, "The conversation moved on."))

        with self._spending(list(answers)):
            for request_id in [request_id for request_id in self._pending if request_id in answers]:
                yield self._record(await self._settle(answers[request_id]))
            self._history.extend(incoming)
            if self._pending or only_repeats or settle_only:
                self._commit()
                return
            async with Stream(self._converse()) as updates:
                async for update in updates:
                    yield update
            # Before the requests go out: a reader may stop at one, and must still be able to answer it.
            self._commit()
        if self._pending:
            yield self._update(ChatRole.ASSISTANT, list(self._pending.values()))

    def _new_answers(self, contents: Sequence[AIContent]) -> dict[str, ToolApprovalResponseContent]:
        """Check all the input before anything runs."""
        answers: dict[str, ToolApprovalResponseContent] = {}
        gated = {request.tool_call.call_id for request in self._pending.values()}
        for content in contents:
            if isinstance(content, FunctionResultContent) and content.call_id in gated:
                raise InvalidResponseError(f"Call {content.call_id!r} awaits approval. Answer its request instead.")
            if not isinstance(content, ToolApprovalResponseContent):
                continue
            request_id = content.request_id
            if earlier := answers.get(request_id) or self._answered.get(request_id):
                if (earlier.approved, earlier.arguments) != (content.approved, content.arguments):
                    raise RequestAlreadyAnsweredError(
                        f"Approval request {request_id!r} was already answered differently, or lapsed at a later turn."
                    )
            elif request_id in self._pending:
                answers[request_id] = attrs.evolve(content, tool_call=self._pending[request_id].tool_call)
                if content.approved:
                    self._check_approved(answers[request_id])
            else:
                raise UnknownRequestError(
                    f"This session has no approval request {request_id!r}. Answer on the session that asked."
                )
        return answers

    def _check_approved(self, answer: ToolApprovalResponseContent) -> None:
        call = _approved_call(answer)
        tool = self._tools.get(call.name)
        if not isinstance(tool, AIFunction):
            raise InvalidResponseError(f"{self._agent!r} has no tool {call.name!r}. Answer the agent that asked.")
        try:
            tool.validate(call.arguments)
        except ToolArgumentsError as error:
            raise InvalidResponseError(f"{error} Request {answer.request_id!r} is still open.") from error

    @contextmanager
    def _spending(self, request_ids: Sequence[str]) -> Iterator[None]:
        keys = [(id(self._session), request_id) for request_id in request_ids]
        try:
            if any(_being_spent.setdefault(key, self) is not self for key in keys):
                raise AgentSessionError("Another run is acting on this approval. Wait for it, or close its stream.")
            yield
        finally:
            for key in keys:
                if _being_spent.get(key) is self:
                    del _being_spent[key]

    async def _settle(self, answer: ToolApprovalResponseContent) -> FunctionResultContent:
        del self._pending[answer.request_id]
        self._answered[answer.request_id] = answer
        if not answer.approved:
            text = f"The call was not approved, and did not run. {answer.reason or ''}"
            return FunctionResultContent(answer.tool_call.call_id, text.strip(), is_error=True)
        tool = self._tools[answer.tool_call.name]
        assert isinstance(tool, AIFunction)
        return await self._invoke(tool, _approved_call(answer))

    async def _converse(self) -> AsyncGenerator[AgentResponseUpdate]:
        used = {call.call_id for call in _calls(self._history)}
        edits = {
            a.tool_call.call_id: a.arguments_json for a in self._answered.values() if a.approved and a.arguments_json
        }
        failed_rounds = 0
        for _ in range(self._limits.maximum_iterations_per_request):
            seen = []
            message_id = uuid.uuid4().hex
            async with Stream(self._ask_model(to_prompt(self._history, edits), self._options)) as stream:
                async for piece in stream:
                    seen.append(self._adopt(piece, message_id, used))
                    yield seen[-1]
            response = ChatResponse.from_updates(seen)
            require_whole(response.finish_reason, response.text)
            self._history.extend(response.messages)

            # A service that runs tools itself sends their results along.
            done = {c.call_id for m in response.messages for c in m.contents if isinstance(c, FunctionResultContent)}
            calls = [call for call in _calls(response.messages) if call.call_id not in done]
            self._failure = None
            results = 0
            for call in calls:
                if result := await self._handle(call):
                    results += 1
                    yield self._record(result)
            if not calls or results < len(calls):
                return
            failed_rounds = failed_rounds + 1 if self._failure else 0
            if failed_rounds > self._limits.maximum_consecutive_errors_per_request:
                raise ToolLoopError(
                    f"Tool calls of {self._agent!r} failed {failed_rounds} times in a row, last with {self._failure!r}."
                ) from self._failure
            if self._options.tool_mode is ChatToolMode.REQUIRE_ANY:
                self._options = attrs.evolve(self._options, tool_mode=None)
        raise ToolLoopError(
            f"{self._agent!r} was still calling tools after {self._limits.maximum_iterations_per_request} model calls. "
            "Change its instructions, or raise maximum_iterations_per_request."
        )

    async def _handle(self, call: FunctionCallContent) -> FunctionResultContent | None:
        """Return the call's result, or `None` if it is left to the caller or awaits approval."""
        tool = self._tools.get(call.name)
        try:
            if tool is None:
                raise ToolArgumentsError(
                    f"There is no tool {call.name!r}. There are: {', '.join(self._tools) or 'none'}."
                )
            arguments = call.arguments
            if not isinstance(tool, AIFunction):
                return None
            tool.validate(arguments)
        except ToolArgumentsError as error:
            return self._failed(call, error, str(error))
        if isinstance(tool, ApprovalRequiredAIFunction):
            request = ToolApprovalRequestContent(f"approval_{call.call_id}", call)
            self._pending[request.request_id] = request
            return None
        return await self._invoke(tool, call)

    async def _invoke(self, tool: AIFunction, call: FunctionCallContent) -> FunctionResultContent:
        try:
            with calling(call, self._agent.name):
                value = await invoke_tool(tool, call)
        except ToolArgumentsError as error:
            return self._failed(call, error, str(error))
        except Exception as error:
            _logger.warning("Tool %r of %r failed.", call.name, self._agent, exc_info=True)
            detail = f" {type(error).__name__}: {error}" if self._limits.include_detailed_errors else ""
            return self._failed(call, error, f"The tool failed.{detail}")
        return FunctionResultContent(call.call_id, "Done." if value is None else to_readable_json(value))

    def _failed(self, call: FunctionCallContent, error: Exception, text: str) -> FunctionResultContent:
        self._failure = error
        return FunctionResultContent(call.call_id, f"Error: {text}", is_error=True)

    def _adopt(self, piece: ChatResponseUpdate, message_id: str, used: set[str]) -> AgentResponseUpdate:
        contents = [
            attrs.evolve(c, call_id=claim_call_id(c.call_id, used)) if isinstance(c, FunctionCallContent) else c
            for c in piece.contents
        ]
        return AgentResponseUpdate(
            piece.role or ChatRole.ASSISTANT,
            contents,
            author_name=self._agent.name or piece.author_name,
            agent_id=self._agent.id,
            response_id=self._response_id,
            message_id=message_id,
            created_at=piece.created_at,
            finish_reason=piece.finish_reason,
        )

    def _update(self, role: ChatRole, contents: Sequence[AIContent]) -> AgentResponseUpdate:
        return self._adopt(ChatResponseUpdate(role, contents), uuid.uuid4().hex, set())

    def _record(self, result: FunctionResultContent) -> AgentResponseUpdate:
        update = self._update(ChatRole.TOOL, [result])
        self._history.extend(ChatResponse.from_updates([update]).messages)
        return update

    def _commit(self) -> None:
        session = self._session
        if len(session.history) != self._known:
            raise AgentSessionError("The session changed during this run. Give concurrent runs a session each.")
        session.history.extend(self._history[self._known :])
        session.answered_approvals.extend(list(self._answered.values())[len(session.answered_approvals) :])
        session.pending_approvals = list(self._pending.values())


def _calls(messages: Sequence[ChatMessage]) -> list[FunctionCallContent]:
    return [c for message in messages for c in message.contents if isinstance(c, FunctionCallContent)]


def _approved_call(answer: ToolApprovalResponseContent) -> FunctionCallContent:
    return attrs.evolve(answer.tool_call, arguments=answer.arguments_json or answer.tool_call.arguments_json)
