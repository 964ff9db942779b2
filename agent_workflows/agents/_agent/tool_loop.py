"""Calls a model and its tools until it answers. It knows no session: what is said gathers in `response`."""

import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import TypeAlias

import attrs

from agent_workflows.agents._agent.approvals import Approvals, denial
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import ChatClientAgentOptions
from agent_workflows.agents._agent.tool_calls import ToolCalls
from agent_workflows.agents._chat.options import ChatOptions, ChatToolMode
from agent_workflows.agents._chat.prompt import claim_call_id, to_prompt
from agent_workflows.agents._errors import ToolLoopError
from agent_workflows.agents._messages.contents import AIContent, FunctionCallContent, FunctionResultContent
from agent_workflows.agents._messages.messages import (
    AgentResponseUpdate,
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
    require_whole,
)
from agent_workflows.agents._messages.streams import Stream

AskModel: TypeAlias = Callable[[Sequence[ChatMessage], ChatOptions], AsyncIterator[ChatResponseUpdate]]


class ToolLoop:
    def __init__(
        self, agent: AIAgent, settings: ChatClientAgentOptions, options: ChatOptions, approvals: Approvals
    ) -> None:
        self._agent, self._settings, self._options, self._approvals = agent, settings, options, approvals
        self._response_id = uuid.uuid4().hex
        self.tool_calls = ToolCalls(agent, settings, options)
        self.response: list[ChatMessage] = []

    async def settle(self) -> AsyncGenerator[AgentResponseUpdate]:
        """Give each call that has just been approved or denied its result."""
        approved = self._approvals.approved_calls(self.tool_calls.tools, self._agent)
        async with Stream(self.tool_calls.run(approved, approved=True)) as results:
            for answer in self._approvals.new_answers:
                yield self._record(await anext(results) if answer.approved else denial(answer))

    async def converse(
        self, ask_model: AskModel, shown: Sequence[ChatMessage], whole: Sequence[ChatMessage]
    ) -> AsyncGenerator[AgentResponseUpdate]:
        """The model is `shown` what compaction has left of the `whole` conversation."""
        # An approval's id is made of its call's, and outlasts a history that is reduced.
        used = {call.call_id for call in _calls(whole)} | self._approvals.answered_call_ids()
        edits, tool_calls = self._approvals.edited_arguments(), self.tool_calls
        failed_rounds = 0
        for _ in range(self._settings.maximum_iterations_per_request):
            seen = []
            message_id = uuid.uuid4().hex
            prompt = to_prompt([*shown, *self.response], edits)
            async with Stream(ask_model(prompt, attrs.evolve(self._options))) as stream:
                async for piece in stream:
                    seen.append(self._adopt(piece, message_id, used))
                    yield seen[-1]
            reply = ChatResponse.from_updates(seen)
            require_whole(reply.finish_reason, reply.text)
            self.response += reply.messages

            calls = _calls_without_result(reply.messages)
            runnable = []
            for call in calls:
                if tool_calls.needs_approval(call):
                    self._approvals.ask(call)
                elif not tool_calls.is_for_the_caller(call):
                    runnable.append(call)
            tool_calls.last_failure = None
            async with Stream(tool_calls.run(runnable, approved=False)) as results:
                async for result in results:
                    yield self._record(result)
            if not calls or len(runnable) < len(calls) or tool_calls.terminated:
                return
            failure = tool_calls.last_failure
            failed_rounds = failed_rounds + 1 if failure else 0
            if failed_rounds > self._settings.maximum_consecutive_errors_per_request:
                raise ToolLoopError(
                    f"Tool calls of {self._agent!r} failed {failed_rounds} times in a row, last with {failure!r}."
                ) from failure
            if self._options.tool_mode is ChatToolMode.REQUIRE_ANY:
                self._options.tool_mode = None
        raise ToolLoopError(
            f"{self._agent!r} was still calling tools after {self._settings.maximum_iterations_per_request} model "
            "calls. Change its instructions, or raise maximum_iterations_per_request."
        )

    def update(self, role: ChatRole, contents: Sequence[AIContent]) -> AgentResponseUpdate:
        return self._adopt(ChatResponseUpdate(role, contents), uuid.uuid4().hex, set())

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
            model_id=piece.model_id,
            additional_properties=piece.additional_properties_json,
            raw_representation=piece.raw_representation,
        )

    def _record(self, result: FunctionResultContent) -> AgentResponseUpdate:
        update = self.update(ChatRole.TOOL, [result])
        self.response += ChatResponse.from_updates([update]).messages
        return update


def _calls(messages: Sequence[ChatMessage]) -> list[FunctionCallContent]:
    return [c for message in messages for c in message.contents if isinstance(c, FunctionCallContent)]


def _calls_without_result(messages: Sequence[ChatMessage]) -> list[FunctionCallContent]:
    """A service that runs tools itself sends their results along."""
    done = {c.call_id for message in messages for c in message.contents if isinstance(c, FunctionResultContent)}
    return [call for call in _calls(messages) if call.call_id not in done]
