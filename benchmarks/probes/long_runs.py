"""What a long, busy run costs its process: memory, and the delay of other tasks."""

import resource
import statistics
import sys
from pathlib import Path
from time import perf_counter

import anyio

from agent_workflows import InProcessExecution, RunStatus, StreamingRun, SuperStepCompletedEvent
from benchmarks.case import Case, check
from benchmarks.engines.ours import build_loop, run_to_output

RSS_SAMPLES = 20
NAP = 0.001


def resident_bytes() -> int:
    """The resident set now or, where there is no /proc, at its peak."""
    if (statm := Path("/proc/self/statm")).exists():
        return int(statm.read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


async def million(case: Case) -> None:
    """The growth of the resident set after the first twentieth of a run that is read."""
    workflow, every = build_loop(case), max(1, case.size // RSS_SAMPLES)
    steps, samples = 0, []
    with case.timed():
        async with await InProcessExecution.run_streaming(workflow, 0) as run:
            async for event in run.watch_stream():
                if isinstance(event, SuperStepCompletedEvent):
                    steps += 1
                    if steps % every == 0:
                        samples.append(resident_bytes())
    check("Supersteps and handler calls", (steps, case.calls), (case.size, case.size))
    case.figures.update(first_bytes=samples[0], last_bytes=samples[-1], growth_bytes=max(samples) - samples[0])


async def stall(case: Case) -> None:
    """The memory that a run takes before it waits for a reader that does not come. It is then read to its end."""
    workflow, before = build_loop(case), resident_bytes()
    async with await InProcessExecution.run_streaming(workflow, 0) as run:
        await anyio.wait_all_tasks_blocked()
        stalled_at, growth = case.calls, resident_bytes() - before
        steps = unread = 0
        async for event in run.watch_stream():
            unread += steps < stalled_at
            steps += isinstance(event, SuperStepCompletedEvent)
    check("Supersteps and handler calls", (steps, case.calls), (case.size, case.size))
    case.figures.update(growth_bytes=growth, unread_events=unread, steps_left=case.size - stalled_at)


async def neighbour(case: Case) -> None:
    """How late a task that sleeps for a millisecond wakes beside a busy run."""
    workflow, busy = build_loop(case), True
    delays: list[float] = []

    async def sleep_and_wake() -> None:
        while busy or not delays:
            due = perf_counter() + NAP
            await anyio.sleep(NAP)
            delays.append(perf_counter() - due)

    with case.timed():
        async with anyio.create_task_group() as group:
            group.start_soon(sleep_and_wake)
            output = await run_to_output(InProcessExecution.default, workflow)
            busy = False
    check("Output", output, case.size)
    case.figures.update(typical_s=statistics.median(delays), longest_s=max(delays))


async def cancel(case: Case) -> None:
    """From when a timer is due to cancel an endless run until `cancel_run` returns, `size` times."""
    case.limit, delays = sys.maxsize, []

    async def read(run: StreamingRun) -> None:
        async for _ in run.watch_stream():
            pass

    for trial in range(case.size):
        case.calls = 0
        async with await InProcessExecution.run_streaming(build_loop(case), 0) as run:
            async with anyio.create_task_group() as group:
                group.start_soon(read, run)
                while not case.calls:
                    await anyio.sleep(NAP)
                wait = NAP * (5 + trial / case.size)  # Varied, so that it falls anywhere in the run's time slice.
                due = perf_counter() + wait
                await anyio.sleep(wait)
                await run.cancel_run()
                delays.append(perf_counter() - due)
                calls = case.calls
            check("Status and calls after cancelling", (await run.get_status(), case.calls), (RunStatus.ENDED, calls))
    case.figures.update(typical_s=statistics.median(delays), longest_s=max(delays))
