import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from agent_workflows import CheckpointStoreError, CheckpointVersionError, ConfigurationError
from agent_workflows.stores import SqliteCheckpointStore
from agent_workflows.testing import check_checkpoint_store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


async def test_a_store_in_memory_keeps_every_promise():
    await check_checkpoint_store(lambda: SqliteCheckpointStore(":memory:"))


@pytest.mark.parametrize(("count", "limit"), [(300, 500_000), pytest.param(3000, 5_000_000, marks=pytest.mark.slow)])
async def test_the_file_is_little_larger_than_its_values(path, count, limit):
    async with SqliteCheckpointStore(path) as store:
        head = None
        for _ in range(count):
            head = await store.create_checkpoint("a long session id " * 10, os.urandom(1200), head)
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < limit


@pytest.mark.parametrize(
    "content",
    [
        b"x",
        b"notes",
        b"not a database\n" * 1000,
        "CREATE TABLE invoices (total)",
        "PRAGMA journal_mode = WAL; CREATE TABLE invoices (total)",
        "PRAGMA application_id = 7",
    ],
    ids=range(6),
)
async def test_a_foreign_file_is_refused_untouched(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        run_sql(path, content)
    before = path.read_bytes()
    with pytest.raises(CheckpointStoreError, match=r"runs\.db.*left as it is"):
        await SqliteCheckpointStore(path).create_checkpoint("s", b"")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["", "file/below", "nul\0", "x" * 300, "\ud800"], ids=range(5))
async def test_a_path_that_cannot_be_opened_is_a_store_error(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(CheckpointStoreError, match="SQLite database"):
        await SqliteCheckpointStore(tmp_path / name).retrieve_index("s")


@pytest.mark.parametrize("option", [{"synchronous": "OFF"}, {"lock_timeout": -1}])
def test_a_bad_option_is_refused(path, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        SqliteCheckpointStore(path, **option)


async def test_a_newer_file_is_refused(path):
    async with SqliteCheckpointStore(path):
        run_sql(path, "UPDATE agent_workflows_schemas SET version = 2")
    with pytest.raises(CheckpointVersionError, match="version 2"):
        await SqliteCheckpointStore(path).retrieve_index("s")


async def test_a_lock_holds_up_neither_the_loop_nor_reads(path):
    async with SqliteCheckpointStore(path) as store, anyio.create_task_group() as tasks:
        root = await store.create_checkpoint("s", b"")
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(10):
                tasks.start_soon(store.create_checkpoint, "s", b"")
            await anyio.wait_all_tasks_blocked()
            assert await store.retrieve_index("s") == [root]
            async with SqliteCheckpointStore(path, lock_timeout=0) as impatient:
                with pytest.raises(CheckpointStoreError, match="lock_timeout"):
                    await impatient.create_checkpoint("s", b"")
    async with SqliteCheckpointStore(path) as store:
        assert len(await store.retrieve_index("s")) == 11


async def test_schema_1_still_opens(path):
    shutil.copy(Path(__file__).parent / "fixtures" / "schema-1.sqlite3", path)
    async with SqliteCheckpointStore(path) as store:
        head = await store.append_checkpoint("order 7", b"new", await store.retrieve_latest("order 7"))
        assert await store.retrieve_ancestry("order 7", head, 5) == [b"new", b"\x93", b"{}"]
