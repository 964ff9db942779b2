import socket
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager, suppress

import anyio
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agent_workflows import CheckpointStoreError, CheckpointVersionError
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.postgres import PostgresDatabase
from agent_workflows._sql.schema import Schema
from agent_workflows.stores import PostgresCheckpointStore

NOTES = Schema("notes", 1, postgres=["CREATE TABLE notes (number INTEGER)"])


@asynccontextmanager
async def unreliable(url):
    """Yield a URL that leads through a relay, and a list of (bytes, delivered) at which to cut a connection."""
    settings = conninfo_to_dict(url)
    cuts = []

    async def relay(client):
        mute = False

        async def upstream():
            nonlocal mute
            async for data in client:
                if cuts and cuts[0][0] in data:
                    mute = True
                    if not cuts.pop(0)[1]:
                        return
                await server.send(data)

        async def downstream():
            async for data in server:
                if mute:
                    return
                await client.send(data)

        async def until_either_ends(direction):
            with suppress(anyio.BrokenResourceError):
                await direction()
            pumps.cancel_scope.cancel()

        async with (
            client,
            await anyio.connect_tcp(settings["host"], int(settings.get("port", 5432))) as server,
            anyio.create_task_group() as pumps,
        ):
            pumps.start_soon(until_either_ends, upstream)
            pumps.start_soon(until_either_ends, downstream)

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, relay)
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        yield make_conninfo(url, host="127.0.0.1", port=port, sslmode="disable"), cuts
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("delivered", [False, True])
@pytest.mark.parametrize("statement", [b"BEGIN", b"INSERT", b"COMMIT\0"])
async def test_a_connection_cut_during_a_commit_stores_the_checkpoint_once(postgres_url, statement, delivered):
    async with unreliable(postgres_url) as (url, cuts), PostgresCheckpointStore(url) as store:
        root = await store.create_checkpoint("s", b"")
        cuts.append((statement, delivered))
        child = await store.append_checkpoint("s", b"", root)
        assert not cuts
        assert await store.retrieve_index("s") == [root, child]


async def test_a_write_whose_commit_is_in_doubt_is_not_repeated(postgres_url):
    async with unreliable(postgres_url) as (url, cuts), PostgresDatabase(url, NOTES) as database:
        cuts.append((b"COMMIT\0", True))
        with pytest.raises(CheckpointStoreError, match="may or may not"):
            await database.write(lambda connection: connection.execute("INSERT INTO notes VALUES (1)"))
        cuts.append((b"INSERT", True))
        await database.write(lambda connection: connection.execute("INSERT INTO notes VALUES (2)"))
        assert await database.read(lambda connection: connection.execute("SELECT * FROM notes")) == [(1,), (2,)]


async def test_it_recovers_when_the_server_ends_every_connection(postgres_url):
    async with PostgresCheckpointStore(postgres_url) as store:
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(store.create_checkpoint, "s", b"")
        with psycopg.connect(postgres_url) as admin:
            ended = admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND application_name = 'agent_workflows'"
            ).fetchall()
        assert ended
        await store.create_checkpoint("s", b"")
        assert len(await store.retrieve_index("s")) == 21


async def test_a_frozen_client_cannot_hold_its_locks_for_ever(postgres_url):
    async with PostgresDatabase(postgres_url, NOTES) as database:
        limit = await database.read(lambda connection: connection.execute("SHOW idle_in_transaction_session_timeout"))
    assert limit == [("30s",)]


async def test_a_transaction_that_swallowed_a_failure_is_not_reported_as_committed(postgres_url):
    def swallow(connection):
        with suppress(psycopg.Error):
            connection.execute("SELECT 1 / 0")

    async with PostgresDatabase(postgres_url, NOTES) as database:
        with pytest.raises(CheckpointStoreError, match="rolled back"):
            await database.write(swallow)


