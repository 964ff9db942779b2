from collections import Counter

import anyio
import pytest

from agent_workflows import CheckpointManager, InProcessExecution, RequestInfoEvent, SuperStepCompletedEvent
from agent_workflows.agents import ToolApprovalRequestContent
from agent_workflows.stores import FileSystemCheckpointStore
from tests.agents.teams import KINDS, Team, answer, finish, outputs, say, texts, until_approval, watch

pytestmark = pytest.mark.parametrize("kind", KINDS)


def by_agent(prompts):
    return sorted(prompts, key=lambda pair: pair[0])


@pytest.mark.parametrize("create", [CheckpointManager.create, CheckpointManager.create_json])
async def test_every_checkpoint_on_disk_resumes_to_the_same_prompts_and_outputs(kind, create, tmp_path):
    team, marks, events, answered = Team(kind), [], [], False
    async with FileSystemCheckpointStore(tmp_path) as store:
        environment = InProcessExecution.lockstep.with_checkpointing(create(store))
        async with await environment.open_streaming(team.build()) as run:
            for turns_to_come, text in [(["second"], "first"), ([], "second")]:
                await say(run, text)
                async for event in run.watch_stream():
                    events.append(event)
                    if isinstance(event, RequestInfoEvent):
                        await run.send_response(answer(event.request))
                    elif isinstance(event, SuperStepCompletedEvent):
                        before = run.checkpoints[run.checkpoints.index(event.completion_info.checkpoint) - 1]
                        if answered:  # An answer has a checkpoint of its own, from before its step.
                            marks.append((before, *marks[-1][1:]))
                        answered = event.completion_info.has_pending_requests
                        done = (len(team.prompts), len(team.payments), len(outputs(events)))
                        marks.append((event.completion_info.checkpoint, turns_to_come, *done))
            assert [mark[0] for mark in marks] == run.checkpoints
    assert (len(team.payments), len(outputs(events))) == (2, 2)

    async with FileSystemCheckpointStore(tmp_path) as store:
        environment = InProcessExecution.default.with_checkpointing(create(store))
        for checkpoint, turns_to_come, prompts, payments, shown in marks:
            again = Team(kind)
            async with await environment.resume_streaming(again.build(), checkpoint) as run:
                rest = await finish(run)
                for text in turns_to_come:
                    await say(run, text)
                    rest += await finish(run)
            assert by_agent(again.prompts) == by_agent(team.prompts[prompts:])
            assert len(again.payments) == 2 - payments
            assert outputs(rest) == outputs(events)[shown:]


async def test_a_model_sees_the_same_with_or_without_a_new_process_between_turns(kind, deploy):
    whole, split = Team(kind), Team(kind)
    async with deploy(whole.build) as environment, await environment.open_streaming(whole.build()) as run:
        for text in ["first", "second"]:
            await say(run, text)
            await finish(run)
    async with deploy(split.build) as environment, await environment.open_streaming(split.build(), "split") as run:
        await say(run, "first")
        await finish(run)
    async with deploy(split.build) as environment, await environment.attach(split.build(), "split") as run:
        await say(run, "second")
        await finish(run)

    assert by_agent(split.prompts) == by_agent(whole.prompts)
    assert max(Counter(texts(prompt))["first"] for _, prompt in whole.prompts) == (kind != "magentic")


@pytest.mark.parametrize("approved", [True, False])
async def test_a_restore_in_place_takes_the_original_request(kind, deploy, approved):
    team = Team(kind)
    async with deploy(team.build) as environment, await environment.open_streaming(team.build()) as run:
        await say(run, "pay")
        request, pause = await until_approval(run), run.pause_checkpoint
        await run.send_response(answer(request, False))
        await finish(run)
        await run.restore(pause)
        assert await until_approval(run) == request
        await run.send_response(answer(request, approved))
        assert len(outputs(await watch(run))) == 1
    assert [payment[:2] for payment in team.payments] == [(5, "cashier")] * approved


async def test_a_turn_given_during_an_approval_waits_and_spends_nothing(kind, deploy):
    patient, hasty = Team(kind), Team(kind)
    async with deploy(patient.build) as environment, await environment.open_streaming(patient.build()) as run:
        expected = []
        for text in ["first", "second"]:
            await say(run, text)
            expected += outputs(await finish(run))
    async with deploy(hasty.build) as environment, await environment.open_streaming(hasty.build()) as run:
        await say(run, "first")
        request = await until_approval(run)
        await say(run, "second")
        assert outputs(await watch(run)) == []
        assert (run.pending_requests, hasty.payments) == ([request], [])
        events = await finish(run)

    assert outputs(events) == expected
    assert by_agent(hasty.prompts) == by_agent(patient.prompts)
    assert len({key for _, _, key in hasty.payments}) == 2
    for _, prompt in hasty.prompts:
        assert not any(isinstance(c, ToolApprovalRequestContent) for message in prompt for c in message.contents)


@pytest.mark.parametrize("count", [10, pytest.param(50, marks=pytest.mark.slow)])
async def test_many_sessions_of_one_definition_keep_to_themselves(kind, count):
    team, results = Team(kind), {}
    workflow = team.build()
    environment = InProcessExecution.concurrent.with_checkpointing(CheckpointManager.create_in_memory())
    markers = [f"<{number}>" for number in range(count)]

    async def serve(marker):
        async with await environment.open_streaming(workflow) as run:
            await say(run, marker)
            results[marker] = repr(await finish(run))

    async with anyio.create_task_group() as group:
        for marker in markers:
            group.start_soon(serve, marker)

    assert {own: [each for each in markers if each in seen] for own, seen in results.items()} == {
        m: [m] for m in markers
    }
    assert max(sum(each in repr(prompt) for each in markers) for _, prompt in team.prompts) == 1
    assert len({key for _, _, key in team.payments}) == count
