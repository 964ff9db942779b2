"""Serves one request: reads the thread, records what is new, and follows the log to the end of the run.

A request is recorded only if the log still ends where it did when the request was judged. Of two that race, on any
workers, one is recorded. The other is judged again, and finds itself a repeat or stale.
"""

import contextlib
from typing import Literal

import anyio
import attrs
from ag_ui.core import PROTOCOL_VERSION, BaseEvent, CustomEvent, RunErrorEvent, RunFinishedEvent, RunStartedEvent

from agent_workflows import (
    CheckpointInfo,
    CheckpointNotFoundError,
    CheckpointSerializationError,
    ExternalRequest,
    ExternalResponse,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RunEndedError,
    RunStateError,
    StaleCheckpointError,
    SuperStepCompletedEvent,
    UnknownRequestError,
    Workflow,
    WorkflowEvent,
)
from agent_workflows._front_ends.questions import read_open_questions
from agent_workflows._front_ends.workflows import registered_name
from agent_workflows.ag_ui._cache import ThreadCache, prefix_of
from agent_workflows.ag_ui._decision import PrunedError, Submission, decide
from agent_workflows.ag_ui._errors import RefusedError, describe, error_event, not_found, too_late
from agent_workflows.ag_ui._going_back import RetryFirst, can_go_back, check_timers
from agent_workflows.ag_ui._input import InputConverter
from agent_workflows.ag_ui._marker import AgUiRequestEvent, Ending
from agent_workflows.ag_ui._request import RunRequest
from agent_workflows.ag_ui._rights import ClientRights
from agent_workflows.ag_ui._shared_state import StateEvents, read_scope
from agent_workflows.ag_ui._sse import EventStream
from agent_workflows.ag_ui._thread import Thread, Turn, custom_event
from agent_workflows.ag_ui._thread_state import ThreadState
from agent_workflows.durable import (
    DurableExecutionEnvironment,
    EventsPrunedError,
    InputSubmittedEvent,
    SessionBusyError,
    SessionChangedError,
    SessionInfo,
    SessionStatus,
)

# An operator's answer or cancellation may add no event, so it is noticed by these and not by the sequence number.
_OVERTAKEN = (
    SessionChangedError,
    SessionBusyError,
    StaleCheckpointError,
    RequestAlreadyAnsweredError,
    UnknownRequestError,
    RunEndedError,
)
_MAX_TRIES = 20


@attrs.define
class Service:
    """What all requests to one app share."""

    workflow: Workflow
    include_events: tuple[type[WorkflowEvent], ...]
    include_exception_details: bool
    rights: ClientRights
    cache: ThreadCache = attrs.field(factory=ThreadCache)
    _converter: InputConverter | None = None

    @property
    def name(self) -> str:
        return registered_name(self.workflow)

    async def converter(self) -> InputConverter:
        if self._converter is None:
            self._converter = InputConverter(self.workflow, await self.workflow.describe_protocol())
        return self._converter


