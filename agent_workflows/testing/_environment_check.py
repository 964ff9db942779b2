"""The promises of `ExecutionEnvironment`, as checks that any environment can be put through."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeAlias

import anyio

from agent_workflows import (
    CheckpointInfo,
    CheckpointNotFoundError,
    ExecutionEnvironment,
    ExternalResponse,
    InputTypeError,
    InvalidResponseError,
    MaxSuperstepsError,
    RemoteError,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RequestClosedEvent,
    RequestInfoEvent,
    RunStatus,
    StaleCheckpointError,
    StreamingRun,
    SuperStepCompletedEvent,
    UnknownRequestError,
    Workflow,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)
from agent_workflows.testing._check_graphs import (
    CheckedEvent,
    Graphs,
    branching,
    countdown,
    dividing,
    endless,
    hurrying,
    joining,
    sleeping,
)

_Factory: TypeAlias = Callable[[list[Callable[[], Workflow]]], AbstractAsyncContextManager[ExecutionEnvironment]]
_Check: TypeAlias = Callable[[ExecutionEnvironment, Graphs], Awaitable[None]]

_PATIENCE = 120
_promises: list[tuple[str, _Check]] = []


async def check_environment(factory: _Factory) -> None:
    """Raise `AssertionError`, naming the promise, if the environment breaks one that `ExecutionEnvironment` makes.

    `factory` is called once, with a list of workflow factories, and returns an environment that has checkpoints and
    runs handlers in this process: `lambda workflows: open_environment(url, workflows)`. The check enters and leaves it.
    Its sessions have new ids, and stay in the store. It must be on the real clock.
    Crashes and other processes are not checked.
    """
    graphs, failure = Graphs(), None
    async with factory(graphs.factories()) as environment:
        for promise, check in _promises:
            try:
                with anyio.fail_after(_PATIENCE):
                    await check(environment, graphs)
            except Exception as error:
                detail = str(error) if isinstance(error, AssertionError) else f"It raised {error!r}."
                failure = AssertionError(f"{type(environment).__name__} breaks the promise that {promise}. {detail}")
                failure.__cause__ = error
                break
    if failure is not None:
        raise failure


def _promise(text: str) -> Callable[[_Check], None]:
    return lambda check: _promises.append((text, check))


def _expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r}, found {found!r}.")


@contextlib.contextmanager
def _refused(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{what}: expected {kind.__name__}, but nothing was raised.")


def _data(events: Iterable[WorkflowEvent], kind: type[WorkflowEvent] = WorkflowOutputEvent) -> list[Any]:
    return [event.data for event in events if isinstance(event, kind)]


def _errors(events: Iterable[WorkflowEvent]) -> list[str]:
    errors = _data(events, WorkflowErrorEvent)
    return [error.type_name if isinstance(error, RemoteError) else type(error).__name__ for error in errors]


async def _watch(run: StreamingRun) -> list[WorkflowEvent]:
    return [event async for event in run.watch_stream(block_on_pending_request=False)]


async def _paused(environment: ExecutionEnvironment, session_id: str | None = None) -> CheckpointInfo:
    async with await environment.run(joining(), 1, session_id) as run:
        if run.pause_checkpoint is None:
            raise AssertionError("A run that waits for an answer has no pause_checkpoint.")
        return run.pause_checkpoint


@_promise("each superstep has a number and a checkpoint, and state and saved fields carry on")
async def _loop(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run(countdown(), 2) as run:
        steps = [event for event in run.outgoing_events if isinstance(event, SuperStepCompletedEvent)]
        _expect(_data(run.outgoing_events), ["[2, 1, 0] in 3 turns"], "Outputs")
        _expect([step.step_number for step in steps], [0, 1, 2], "Step numbers")
        _expect(run.checkpoints, [step.completion_info.checkpoint for step in steps], "Checkpoints")
        _expect(await run.retrieve_index(), run.checkpoints, "The index")
        _expect(await run.get_status(), RunStatus.IDLE, "Status")


@_promise("a switch takes one branch, and an idle run takes more input")
async def _switch(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.open_streaming(branching()) as run:
        for number, branch in ((4, "even"), (7, "odd")):
            _expect(await run.try_send_message(number), True, "try_send_message")
            shown = [event.executor_id for event in await _watch(run) if isinstance(event, WorkflowOutputEvent)]
            _expect(shown, [branch], f"Branches taken by {number}")


@_promise("input of the wrong type is refused")
async def _wrong_input(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    with _refused(InputTypeError, "A str for an int"):
        await environment.run(countdown(), "two")


@_promise("attaching answers a child's pause, and the half-full barrier is still there")
async def _attach(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    pause = await _paused(environment)
    async with await environment.attach(joining(), pause.session_id) as run:
        (request,) = _data(await _watch(run), RequestInfoEvent)
        _expect((run.pending_requests, run.pause_checkpoint), ([request], pause), "The pause")
        await run.send_response(request.create_response(5), at=pause)
        _expect(_data(await _watch(run)), [[1, 10]], "Outputs")
    async with await environment.attach(joining(), pause.session_id) as run:
        _expect(_data(await _watch(run), SuperStepCompletedEvent), [], "Steps after attaching to a finished session")


@_promise("a request is answered once, and a bad answer changes nothing")
async def _answers(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(joining(), 1) as run:
        await _watch(run)
        (request,) = run.pending_requests
        good = request.create_response(5)
        with _refused(UnknownRequestError, "A good answer beside an unknown id"):
            await run.send_responses([good, ExternalResponse(request.port_info, "unknown", 5)])
        with _refused(InvalidResponseError, "An answer of the wrong type"):
            await run.send_response(ExternalResponse(request.port_info, request.request_id, "five"))
        with _refused(StaleCheckpointError, "An answer at an earlier checkpoint"):
            await run.send_response(good, at=run.checkpoints[0])
        _expect(run.pending_requests, [request], "Pending requests")
        for expected in ([[1, 10]], []):
            await run.send_response(good)
            with _refused(RequestAlreadyAnsweredError, "A different answer"):
                await run.send_response(request.create_response(6))
            _expect(_data(await _watch(run)), expected, "Outputs")


@_promise("going back runs what followed again, on a new branch")
async def _time_travel(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(countdown(), 2) as run:
        outputs, first = _data(await _watch(run)), run.checkpoints[0]
        await run.restore(first)
        _expect(_data(await _watch(run)), outputs, "Outputs after a restore")
    async with await environment.resume(countdown(), first) as again:
        _expect(_data(again.outgoing_events), outputs, "Outputs after a resume")
        _expect(len(again.checkpoints), 7, "Checkpoints over all branches")
        _expect(len(await again.retrieve_index(first)), 3, "Children of the first checkpoint")


@_promise("a failed step takes no effect, and a restore revives the run with the same idempotency key")
async def _failure(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(graphs.plain(), "fail once") as run:
        _expect(_errors(await _watch(run)), ["ValueError"], "Errors")
        _expect((await run.get_status(), await run.try_send_message("more")), (RunStatus.ENDED, False), "The run")
        await run.restore(run.checkpoints[0])
        _expect(_data(await _watch(run)), [1], "Writes that took effect")
        _expect(len(set(graphs.keys[run.session_id])), 1, "Different keys for a step that ran again")
        await run.restore(run.checkpoints[0])
        await _watch(run)
        _expect(len(set(graphs.keys[run.session_id])), 2, "Different keys on two branches")


@_promise("a retry after an error or a timeout keeps the idempotency key, and nothing of the failed attempt")
async def _retry(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    for input in ("fail once", "wait once"):
        async with await environment.run(graphs.guarded(), input) as run:
            keys = graphs.keys[run.session_id]
            _expect((_data(run.outgoing_events), len(keys), len(set(keys))), ([1], 2, 1), "Writes, attempts and keys")


@_promise("events are live, and cancelling ends the run")
async def _cancel(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(graphs.plain(), "wait once") as run:
        events = []
        async for event in run.watch_stream():
            events.append(event)
            if isinstance(event, CheckedEvent):
                await run.cancel_run()
        _expect((_data(events), await run.get_status(), len(run.checkpoints)), ([], RunStatus.ENDED, 1), "The run")


@_promise("a halt ends one watch, and the next goes on")
async def _halt(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(graphs.plain(), "halt") as run:
        _expect([_data(await _watch(run)), _data(await _watch(run))], [[], [1]], "Outputs of two watches")


@_promise("work that is left at the superstep limit is an error")
async def _limit(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    for input, errors in ((2, []), (3, [MaxSuperstepsError.__name__])):
        async with await environment.run(endless(), input) as run:
            _expect(_errors(run.outgoing_events), errors, f"Errors after {input + 1} steps of at most 3")


@_promise("a sleeping session keeps its timers, and they fire in order")
async def _timers(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run(sleeping(), 86_400) as run:
        _expect(await run.get_status(), RunStatus.SLEEPING, "Status")
    async with await environment.attach(sleeping(), run.session_id) as again:
        _expect([timer.key for timer in again.pending_timers], ["first", "second"], "Timers after attaching")
        await again.try_send_message(0.05)
        _expect(_data([event async for event in again.watch_stream()]), ["first", "second"], "Outputs")
        _expect((await again.get_status(), again.pending_timers), (RunStatus.IDLE, []), "The run")


@_promise("a request times out once, and then takes no answer")
async def _deadline(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    async with await environment.run_streaming(hurrying(), 1) as run:
        events = [event async for event in run.watch_stream()]
        (request,) = _data(events, RequestInfoEvent)
        _expect(_data(events, RequestClosedEvent), [request], "Closed requests")
        _expect(_data(events), ["RequestTimedOut"], "Outputs")
        with _refused(RequestClosedError, "A late answer"):
            await run.send_response(request.create_response(5))


@_promise("a map keeps its items' order, and a failure edge takes its failure")
async def _map(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    for items, results in (([1, 2, 3], [12, 6, 4]), ([1, 0, 3], [12, "ZeroDivisionError", 4])):
        async with await environment.run(dividing(), items) as run:
            _expect((_data(run.outgoing_events), _errors(run.outgoing_events)), ([results], []), "Outputs and errors")


@_promise("an owner finds nobody else's sessions")
async def _owners(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    first, second = environment.for_owner("owner-a"), environment.for_owner("owner-b")
    pause = await _paused(first, uuid.uuid4().hex)
    for other in (second, environment):
        with _refused(CheckpointNotFoundError, "Attaching to another's session"):
            await other.attach(joining(), pause.session_id)
        with _refused(CheckpointNotFoundError, "Resuming another's checkpoint"):
            await other.resume(joining(), pause)
    await _paused(second, pause.session_id)
    async with await first.attach(joining(), pause.session_id) as run:
        _expect(run.pause_checkpoint, pause, "The pause, after another owner used the same session id")


@_promise("pruning keeps the pause")
async def _prune(environment: ExecutionEnvironment, graphs: Graphs) -> None:
    pause, manager = await _paused(environment), environment.checkpoint_manager
    if manager is None:
        raise AssertionError("The environment has no checkpoint manager.")
    await manager.prune(pause.session_id, keep_last=1)
    _expect(await manager.get_latest_checkpoint(pause.session_id), pause, "The latest checkpoint")
    async with await environment.attach(joining(), pause.session_id) as run:
        await run.send_response(run.pending_requests[0].create_response(5))
        _expect(_data(await _watch(run)), [[1, 10]], "Outputs")
