"""A worker outlasts any one session's trouble, and a session outlasts any one worker's."""

import contextlib
from urllib.parse import quote, urlsplit

import anyio
import pytest

from agent_workflows import open_environment
from agent_workflows.durable import SessionStatus
from tests.durable.flows import calls, open_gate, until
from tests.engine.parts import line, node
from tests.sessions import child
from tests.sessions.child import factory
from tests.sessions.parts import at_rest


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db?lease=0.3"


async def until_it_exits(worker):
    await until(lambda: worker.poll() is not None)
    return worker.returncode


async def test_sessions_that_were_open_when_two_workers_died_do_not_come_back_one_per_lease(sqlite_url, processes):
    count, build = 200, factory(child.holding)
    async with open_environment(sqlite_url, [build], worker=False) as environment:
        for number in range(count):
            await environment.submit(build(), f"s{number}", messages=[count])
    for _ in range(2):
        assert await until_it_exits(processes.spawn(sqlite_url, child.holding)) == 9
    open_gate("mended")
    async with open_environment(sqlite_url, [build]) as environment:
        with anyio.fail_after(count * 0.3 / 4):
            while await environment.list_sessions(SessionStatus.RUNNING):
                await anyio.sleep(0.05)
        assert len(await environment.list_sessions(SessionStatus.IDLE)) == count


@pytest.mark.parametrize("name", ["KeyboardInterrupt", "GeneratorExit", "SystemExit"])
async def test_a_handler_cannot_end_more_workers_than_max_crashes(sqlite_url, processes, name):
    url, build = f"{sqlite_url}&max_crashes=1", factory(child.interrupting)
    async with open_environment(url, [build], worker=False) as environment:
        await environment.submit(build(), "s", messages=[name])
        workers = [processes.spawn(url, child.interrupting)]
        while (session := await environment.get_session("s")).status is SessionStatus.RUNNING:
            if workers[-1].poll() is not None:
                assert len(workers) == 1
                workers.append(processes.spawn(url, child.interrupting))
            await anyio.sleep(0.02)
    assert session.status is SessionStatus.FAILED


async def test_a_task_group_that_is_opened_in_initialize_does_not_kill_the_worker(sqlite_url, processes):
    build, worker = factory(child.connecting), processes.spawn(sqlite_url, child.connecting)
    async with open_environment(sqlite_url, [build], worker=False) as environment:
        await environment.submit(build(), "connected", messages=["go"])
        assert (await at_rest(environment, "connected")).status in (SessionStatus.IDLE, SessionStatus.FAILED)
        await environment.submit(build(), "other", messages=["go"])
        assert (await at_rest(environment, "other")).status is SessionStatus.IDLE
    await worker.leave()


async def test_the_closing_hook_keeps_its_key_after_a_crash_though_more_input_has_come(sqlite_url, processes):
    build = factory(child.dying_in_a_hook)
    async with open_environment(sqlite_url, [build], worker=False) as environment:
        await environment.submit(build(), "s", messages=["first"])
        assert await until_it_exits(processes.spawn(sqlite_url, child.dying_in_a_hook)) == 9
        await environment.submit(build(), "s", messages=["second"])
    open_gate("mended")
    async with open_environment(sqlite_url, [build]) as environment:
        await at_rest(environment, "s")
    before, after, for_the_second = (call.key for call in calls("hook"))
    assert before == after != for_the_second


@contextlib.asynccontextmanager
async def proxy_to(url, cut):
    """A URL of the same PostgreSQL server, whose connections all break once `cut` is set."""
    parts = urlsplit(url)

    async def copy(source, target, scope):
        with contextlib.suppress(anyio.BrokenResourceError):
            async for data in source:
                await target.send(data)
        scope.cancel()

    async def relay(client):
        async with (
            client,
            await anyio.connect_tcp(parts.hostname, parts.port or 5432) as server,
            anyio.create_task_group() as group,
        ):
            if not cut.is_set():
                group.start_soon(copy, client, server, group.cancel_scope)
                group.start_soon(copy, server, client, group.cancel_scope)
            await cut.wait()
            group.cancel_scope.cancel()

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, relay)
        user, at, _ = parts.netloc.rpartition("@")
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        yield parts._replace(netloc=f"{user}{at}127.0.0.1:{port}").geturl()
        group.cancel_scope.cancel()


async def test_a_worker_that_is_cut_off_from_postgres_loses_its_session(temporal_url, postgres_url):
    began, cut = anyio.Event(), anyio.Event()

    async def finish_after_the_cut(message, context):
        began.set()
        await cut.wait()

    def build():
        return line(node("work", finish_after_the_cut)).build()

    def worker(store):
        return open_environment(f"{temporal_url.partition('?')[0]}?lease=1&store={quote(store, safe='')}", [build])

    async with proxy_to(postgres_url, cut) as through_the_proxy, worker(through_the_proxy) as first:
        await first.submit(build(), "s", messages=["go"])
        await began.wait()
        async with worker(postgres_url) as second:
            cut.set()
            assert (await at_rest(second, "s")).status is SessionStatus.IDLE
