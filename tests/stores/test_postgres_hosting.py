"""PostgreSQL as it is really hosted: behind a pooler, with standbys, and with schemas that come later."""

import math
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from agent_workflows import CheckpointStoreError
from agent_workflows._sql import postgres
from agent_workflows._sql.postgres import PostgresDatabase
from agent_workflows._sql.sqlite import SqliteDatabase
from agent_workflows.stores import PostgresCheckpointStore
from agent_workflows.testing import check_checkpoint_store
from tests.stores.upgrades import payments


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def select(sql):
    return lambda connection: connection.execute(sql)


@asynccontextmanager
async def notices(database):
    send, receive = anyio.create_memory_object_stream(math.inf)
    with send, receive:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(database.listen, "work", send.send_nowait)
            yield receive
            tasks.cancel_scope.cancel()


async def test_a_store_keeps_every_promise_through_pgbouncer(pgbouncer_url):
    await check_checkpoint_store(lambda: PostgresCheckpointStore(pgbouncer_url))


async def test_the_next_client_of_a_pooler_inherits_nothing(pgbouncer_url):
    async with PostgresDatabase(pgbouncer_url, payments(3)) as database:
        for _ in range(10):
            await database.write(
                lambda connection: connection.executemany("UPDATE payments SET cents = ?", [(1,), (2,)])
            )
            assert await database.write(select("SHOW lock_timeout"), urgent=True) == [("1min",)]
        await database.listen("work", pytest.fail)
    leftovers = """
        SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
        UNION SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels()
    """
    assert [execute(pgbouncer_url, leftovers) for _ in range(2)] == [[], []]


async def test_a_timeout_that_the_user_has_set_stands(postgres_url):
    async with PostgresDatabase(make_conninfo(postgres_url, options="-c lock_timeout=7s"), payments(1)) as database:
        assert await database.write(select("SHOW lock_timeout"), urgent=True) == [("7s",)]


async def test_a_listener_hears_of_commits_only_and_outlasts_its_connection(postgres_url):
    def notify_and_fail(connection):
        connection.notify("work", "rolled back")
        raise LookupError

    async with PostgresDatabase(postgres_url, payments(1)) as database, notices(database) as heard:
        for _ in range(2):
            assert await heard.receive() is None
            with pytest.raises(LookupError):
                await database.write(notify_and_fail)
            await database.write(lambda connection: [connection.notify(*each) for each in [("other",), ("work", "é")]])
            assert await heard.receive() == "é"
            listeners = "pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
            assert execute(postgres_url, f"SELECT pg_terminate_backend(pid) FROM {listeners}") == [(True,)]


async def test_listening_to_sqlite_ends_at_once():
    async with SqliteDatabase(":memory:", payments(1)) as database:
        await database.write(lambda connection: connection.notify("work"))
        await database.listen("work", pytest.fail)


@pytest.mark.parametrize("first", ["read", "write"])
async def test_read_only_connections_do_not_stay_in_the_pool(postgres_url, monkeypatch, first):
    monkeypatch.setattr(postgres, "_READ_ONLY_SECONDS", 0)
    alter = f"ALTER DATABASE {urlsplit(postgres_url).path[1:]} SET default_transaction_read_only"
    async with PostgresDatabase(postgres_url, payments(1)) as database:
        await database.aclose()
        execute(postgres_url, f"{alter} = on")
        with pytest.raises(CheckpointStoreError, match=r"read-only.*primary"):
            await database.write(select("DELETE FROM payments"))
        assert await database.read(select("SELECT * FROM payments")) == [(1,)]
        execute(make_conninfo(postgres_url, options="-c default_transaction_read_only=off"), f"{alter} = off")
        assert await getattr(database, first)(select("SHOW default_transaction_read_only")) == [("off",)]


@pytest.mark.slow
async def test_writes_follow_the_primary_when_two_servers_change_roles():
    from tests.durable import own_servers

    def start_with(server, standby):
        server.crash()
        signal = Path(folders[server.port]) / "standby.signal"
        signal.touch() if standby else signal.unlink()
        server.start()

    with own_servers.postgres() as one, own_servers.postgres() as two:
        urls = {each.port: f"postgresql://postgres@127.0.0.1:{each.port}/postgres" for each in (one, two)}
        folders = {port: execute(url, "SHOW data_directory")[0][0] for port, url in urls.items()}
        for url in urls.values():
            await PostgresDatabase(url, payments(1)).open()
        both = f"postgresql://postgres@127.0.0.1:{one.port},127.0.0.1:{two.port}/postgres"
        async with PostgresDatabase(both, payments(1)) as database:
            assert await database.write(select("SHOW port")) == [(str(one.port),)]
            start_with(one, standby=True)
            assert await database.write(select("SHOW port")) == [(str(two.port),)]
            start_with(two, standby=True)
            assert await database.read(select("SHOW port")) == [(str(one.port),)]
            start_with(two, standby=False)
            assert await database.write(select("SHOW port")) == [(str(two.port),)]


@pytest.mark.parametrize("version", [1, 3])
async def test_a_new_schema_named_after_the_role_does_not_hide_the_data(postgres_url, version):
    async with PostgresDatabase(postgres_url, payments(1)) as database:
        await database.write(select("INSERT INTO payments VALUES (2)"))
    execute(postgres_url, "CREATE SCHEMA AUTHORIZATION CURRENT_USER")
    async with PostgresDatabase(postgres_url, payments(version)) as database:
        assert await database.read(select("SELECT count(*) FROM payments")) == [(2,)]
    assert execute(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = current_user") == []


async def test_a_schema_that_is_chosen_by_name_gets_tables_of_its_own(postgres_url):
    async with PostgresDatabase(postgres_url, payments(1)) as database:
        await database.write(select("INSERT INTO payments VALUES (2)"))
    execute(postgres_url, "CREATE SCHEMA tenant")
    url = make_conninfo(postgres_url, options="-c search_path=tenant,public")
    async with PostgresDatabase(url, payments(1)) as database:
        assert await database.read(select("SELECT * FROM payments")) == [(1,)]


async def test_another_roles_tables_are_never_taken_over_in_silence(postgres_url):
    async with PostgresDatabase(postgres_url, payments(1)) as database:
        await database.write(select("INSERT INTO payments VALUES (2)"))
    role = f"role_{uuid.uuid4().hex}"
    url = make_conninfo(postgres_url, options=f"-c role={role}")
    execute(postgres_url, f"CREATE ROLE {role}; CREATE SCHEMA AUTHORIZATION {role}")
    try:
        execute(postgres_url, f"GRANT SELECT ON agent_workflows_schemas TO {role}")
        with pytest.raises(CheckpointStoreError, match="another role's tables in schema public"):
            await PostgresDatabase(url, payments(1)).open()
        execute(postgres_url, f"REVOKE SELECT ON agent_workflows_schemas FROM {role}")
        async with PostgresDatabase(url, payments(1)) as database:
            assert await database.read(select("SELECT * FROM payments")) == [(1,)]
    finally:
        execute(postgres_url, f"DROP OWNED BY {role}; DROP ROLE {role}")
