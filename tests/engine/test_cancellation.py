import asyncio
import gc
import threading

import anyio
import pytest

from agent_workflows import (
    ExecutorCompletedEvent,
    ExecutorOptions,
    InProcessExecution,
    RetryPolicy,
    RunStatus,
    SuperStepCompletedEvent,
    WorkflowErrorEvent,
    bind_as_executor,
)
from tests.engine.parts import asking, failure, fork, line, mapping, node, of_type, outputs, watch


class Stuck:
    """A graph whose second step blocks in two executors, one of them two sub-workflows deep, until `open` is set."""

    def __init__(self):
        self.open = False
        self.inside = 0
        self.blocked = anyio.Event()

    async def block(self, message, context):
        await context.queue_state_update("tries", await context.read_state("tries", default=0) + 1)
        if self.open:
            return await context.read_state("tries")
        self.inside += 1
        if self.inside == 2:
            self.blocked.set()
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.lowlevel.checkpoint()
            self.inside -= 1

    def build(self):
        retry = ExecutorOptions(retry=RetryPolicy(retry_on=BaseException))
        inner = line(node("deep", self.block, retry)).build().bind_as_executor("inner")
        return fork(node("near", self.block), line(inner).build().bind_as_executor("outer")).build()

    async def reach(self, run):
        """Watch until both executors block."""
        async with anyio.create_task_group() as group:
            group.start_soon(watch, run)
            await self.blocked.wait()
            group.cancel_scope.cancel()


@pytest.fixture(params=["off_thread", "lockstep"])
def in_process(request):
    return getattr(InProcessExecution, request.param)


def task_ids():
    return {task.id for task in anyio.get_running_tasks()}


async def test_cancelling_stops_every_executor_at_every_depth_and_reports_no_success(deploy):
    stuck = Stuck()
    async with deploy(stuck.build) as environment, await environment.run_streaming(stuck.build(), 1) as run:
        await stuck.reach(run)
        await run.cancel_run()
        assert stuck.inside == 0
        assert (await run.get_status(), await run.try_send_message(1)) == (RunStatus.ENDED, False)
        events = await watch(run)
        assert (outputs(events), of_type(events, WorkflowErrorEvent), len(run.checkpoints)) == ([], [], 1)


async def test_cancelling_ends_a_watch_that_waits_at_a_pause(deploy):
    async with deploy(asking) as environment, await environment.run_streaming(asking(), "q") as run:
        await watch(run)
        async with anyio.create_task_group() as group:
            group.start_soon(run.run_to_completion)
            await anyio.wait_all_tasks_blocked()
            await run.cancel_run()
        assert (run.pending_requests, run.pause_checkpoint) == ([], None)


async def test_a_restore_cancels_the_open_step_and_keeps_nothing_of_it(deploy):
    stuck = Stuck()
    async with deploy(stuck.build) as environment, await environment.run_streaming(stuck.build(), 1) as run:
        await stuck.reach(run)
        stuck.open = True
        await run.restore((await run.retrieve_index())[0])
        events = await watch(run)
        assert (stuck.inside, outputs(events)) == (0, [1, 1])
        assert [event.step_number for event in of_type(events, SuperStepCompletedEvent)] == [1]


async def test_a_thread_that_outlasts_the_cancellation_reports_no_success():
    started, release = anyio.Event(), threading.Event()

    def work(message):
        anyio.from_thread.run_sync(started.set)
        release.wait()
        return "success"

    async with await InProcessExecution.run_streaming(line(bind_as_executor(work, "work")).build(), 1) as run:
        await started.wait()
        async with anyio.create_task_group() as group:
            group.start_soon(run.cancel_run)
            await anyio.wait_all_tasks_blocked()
            release.set()
        events = await watch(run)
    assert (outputs(events), of_type(events, ExecutorCompletedEvent | SuperStepCompletedEvent)) == ([], [])


async def test_a_handler_may_cancel_its_own_run():
    async def cancel(message, context):
        await run.cancel_run()
        return message

    async with await InProcessExecution.run_streaming(line(node("cancel", cancel)).build(), 1) as run:
        assert (outputs(await watch(run)), await run.get_status()) == ([], RunStatus.ENDED)


async def test_no_task_or_warning_outlives_a_block_that_is_left_early(in_process):
    stuck, before = Stuck(), task_ids()
    async with await in_process.run_streaming(stuck.build(), 1) as run:
        await stuck.reach(run)
    assert (stuck.inside, task_ids(), await run.get_status()) == (0, before, RunStatus.ENDED)
    del run
    gc.collect()


async def run_plainly(environment, workflow):
    return (await environment.run(workflow, 1)).outgoing_events


async def run_streaming(environment, workflow):
    async with await environment.run_streaming(workflow, 1) as run:
        return await watch(run)


async def by_cancel_scope(stuck, call):
    async with anyio.create_task_group() as group:
        group.start_soon(call)
        await stuck.blocked.wait()
        group.cancel_scope.cancel()


async def by_task_cancel(stuck, call, times=1):
    task = asyncio.ensure_future(call())
    await stuck.blocked.wait()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_repeated_task_cancel(stuck, call):
    await by_task_cancel(stuck, call, times=10)


async def by_asyncio_timeout(stuck, call):
    timeout = asyncio.timeout(None)

    async def expire():
        await stuck.blocked.wait()
        timeout.reschedule(0)

    expiring = asyncio.ensure_future(expire())
    with pytest.raises(TimeoutError):
        async with timeout:
            await call()
    await expiring


@pytest.mark.parametrize("start", [run_plainly, run_streaming])
@pytest.mark.parametrize(
    ("anyio_backend", "cancel"),
    [
        ("trio", by_cancel_scope),
        ("asyncio", by_cancel_scope),
        ("asyncio", by_task_cancel),
        ("asyncio", by_repeated_task_cancel),
        ("asyncio", by_asyncio_timeout),
    ],
)
async def test_cancelling_the_caller_stops_the_run_and_frees_the_workflow(anyio_backend, in_process, start, cancel):
    stuck, before = Stuck(), task_ids()
    workflow = stuck.build()
    await cancel(stuck, lambda: start(in_process, workflow))
    assert (stuck.inside, task_ids()) == (0, before)
    stuck.open = True
    assert outputs(await start(in_process, workflow)) == [1, 1]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("siblings", [0, 1])
async def test_a_cancellation_that_nobody_asked_for_is_the_handlers_failure(anyio_backend, siblings):
    async def await_cancelled(message, context):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    workflow = fork(node("await", await_cancelled), *[mapping("sibling")][:siblings]).build()
    assert failure(await run_plainly(InProcessExecution, workflow)).startswith("CancelledError")
