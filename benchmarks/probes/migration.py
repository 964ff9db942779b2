"""What it costs to check a deploy against the paused sessions."""

import sys
import time
from urllib.parse import quote

import anyio

from agent_workflows import RequestPort, Workflow, WorkflowBuilder, WorkflowContext, bind_as_executor, open_environment
from agent_workflows.durable import SessionStatus
from benchmarks.case import Case, check
from benchmarks.catalog import ROOT

AT_ONCE = 100
# A child's peak starts from its parent's size, so this small process stands between the two.
WATCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(*resource.getrusage(resource.RUSAGE_CHILDREN)[:3])
"""


async def note(amount: int, context: WorkflowContext) -> int:
    await context.queue_state_update("amount", amount)
    return amount


def builder(intake_id: str, port_id: str) -> WorkflowBuilder:
    intake = bind_as_executor(note, intake_id)
    return WorkflowBuilder(intake).with_name("claim").add_edge(intake, RequestPort.create(int, bool, port_id))


def first() -> Workflow:
    return builder("intake", "manager").build()


def second() -> Workflow:
    renamed = {"intake": "desk", "manager": "approver"}
    return builder("desk", "approver").with_version(2).with_migration(1, renamed=renamed).build()


async def pause_sessions(url: str, count: int) -> None:
    workflow = first()
    async with open_environment(url, [first]) as environment:

        async def submit(numbers: range) -> None:
            for number in numbers:
                await environment.submit(workflow, f"claim-{number}", messages=[number])

        async with anyio.create_task_group() as group:
            for start in range(AT_ONCE):
                group.start_soon(submit, range(start, count, AT_ONCE))
        while await environment.list_sessions(SessionStatus.RUNNING, limit=1):
            await anyio.sleep(0.05)


async def dry_run(case: Case) -> None:
    """The whole of `agent-workflows migrate --dry-run` over `size` paused sessions in SQLite, with its peak memory."""
    url = f"sqlite:///{quote(str(case.directory / 'runs.db'))}"
    await pause_sessions(url, case.size)
    command = [
        sys.executable,
        "-m",
        "agent_workflows",
        "migrate",
        f"{__name__}:second",
        "--dry-run",
        "--environment",
        url,
    ]
    start = time.perf_counter()
    result = await anyio.run_process([sys.executable, "-c", WATCHER, *command], cwd=ROOT)
    summary, usage = result.stdout.decode().splitlines()
    check("The summary", summary.replace(",", "").split()[:3], ["Would", "migrate", str(case.size)])
    user, system, peak = map(float, usage.split())
    peak_bytes = peak * (1 if sys.platform == "darwin" else 1024)
    case.figures.update(wall_s=time.perf_counter() - start, cpu_s=user + system, peak_bytes=peak_bytes)
