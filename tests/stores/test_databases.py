"""The transactions under the SQL stores."""

import asyncio
import threading

import anyio
import pytest

from agent_workflows import CheckpointConflictError, CheckpointStoreError, RunStateError
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.postgres import PostgresDatabase
from agent_workflows._sql.schema import Schema
from agent_workflows._sql.sqlite import SqliteDatabase

TABLE = ["CREATE TABLE notes (number INTEGER, body TEXT)"]
NOTES = Schema("notes", 1, sqlite=TABLE, postgres=TABLE)


@pytest.fixture(params=["sqlite", "postgres"])
def connect(request, tmp_path):
    if request.param == "sqlite":
        return lambda schema=NOTES: SqliteDatabase(tmp_path / "runs.db", schema)
    url = request.getfixturevalue("postgres_url")
    return lambda schema=NOTES: PostgresDatabase(url, schema)


def add(connection):
    connection.execute("INSERT INTO notes VALUES (?, ?)", (1, "one"))


def count(connection):
    return connection.execute("SELECT count(*) FROM notes")[0][0]


async def test_placeholders_rows_and_counts_are_the_same_in_both_dialects(connect):
    def work(connection):
        assert connection.executemany("INSERT INTO notes VALUES (?, ?)", [(1, "%s?"), (2, None)]) == 2
        assert connection.executemany("DELETE FROM notes WHERE number = ?", []) == 0
        assert connection.execute("SELECT 5 % 3") == [(2,)]
        return connection.execute("SELECT body, 'it''s 100%?' FROM notes WHERE number = ?", (1,))

    async with connect() as database:
        assert await database.write(work) == [("%s?", "it's 100%?")]


async def test_an_error_rolls_the_transaction_back(connect):
    def refuse(connection):
        add(connection)
        checkpoint_table.insert(connection, "s", "mine", b"")
        raise RunStateError("replaced")

    async with connect([NOTES, checkpoint_table.SCHEMA]) as database:
        with pytest.raises(RunStateError, match="replaced"):
            await database.write(refuse)
        with pytest.raises(CheckpointStoreError, match="nowhere"):
            await database.write(lambda connection: (add(connection), connection.execute("SELECT * FROM nowhere")))
        assert await database.read(count) == 0
        assert await database.read(lambda connection: checkpoint_table.latest(connection, "s")) is None


async def test_a_chosen_id_cannot_name_two_checkpoints(connect):
    async with connect(checkpoint_table.SCHEMA) as database:
        for _ in range(2):
            await database.write(lambda connection: checkpoint_table.insert(connection, "s", "mine", b"a"))
        with pytest.raises(CheckpointConflictError, match="mine"):
            await database.write(lambda connection: checkpoint_table.insert(connection, "s", "mine", b"b"))
        assert await database.read(lambda connection: checkpoint_table.index(connection, "s")) == ["mine"]


async def test_a_schema_can_join_a_database_that_has_another(connect):
    async with connect(checkpoint_table.SCHEMA), connect() as database:
        assert await database.read(count) == 0


async def test_a_read_sees_one_snapshot(connect):
    def read_around_a_write(connection):
        before = count(connection)
        anyio.from_thread.run(database.write, add)
        return before, count(connection)

    async with connect() as database:
        assert await database.read(read_around_a_write) == (0, 0)
        assert await database.read(count) == 1


async def test_a_started_write_is_finished_before_cancellation_returns(connect):
    def cancel_and_add(connection):
        anyio.from_thread.run_sync(scope.cancel)
        add(connection)

    async with connect() as database:
        with anyio.CancelScope() as scope:
            await database.write(cancel_and_add)
            await database.write(add)
        assert await database.read(count) == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_started_write_is_finished_before_a_cancelled_asyncio_task_ends(connect, anyio_backend):
    started, proceed = anyio.Event(), threading.Event()

    def wait_and_add(connection):
        anyio.from_thread.run_sync(started.set)
        proceed.wait()
        add(connection)

    async with connect() as database:
        task = asyncio.create_task(database.write(wait_and_add))
        await started.wait()
        task.cancel()
        await anyio.wait_all_tasks_blocked()
        abandoned = task.done()
        proceed.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not abandoned
        assert await database.read(count) == 1


async def test_sqlite_syncs_every_commit_by_default(tmp_path):
    def settings(connection):
        return connection.execute("PRAGMA journal_mode") + connection.execute("PRAGMA synchronous")

    async with SqliteDatabase(tmp_path / "runs.db", NOTES) as database:
        assert await database.write(settings) == [("wal",), (2,)]


async def test_an_urgent_write_does_not_wait_behind_the_queue(connect):
    release, urgent_is_done, order = threading.Event(), anyio.Event(), []

    def ordinary(connection):
        release.wait()
        order.append("ordinary")

    async def urgent():
        await database.write(lambda connection: order.append("urgent"), urgent=True)
        urgent_is_done.set()

    async with connect() as database, anyio.create_task_group() as group:
        for _ in range(200):
            group.start_soon(database.write, ordinary)
        await anyio.wait_all_tasks_blocked()
        group.start_soon(urgent)
        await anyio.wait_all_tasks_blocked()
        if isinstance(database, PostgresDatabase):  # it needs a connection of its own, and no other write's lock
            with anyio.move_on_after(20):
                await urgent_is_done.wait()
        release.set()
    assert order.index("urgent") < (1 if isinstance(database, PostgresDatabase) else 200)
