"""Finding sessions and requests among many, following events, and deleting what is old."""

import dataclasses
import datetime as dt

import anyio
import pytest

from agent_workflows import (
    CheckpointNotFoundError,
    ConfigurationError,
    RequestPort,
    RequestTimedOut,
    WorkflowBuilder,
    WorkflowOutputEvent,
    WorkflowWarningEvent,
)
from agent_workflows.durable import SessionStatus, open_durable_environment
from agent_workflows.testing import ManualClock
from tests.durable import flows
from tests.durable.flows import history, step, until_status

pytestmark = pytest.mark.usefixtures("scratch")


@dataclasses.dataclass
class Ticket:
    attributes: dict


def tickets():
    """Sets the ticket's attributes and asks. The answer's attributes are set next, and if it has any, it asks again."""

    async def label(ticket, context):
        for attribute, value in ticket.attributes.items():
            await context.set_attribute(attribute, value)
        return ticket if ticket.attributes else None

    first, port = step("label", label, Ticket), RequestPort.create(Ticket, Ticket, "review", timeout=3600)
    builder = WorkflowBuilder(first).with_name("tickets").add_edge(first, port).add_edge(port, first)
    return builder.add_edge(port, step("late", flows.forward, RequestTimedOut)).build()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def environment(patient_url, clock):
    async with open_durable_environment(patient_url, [tickets, flows.approval], clock=clock) as entered:
        yield entered


async def file(environment, session_id, **attributes):
    await (await environment.run(tickets(), Ticket(attributes), session_id)).aclose()


async def answer(environment, session_id, **attributes):
    async with await environment.attach(tickets(), session_id) as run:
        await run.send_response(run.pending_requests[0].create_response(Ticket(attributes)))
        async for _ in run.watch_stream(block_on_pending_request=False):
            pass


def ids(items):
    return [each.session_id for each in items]


async def test_sessions_and_requests_are_found_by_status_workflow_port_and_attributes(environment):
    await file(environment, "a", team="finance", cents=100)
    await file(environment, "b", team="legal", cents=100.0, urgent=True)
    await file(environment, "c", team="finance", cents=1)
    await (await environment.run(flows.approval(), "expense", "d")).aclose()
    await answer(environment, "c")

    for attributes, sessions, waiting in [
        ({"team": "finance"}, "ac", "a"),
        ({"cents": 100}, "ab", "ab"),
        ({"cents": 100, "team": "legal"}, "b", "b"),
        ({"cents": "100"}, "", ""),
        ({"cents": True}, "", ""),
        ({"urgent": 1}, "", ""),
        ({}, "abcd", "abd"),
    ]:
        assert ids(await environment.list_sessions(attributes=attributes)) == list(sessions)
        assert ids(await environment.list_requests(attributes=attributes)) == list(waiting)
    assert ids(await environment.list_sessions(SessionStatus.IDLE, attributes={"team": "finance"})) == ["c"]
    assert ids(await environment.list_sessions(workflow_name="approval")) == ["d"]
    assert ids(await environment.list_requests(workflow_name="tickets")) == ["a", "b"]
    (found,) = await environment.list_requests(port_id="approver")
    assert (found.session_id, found.workflow_name, found.request.data) == ("d", "approval", "expense")
    counts = await environment.count_sessions(workflow_name="tickets")
    assert counts == dict.fromkeys(SessionStatus, 0) | {SessionStatus.PAUSED: 2, SessionStatus.IDLE: 1}


async def test_attributes_change_and_rewind_with_their_superstep(environment):
    await file(environment, "a", team="finance", stage=1)
    await file(environment, "b", team="legal")
    pause = (await environment.get_session("a")).head
    await answer(environment, "a", team="legal", stage=None)
    assert (await environment.get_session("a")).attributes == {"team": "legal"}
    assert ids(await environment.list_sessions(attributes={"team": "legal"})) == ["a", "b"]
    assert ids(await environment.list_requests(attributes={"team": "legal"})) == ["b", "a"]
    assert await environment.list_requests(attributes={"team": "finance"}) == []

    await (await environment.resume(tickets(), pause)).aclose()
    (found,) = await environment.list_requests(attributes={"team": "finance"})
    assert (found.session_id, found.attributes) == ("a", {"team": "finance", "stage": 1})
    await environment.cancel("a")
    assert ids(await environment.list_requests(attributes={"stage": 1})) == []
    assert ids(await environment.list_sessions(attributes={"stage": 1})) == ["a"]
    await file(environment, "a")
    assert await environment.list_sessions(attributes={"stage": 1}) == []


