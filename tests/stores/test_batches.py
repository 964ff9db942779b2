"""Calls that wait together share a commit, and none is the worse for it."""

import asyncio
import random
import threading
import time
from contextlib import suppress

import anyio
import psycopg
import pytest

from agent_workflows import CheckpointStoreError, RunStateError
from agent_workflows._sql.postgres import PostgresDatabase
from agent_workflows._sql.schema import Schema
from agent_workflows._sql.sqlite import SqliteDatabase
from tests.stores.test_postgres import unreliable

TABLE = ["CREATE TABLE notes (number INTEGER PRIMARY KEY, total INTEGER)"]
NOTES = Schema("notes", 1, sqlite=TABLE, postgres=TABLE)


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def connect(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteDatabase(tmp_path / "runs.db", NOTES)
    url = request.getfixturevalue(f"{request.param}_url")
    return lambda: PostgresDatabase(url, NOTES)


def add(number):
    def insert(connection):
        connection.lock(b"%d" % number)
        connection.execute("INSERT INTO notes VALUES (?, 0)", (number,))
        return number

    return insert


def numbers(connection):
    return [number for (number,) in connection.execute("SELECT number FROM notes ORDER BY number")]


async def together(database, functions, **options):
    """Queues the writes behind two that wait, so that they are one batch. Gives each one's result or error."""
    outcomes, release = [None] * len(functions), threading.Event()

    async def write(index):
        try:
            outcomes[index] = await database.write(functions[index], **options)
        except Exception as error:
            outcomes[index] = error

    async with anyio.create_task_group() as tasks:
        for _ in range(database._writes._threads):
            tasks.start_soon(database.write, lambda connection: release.wait())
            await anyio.wait_all_tasks_blocked()
        for index in range(len(functions)):
            tasks.start_soon(write, index)
            await anyio.wait_all_tasks_blocked()
        release.set()
    return outcomes


async def test_a_refusal_undoes_only_its_own_changes_and_nothing_runs_twice(connect):
    refused = []

    def refuse(connection):
        add(9)(connection)
        refused.append(numbers(connection))
        raise RunStateError("refused")

    async with connect() as database:
        outcomes = await together(database, [add(1), refuse, add(2), refuse, lambda connection: 1 / 0, add(3)])
        assert [type(each) for each in outcomes] == [int, RunStateError, int, RunStateError, ZeroDivisionError, int]
        assert refused == [[1, 9], [1, 2, 9]]
        assert await database.read(numbers) == [1, 2, 3]


async def test_a_statement_that_fails_fails_only_its_own_call(connect):
    def clash(connection):
        connection.executemany("INSERT INTO notes VALUES (?, 0)", [(8,)])
        connection.execute("INSERT INTO notes VALUES (8, 0)")

    async with connect() as database:
        first, failure, last = await together(database, [add(1), clash, add(2)])
        assert (first, type(failure), last) == (1, CheckpointStoreError, 2)
        assert await database.read(numbers) == [1, 2]


async def test_waiting_writes_become_visible_together_and_before_any_returns(connect):
    def look_from_outside(connection):
        return anyio.from_thread.run(database.read, numbers)

    async with connect() as database:
        assert await together(database, [add(1), add(2), look_from_outside]) == [1, 2, []]
        assert await database.read(numbers) == [1, 2]


async def test_processes_that_take_the_same_locks_in_any_order_lose_no_update(connect):
    source = random.Random(0)

    def increment(number):
        def work(connection):
            connection.lock(b"%d" % number)
            [(total,)] = connection.execute("SELECT total FROM notes WHERE number = ?", (number,))
            connection.execute("UPDATE notes SET total = ? WHERE number = ?", (total + 1, number))

        return work

    async with connect() as one, connect() as other:
        await one.write(lambda connection: [add(number)(connection) for number in range(5)])
        async with anyio.create_task_group() as tasks:
            for _ in range(200):
                tasks.start_soon(source.choice([one, other]).write, increment(source.randrange(5)))
        assert await one.read(lambda connection: connection.execute("SELECT sum(total) FROM notes")) == [(200,)]


async def test_a_cancelled_write_has_either_happened_or_never_will(connect):
    source, scopes, ran = random.Random(1), [anyio.CancelScope() for _ in range(100)], set()

    async def write(number):
        with scopes[number]:
            await database.write(lambda connection: ran.add(add(number)(connection)))
        ran_by_then[number] = number in ran
        scopes[source.randrange(100)].cancel()

    ran_by_then = {}
    async with connect() as database:
        async with anyio.create_task_group() as tasks:
            for number in range(100):
                tasks.start_soon(write, number)
            for scope in scopes[::3]:
                await anyio.lowlevel.checkpoint()
                scope.cancel()
        stored = await database.read(numbers)
    assert stored == sorted(number for number, has_run in ran_by_then.items() if has_run)
    assert {number for number in range(100) if not scopes[number].cancelled_caught} <= set(stored) != set(range(100))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelling_the_task_that_carries_a_batch_twice_harms_no_other_call(tmp_path, anyio_backend):
    started, proceed = anyio.Event(), threading.Event()

    def wait(connection):
        anyio.from_thread.run_sync(started.set)
        proceed.wait()

    async with SqliteDatabase(tmp_path / "runs.db", NOTES) as database:
        first, carrier, other = (asyncio.create_task(database.write(each)) for each in (add(1), wait, add(2)))
        await started.wait()
        for _ in range(2):
            carrier.cancel()
            await anyio.wait_all_tasks_blocked()
        proceed.set()
        with suppress(asyncio.CancelledError):
            await carrier
        assert (await first, await other, await database.read(numbers)) == (1, 2, [1, 2])


async def test_the_time_is_the_present(connect):
    async with connect() as database:
        before = time.time_ns() // 1000
        times = await database.write(lambda connection: [connection.now(), connection.lock(b""), connection.now()])
    assert before <= times[0] <= times[2] <= time.time_ns() // 1000


@pytest.mark.parametrize("held", ["lock", "row"])
async def test_writes_that_wait_for_a_lock_hold_up_no_others_and_read_the_time_after_it(postgres_url, held):
    holding, release, waited_until = anyio.Event(), threading.Event(), []

    def take(connection):
        if held == "row":
            connection.execute("UPDATE notes SET total = 1 WHERE number = 0")
        connection.lock(b"busy" if held == "lock" else b"%d" % random.getrandbits(60))

    def hold(connection):
        take(connection)
        numbers(connection)
        anyio.from_thread.run_sync(holding.set)
        release.wait()

    async def wait():
        waited_until.append(await database.write(lambda connection: (take(connection), connection.now())[1]))

    async with PostgresDatabase(postgres_url, NOTES) as database, PostgresDatabase(postgres_url, NOTES) as holder:
        await database.write(add(0))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(holder.write, hold)
            await holding.wait()
            for _ in range(10):
                tasks.start_soon(wait)
                await anyio.wait_all_tasks_blocked()
            try:
                with anyio.fail_after(10):
                    assert await database.write(add(1)) == 1
            finally:
                released_at = time.time_ns() // 1000
                release.set()
    assert min(waited_until) >= released_at


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_shared_commit_whose_reply_is_lost_repeats_only_what_may_be_repeated(postgres_url, idempotent):
    def count_and_cut(connection):
        connection.execute("INSERT INTO notes VALUES (1, 1) ON CONFLICT (number) DO UPDATE SET total = notes.total + 1")
        calls.append(numbers(connection))
        if len(calls) == 2:
            cuts.append((b"COMMIT\0", True))

    calls = []
    async with unreliable(postgres_url) as (url, cuts), PostgresDatabase(url, NOTES) as database:
        database._writes._threads = 1  # so that no other commit is cut
        outcomes = await together(database, [count_and_cut] * 2, idempotent=idempotent)
    assert ["may or may not" in str(each) for each in outcomes] == [not idempotent] * 2
    assert len(calls) == (4 if idempotent else 2)


async def test_a_large_value_passes_both_ways_in_one_round_trip(postgres_url):
    def echo(connection):
        connection.executemany("SELECT ?::bytea", [(large,)] * 3)
        return connection.execute("SELECT ?::bytea", (large,))

    large = random.Random(0).randbytes(5_000_000)
    async with PostgresDatabase(postgres_url, NOTES) as database:
        assert await database.write(echo) == [(large,)]
        with pytest.raises(CheckpointStoreError, match="cannot adapt") as caught:
            await database.write(lambda connection: (connection.lock(b""), connection.execute("SELECT ?", (object(),))))
        assert isinstance(caught.value.__cause__, psycopg.Error)
        assert await database.write(add(1)) == 1
