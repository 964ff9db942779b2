"""Leaving the environment's block ends, whatever Temporal does, and the next worker goes on."""

import os
import signal
import threading
import time

import anyio
import pytest
from anyio.from_thread import BlockingPortal
from temporalio.bridge.worker import Worker as NativeWorker

from agent_workflows import open_environment
from tests.durable import flows, own_servers
from tests.durable.flows import calls, open_gate, outputs_when_idle, until

pytestmark = pytest.mark.usefixtures("scratch")


def loop_threads():
    return {thread for thread in threading.enumerate() if "portal" in thread.name}


async def leave_and_come_back(url, caplog, break_it, mend_it):
    before = loop_threads()
    await flows.submit_from_afar(url, flows.gated, "go")
    async with open_environment(url, [flows.gated]):
        await until(lambda: calls("wait"))
        assert loop_threads() - before
        break_it()
    assert "Temporal's workers did not stop" in caplog.text
    assert loop_threads() == before
    mend_it()
    open_gate("go")
    async with open_environment(url, [flows.gated]) as environment:
        assert await outputs_when_idle(environment, "s") == [os.getpid()]
    assert [len(calls(name)) for name in ("first", "stopped", "passed")] == [1, 1, 1]


async def test_with_an_sdk_whose_shutdown_never_ends(temporal_url, caplog, monkeypatch):
    with monkeypatch.context() as patch:

        def break_it():
            patch.setattr(NativeWorker, "finalize_shutdown", lambda self: anyio.sleep_forever())

        await leave_and_come_back(f"{temporal_url}&lease=3&max_crashes=1", caplog, break_it, patch.undo)


async def test_with_a_server_that_has_gone_silent(postgres_url, caplog):
    with own_servers.temporal() as server:
        url = f"temporal://127.0.0.1:{server.port}/default?lease=3&max_crashes=1&store={postgres_url}"
        await leave_and_come_back(url, caplog, lambda: server.send(signal.SIGSTOP), lambda: server.send(signal.SIGCONT))


async def test_with_work_that_is_on_its_way_to_the_host(temporal_url, monkeypatch):
    """A portal that closes under a call drops that call's coroutine, with a warning."""
    url, start, seen = f"{temporal_url}&lease=3&max_crashes=1", BlockingPortal.start_task_soon, []

    def start_late(portal, function, *args, **options):
        if getattr(function, "func", function).__name__ != "_advance":
            return start(portal, function, *args, **options)
        seen.append("coming")
        time.sleep(0.5)
        future = start(portal, function, *args, **options)
        seen.append("taken")
        return future

    with monkeypatch.context() as patch:
        patch.setattr(BlockingPortal, "start_task_soon", start_late)
        async with open_environment(url, [flows.gated]):
            await flows.submit_from_afar(url, flows.gated, "go")
            await until(lambda: seen)
    assert seen.count("taken") == seen.count("coming")
    open_gate("go")
    async with open_environment(url, [flows.gated]) as environment:
        assert await outputs_when_idle(environment, "s") == [os.getpid()]
