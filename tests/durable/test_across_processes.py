"""Answering, reading and steering a session from a process that does not run it."""

import random
from collections import Counter

import pytest

from agent_workflows import RemoteError, RunEndedError, RunStatus, WorkflowErrorEvent, open_environment
from agent_workflows.durable import SessionStatus
from tests.durable import flows
from tests.durable.flows import calls, history, open_gate, outputs, outputs_when_idle, until


@pytest.mark.parametrize("races", [5, pytest.param(100, marks=pytest.mark.slow)])
async def test_of_two_opposite_answers_one_takes_effect_and_the_other_learns_that_it_lost(
    patient_url, processes, races
):
    rivals = {answer: processes.spawn(patient_url, flows.approval, "answer") for answer in ("yes", "no")}
    chance, winners = random.Random(3), Counter()
    assert [await rival.hear() for rival in rivals.values()] == ["ready", "ready"]
    async with open_environment(patient_url, [flows.approval]) as environment:
        for session_id in map(str, range(races)):
            await (await environment.run(flows.approval(), "expense", session_id)).aclose()
            for rival in rivals.values():
                rival.tell(session_id)
            assert [await rival.hear() for rival in rivals.values()] == ["attached", "attached"]
            for answer in chance.sample(list(rivals), 2):
                rivals[answer].tell(answer)
            results = {await rival.hear(): answer for answer, rival in rivals.items()}
            assert results.keys() == {"won", "lost"}
            assert await outputs_when_idle(environment, session_id) == [
                {"yes": "paid", "no": "refused"}[results["won"]]
            ]
            assert len(calls(f"act-{session_id}")) == 1
            winners[results["won"]] += 1
    print(dict(winners))


async def test_retry_runs_only_the_sibling_that_failed_and_its_error_comes_as_a_remote_error(handover_url, processes):
    worker = await processes.start(handover_url, flows.siblings)
    async with open_environment(handover_url, [flows.siblings], worker=False) as environment:
        async with await environment.run(flows.siblings(), "raise", "s") as run:
            (error,) = [event.exception for event in run.outgoing_events if isinstance(event, WorkflowErrorEvent)]
        assert isinstance(error, RemoteError)
        assert (error.type_name, error.message) == ("LookupError", "no such account")
        assert "in shaky" in error.traceback
        assert (await environment.get_session("s")).error == "LookupError: no such account"

        await worker.leave()
        open_gate("mended")
        after = await environment.retry("s")
        processes.spawn(handover_url, flows.siblings)
        assert await outputs_when_idle(environment, "s") == ["steady", ["shaky", "steady"]]
        assert outputs(await history(environment, "s", after)) == [["shaky", "steady"]]
    assert Counter(call.name for call in calls()) == {"steady": 1, "shaky": 2}
    assert len({call.key for call in calls("shaky")}) == 1


async def test_a_reader_gets_live_events_and_rejoins_without_gap_or_repeat(patient_url, processes):
    worker, seen = await processes.start(patient_url, flows.gated), []
    async with (
        open_environment(patient_url, [flows.gated], worker=False) as environment,
        await environment.run_streaming(flows.gated(), "go", "s") as run,
    ):
        async for event in run.watch_stream():
            seen.append(event)
            if isinstance(event, flows.Progress):
                break
    assert (seen[-1].data, calls("passed")) == (worker.pid, [])

    open_gate("go")
    async with open_environment(patient_url, [flows.gated], worker=False) as environment:
        async with await environment.attach(flows.gated(), "s", after=seen[-1].sequence_number) as run:
            seen += [event async for event in run.watch_stream()]
        assert outputs(seen) == [worker.pid]
        assert [event.sequence_number for event in seen] == list(range(1, len(seen) + 1))
        for after in range(len(seen) + 1):
            async with await environment.attach(flows.gated(), "s", after=after) as run:
                assert [repr(event) async for event in run.watch_stream()] == list(map(repr, seen[after:]))


async def test_cancel_run_stops_a_step_in_another_process(patient_url, processes):
    await processes.start(patient_url, flows.gated)
    async with open_environment(patient_url, [flows.gated], worker=False) as environment:
        async with await environment.run_streaming(flows.gated(), "never", "s") as run:
            await until(lambda: calls("wait"))
            await run.cancel_run()
            await until(lambda: calls("stopped"))
            assert outputs([event async for event in run.watch_stream()]) == []
            assert await run.get_status() is RunStatus.ENDED
        assert (await environment.get_session("s")).status is SessionStatus.CANCELLED


async def test_restore_stops_a_step_in_another_process_and_runs_it_under_a_new_key(patient_url, processes):
    worker = await processes.start(patient_url, flows.gated)
    async with open_environment(patient_url, [flows.gated], worker=False) as environment:
        await environment.submit(flows.gated(), "s", messages=["go"])
        await until(lambda: calls("wait"))
        async with await environment.attach(flows.gated(), "s") as run:
            await run.restore(run.checkpoints[0])
            await until(lambda: calls("stopped") and len(calls("wait")) == 2)
            open_gate("go")
            assert outputs([event async for event in run.watch_stream()]) == [worker.pid]
    before, after = calls("wait")
    assert before.key != after.key
    assert ([call.key for call in calls("stopped")], [call.key for call in calls("passed")]) == (
        [before.key],
        [after.key],
    )


async def test_deleting_a_session_stops_its_worker_and_frees_its_id(patient_url, processes):
    worker = await processes.start(patient_url, flows.gated)
    async with open_environment(patient_url, [flows.gated], worker=False) as environment:
        await environment.submit(flows.gated(), "s", messages=["never"])
        await until(lambda: calls("wait"))
        assert len(await environment.checkpoint_manager.delete_session("s")) == 1
        await until(lambda: calls("stopped"))
        assert await environment.list_sessions() == []
        assert await environment.checkpoint_manager.retrieve_index("s") == []

        open_gate("go")
        assert await environment.submit(flows.gated(), "s", messages=["go"]) == 0
        assert await outputs_when_idle(environment, "s") == [worker.pid]


async def test_a_cancelled_session_takes_no_answer(patient_url, scratch):
    async with (
        open_environment(patient_url, [flows.approval]) as environment,
        open_environment(patient_url, worker=False) as operator,
        await environment.run(flows.approval(), "expense", "s") as run,
    ):
        (request,) = run.pending_requests
        await operator.cancel("s")
        with pytest.raises(RunEndedError):
            await run.send_response(request.create_response(True))
    assert calls() == []
