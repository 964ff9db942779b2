"""Ways in which durable runners are known to differ from a run in process."""

from collections import Counter

import pytest

from agent_workflows import (
    CheckpointMismatchError,
    ConfigurationError,
    ExecutorInvokedEvent,
    MaxSuperstepsError,
    RequestPort,
    WorkflowBuilder,
    WorkflowErrorEvent,
    open_environment,
)
from tests.durable import flows
from tests.durable.flows import calls, forward, history, open_gate, outputs, outputs_when_idle, step, until


async def events_of(environment, build, input, session_id=None):
    async with await environment.run(build(), input, session_id) as run:
        return run.outgoing_events


async def test_a_switch_takes_one_branch(patient_url):
    def build():
        start, small, medium, large = (step(id, forward) for id in ("start", "small", "medium", "large"))
        return (
            WorkflowBuilder(start)
            .add_switch(
                start,
                lambda to: to.add_case(lambda n: n < 10, small).add_case(lambda n: n < 100, medium).with_default(large),
            )
            .build()
        )

    async with open_environment(patient_url, [build]) as environment:
        for number, branch in [(5, "small"), (50, "medium"), (500, "large")]:
            events = await events_of(environment, build, number)
            assert [each.executor_id for each in events if isinstance(each, ExecutorInvokedEvent)] == ["start", branch]


async def test_the_superstep_limit_fails_a_run_with_work_left_and_no_other(patient_url):
    async def down(number, context):
        return number - 1 or None

    def build():
        only = step("down", down)
        return WorkflowBuilder(only).add_edge(only, only).with_max_supersteps(5).build()

    async with open_environment(patient_url, [build]) as environment:
        exact, over = await events_of(environment, build, 5, "exact"), await events_of(environment, build, 6, "over")
        assert [each.status.value for each in await environment.list_sessions()] == ["idle", "failed"]
    assert not any(isinstance(event, WorkflowErrorEvent) for event in exact)
    assert isinstance(over[-1].exception, MaxSuperstepsError)


async def test_thousands_of_large_events_arrive_whole_and_in_order(patient_url):
    texts = [f"{number:04}" * 500 for number in range(3000)]

    async def talk(message, context):
        for text in texts:
            await context.add_event(flows.Progress(text))

    def build():
        return WorkflowBuilder(step("talk", talk)).with_types(flows.Progress).build()

    async with open_environment(patient_url, [build]) as environment:
        for events in (await events_of(environment, build, "go", "s"), await history(environment, "s")):
            assert [event.data for event in events if isinstance(event, flows.Progress)] == texts


def saying(word, name):
    async def say(message, context):
        return word

    def build():
        only = step("same-id", say)
        return WorkflowBuilder(only).with_name(name).with_output_from(only).build()

    return build


async def test_executors_of_one_id_in_two_workflows_each_run_their_own_code(patient_url):
    builds = [saying("one", "first"), saying("two", "second")]
    async with open_environment(patient_url, builds) as environment:
        assert [outputs(await events_of(environment, build, "go")) for build in builds] == [["one"], ["two"]]
    with pytest.raises(ConfigurationError, match="Two workflows are named 'first'"):
        open_environment(patient_url, [saying("one", "first"), saying("two", "first")])


async def test_a_finished_sibling_is_found_again_under_another_hash_seed(url, processes, monkeypatch):
    async with open_environment(url, [flows.siblings], worker=False) as environment:
        monkeypatch.setenv("PYTHONHASHSEED", "1")
        first = await processes.start(url, flows.siblings)
        async with await environment.run_streaming(flows.siblings(), "hang", "s") as run:
            async for event in run.watch_stream():
                if outputs([event]):
                    break
        await until(lambda: calls("shaky"))
        first.die()
        open_gate("mended")
        monkeypatch.setenv("PYTHONHASHSEED", "2")
        processes.spawn(url, flows.siblings)
        assert await outputs_when_idle(environment, "s") == ["steady", ["shaky", "steady"]]
    assert Counter(call.name for call in calls()) == {"steady": 1, "shaky": 2}


async def test_a_changed_graph_is_refused_by_name_and_the_session_is_kept(handover_url, scratch):
    def changed():
        ask = step("ask", forward, str)
        chain = [RequestPort.create(str, bool, "approver"), step("renamed", forward)]
        return WorkflowBuilder(ask).with_name("approval").add_chain(ask, chain).build()

    async with open_environment(handover_url, [flows.approval]) as environment:
        await events_of(environment, flows.approval, "expense", "s")
    async with open_environment(handover_url, [changed]) as environment:
        with pytest.raises(CheckpointMismatchError, match="renamed"):
            await environment.attach(changed(), "s")
    async with (
        open_environment(handover_url, [flows.approval], worker=False) as caller,
        await caller.attach(flows.approval(), "s") as run,
    ):
        async with open_environment(handover_url, [changed]):
            await run.send_response(run.pending_requests[0].create_response(True))
            assert "renamed" in (await flows.until_status(caller, "s", "failed")).error
        await caller.retry("s")
        async with open_environment(handover_url, [flows.approval]):
            assert await outputs_when_idle(caller, "s") == ["paid"]
