"""What a caller does after a kill, by mistake, or beside a damaged row, and that must cost nothing else."""

import contextlib
import sqlite3

import anyio
import pytest

from agent_workflows import CheckpointNotFoundError, ConfigurationError, RequestPort, open_environment
from agent_workflows.durable._callers.client import Client
from agent_workflows.testing import ManualClock
from tests.engine.parts import line, mapping, node
from tests.sessions.parts import DAY, at_rest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def change(path, sql):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        assert connection.execute(sql).rowcount == 1


def asking():
    return line(RequestPort.create(str, bool, "approval")).build()


@pytest.mark.parametrize(("way", "lease_until"), [("resume", 1), ("resume", 2**62), ("restore", 1)])
async def test_going_back_to_the_head_after_a_kill_keeps_the_key(path, way, lease_until):
    url, keys, has_paid = f"sqlite:///{path}", [], anyio.Event()

    async def pay(amount, context):
        keys.append(context.idempotency_key)
        if not has_paid.is_set():
            has_paid.set()
            await anyio.sleep_forever()

    def build():
        return line(mapping("check"), node("pay", pay)).build()

    async with open_environment(url, [build]) as environment:
        await environment.submit(build(), "s", messages=[40])
        await has_paid.wait()
    change(path, f"UPDATE agent_workflows_sessions SET claimed = 1, lease_until = {lease_until}")  # as a kill leaves it
    async with open_environment(url, [build], worker=False) as environment:
        head = (await environment.get_session("s")).head
        if way == "resume":
            await (await environment.resume_streaming(build(), head)).aclose()
        else:
            async with await environment.attach(build(), "s") as run:
                await run.restore(head)
    async with open_environment(url, [build]) as environment:
        await at_rest(environment, "s")
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize(
    ("mistake", "named"), [({"messages": "pay"}, "messages"), ({"messages": ["pay"], "if_last": "0"}, "if_last")]
)
async def test_a_mistaken_argument_of_submit_is_refused_by_name(mistake, named):
    async with open_environment("sqlite:///:memory:", [asking]) as environment:
        with pytest.raises(ConfigurationError, match=named):
            await environment.submit(asking(), "s", **mistake)
        assert await environment.get_session("s") is None


async def test_a_submitted_message_does_not_reach_another_workflow_that_has_just_taken_the_id(monkeypatch):
    paid, check_graph = [], Client.check_graph

    def paying():
        return line(mapping("pay", paid.append)).build()

    async def take_the_id_meanwhile(client, session):
        await check_graph(client, session)
        await environment.cancel("s")
        await (await environment.run(paying(), "invoice", "s")).aclose()

    async with open_environment("sqlite:///:memory:", [asking, paying]) as environment:
        await (await environment.run(asking(), "first", "s")).aclose()
        monkeypatch.setattr(Client, "check_graph", take_the_id_meanwhile)
        with pytest.raises(CheckpointNotFoundError):
            await environment.submit(asking(), "s", messages=["needs approval"])
        await at_rest(environment, "s")
    assert paid == ["invoice"]


async def test_a_damaged_request_does_not_end_the_inbox(path):
    async with open_environment(f"sqlite:///{path}", [asking]) as environment:
        for question in "abcd":
            await (await environment.run(asking(), question)).aclose()
        change(path, "UPDATE agent_workflows_requests SET question = x'00' WHERE rowid = 1")
        assert [each.request.data for each in await environment.list_requests(limit=1)] == ["b"]
        assert [each.request.data for each in await environment.list_requests(limit=2)] == ["b", "c"]


async def test_a_damaged_due_time_does_not_stop_the_timers_of_other_sessions(path):
    clock, woken = ManualClock(), []

    async def sleep(message, context):
        if message == "sleep":
            await context.set_timer("alarm", "wake", DAY)
        else:
            woken.append(context.session_id)

    def build():
        return line(node("sleep", sleep)).build()

    async with open_environment(f"sqlite:///{path}", [build], clock=clock) as environment:
        for session_id in ("damaged", "sound"):
            await (await environment.run(build(), "sleep", session_id)).aclose()
        change(path, "UPDATE agent_workflows_sessions SET wakes_at = 1.5 WHERE rowid = 1")
        await clock.advance(DAY)
    assert woken == ["sound"]