async def test_a_request_leaves_the_inbox_at_its_deadline_though_no_worker_has_noticed(patient_url, clock):
    async with open_durable_environment(patient_url, [tickets], clock=clock) as environment:
        await file(environment, "a", team="finance")
    async with open_durable_environment(patient_url, [tickets], clock=clock, worker=False) as environment:
        await clock.advance(3599)
        assert [each.request.expires_at for each in await environment.list_requests()] == [
            clock.now() + dt.timedelta(seconds=1)
        ]
        await clock.advance(1)
        assert await environment.list_requests() == []


async def test_paging_skips_and_repeats_nothing_while_items_come_and_go(environment):
    for listing, options in [("list_sessions", {}), ("list_requests", {}), ("list_requests", {"attributes": {"n": 1}})]:
        view, seen, last = environment.for_owner(f"{listing}{options}"), [], None
        for number in range(4):
            await file(view, str(number), n=1)
        while page := await getattr(view, listing)(limit=2, start_after=last, **options):
            if not seen:
                await view.checkpoint_manager.delete_session(page[-1].session_id)
                await file(view, "late", n=1)
            seen, last = seen + ids(page), page[-1].cursor if seen else page[-1]
        assert seen == ["0", "1", "2", "3", "late"]
    newest = await view.list_sessions(newest_first=True, limit=2)
    assert ids(newest + await view.list_sessions(newest_first=True, start_after=newest[-1])) == ["late", "3", "2", "0"]


async def test_attributes_are_text_in_sql_and_never_cross_owners(environment):
    awkward = ["'; DROP TABLE agent_workflows_sessions; --", "100%_?$1", "nul\0", "\ud800", "é" * 200]
    first, second = environment.for_owner("first"), environment.for_owner("second")
    await file(first, "s", **{text: text for text in awkward})
    await file(second, "s", **{awkward[0]: awkward[0]})
    for text in awkward:
        assert [each.owner for each in await first.list_sessions(attributes={text: text})] == ["first"]
        assert [each.owner for each in await first.list_requests(attributes={text: text})] == ["first"]
        assert await first.list_sessions(attributes={text: "%"}) == []
        assert await environment.list_requests(attributes={text: text}) == []
    everyones = await environment.list_requests(all_owners=True, attributes={awkward[0]: awkward[0]})
    assert [each.owner for each in everyones] == ["first", "second"]
    assert [each.owner for each in await second.list_requests(start_after=everyones[0])] == ["second"]
    assert await first.list_requests(start_after=everyones[0]) == []
    assert sum((await second.count_sessions(attributes={awkward[1]: awkward[1]})).values()) == 0
    for call in (first.list_sessions, first.list_requests, first.count_sessions):
        with pytest.raises(ConfigurationError, match="others"):
            await call(all_owners=True)


@pytest.mark.parametrize("kind", ["sqlite"])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"limit": 0}, "limit"),
        ({"limit": "10; --"}, "limit"),
        ({"start_after": "s"}, "start_after"),
        ({"start_after": 3}, "start_after"),
        ({"start_after": f"{2**70}.00"}, "start_after"),
        ({"attributes": ["team"]}, "attributes maps"),
        ({"attributes": {"team": None}}, "None"),
        ({"attributes": {"team": ["finance"]}}, "team"),
        ({"attributes": {"team": "x" * 100_000}}, "at most"),
        ({"workflow_name": 3}, "name"),
    ],
)
async def test_a_bad_filter_is_refused_by_name(environment, arguments, cause):
    for call in (environment.list_sessions, environment.list_requests):
        with pytest.raises(ConfigurationError, match=cause):
            await call(**arguments)


