"""Durable environments with very many sessions that do nothing. The bulk are copies of one real session's rows."""

import sqlite3
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sized
from contextlib import AsyncExitStack, closing, contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

import anyio

from agent_workflows import (
    Executor,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
    message_handler,
    open_environment,
)
from agent_workflows.durable import DurableExecutionEnvironment, SessionStatus
from agent_workflows.testing import ManualClock
from benchmarks.case import Case, check
from benchmarks.databases import database_url, environment_on
from benchmarks.probes.long_runs import resident_bytes
from benchmarks.service.load import AT_ONCE, percentiles

DAY = timedelta(days=1)
PAGE = 50
# A backend that has nothing to do reports its transactions within ten seconds.
STATISTICS_SECONDS = 11


def opened(case: Case, database: str, build: Callable[[], Workflow], **options: Any) -> DurableExecutionEnvironment:
    environment = open_environment(environment_on(case, database), [build], **options)
    assert isinstance(environment, DurableExecutionEnvironment)
    return environment


@contextmanager
def connected(database: str) -> Iterator[Any]:
    if database.startswith("sqlite:"):
        with closing(sqlite3.connect(unquote(database.removeprefix("sqlite:///")), isolation_level=None)) as connection:
            yield connection
    else:
        import psycopg

        with psycopg.connect(database, autocommit=True) as connection:
            yield connection


def copy_the_session(database: str, count: int) -> None:
    """The copies are older than it, and have no checkpoints or events, which no search reads."""
    is_sqlite = database.startswith("sqlite:")
    key = "CAST(printf('%016d', n) AS BLOB)" if is_sqlite else "convert_to(lpad(n::text, 16, '0'), 'UTF8')"
    changed = dict.fromkeys(["key", "id", "session"], key) | {
        name: f"{name} - n" for name in ("created", "since", "asked_at", "wakes_at")
    }
    numbers = f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with connected(database) as connection:
        for table in (f"agent_workflows_{name}" for name in ("sessions", "requests", "labels", "timers")):
            names = [column[0] for column in connection.execute(f"SELECT * FROM {table} LIMIT 0").description]
            cells = ", ".join(changed.get(name, name) for name in names)
            connection.execute(f"{numbers} INSERT INTO {table} SELECT {cells} FROM numbers, {table}")
        if not is_sqlite:
            connection.execute("ANALYZE")


async def run_all(environment: DurableExecutionEnvironment, build: Callable[[], Workflow], inputs: list[Any]) -> None:
    remaining = iter(inputs)

    async def run_some() -> None:
        for each in remaining:
            async with await environment.run(workflow, each):
                pass

    workflow = build()
    async with anyio.create_task_group() as group:
        for _ in range(AT_ONCE):
            group.start_soon(run_some)


class Sleeper(Executor):
    """Sleeps for as long as it is told, and notes by its session's id how late it woke."""

    def __init__(self, woken: list[tuple[str, float]]) -> None:
        super().__init__("sleeper")
        self._note = woken.append

    @message_handler
    async def sleep(self, duration: timedelta, context: WorkflowContext) -> None:
        due = context.now() + duration
        await context.set_timer("alarm", due.timestamp(), due)

    @message_handler
    async def wake(self, due: float, context: WorkflowContext) -> None:
        self._note((context.session_id, time.time() - due))


async def sleepers(case: Case) -> None:
    """An idle worker beside `size` sleeping sessions, and then up to 200 timers that fall due over a few seconds."""
    woken: list[tuple[str, float]] = []
    count = min(case.size, 200)

    def build() -> Workflow:
        return WorkflowBuilder(Sleeper(woken)).build()

    with database_url(case) as database:
        async with opened(case, database, build) as environment:
            await run_all(environment, build, [DAY])
        copy_the_session(database, case.size - 1)
        async with opened(case, database, build) as environment:
            await anyio.sleep(count / 200)
            with case.timed():
                await anyio.sleep(count / 50)
            case.figures["resident_bytes"] = resident_bytes()
            await run_all(environment, build, [timedelta(seconds=(count + 2 * n) / 100) for n in range(count)])
            with anyio.fail_after(60):
                while len(woken) < count:
                    await anyio.sleep(0.05)
            check("Still asleep", (await environment.count_sessions())[SessionStatus.SLEEPING], case.size)
    case.figures.update(percentiles([late for _, late in woken]))


