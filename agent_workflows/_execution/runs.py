"""The two handles on a run. They are the same in every environment."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any, Protocol, Self, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from agent_workflows._checkpoints.session_log import check_info
from agent_workflows._errors import RunEndedError, RunStateError
from agent_workflows._execution.event_queue import TIME_SLICE
from agent_workflows._execution.handle import RunHandle
from agent_workflows._graph.builder import flatten
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.notices import PendingTimer
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._kernel.lifecycle import RunStatus

Results = TypeVar("Results", covariant=True)


class _Evaluator(Protocol[Results]):
    async def evaluate_run(
        self, run: "Run", *, include_overall: bool, include_per_agent: bool, expected_output: str | None
    ) -> Results: ...


class _Serving:
    """Owns the handle's task. The block's own exception never enters the task group, so it leaves as itself."""

    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle
        self._group: TaskGroup = anyio.create_task_group()

    async def __aenter__(self) -> None:
        self._handle.check_open()
        if self._handle.serving:
            raise RunStateError("The run is already being driven, by an `async with` block or another call.")
        self._handle.serving = True
        await self._group.__aenter__()
        self._group.start_soon(self._handle.serve)

    async def __aexit__(self, *exc_info: object) -> None:
        self._handle.interrupt()
        self._group.cancel_scope.shield = True
        try:
            await self._group.__aexit__(None, None, None)
        except BaseExceptionGroup as group:
            raise (group.exceptions[0] if len(group.exceptions) == 1 else group) from None


class _Watch:
    """Holds no cancel scope, and takes an event only when it is sure to return it."""

    def __init__(self, handle: RunHandle, block: bool) -> None:
        self._handle = handle
        self._unread = handle.events.unread
        self._block = block
        self._begun = self._over = False
        self._yield_at = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WorkflowEvent:
        unread = self._unread
        if unread and perf_counter() < self._yield_at and self._handle.serving and not unread[0]._ends_watch:
            return unread.popleft()
        handle, events = self._handle, self._handle.events
        if not self._begun:
            _check_watchable(handle)
            await handle.begin_watch()
            self._begun = True
        events.room.notify()
        if events.unread:
            await anyio.lowlevel.checkpoint()
            self._yield_at = perf_counter() + TIME_SLICE
        while not self._over and handle.serving:
            if events.unread:
                if events.unread[0]._ends_watch:
                    self._over, self._yield_at = True, 0.0
                return events.unread.popleft()
            if handle.watch_is_over(self._block):
                break
            await events.news.wait()
            self._yield_at = perf_counter() + TIME_SLICE
        self._over, self._yield_at = True, 0.0
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Nothing needs closing. This lets `contextlib.aclosing` wrap a watch."""


def _check_watchable(handle: RunHandle) -> None:
    handle.check_open()
    if not handle.serving:
        raise RunStateError("A streaming run is watched inside its block: `async with await ... as run:`.")


class CheckpointableRunBase:
    """What `Run` and `StreamingRun` share. Once closed, a run raises `RunEndedError` for all but reading."""

    def __init__(self, handle: RunHandle) -> None:
        self._handle = handle

    @property
    def session_id(self) -> str:
        """The session that this run belongs to."""
        return self._handle.runtime.session_id

    run_id = session_id

    @property
    def is_checkpointing_enabled(self) -> bool:
        """Whether each superstep ends with a checkpoint."""
        return self._handle.log is not None

    @property
    def checkpoints(self) -> list[CheckpointInfo]:
        """The session's checkpoints over all branches, in commit order, as this run last saw them."""
        return list(self._handle.checkpoints)

    @property
    def last_checkpoint(self) -> CheckpointInfo | None:
        """The last of `checkpoints`."""
        return self._handle.checkpoints[-1] if self._handle.checkpoints else None

    @property
    def pending_requests(self) -> list[ExternalRequest]:
        """The requests that wait for an answer, oldest first."""
        return self._handle.pending_requests()

    @property
    def pending_timers(self) -> list[PendingTimer]:
        """The timers that have not fired, earliest first."""
        return self._handle.pending_timers()

    @property
    def pause_checkpoint(self) -> CheckpointInfo | None:
        """The checkpoint that holds exactly the present pause. None while the run works or nothing is pending."""
        return self._handle.pause_checkpoint()

    async def get_status(self) -> RunStatus:
        """Where the run stands."""
        return await self._handle.status()

    def explain(self) -> list[str]:
        """One sentence for each kind of message that nobody got, and for each barrier or executor left waiting."""
        return self._handle.explain()

    async def retrieve_index(self, with_parent: CheckpointInfo | None = None) -> list[CheckpointInfo]:
        """Read `checkpoints` afresh from the store, or only one's children. Raises `CheckpointingDisabledError`."""
        if with_parent is None:
            return await self._handle.read_index()
        return await self._handle.require_log().index(with_parent)

    async def restore(self, checkpoint_info: CheckpointInfo) -> None:
        """Go back to a checkpoint of this session. What followed it runs again, on a new branch.

        Cancels the open step, drops unread events and queued input, and announces pending requests again.
        Going back to the checkpoint that the run stands at, as after a failure, keeps the idempotency keys of its
        messages and timers, unless the run was cancelled.
        Raises a `CheckpointError`, and changes nothing, if the checkpoint cannot be loaded.
        """
        self._handle.check_open()
        self._handle.require_log()
        await self._handle.restore(check_info(checkpoint_info))

    restore_checkpoint = restore

    async def send_responses(
        self, responses: Iterable[ExternalResponse], at: CheckpointInfo | None = None
    ) -> int | None:
        """Record all answers or none, for one superstep. An equal repeat does nothing.

        In a durable environment, returns the sequence number after which the answers' effects begin.
        Raises `UnknownRequestError`, `InvalidResponseError`, `RequestAlreadyAnsweredError`, `RequestClosedError`,
        `RunEndedError`, or `StaleCheckpointError` if `at` is given and is not the pause being answered.
        """
        self._handle.check_open()
        return await self._handle.send((), flatten(responses), None if at is None else check_info(at))

    async def send_response(self, response: ExternalResponse, at: CheckpointInfo | None = None) -> int | None:
        """`send_responses` for one."""
        return await self.send_responses([response], at)

    async def cancel_run(self) -> None:
        """End the run, and wait until its handlers have stopped. The open step takes no effect."""
        if not self._handle.closed:
            await self._handle.cancel()

    async def aclose(self) -> None:
        """Let go of the run. A durable session carries on.

        In process this cancels the handlers that are running, but saves a superstep whose handlers have finished,
        and the input that was accepted. Raises a `CheckpointError` if that fails.
        """
        await self._handle.close()


