"""Tables reach the code's version once, whatever happens on the way."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest

from agent_workflows import CheckpointCorruptError, CheckpointVersionError
from agent_workflows._sql.schema import Schema
from tests.stores import upgrades
from tests.stores.upgrades import open_database, payments

pytestmark = pytest.mark.every_case


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    is_file = request.param == "sqlite"
    return request.param, str(tmp_path / "runs.db") if is_file else request.getfixturevalue("postgres_url")


async def rows(location, schema, sql="SELECT * FROM payments"):
    async with open_database(*location, schema) as database:
        return await database.write(lambda connection: connection.execute(sql))


@contextmanager
def process_midway_through_the_upgrade(location):
    with subprocess.Popen(
        [sys.executable, upgrades.__file__, *location],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
    ) as process:
        try:
            assert process.stdout.readline() == b"midway\n"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("earlier", [[], [1], [2], [1, 2, 3]], ids=str)
async def test_a_new_database_and_an_old_one_end_up_the_same(location, earlier):
    for version in earlier:
        await rows(location, payments(version))
    assert await rows(location, payments(3)) == [(100, "EUR")]


async def test_a_kill_during_an_upgrade_leaves_the_old_version_whole(location):
    await rows(location, payments(1))
    with process_midway_through_the_upgrade(location) as process:
        process.kill()
    assert await rows(location, payments(1), "SELECT euros FROM payments") == [(1,)]
    assert await rows(location, payments(3)) == [(100, "EUR")]


@pytest.mark.parametrize("is_killed", [False, True])
async def test_of_processes_that_race_one_upgrades(location, is_killed):
    upgraded_here = []

    async def race():
        assert await rows(location, payments(3, lambda: upgraded_here.append(True))) == [(100, "EUR")]

    await rows(location, payments(1))
    with process_midway_through_the_upgrade(location) as process:
        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(race)
            await anyio.sleep(0.1)  # Lets them reach the lock. The result is the same if some have not.
            if is_killed:
                process.kill()
            else:
                process.stdin.close()
        assert (process.wait() != 0) is is_killed
    assert len(upgraded_here) == is_killed


async def test_an_upgrade_that_raises_changes_nothing(location):
    await rows(location, payments(1))
    with pytest.raises(ZeroDivisionError):
        await rows(location, payments(3, lambda: 1 / 0))
    assert await rows(location, payments(1), "SELECT euros FROM payments") == [(1,)]


async def test_older_code_is_refused_before_it_changes_anything(location):
    other = Schema("other", 1, sqlite=["CREATE TABLE other (x TEXT)"], postgres=["CREATE TABLE other (x TEXT)"])
    await rows(location, payments(3))
    with pytest.raises(CheckpointVersionError, match=r"version 3 of the 'payments' tables, not version 2.*Upgrade"):
        await rows(location, [other, payments(2)])
    assert await rows(location, payments(3), "SELECT * FROM agent_workflows_schemas") == [("payments", 3)]


@pytest.mark.parametrize("version", [0, -1])
async def test_a_damaged_version_is_not_taken_for_an_old_one(location, version):
    await rows(location, payments(3), f"UPDATE agent_workflows_schemas SET version = {version}")
    with pytest.raises(CheckpointCorruptError, match="no release writes"):
        await rows(location, payments(3))


def test_a_version_without_its_upgrade_is_refused():
    with pytest.raises(ValueError, match="one upgrade for each"):
        Schema("payments", 2)
