"""The calls that only durable environments have."""

import warnings

import anyio
import pytest

from agent_workflows import (
    CheckpointNotFoundError,
    CheckpointStoreError,
    ConfigurationError,
    Executor,
    InProcessExecution,
    InputTypeError,
    RequestAlreadyAnsweredError,
    RequestInfoEvent,
    RunStateError,
    WorkflowBuilder,
    WorkflowEvent,
    WorkflowWarning,
    open_environment,
)
from agent_workflows.durable import EventsPrunedError, SessionBusyError, SessionChangedError, SessionStatus
from tests.durable import flows
from tests.durable.flows import approval, calls, history, open_gate, outputs, outputs_when_idle, until_status


@pytest.fixture
async def environment(patient_url, scratch):
    async with open_environment(patient_url, [approval, flows.counting, flows.gated]) as entered:
        yield entered


async def paused(environment, session_id="s", input="expense"):
    async with await environment.run(approval(), input, session_id) as run:
        (request,) = run.pending_requests
    return request


async def test_one_id_under_two_owners_is_two_sessions_and_a_third_owner_finds_neither(environment):
    first, second, third = map(environment.for_owner, ["owner-a", "owner-b", "owner-c"])
    requests = [await paused(first, input="a"), await paused(second, input="b")]
    head = (await first.get_session("s")).head
    for stranger in (third, environment):
        assert (await stranger.get_session("s"), await stranger.list_sessions()) == (None, [])
        assert await stranger.checkpoint_manager.delete_session("s") == []
        for call in (
            stranger.attach(approval(), "s"),
            stranger.resume(approval(), head),
            stranger.submit(approval(), "s", responses=[requests[0].create_response(True)]),
            stranger.read_events("s"),
            stranger.cancel("s"),
            stranger.retry("s"),
        ):
            with pytest.raises(CheckpointNotFoundError):
                await call
    with pytest.raises(CheckpointNotFoundError):
        await second.resume(approval(), head)
    with pytest.raises(ConfigurationError):
        await first.list_sessions(all_owners=True)

    await first.submit(approval(), "s", responses=[requests[0].create_response(True)])
    assert await outputs_when_idle(first, "s") == ["paid"]
    listed = {each.owner: each.status for each in await environment.list_sessions(all_owners=True)}
    assert listed == {"owner-a": SessionStatus.IDLE, "owner-b": SessionStatus.PAUSED}


async def test_sessions_are_listed_oldest_first_and_by_status_whatever_their_ids(environment):
    ids = ["z'; DROP TABLE agent_workflows_sessions; --", "注文 🧾/../%s?", "a"]
    for session_id in ids:
        await paused(environment, session_id)
    await environment.cancel("a")
    assert [each.session_id for each in await environment.list_sessions()] == ids
    assert [each.session_id for each in await environment.list_sessions(SessionStatus.PAUSED)] == ids[:2]
    (cancelled,) = await environment.list_sessions(SessionStatus.CANCELLED)
    assert cancelled == await environment.get_session("a")
    assert cancelled.workflow_name == "approval"
    assert cancelled.last_sequence_number == len(await history(environment, "a"))


async def test_submit_puts_your_events_before_its_effects_and_a_repeat_records_nothing(environment):
    request = await paused(environment)
    last = (await environment.get_session("s")).last_sequence_number
    answer = {"responses": [request.create_response(True)], "events": [WorkflowEvent("signed")]}
    assert await environment.submit(approval(), "s", **answer, if_last=last) == last
    finished = await until_status(environment, "s", "idle")
    events = await history(environment, "s", last)
    assert (events[0].data, outputs(events)) == ("signed", ["paid"])

    assert await environment.submit(approval(), "s", **answer) == last
    with pytest.raises(RequestAlreadyAnsweredError):
        await environment.submit(approval(), "s", responses=[request.create_response(False)])
    assert await environment.get_session("s") == finished


async def test_a_refused_call_changes_nothing(environment):
    request, before = await paused(environment), await environment.get_session("s")
    stale, note = before.last_sequence_number - 1, [WorkflowEvent("note")]
    for error, call in [
        (SessionChangedError, environment.submit(approval(), "s", messages=["more"], events=note, if_last=stale)),
        (
            SessionChangedError,
            environment.submit(approval(), "s", responses=[request.create_response(True)], if_last=0),
        ),
        (SessionChangedError, environment.submit(approval(), "new", messages=["expense"], if_last=1)),
        (SessionChangedError, environment.cancel("s", events=note, if_last=stale)),
        (SessionBusyError, environment.run(approval(), "another", "s")),
        (InputTypeError, environment.submit(approval(), "s", messages=["more", 5])),
        (ConfigurationError, environment.submit(approval(), "s", events=note)),
        (ConfigurationError, environment.run(flows.siblings(), "hang", "new")),
        (ConfigurationError, environment.read_events("s", -1)),
        (ConfigurationError, environment.attach(approval(), "s", after=stale + 2)),
        (RunStateError, environment.retry("s")),
    ]:
        with pytest.raises(error):
            await call
    assert await environment.list_sessions() == [before]


async def test_of_many_first_submissions_with_if_last_one_is_recorded(environment):
    results = []

    async def submit(text):
        try:
            await environment.submit(approval(), "s", messages=[text], events=[WorkflowEvent(text)], if_last=0)
            results.append(text)
        except SessionChangedError:
            pass

    async with anyio.create_task_group() as group:
        for text in "abcdef":
            group.start_soon(submit, text)
    await until_status(environment, "s", "paused")
    asked = [event.request.data for event in await history(environment, "s") if isinstance(event, RequestInfoEvent)]
    assert len(results) == 1
    assert asked == results


