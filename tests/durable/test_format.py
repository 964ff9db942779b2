"""Databases that each version of the tables wrote open, and their sessions finish. Never write these fixtures again."""

import shutil
from pathlib import Path

import pytest

from agent_workflows import (
    ExecutorInvokedEvent,
    RemoteError,
    RequestInfoEvent,
    SuperStepCompletedEvent,
    open_environment,
)
from agent_workflows.testing import ManualClock
from tests.durable.fixture_flow import claims
from tests.durable.fixture_flow_2 import DAY, START, orders
from tests.durable.fixture_flow_2_events import LINES, WORDS, minutes
from tests.durable.flows import history, outputs, until_status
from tests.engine.parts import of_type

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def old_url(kind, url, version, request):
    if kind == "sqlite":
        shutil.copy(FIXTURES / f"sessions-{version}.sqlite3", url.removeprefix("sqlite:///").partition("?")[0])
        return url

    import psycopg

    with psycopg.connect(request.getfixturevalue("postgres_url")) as connection:
        connection.execute((FIXTURES / f"sessions-{version}.sql").read_text())
        # A copy must not share the original's task queues.
        connection.execute("DELETE FROM public.agent_workflows_identity")
    return url


@pytest.mark.parametrize("version", [1])
async def test_sessions_of_version_1_finish_without_repeating_what_was_done(old_url):
    async with open_environment(old_url, [claims], worker=False) as root:
        environment = root.for_owner("owner-a")
        found = {each.session_id: each.status.value for each in await environment.list_sessions()}
        assert found == {"paused": "paused", "failed": "failed", "mid-fan-out": "running", "unstarted": "running"}
        assert [each.session_id for each in await environment.list_requests(port_id="approver")] == ["paused"]
        error = (await history(environment, "failed"))[-1].exception
        assert (type(error), error.type_name) == (RemoteError, "LookupError")
        await environment.retry("failed")

    async with open_environment(old_url, [claims]) as root:
        for session_id, checked, priced in [
            ("paused", "then", "then"),
            ("failed", "now", "then"),
            ("mid-fan-out", "now", "then"),
            ("unstarted", "now", "now"),
        ]:
            events = []
            async with await root.for_owner("owner-a").attach(claims(), session_id, after=0) as run:
                async for event in run.watch_stream():
                    events.append(event)
                    if isinstance(event, RequestInfoEvent):
                        assert event.request.data == f"checked {checked}, priced 12.50 {priced}"
                        await run.send_response(event.request.create_response(True))
            assert outputs(events) == [f"priced 12.50 {priced}", "paid"]
            assert [event.sequence_number for event in events] == list(range(1, len(events) + 1))


@pytest.mark.parametrize("version", [2])
async def test_sessions_of_version_2_keep_their_timers_deadlines_items_and_attributes(old_url):
    clock = ManualClock(START)
    async with open_environment(old_url, [orders], clock=clock) as root:
        environment = root.for_owner("owner-a")
        await environment.retry("failed")
        for session_id, status in [("failed", "paused"), ("mid-map", "paused"), ("answered", "idle")]:
            await until_status(environment, session_id, status)
        await clock.advance(DAY)
        inbox = await environment.list_requests(attributes={"team": "finance"})
        assert {each.session_id: each.request.data for each in inbox} == {
            "paused": ["a then"],
            "failed": ["a then", "raise now"],
            "mid-map": ["a then", "hang now"],
            "sleeping": ["woken now"],
        }
        await clock.advance(2 * DAY)
        ends = [outputs(await history(environment, each)) for each in ("paused", "answered", "sleeping")]
        assert ends == [["late"], ["paid"], []]


@pytest.mark.parametrize("version", ["2-events"])
async def test_each_form_of_an_event_of_version_2_is_read(old_url):
    async with open_environment(old_url, [minutes]) as environment:
        events = await history(environment, "s")
        index = await environment.checkpoint_manager.retrieve_index("s")
    *pieces, lines = outputs(events)
    assert [(each.message_id, each.text) for each in pieces] == [("hello", word) for word in WORDS]
    assert lines == [*LINES, "hello"]
    assert [each.completion_info.checkpoint for each in of_type(events, SuperStepCompletedEvent)] == index
    invoked = [(each.executor_id, each.item_path) for each in of_type(events, ExecutorInvokedEvent)]
    assert invoked == [("speakers", ()), ("speak", (0,)), ("speakers", ()), ("record", ())]