async def test_requests_and_events_can_be_read_without_the_code(environment, patient_url):
    await file(environment, "a", team="finance")
    async with open_durable_environment(patient_url) as bare:
        (found,) = await bare.list_requests()
        events = await history(bare, "a")
    assert found.request.data == {"$type": "Ticket", "attributes": {"team": "finance"}}
    assert found.request.expires_at == (await environment.get_session("a")).wakes_at
    known = await history(environment, "a")
    assert [each.sequence_number for each in events] == [each.sequence_number for each in known]
    assert {type(each) for each in events} - {type(each) for each in known} == {WorkflowWarningEvent}


async def test_following_gives_every_event_once_and_ends_with_the_session(environment, patient_url):
    await environment.submit(flows.approval(), "s", messages=["expense"])
    followed = []
    async with open_durable_environment(patient_url, [flows.approval], worker=False) as reader:
        async for event in reader.follow_events("s", after=1):
            followed.append(event)
            if hasattr(event, "request"):
                await environment.submit(flows.approval(), "s", responses=[event.request.create_response(True)])
        with pytest.raises(CheckpointNotFoundError):
            await anext(reader.for_owner("other").follow_events("s"))
    assert [each.sequence_number for each in followed] == [
        each.sequence_number for each in await history(environment, "s", 1)
    ]
    assert [each.data for each in followed if isinstance(each, WorkflowOutputEvent)] == ["paid"]


async def test_only_old_sessions_that_are_over_are_deleted_and_their_ids_can_start_again(environment):
    other = environment.for_owner("other")
    for view, session_id in [
        (environment, "done"),
        (other, "done"),
        (environment, "cancelled"),
        (environment, "waits"),
    ]:
        await file(view, session_id, team="finance")
        if session_id != "waits":
            await (view.cancel(session_id) if session_id == "cancelled" else answer(view, session_id))
    await file(environment, "young")
    cut = (await environment.get_session("young")).updated_at

    assert await environment.delete_sessions(dt.timedelta(days=1)) == []
    assert ids(await environment.delete_sessions(cut, all_owners=True, dry_run=True)) == ["done", "done", "cancelled"]
    assert ids(await environment.delete_sessions(cut)) == ["done", "cancelled"]
    assert ids(await environment.list_sessions(all_owners=True)) == ["done", "waits", "young"]
    assert ids(await environment.list_sessions(attributes={"team": "finance"})) == ["waits"]
    assert await environment.checkpoint_manager.retrieve_index("done") == []
    await environment.submit(tickets(), "done", messages=[Ticket({})], if_last=0)
    await until_status(environment, "done", "idle")
    for bad in (dt.datetime(2020, 1, 1), -1):
        with pytest.raises(ConfigurationError, match="older_than"):
            await environment.delete_sessions(bad)


async def test_a_worker_has_no_more_sessions_at_once_than_it_was_told(kind, patient_url):
    running, most, order, full = set(), 0, [], anyio.Event()

    async def work(message, context):
        nonlocal most
        running.add(context.session_id)
        most, _ = max(most, len(running)), order.append(int(context.session_id))
        if len(running) == 2:
            full.set()
        await full.wait()
        await anyio.sleep(0.02)
        running.remove(context.session_id)

    def build():
        return WorkflowBuilder(step("work", work)).build()

    async with open_durable_environment(patient_url, [build], worker=False) as environment:
        for number in range(6):
            await environment.submit(build(), str(number), messages=["go"])
    async with open_durable_environment(f"{patient_url}&max_concurrent_sessions=2", [build]) as environment:
        for number in range(6):
            await until_status(environment, str(number), "idle")
    assert most == 2
    assert sorted(order) == list(range(6))
    if kind != "temporal":  # oldest first, but two that start together may do so in either order
        assert all(abs(number - turn) < 2 for turn, number in enumerate(order))


async def test_a_superstep_that_leaves_too_many_attributes_fails_and_sets_none(environment):
    await file(environment, "full", **{f"name {number}": number for number in range(100)})
    await answer(environment, "full", extra=True)
    session = await environment.get_session("full")
    assert (session.status, len(session.attributes)) == (SessionStatus.FAILED, 100)
    assert "100 attributes" in session.error
