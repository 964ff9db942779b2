"""The durable environments. Run as a module, this is the other process that works on the answers."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import anyio

from agent_workflows import (
    Executor,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowOutputEvent,
    open_environment,
)
from benchmarks.case import Case, check
from benchmarks.catalog import ROOT
from benchmarks.databases import environment_url
from benchmarks.engines.ours import build_loop, run_to_output


async def durable(case: Case) -> None:
    """The loop, from starting its session until its last event is read, with the worker in this process."""
    with environment_url(case) as url:
        async with open_environment(url, [lambda: build_loop(case)]) as environment:
            await case.measure(lambda: build_loop(case), lambda workflow, resume: run_to_output(environment, workflow))


class Stamp(Executor[int, tuple[int, int, float]]):
    async def handle(self, message: int, context: WorkflowContext) -> tuple[int, int, float]:
        return message, os.getpid(), time.monotonic()  # One clock for all the processes of a machine.


def build_questions() -> Workflow:
    ask, stamp = RequestPort.create(tuple[int, int, float], int, "ask"), Stamp("stamp")
    return WorkflowBuilder(ask).add_edge(ask, stamp).add_edge(stamp, ask).with_output_from(stamp).build()


async def answer(case: Case) -> None:
    """From calling `send_response` on a paused session until the next handler starts, `size` times."""
    remote, delays = "remote" in case.options, []
    with environment_url(case) as url, other_process(url) if remote else nullcontext(os.getpid()) as worker_pid:
        async with (
            open_environment(url, [build_questions], worker=not remote) as environment,
            await environment.run_streaming(build_questions(), (0, 0, 0.0)) as run,
        ):
            async for _ in run.watch_stream(block_on_pending_request=False):
                pass
            for number in range(case.size):
                await anyio.sleep(0.05 * (1 + number / case.size))  # Varied, so as not to keep time with a poll.
                response = run.pending_requests[0].create_response(number)
                sent = time.monotonic()
                await run.send_response(response)
                events = [event async for event in run.watch_stream(block_on_pending_request=False)]
                stamps = [event.data for event in events if isinstance(event, WorkflowOutputEvent)]
                check("Answer and process", [stamp[:2] for stamp in stamps], [(number, worker_pid)])
                delays.append(stamps[0][2] - sent)
    case.figures.update(typical_s=statistics.median(delays), longest_s=max(delays))


@contextmanager
def other_process(url: str) -> Iterator[int]:
    """A worker that ends when its input closes. The URL goes by that input, as it may hold a password."""
    command = [sys.executable, "-m", "benchmarks.probes.durable"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        print(url, file=process.stdin, flush=True)
        check("The other process's greeting", process.stdout.readline(), "ready\n")
        yield process.pid


async def work_until_input_closes() -> None:
    async with open_environment(input(), [build_questions]):
        print("ready", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.read)


if __name__ == "__main__":
    anyio.run(work_until_input_closes)
