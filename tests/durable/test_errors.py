"""An environment that cannot be used says why, and shows no password."""

import contextlib
import socket
import sqlite3
import subprocess
import sys
import traceback

import pytest

from agent_workflows import CheckpointStoreError, CheckpointVersionError, ConfigurationError, open_environment
from agent_workflows.durable import ServerUnreachableError
from tests.durable.flows import approval

SECRET = "hunter-2-secret"


@pytest.fixture
def dead_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


async def refusal(url, error):
    with pytest.raises(error) as caught:
        async with open_environment(url, [approval]):
            pass
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_an_unreachable_temporal_is_named(postgres_url, dead_address):
    url = f"temporal://{dead_address}/default?api_key={SECRET}&store={postgres_url}"
    assert dead_address in await refusal(url, ServerUnreachableError)


async def test_a_missing_namespace_is_named(temporal_url):
    assert "'nowhere'" in await refusal(temporal_url.replace("/default?", "/nowhere?"), ServerUnreachableError)


async def test_an_unreachable_postgres_is_named(dead_address):
    url = f"temporal://{dead_address}/default?store=postgresql://user:{SECRET}@{dead_address}/runs"
    assert "PostgreSQL" in await refusal(url, CheckpointStoreError)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("", "sqlite:///runs.db"),
        ("mysql://user:{secret}@{address}/runs", "sqlite:///runs.db"),
        ("postgresql://user:{secret}@{address}/runs", "Check the URL"),
        ("postgresql://user:{secret}@{address}/runs?sslmode=disable&lease={secret}", "lease"),
        ("sqlite://runs.db", "sqlite:///runs.db"),
        ("sqlite:///", "names no file"),
        ("sqlite:///:memory:?password={secret}", "lease"),
        ("sqlite:///:memory:?lease={secret}", "lease"),
        ("sqlite:///:memory:?lease=nan", "lease"),
        ("sqlite:///:memory:?lease=0", "lease"),
        ("sqlite:///:memory:?max_crashes=0", "max_crashes"),
        ("sqlite:///:memory:?lock_timeout=-1", "lock_timeout"),
        ("temporal://{address}/default?api_key={secret}", "store="),
        ("temporal://user:{secret}@{address}/default?store=postgresql://{address}/runs", "api_key="),
        ("temporal://127.0.0.1:{secret}/default?store=postgresql://{address}/runs", "host:port"),
        ("temporal://{address}/default?tls={secret}&store=postgresql://{address}/runs", "tls"),
        ("temporal://{address}/default?store=postgresql://user:a@{secret}@{address}/runs", "percent-encode"),
    ],
)
async def test_a_bad_url_gets_advice(url, advice, dead_address):
    url = url.format(secret=SECRET, address=dead_address)
    assert advice in await refusal(url, (ConfigurationError, CheckpointStoreError))


@pytest.mark.parametrize("content", ["text", "tables"])
async def test_a_foreign_file_is_refused_and_left_as_it_is(tmp_path, content):
    path = tmp_path / "other.db"
    if content == "text":
        path.write_text("Not a database.\n" * 100)
    else:
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("CREATE TABLE recipes (name)")
    before = path.read_bytes()
    assert "other.db" in await refusal(f"sqlite:///{path}", CheckpointStoreError)
    assert path.read_bytes() == before


async def test_a_locked_file_refuses_a_run_and_takes_it_once_it_is_free(tmp_path):
    path = tmp_path / "runs.db"
    async with open_environment(f"sqlite:///{path}?lock_timeout=0.05", [approval]) as environment:
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(CheckpointStoreError, match=r"runs\.db.*locked"):
                await environment.run(approval(), "expense", "s")
        async with await environment.run(approval(), "expense", "s") as run:
            assert len(run.pending_requests) == 1


async def test_tables_of_a_newer_release_are_refused(tmp_path):
    path = tmp_path / "runs.db"
    async with open_environment(f"sqlite:///{path}"):
        pass
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as file:
        file.execute("UPDATE agent_workflows_schemas SET version = 99 WHERE name = 'sessions'")
    assert "Upgrade" in await refusal(f"sqlite:///{path}", CheckpointVersionError)


@pytest.mark.parametrize("package", ["temporalio", "psycopg"])
def test_a_missing_extra_is_named(package, dead_address):
    code = f"""
import sys
sys.modules[{package!r}] = None
from agent_workflows import ConfigurationError, open_environment
open_environment("sqlite:///:memory:")
try:
    open_environment(sys.argv[1])
except ConfigurationError as error:
    print(error)
"""
    url = f"temporal://{dead_address}/default?store=postgresql://user:{SECRET}@{dead_address}/runs"
    done = subprocess.run([sys.executable, "-c", code, url], capture_output=True, text=True)
    assert "'temporal' extra" in done.stdout, done.stderr
    assert SECRET not in done.stdout + done.stderr