class StreamingRun(CheckpointableRunBase):
    """A run whose events are read as they happen. Its `async with` block owns its task."""

    async def __aenter__(self) -> Self:
        serving = _Serving(self._handle)
        await serving.__aenter__()
        self._serving = serving
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        try:
            await self._serving.__aexit__()
        finally:
            await self._handle.close()

    def watch_stream(self, block_on_pending_request: bool = True) -> AsyncIterator[WorkflowEvent]:
        """Iterate over events until the run has worked off its input, halts or ends.

        At a pause it waits for answers and timers, unless told not to block. Leaving it early loses no event.
        Raises `RunStateError` outside the run's block.
        """
        _check_watchable(self._handle)
        return _Watch(self._handle, block_on_pending_request)

    async def try_send_message(self, message: object) -> bool:
        """Send the start executor more input. False if it has no handler for it, or the run has ended."""
        self._handle.check_open()
        try:
            if isinstance(message, ExternalResponse):
                await self.send_response(message)
            elif await self._handle.runtime.accepts_input(message):
                await self._handle.send([message], (), None)
            else:
                return False
        except RunEndedError:
            return False
        return True

    async def run_to_completion(
        self,
        event_callback: Callable[[WorkflowEvent], Awaitable[ExternalResponse | None] | ExternalResponse | None]
        | None = None,
    ) -> None:
        """Watch to the end, sending each response that the callback, plain or async, returns."""
        async for event in self.watch_stream():
            result = event_callback(event) if event_callback else None
            response = await result if inspect.isawaitable(result) else result
            if response is not None:
                await self.send_response(response)


class Run(CheckpointableRunBase):
    """A run that works until it pauses or finishes, and keeps its events."""

    def __init__(self, handle: RunHandle) -> None:
        super().__init__(handle)
        self._events: list[WorkflowEvent] = []
        self._bookmark = 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._handle.close()

    @property
    def outgoing_events(self) -> list[WorkflowEvent]:
        """Every event so far."""
        return list(self._events)

    @property
    def new_event_count(self) -> int:
        """How many events `new_events` would give."""
        return len(self._events) - self._bookmark

    @property
    def new_events(self) -> list[WorkflowEvent]:
        """The events since this property was last read."""
        start, self._bookmark = self._bookmark, len(self._events)
        return self._events[start:]

    async def resume(
        self,
        *items: object,
        responses: Iterable[ExternalResponse] = (),
        messages: Iterable[object] = (),
        at: CheckpointInfo | None = None,
    ) -> bool:
        """Send responses or messages, and work until the next pause. Returns whether there were events.

        An item may be a list of them, unless the workflow accepts that list as one message.
        Raises `InputTypeError`, or what `send_responses` raises, and then sends nothing.
        """
        self._handle.check_open()
        given = [each for item in items for each in await self._spread(item)]
        answers = flatten(responses) + [each for each in given if isinstance(each, ExternalResponse)]
        inputs = [*flatten(messages), *(each for each in given if not isinstance(each, ExternalResponse))]
        for message in inputs:
            if not await self._handle.runtime.accepts_input(message):
                raise await self._handle.runtime.wrong_input(message)
        async with _Serving(self._handle):
            if answers or inputs or at:
                await self._handle.send(inputs, answers, None if at is None else check_info(at))
            before = len(self._events)
            async for event in _Watch(self._handle, block=False):
                self._events.append(event)
            # The caller's cancellation may have reached only the handlers, and so have ended the watch.
            await anyio.lowlevel.checkpoint_if_cancelled()
        return len(self._events) > before

    async def evaluate(
        self,
        evaluator: _Evaluator[Results],
        *,
        include_overall: bool = True,
        include_per_agent: bool = True,
        expected_output: str | None = None,
    ) -> Results:
        """Score this run's last reply, and each agent's turns. See `agent_workflows.evaluation`.

        Raises `EvaluationError` if the run has failed, or its events hold no reply.
        """
        return await evaluator.evaluate_run(
            self, include_overall=include_overall, include_per_agent=include_per_agent, expected_output=expected_output
        )

    async def _spread(self, item: Any) -> Sequence[object]:
        if not isinstance(item, list | tuple | Iterator):
            return [item]
        may_be_message = not isinstance(item, Iterator) and item and not isinstance(item[0], ExternalResponse)
        return [item] if may_be_message and await self._handle.runtime.accepts_input(item) else list(item)
