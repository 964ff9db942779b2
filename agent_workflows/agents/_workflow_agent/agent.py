"""A workflow behind the interface of an agent."""

import copy
import functools
import hashlib
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NotRequired, TypedDict

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import (
    CheckpointNotFoundError,
    ConfigurationError,
    RequestAlreadyAnsweredError,
    RunEndedError,
    UnknownRequestError,
)
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.in_process import InProcessExecution, InProcessExecutionEnvironment
from agent_workflows._execution.runs import StreamingRun
from agent_workflows._graph.events import WorkflowErrorEvent
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._json_values import JsonValueError, from_json, to_json
from agent_workflows._kernel.lifecycle import RunStatus
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import AgentRunOptions
from agent_workflows.agents._agent.session import AgentSession, session_from_json, session_to_json
from agent_workflows.agents._errors import AgentSessionError
from agent_workflows.agents._hosting.chat_protocol import KeyedTurn
from agent_workflows.agents._messages.contents import (
    AIContent,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
)
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate, ChatMessage, keep_contents
from agent_workflows.agents._workflow_agent.carried_store import CarriedStore
from agent_workflows.agents._workflow_agent.task_stream import stream_from
from agent_workflows.agents._workflow_agent.updates import Translator, as_response

_KEY = "workflow"
_VERSION = 1


class _SessionState(TypedDict):
    """What a session's `state_bag` holds. A stored format."""

    version: int
    session_id: str
    started: bool
    checkpoints: list[list[str]]
    # What each request was answered with, so that a repeat can be told from a change of mind.
    answers: dict[str, list[str | bool | None]]
    # Input whose first step failed, so that no checkpoint has it, as the history of a serialised session.
    unsaved: NotRequired[dict[str, Any]]


def as_ai_agent(
    workflow: Workflow,
    id: str | None = None,
    name: str | None = None,
    description: str | None = None,
    execution_environment: ExecutionEnvironment | None = None,
    include_exception_details: bool = False,
    include_workflow_outputs_in_response: bool = False,
) -> AIAgent:
    """Use a workflow that accepts messages and a `TurnToken` as an agent.

    A session is a session of the environment, whose id is `session.state_bag["workflow"]["session_id"]`. If the
    environment has no checkpoints, as by default, the session carries them, also when it is serialised.

    A response ends with the requests that are open: a `ToolApprovalRequestContent`, or a `FunctionCallContent` to be
    answered with a `FunctionResultContent`. Each workflow event is the `raw_representation` of an update.

    A failure is one `ErrorContent`. The next run, which needs no input, takes the failed step up again.

    Raises `ConfigurationError` for a bad argument. A run raises `ProtocolError` if the workflow does not accept
    messages, and `UnknownRequestError`, `RequestAlreadyAnsweredError` or `InvalidResponseError` for a bad answer.
    """
    if not isinstance(workflow, Workflow):
        raise ConfigurationError(f"{workflow!r} is not a Workflow. Call the factory, or the builder's build().")
    environment = execution_environment or _default_environment(workflow)
    if not environment.is_checkpointing_enabled and not isinstance(environment, InProcessExecutionEnvironment):
        raise ConfigurationError("A workflow can only be an agent in process, or in an environment with checkpoints.")
    translator = functools.partial(Translator, id, include_exception_details, include_workflow_outputs_in_response)
    agent = WorkflowAgent(workflow, environment, translator)
    agent.id, agent.name, agent.description = id, name, description
    return agent


def _default_environment(workflow: Workflow) -> ExecutionEnvironment:
    bindings = (binding for each in workflow._family() for binding in each.reflect_executors().values())
    shareable = all(binding.supports_concurrent_shared_execution for binding in bindings)
    return InProcessExecution.concurrent if shareable else InProcessExecution.default