async def timers(case: Case) -> None:
    """`size` real sessions, whose timers fall due at one moment."""
    woken: list[tuple[str, float]] = []
    clock = ManualClock()

    def build() -> Workflow:
        return WorkflowBuilder(Sleeper(woken)).build()

    with database_url(case) as database:
        async with opened(case, database, build, clock=clock) as environment:
            await run_all(environment, build, [DAY] * case.size)
            with case.timed():
                await clock.advance(DAY)
            check("Finished", (await environment.count_sessions())[SessionStatus.IDLE], case.size)
    check("Sessions by how often they woke", Counter(Counter(id for id, _ in woken).values()), {1: case.size})


async def label(team: str, context: WorkflowContext) -> str | None:
    await context.set_attribute("team", team)
    return None if team == "nobody" else team


def build_claim() -> Workflow:
    start = bind_as_executor(label, "label")
    return WorkflowBuilder(start).add_edge(start, RequestPort.create(str, bool, "approval")).build()


async def pages(case: Case) -> None:
    """Most sessions wait for sales. The few that have finished, or wait for finance, are the newest."""
    page = min(PAGE, case.size // 3)
    finance, sales = {"team": "finance"}, {"team": "sales"}
    with database_url(case) as database:
        async with opened(case, database, build_claim) as environment:
            await run_all(environment, build_claim, ["sales"])
            copy_the_session(database, case.size - 2 * page - 1)
            await run_all(environment, build_claim, ["finance", "nobody"] * page)
            searches: dict[str, Callable[[], Awaitable[Sized]]] = {
                "sessions, common status": lambda: environment.list_sessions(SessionStatus.PAUSED, limit=page),
                "sessions, rare status": lambda: environment.list_sessions(SessionStatus.IDLE, limit=page),
                "sessions, common attribute": lambda: environment.list_sessions(attributes=sales, limit=page),
                "sessions, rare attribute": lambda: environment.list_sessions(attributes=finance, limit=page),
                "requests": lambda: environment.list_requests(limit=page),
                "requests, common attribute": lambda: environment.list_requests(attributes=sales, limit=page),
                "requests, rare attribute": lambda: environment.list_requests(attributes=finance, limit=page),
            }
            for name, search in searches.items():
                costs = []
                for _ in range(page // 2 + 1):
                    start = time.perf_counter()
                    check(name, len(await search()), page)
                    costs.append(time.perf_counter() - start)
                case.figures[f"page: {name}"] = statistics.median(costs)


async def watchers(case: Case) -> None:
    """The transactions that PostgreSQL counts while a worker has nothing to do and `size` runs watch their pauses."""
    seconds = min(case.size / 100, 1) * STATISTICS_SECONDS

    async def watch(run: Any) -> None:
        async for _ in run.watch_stream():
            pass

    with database_url(case) as database, connected(database) as connection:

        def count() -> int:
            sql = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
            return int(connection.execute(sql).fetchone()[0])

        async with opened(case, database, build_claim) as environment, AsyncExitStack() as stack:
            runs = [await environment.run_streaming(build_claim(), "sales") for _ in range(case.size)]
            for run in runs:
                await stack.enter_async_context(run)
            async with anyio.create_task_group() as group:
                for run in runs:
                    group.start_soon(watch, run)
                await anyio.sleep(seconds + 0.5)
                before = count()
                await anyio.sleep(2 * seconds)
                case.figures["transactions_per_s"] = (count() - before) / (2 * seconds)
                check("Watched pauses", sum(len(run.pending_requests) for run in runs), case.size)
                group.cancel_scope.cancel()
