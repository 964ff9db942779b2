"""What an in-process run keeps when its block is left before the work is done."""

import anyio
import pytest
from trio.testing import MockClock

from agent_workflows import (
    CheckpointInfo,
    CheckpointManager,
    CheckpointStore,
    CheckpointStoreError,
    ExecutorCompletedEvent,
    ExecutorInvokedEvent,
    InProcessExecution,
    RequestAlreadyAnsweredError,
    RequestInfoEvent,
    WorkflowOutputEvent,
)
from tests.engine.parts import OwnPort, asking, countdown, fork, line, mapping, outputs, own_port, watch


class SlowStore(CheckpointStore):
    """Lets every other task go as far as it can before each write."""

    def __init__(self):
        self.values = {}
        self.before_write = anyio.wait_all_tasks_blocked

    async def create_checkpoint(self, session_id, value, parent=None):
        await self.before_write()
        info = CheckpointInfo(session_id, str(len(self.values)))
        self.values[info] = (value, parent)
        return info

    async def retrieve_checkpoint(self, session_id, key):
        return self.values[key][0]

    async def retrieve_index(self, session_id, with_parent=None):
        return [info for info, (_, parent) in self.values.items() if with_parent in (None, parent)]


@pytest.fixture
def store():
    return SlowStore()


@pytest.fixture(params=["off_thread", "lockstep"])
def environment(request, store):
    return getattr(InProcessExecution, request.param).with_checkpointing(CheckpointManager.create(store))


async def watch_until(run, kind):
    async for event in run.watch_stream():
        if isinstance(event, kind):
            return event
    raise AssertionError(f"no {kind.__name__}")


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("width", [1, 2])
async def test_leaving_at_an_output_saves_its_finished_step(environment, width, cancelled):
    paid = []

    def build():
        return fork(*[mapping(f"pay{n}", lambda m: paid.append(m) or m) for n in range(width)]).build()

    with anyio.CancelScope() as scope:
        async with await environment.run_streaming(build(), 1, "s") as run:
            await watch_until(run, WorkflowOutputEvent)
            if cancelled:
                scope.cancel()
    async with await environment.attach(build(), "s") as run:
        assert (outputs(await watch(run)), paid) == ([], [1] * width)


async def test_leaving_at_the_first_request_saves_the_pause(environment):
    async with await environment.run_streaming(asking(), "q", "s") as run:
        event = await watch_until(run, RequestInfoEvent)
    async with await environment.attach(asking(), "s") as run:
        assert run.pending_requests == [event.request]


async def test_no_step_follows_the_save_that_leaving_waits_for(environment, store):
    async with await environment.run_streaming(countdown(), 9) as run:
        await watch_until(run, ExecutorCompletedEvent)
    assert len(store.values) == 1


async def broken():
    await anyio.sleep(1)
    raise OSError("disk full")


@pytest.mark.parametrize("anyio_backend", [("trio", {"clock": MockClock(autojump_threshold=0)})])
@pytest.mark.parametrize(("fault", "complaint"), [(anyio.sleep_forever, "within 30 s"), (broken, "disk full")])
async def test_leaving_raises_if_the_store_hangs_or_fails(anyio_backend, environment, store, fault, complaint):
    store.before_write = fault
    run = await environment.run_streaming(asking(), "q")
    with pytest.raises(CheckpointStoreError, match=complaint):
        async with run:
            await watch_until(run, RequestInfoEvent)


async def pause(environment, build):
    async with await environment.run(build(), "q", "s") as run:
        return run.pause_checkpoint, run.pending_requests[0]


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("build", [asking, own_port])
async def test_an_answer_given_just_before_leaving_stands(environment, build, resumed):
    checkpoint, request = await pause(environment, build)
    opening = environment.resume_streaming(build(), checkpoint) if resumed else environment.attach(build(), "s")
    async with await opening as run:
        await run.send_response(request.create_response(1))
    async with await environment.attach(build(), "s") as run:
        with pytest.raises(RequestAlreadyAnsweredError):
            await run.send_response(request.create_response(2))
        assert outputs(await watch(run)) == [1]


async def test_an_answer_stands_when_leaving_cancels_the_step_that_took_it(environment):
    keys = []

    class Slow(OwnPort):
        async def on_answer(self, answer: int, context) -> int:
            keys.append(context.idempotency_key)
            (await context.read_or_init_state("seen", list)).append(answer)
            if len(keys) == 1:
                await anyio.sleep_forever()
            return sum(await context.read_state("seen"))

    def build():
        return line(Slow("asker")).build()

    checkpoint, request = await pause(environment, build)
    async with await environment.resume_streaming(build(), checkpoint) as run:
        await run.send_response(request.create_response(1))
        await watch_until(run, ExecutorInvokedEvent)
    async with await environment.attach(build(), "s") as run:
        assert (outputs(await watch(run)), keys) == ([1], keys[:1] * 2)


async def test_cancelling_a_run_drops_its_unsaved_answers(environment):
    _, request = await pause(environment, asking)
    async with await environment.attach(asking(), "s") as run:
        await run.send_response(request.create_response(1))
        await run.cancel_run()
    async with await environment.attach(asking(), "s") as run:
        assert run.pending_requests == [request]