class RunServer:
    def __init__(
        self, service: Service, environment: DurableExecutionEnvironment, request: RunRequest, stream: EventStream
    ) -> None:
        self._service = service
        self._workflow = service.workflow
        self._environment = environment
        self._request = request
        self._id = request.body.thread_id
        self._stream = stream
        self._session: SessionInfo | None = None
        self._state_events = StateEvents()

    async def serve(self) -> None:
        """Sends RUN_STARTED first and exactly one terminal event last."""
        run_id = self._request.body.run_id
        await self._stream.write(
            [RunStartedEvent(thread_id=self._id, run_id=run_id, protocol_version=PROTOCOL_VERSION)]
        )
        try:
            await self._stream.write(await self._work())
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            await self._stream.write([error_event(error, self._service.include_exception_details)])

    async def _work(self) -> list[BaseEvent]:
        retried = stopped = False
        for _ in range(_MAX_TRIES):
            if (state := await self._read_thread()) is None:
                continue
            thread, has_news = state.thread, state.thread.has_news
            try:
                decision = decide(self._request, state, await self._service.converter(), self._service.rights)
            except PrunedError:
                await self._stream.write([thread.transcript.snapshot()])
                raise
            if decision is None or stopped:
                await self._stream.write([thread.transcript.snapshot(), *thread.reopen()])
                await self._send_shared_state(state.head)
                at_rest = state.status not in (SessionStatus.RUNNING, SessionStatus.HALTED)
                return self._last_events(thread, state.ending() if at_rest else await self._follow(thread))
            if isinstance(decision, RetryFirst):
                with contextlib.suppress(RunStateError):  # Another request, or an operator, has retried it.
                    await self._environment.retry(self._id)
                if (ending := await self._follow(thread))["type"] == "failed":
                    return self._last_events(thread, ending)
                await self._stream.write(thread.closing())
                retried = True
                continue
            if isinstance(decision, Turn):
                thread = thread.just_after(decision)
            elif decision.accepted["kind"] == "stop":
                await self._stop(decision)
                stopped = True
                continue
            elif (accepted := await self._submit(decision, state)) is None:
                continue
            else:
                thread = accepted
            answers = self._request.body.resume or (isinstance(decision, Submission) and decision.responses)
            if answers or retried or (has_news and isinstance(decision, Submission)):
                # This shows the answers and the news, and takes away what a replay would otherwise append to.
                await self._stream.write([thread.transcript.snapshot()])
            return self._last_events(thread, await self._follow(thread))
        raise RefusedError("THREAD_BUSY", "The thread keeps changing. Send the request again.")

    async def _read_thread(self) -> ThreadState | None:
        """None if the session moved while it was being read."""
        self._session = session = await self._environment.get_session(self._id)
        if session is None:
            return ThreadState(Thread("", 1), SessionStatus.NEW)
        if session.workflow_name != self._service.name:
            raise RefusedError("THREAD_OF_OTHER_WORKFLOW", "The thread belongs to another workflow. Use a new id.")
        thread, last = self._service.cache.get(session), session.last_sequence_number
        try:
            while thread.cursor < last:
                if not (events := await self._environment.read_events(self._id, thread.cursor)):
                    return None
                for event in events[: last - thread.cursor]:
                    thread.apply(event)
            self._service.cache.put(session, thread)
            state = await self._state_of(session, thread)
            return None if state is None else await self._with_checkpoints(state, session)
        except EventsPrunedError:
            return None

    async def _with_checkpoints(self, state: ThreadState, session: SessionInfo) -> ThreadState:
        manager, scope = self._environment.checkpoint_manager, self._service.rights.state_scope
        shared = await read_scope(manager, session.head, scope) if scope and session.head else {}
        can = await can_go_back(manager, state, session, scope)
        return attrs.evolve(state, head=session.head, shared_state=shared, can_go_back=can)

    async def _stop(self, submission: Submission) -> None:
        """Wherever the log ends by now: a thread that streams never stands still for long enough."""
        with anyio.CancelScope(shield=True):
            await self._environment.cancel(self._id, events=[AgUiRequestEvent(submission.accepted)])

    async def _state_of(self, session: SessionInfo, thread: Thread) -> ThreadState | None:
        if session.status is SessionStatus.RUNNING and self._request.body.resume and thread.questions.last_pause:
            pending = (await read_open_questions(self._environment, self._workflow, session)).requests
            return ThreadState(thread, session.status, CheckpointInfo(self._id, thread.questions.last_pause), pending)
        if session.status is not SessionStatus.PAUSED:
            return ThreadState(thread, session.status)
        questions = await read_open_questions(self._environment, self._workflow, session)
        if not questions.requests or questions.pause is None:
            return None
        return ThreadState(thread, session.status, questions.pause, questions.requests)

    async def _submit(self, submission: Submission, state: ThreadState) -> Thread | None:
        """The thread with the request in it, or None if another got there first."""
        thread, marker = state.thread, AgUiRequestEvent(submission.accepted)
        scope, changes = self._service.rights.state_scope, submission.accepted.get("state")
        restore: CheckpointInfo | Literal["start"] | None = None
        if (rest := submission.back_to) is not None:
            restore = "start" if rest.checkpoint_id is None else CheckpointInfo(self._id, rest.checkpoint_id)
        at = None if restore else submission.at or state.pause
        try:
            if "rewinds_to" in submission.accepted and isinstance(restore, CheckpointInfo) and self._session:
                await check_timers(self._environment.checkpoint_manager, restore, self._session)
            with anyio.CancelScope(shield=True):  # a worker is woken after the write, even if the reader has left
                if submission.accepted["kind"] == "cancel":
                    await self._environment.cancel(self._id, at=at, events=[marker], if_last=thread.cursor)
                else:
                    await self._environment.submit(
                        self._workflow,
                        self._id,
                        messages=submission.messages,
                        responses=submission.responses,
                        at=at,
                        events=[marker],
                        if_last=thread.cursor,
                        restore=restore,
                        state={scope: changes} if scope and changes else None,
                    )
        except RequestClosedError as error:
            raise too_late(str(error)) from None
        except _OVERTAKEN as error:
            if isinstance(error, StaleCheckpointError) and (at != state.pause or state.status is SessionStatus.RUNNING):
                raise not_found() from None  # More than timers have moved the session since that pause.
            return None
        except CheckpointNotFoundError:
            if "rewinds_to" not in submission.accepted:
                raise
            raise RefusedError("REWIND_REFUSED", "The checkpoint before that message has been pruned.") from None
        except CheckpointSerializationError as error:
            code = "WORKFLOW_RESUME_INVALID_RESPONSE" if submission.responses else "WORKFLOW_INPUT_INVALID"
            raise RefusedError(code, str(error)) from None
        if self._session is None:
            self._session = await self._same_session()
            thread = Thread(prefix_of(self._session), 1)
        # Read back, since answers that an operator gave a moment earlier are a repeat, which records nothing.
        for event in (await self._environment.read_events(self._id, thread.cursor))[:1]:
            if isinstance(event, AgUiRequestEvent):
                thread.apply(event)
        return thread

    async def _same_session(self) -> SessionInfo:
        session, known = await self._environment.get_session(self._id), self._session
        if session is None or (known is not None and known.created_at != session.created_at):
            raise RefusedError("THREAD_GONE", "The thread was deleted.")
        return session

    async def _follow(self, thread: Thread) -> Ending:
        while (ending := await self._follow_once(thread)) is None:
            pass
        if self._session is not None:
            self._service.cache.put(self._session, thread)
        return ending

    async def _follow_once(self, thread: Thread) -> Ending | None:
        session = await self._same_session()
        drained = thread.cursor >= session.last_sequence_number
        # A watch makes a halted session go on, which only new input may ask for.
        has_input = drained and bool(thread.turns) and thread.turns[-1].number == thread.cursor
        if session.status is SessionStatus.RUNNING or (session.status is SessionStatus.HALTED and has_input):
            async with await self._environment.attach(self._workflow, self._id, after=thread.cursor) as run:
                async for event in run.watch_stream(block_on_pending_request=False):
                    if (ending := await self._relay(thread, event)) is not None:
                        return ending
                pause, pending = run.pause_checkpoint, run.pending_requests
            return ThreadState(thread, SessionStatus.PAUSED, pause, pending).ending() if pending and pause else None
        if drained:
            state = await self._state_of(session, thread)
            return None if state is None else state.ending()
        for event in await self._environment.read_events(self._id, thread.cursor):
            if (ending := await self._relay(thread, event)) is not None:
                return ending
        return None

    async def _relay(self, thread: Thread, event: WorkflowEvent) -> Ending | None:
        """The next accepted request is where this run ended."""
        if isinstance(event, AgUiRequestEvent):
            return event.accepted["previous"]
        events = thread.apply(event)
        if isinstance(event, self._service.include_events) and not isinstance(event, InputSubmittedEvent):
            events.append(_exposed(event, self._service.include_exception_details))
        await self._stream.write(events)
        if isinstance(event, SuperStepCompletedEvent):
            await self._send_shared_state(event.completion_info.checkpoint)
        return None

    async def _send_shared_state(self, checkpoint: CheckpointInfo | None) -> None:
        if (scope := self._service.rights.state_scope) and checkpoint:
            with contextlib.suppress(CheckpointNotFoundError):  # It was pruned, and a later one has the state.
                values = await read_scope(self._environment.checkpoint_manager, checkpoint, scope)
                await self._stream.write(self._state_events.for_values(values))

    def _last_events(self, thread: Thread, ending: Ending) -> list[BaseEvent]:
        events = thread.closing()
        if ending["type"] == "failed":
            details = f"\n{thread.error}" if self._service.include_exception_details and thread.error else ""
            return [*events, RunErrorEvent(code="WORKFLOW_FAILED", message=f"The workflow failed.{details}")]
        if ending["type"] == "halted":
            events.append(CustomEvent(name="workflow_halted", value={}))
            ending = {"type": "success"}
        if again := [each for each in ending.get("interrupts", ()) if thread.questions.was_asked_again(each["id"])]:
            # It goes out in one write with the interrupts, so a history that holds it has seen these very questions.
            events.append(thread.transcript.snapshot(again[0]["metadata"]["agent_framework"]["checkpoint_id"]))
        result = thread.result if ending["type"] == "success" else None
        finished = {"threadId": self._id, "runId": self._request.body.run_id, "outcome": ending, "result": result}
        return [*events, RunFinishedEvent.model_validate(finished)]


def _exposed(event: WorkflowEvent, details: bool) -> CustomEvent:
    def shown(value: object) -> object:
        if isinstance(value, BaseException):
            return describe(value) if details else None
        if isinstance(value, ExternalRequest | ExternalResponse):  # its port's types have no JSON form
            return {"request_id": value.request_id, "port_id": value.port_info.port_id, "data": value.data}
        return value

    fields = {name: shown(value) for name, value in vars(event).items() if not name.startswith("_")}
    return custom_event(type(event).__name__, fields)
