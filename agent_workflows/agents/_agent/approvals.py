"""A session's approvals during one run.

They are kept beside the history, where only this module writes, so nothing in a message can make a call look approved.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from agent_workflows._errors import InvalidResponseError, RequestAlreadyAnsweredError, UnknownRequestError
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._errors import AgentSessionError, ToolArgumentsError
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._tools.functions import AIFunction, AITool

Approval = ToolApprovalRequestContent | ToolApprovalResponseContent

# Approvals that some run is acting on, by session. Two runs at once must not both spend one.
_being_spent: dict[tuple[int, str], "Approvals"] = {}


class Approvals:
    """Checks the answers among `contents` before anything runs. The session changes only in `commit`."""

    def __init__(self, session: AgentSession, contents: Iterable[AIContent], conversation_moves_on: bool) -> None:
        self._session, self._pending_at_start = session, session.pending_approvals
        self.pending = {request.request_id: request for request in session.pending_approvals}
        self._answered = {answer.request_id: answer for answer in session.answered_approvals}
        given = self._read(contents)
        if conversation_moves_on:
            for request_id, request in self.pending.items():
                given.setdefault(request_id, request.create_response(False, "The conversation moved on."))
        self.new_answers = [given[request_id] for request_id in self.pending if request_id in given]
        for answer in self.new_answers:
            del self.pending[answer.request_id]
            self._answered[answer.request_id] = answer

    def _read(self, contents: Iterable[AIContent]) -> dict[str, ToolApprovalResponseContent]:
        answers: dict[str, ToolApprovalResponseContent] = {}
        gated = {request.tool_call.call_id for request in self.pending.values()}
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
            elif request_id in self.pending:
                answers[request_id] = attrs.evolve(content, tool_call=self.pending[request_id].tool_call)
            else:
                raise UnknownRequestError(
                    f"This session has no approval request {request_id!r}. Answer on the session that asked."
                )
        return answers

    def approved_calls(self, tools: Mapping[str, AITool], agent: object) -> Sequence[FunctionCallContent]:
        """Raises `InvalidResponseError` unless all of them can run."""
        calls = []
        for answer in (each for each in self.new_answers if each.approved):
            call = attrs.evolve(answer.tool_call, arguments=answer.arguments_json or answer.tool_call.arguments_json)
            if not isinstance(tool := tools.get(call.name), AIFunction):
                raise InvalidResponseError(f"{agent!r} has no tool {call.name!r}. Answer the agent that asked.")
            try:
                tool.validate(call.arguments)
            except ToolArgumentsError as error:
                raise InvalidResponseError(f"{error} Request {answer.request_id!r} is still open.") from error
            calls.append(call)
        return calls

    def ask(self, call: FunctionCallContent) -> None:
        request = ToolApprovalRequestContent(f"approval_{call.call_id}", call)
        self.pending[request.request_id] = request

    def answered_call_ids(self) -> set[str]:
        return {answer.tool_call.call_id for answer in self._answered.values()}

    def edited_arguments(self) -> dict[str, str]:
        answers = self._answered.values()
        return {
            each.tool_call.call_id: each.arguments_json for each in answers if each.approved and each.arguments_json
        }

    @contextmanager
    def spending(self) -> Iterator[None]:
        keys = [(id(self._session), answer.request_id) for answer in self.new_answers]
        try:
            if any(_being_spent.setdefault(key, self) is not self for key in keys):
                raise AgentSessionError("Another run is acting on this approval. Wait for it, or close its stream.")
            yield
        finally:
            for key in keys:
                if _being_spent.get(key) is self:
                    del _being_spent[key]

    @property
    def another_run_has_finished(self) -> bool:
        return self._session.pending_approvals is not self._pending_at_start

    def commit(self) -> None:
        self._session.answered_approvals.extend(self.new_answers)
        self._session.pending_approvals = list(self.pending.values())


def denial(answer: ToolApprovalResponseContent) -> FunctionResultContent:
    text = f"The call was not approved, and did not run. {answer.reason or ''}"
    return FunctionResultContent(answer.tool_call.call_id, text.strip(), is_error=True)