class WorkflowAgent(AIAgent):
    def __init__(self, workflow: Workflow, environment: ExecutionEnvironment, translator: Callable[[], Translator]):
        self._workflow, self._environment, self._translator = workflow, environment, translator

    async def create_session_core(self) -> AgentSession:
        session = AgentSession()
        _state_of(session)
        return session

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        translator, updates = self._translator(), []

        async def keep(update: AgentResponseUpdate) -> None:
            updates.append(update)

        await self._work(self._environment, messages, session, translator, keep)
        return translator.merge(updates)

    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        environment = self._environment
        if isinstance(environment, InProcessExecutionEnvironment):
            # A reader that is cancelled between two updates tells nobody, so no step starts until it asks for more.
            environment = copy.copy(environment)
            environment._lockstep = True
        return stream_from(functools.partial(self._work, environment, messages, session, self._translator()))

    async def _work(
        self,
        environment: ExecutionEnvironment,
        messages: Sequence[ChatMessage],
        session: AgentSession | None,
        translator: Translator,
        emit: Callable[[AgentResponseUpdate], Awaitable[None]],
    ) -> None:
        (await self._workflow.describe_protocol()).throw_if_not_chat_protocol(allow_catch_all=True)
        session = session or AgentSession()
        state = _state_of(session)
        run, is_new = await self._open(environment, state)
        async with run:
            if run.last_checkpoint is not None and await run.get_status() is RunStatus.ENDED:
                await run.restore(run.last_checkpoint)
            before = run.last_checkpoint
            rest = await _send_answers(run, messages, state)
            if not rest and "unsaved" in state:
                rest = session_from_json(state["unsaved"]).history
            if rest or is_new:
                try:
                    # As one input. A worker could else commit the messages alone, and a failed turn would keep them.
                    await run._handle.send([rest, _token(rest, state)], (), None)
                except RunEndedError as error:
                    raise RunEndedError(f"Session {run.session_id!r} has ended. Start a new one.") from error
                state.pop("unsaved", None)
            async for event in run.watch_stream(block_on_pending_request=False):
                state["started"] |= run.last_checkpoint is not None
                if isinstance(event, WorkflowErrorEvent) and rest and run.last_checkpoint == before:
                    state["unsaved"] = session_to_json(AgentSession(rest))
                for update in translator.updates(event):
                    await emit(update)
            asks = [translator.request(request) for request in run.pending_requests]
        session.pending_approvals = [
            c for ask in asks for c in ask.contents if isinstance(c, ToolApprovalRequestContent)
        ]
        # Only now, with the pause stored and the run closed, can a reader stop at a request and answer it.
        for ask in asks:
            await emit(ask)

    async def _open(self, environment: ExecutionEnvironment, state: _SessionState) -> tuple[StreamingRun, bool]:
        if isinstance(environment, InProcessExecutionEnvironment) and not environment.is_checkpointing_enabled:
            environment = environment.with_checkpointing(CheckpointManager.create(CarriedStore(state["checkpoints"])))
        try:
            run = await environment.attach(self._workflow, state["session_id"])
        except CheckpointNotFoundError as error:
            if state["started"]:
                raise AgentSessionError(
                    f"The environment does not have session {state['session_id']!r}. "
                    "Use the environment and owner that it was started with."
                ) from error
        else:
            if run.last_checkpoint is not None or await run.get_status() is not RunStatus.ENDED:
                return run, False
            await run.aclose()  # Its very first step failed, so there is nothing to go back to.
        return await environment.open_streaming(self._workflow, state["session_id"]), True


def _state_of(session: AgentSession) -> _SessionState:
    new = _SessionState(version=_VERSION, session_id=uuid.uuid4().hex, started=False, checkpoints=[], answers={})
    state: _SessionState = session.state_bag.setdefault(_KEY, new)
    try:
        if from_json(_SessionState, state)["version"] > _VERSION:
            raise AgentSessionError("The session was written by a newer release. Upgrade this one.")
    except JsonValueError as error:
        raise AgentSessionError(f"state_bag[{_KEY!r}] is not a workflow's session: {error}.") from error
    return state


def _token(messages: Sequence[ChatMessage], state: _SessionState) -> KeyedTurn:
    # Without ids and times, which differ when a caller sends the same again.
    said = [[message.role, to_json(message.contents)] for message in messages]
    return KeyedTurn(True, hashlib.sha256(json.dumps([state["session_id"], said]).encode()).hexdigest()[:32])


async def _send_answers(run: StreamingRun, messages: Sequence[ChatMessage], state: _SessionState) -> list[ChatMessage]:
    """Send all the answers among the messages, or none, and return the rest."""
    pending: dict[str, ExternalRequest] = {request.request_id: request for request in run.pending_requests}
    quoted = {c.call_id for message in messages for c in message.contents if isinstance(c, FunctionCallContent)}
    given = {id: gist for id, gist in state["answers"].items() if id not in pending}
    responses: list[ExternalResponse] = []

    def is_answer(call_id: str) -> bool:
        # While a request is open, a result that fits neither it nor a call in the input is taken for a mistake.
        return call_id in pending or (call_id not in quoted and (call_id in given or bool(pending)))

    def is_conversation(content: AIContent) -> bool:
        gist: list[str | bool | None]
        if isinstance(content, ToolApprovalResponseContent):
            id, gist = content.request_id, [content.approved, content.arguments_json]
        elif isinstance(content, FunctionResultContent) and is_answer(content.call_id):
            id, gist = content.call_id, [content.result]
        else:
            return True
        if id in given:
            if given[id] != gist:
                raise RequestAlreadyAnsweredError(f"Request {id!r} already has a different answer, which stands.")
        elif id in pending:
            responses.append(as_response(pending[id], content))
            given[id] = gist
        else:
            raise UnknownRequestError(f"This session is not waiting for an answer to {id!r}.")
        return False

    rest = keep_contents(messages, is_conversation)
    if responses:
        await run.send_responses(responses)
        state["answers"].update(given)
    return rest