async def test_newer_tables_are_refused(postgres_url):
    async with PostgresCheckpointStore(postgres_url):
        with psycopg.connect(postgres_url) as admin:
            admin.execute("UPDATE agent_workflows_schemas SET version = 2")
    with pytest.raises(CheckpointVersionError, match="version 2"):
        await PostgresCheckpointStore(postgres_url).retrieve_index("s")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("postgresql://user:{secret}@127.0.0.1:{port}/runs", "cannot be opened.*refused"),
        ("host=127.0.0.1 port={port} password={secret}", "cannot be opened.*refused"),
        ("postgresql://user:a@{secret}@127.0.0.1:{port}/runs", "not valid"),
        ("postgresql://127.0.0.1:{secret}/a@127.0.0.1:{port}/runs", "not valid"),
        ("postgresql://user:%zz{secret}@127.0.0.1:{port}/runs", "not valid"),
        ("mysql://user:{secret}@127.0.0.1:{port}/runs", "not valid.*scheme"),
        ("user:{secret}@127.0.0.1:{port}/runs", "does not start with postgresql://"),
        ("jdbc:postgresql://127.0.0.1:{port}/runs?password={secret}", "JDBC"),
        ("Host=127.0.0.1;Port={port};Password={secret}", ".NET connection string"),
        ("User ID=me; Password={secret}; Server=127.0.0.1;", ".NET connection string"),
        ('"postgresql://user:{secret}@127.0.0.1:{port}/runs"', "quotation mark"),
        ("DATABASE_URL=postgresql://user:{secret}@127.0.0.1:{port}/runs", "name of a variable"),
        ("psql postgresql://user:{secret}@127.0.0.1:{port}/runs", "psql command"),
        ("postgresql://user:{secret}@127.0.0.1:{port}/runs?ssl=true&schema=public", "no parameter 'schema'"),
        ("postgresql://127.0.0.1:{port}/runs?password=a&{secret}=b", "percent-encode"),
        ("postgresql://127.0.0.1:{secret}/runs", "port is not a number"),
        (" ", "empty"),
        ("host=127.0.0.1 port={port} password=a {secret}", "not valid"),
    ],
)
async def test_a_bad_url_or_absent_server_is_a_clear_error_without_the_password(template, expected):
    secret = "hunter2"
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        store = PostgresCheckpointStore(template.format(secret=secret, port=not_listening.getsockname()[1]))
        with pytest.raises(CheckpointStoreError, match=expected) as caught:
            await store.retrieve_index("s")
    assert secret not in "".join(traceback.format_exception(caught.value)) + repr(store)


@pytest.mark.parametrize("form", [" postgresql{}\r\n", "postgres{}", "PostgreSQL{}", "postgresql+asyncpg{}"], ids=repr)
async def test_a_url_as_other_tools_write_it_names_the_same_database(postgres_url, form):
    async with PostgresCheckpointStore(postgres_url) as store:
        saved = await store.create_checkpoint("s", b"")
    async with PostgresCheckpointStore(form.format(postgres_url[postgres_url.index("://") :])) as store:
        assert await store.retrieve_index("s") == [saved]


def test_only_the_postgres_store_needs_the_extra():
    script = """
import sys
sys.modules["psycopg"] = None
from agent_workflows import stores
stores.SqliteCheckpointStore(":memory:")
try:
    stores.PostgresCheckpointStore("")
except ImportError as error:
    print(error)
"""
    assert "'postgres' extra" in subprocess.check_output([sys.executable, "-c", script], text=True)


async def test_a_long_session_is_not_scanned_while_statistics_say_that_sessions_are_short(postgres_url):
    def prepare(connection):
        connection.execute("ALTER TABLE agent_workflows_checkpoints SET (autovacuum_enabled = false)")
        connection.execute(
            "INSERT INTO agent_workflows_checkpoints (session, id, address, value)"
            " SELECT md5(n::text)::bytea, '', md5(n::text)::bytea, '' FROM generate_series(1, 20000) AS n"
        )
        connection.execute("ANALYZE agent_workflows_checkpoints")
        for number in range(200):
            checkpoint_table.insert(connection, "s", str(number), b"", str(number - 1) if number else None)

    def rows_read(connection):
        sql = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname LIKE '%checkpoints'"
        [(before,)] = connection.execute(sql)
        checkpoint_table.insert(connection, "s", "new", b"", checkpoint_table.latest(connection, "s"), only_child=True)
        assert len(checkpoint_table.ancestry(connection, "s", "new", 5)) == 5
        return connection.execute(sql)[0][0] - before

    async with PostgresDatabase(postgres_url, checkpoint_table.SCHEMA) as database:
        await database.write(prepare)
        assert 5 <= await database.write(rows_read) < 30