async def test_cancel_records_your_events_and_the_id_can_start_again(environment):
    await paused(environment)
    last = (await environment.get_session("s")).last_sequence_number
    await environment.cancel("s", events=[WorkflowEvent("withdrawn")], if_last=last)
    assert [event.data for event in await environment.read_events("s", last)] == ["withdrawn"]
    assert await environment.submit(approval(), "s", messages=["again"], restart=True) == last + 1
    await until_status(environment, "s", "paused")
    async with await environment.attach(approval(), "s") as run:
        assert [request.data for request in run.pending_requests] == ["again"]


async def test_pruning_takes_old_events_too_and_a_reader_is_told_of_the_gap(environment):
    await (await environment.run(flows.counting(), (6, 10), "s")).aclose()
    before, manager = await history(environment, "s"), environment.checkpoint_manager
    assert len(await manager.prune("s", keep_last=2, dry_run=True)) == 4
    assert (await environment.get_session("s")).first_sequence_number == 1
    assert len(await manager.prune("s", keep_last=2)) == 4

    first = (await environment.get_session("s")).first_sequence_number
    kept = await history(environment, "s", first - 1)
    assert kept[0].step_number == 4
    assert list(map(repr, kept)) == list(map(repr, before[first - 1 :]))
    for call in (environment.read_events("s", first - 2), environment.attach(flows.counting(), "s", after=0)):
        with pytest.raises(EventsPrunedError, match=f"after number {first - 1}"):
            await call
    async with await environment.resume(flows.counting(), (await manager.retrieve_index("s"))[0]) as run:
        assert outputs(run.outgoing_events) == [(6, 10)]


async def test_pruning_keeps_a_head_that_was_moved_back_and_its_request(environment):
    request = await paused(environment)
    pause = (await environment.get_session("s")).head
    await environment.submit(approval(), "s", responses=[request.create_response(False)])
    await until_status(environment, "s", "idle")
    await (await environment.resume(approval(), pause)).aclose()
    assert pause not in await environment.checkpoint_manager.prune("s", keep_last=1)
    assert (await environment.get_session("s")).head == pause

    after = await environment.submit(approval(), "s", responses=[request.create_response(True)])
    await until_status(environment, "s", "idle")
    assert outputs(await history(environment, "s", after)) == ["paid"]
    assert len({call.key for call in calls("act-s")}) == 2


async def test_no_two_sessions_or_runs_share_an_idempotency_key(environment):
    open_gate("go")
    for scope in (environment, environment, environment.for_owner("owner-a")):
        await (await scope.run(flows.gated(), "go", "s")).aclose()
    assert len({call.key for call in calls("first") + calls("wait")}) == 6


async def test_only_workers_commit(environment):
    in_process = InProcessExecution.default.with_checkpointing(environment.checkpoint_manager)
    async with await in_process.run(approval(), "expense", "s") as run:
        assert isinstance(run.outgoing_events[-1].data, CheckpointStoreError)
    assert await environment.checkpoint_manager.retrieve_index("s") == []


async def test_a_session_waits_for_a_worker_of_its_own_workflow(patient_url, scratch):
    open_gate("go")
    async with open_environment(patient_url, [flows.gated, approval], worker=False) as caller:
        await caller.submit(flows.gated(), "waiting", messages=["go"])
        async with open_environment(patient_url, [approval]):
            await paused(caller)
        assert ((await caller.get_session("waiting")).status, calls()) == (SessionStatus.RUNNING, [])
        async with open_environment(patient_url, [flows.gated]):
            assert len(await outputs_when_idle(caller, "waiting")) == 1


async def test_work_on_takes_one_session_and_no_other(patient_url, scratch):
    open_gate("go")
    async with open_environment(patient_url, [flows.gated], worker=False) as root, anyio.create_task_group() as group:
        mine, theirs = root.for_owner("owner-a"), root.for_owner("owner-b")
        group.start_soon(mine.work_on, "s")
        for scope, session_id in [(theirs, "s"), (mine, "other"), (mine, "s")]:
            await scope.submit(flows.gated(), session_id, messages=["go"])
        assert len(await outputs_when_idle(mine, "s")) == 1
        assert len(await root.list_sessions(SessionStatus.RUNNING, all_owners=True)) == 2
        group.cancel_scope.cancel()
    assert len(calls("first")) == 1


async def test_a_cancelled_id_can_start_a_workflow_that_other_workers_run(url, scratch):
    async with open_environment(url, [flows.gated, approval], worker=False) as caller:
        await caller.submit(flows.gated(), "s", messages=["never"])
        await caller.cancel("s")
        async with open_environment(url, [approval]):
            assert (await paused(caller)).data == "expense"


async def test_an_environment_is_refused_outside_its_block(patient_url):
    environment = open_environment(patient_url, [approval])
    with pytest.raises(RunStateError, match="async with"):
        await environment.run(approval(), "expense")


@pytest.mark.parametrize("saved", [(), ("seen",)])
async def test_a_changed_attribute_that_is_not_saved_gets_a_warning(patient_url, saved):
    class Forgetful(Executor[str]):
        saved_fields = saved

        def __init__(self):
            super().__init__("forgetful")
            self.seen = []

        async def handle(self, message, context):
            self.seen.append(message)

    def build():
        return WorkflowBuilder(Forgetful()).build()

    async with open_environment(patient_url, [build]) as environment:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", WorkflowWarning)
            await (await environment.run(build(), "text", "s")).aclose()
        assert (await environment.get_session("s")).status is SessionStatus.IDLE
    assert ["'forgetful'" in str(each.message) and "'seen'" in str(each.message) for each in caught] == [True] * (
        not saved
    )
