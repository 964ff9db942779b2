"""One owner never reaches another's sessions, and two runs never both go on from one pause."""

import anyio
import pytest

from agent_workflows import (
    CheckpointConflictError,
    CheckpointInfo,
    CheckpointManager,
    CheckpointNotFoundError,
    ConfigurationError,
    InProcessExecution,
    StaleCheckpointError,
    WorkflowErrorEvent,
)
from tests.checkpoints.flows import count_down, countdown, finish, get, keeper, load, save


def environment(manager, owner):
    unowned = InProcessExecution.default.with_checkpointing(manager)
    return unowned if owner is None else unowned.for_owner(owner)


@pytest.mark.parametrize(("owner", "other"), [("owner-a", "owner-b"), ("owner-a", None), (None, "owner-b")])
async def test_another_owner_finds_nothing_and_changes_nothing(manager, owner, other):
    mine, theirs = environment(manager, owner).checkpoint_manager, environment(manager, other)
    checkpoint = (await save(mine, "mine", "s")).last_checkpoint
    foreign = theirs.checkpoint_manager
    async with await theirs.open_streaming(keeper(get()), "s") as run:
        for call in (
            run.restore(checkpoint),
            theirs.resume(keeper(), checkpoint),
            theirs.attach(keeper(), "s"),
            foreign.view(checkpoint),
            foreign.diff(checkpoint, checkpoint),
        ):
            with pytest.raises(CheckpointNotFoundError, match=r"^Session 's' has no checkpoint"):
                await call
    assert await foreign.get_latest_checkpoint("s") is None
    for call in (foreign.retrieve_index, foreign.retrieve_tree, foreign.verify, foreign.delete_session):
        assert await call("s") == []
    assert await foreign.prune("s", keep_last=0) == []
    assert await mine.retrieve_index("s") == [checkpoint]
    assert (await mine.view(checkpoint)).owner == owner
    assert await load(mine, checkpoint) == "mine"


async def test_the_same_or_a_lookalike_id_under_two_owners_is_two_sessions(manager):
    names = [("a", "s"), ("b", "s"), (None, "s"), (None, "a@s"), ("a@b", "s"), ("a", "b@s"), ("a", "b%40s")]
    managers = [environment(manager, owner).checkpoint_manager for owner, _ in names]
    for each, name in zip(managers, names, strict=True):
        await save(each, name, name[1])
    for each, name in zip(managers, names, strict=True):
        [checkpoint] = await each.retrieve_index(name[1])
        assert await load(each, checkpoint) == name
        assert len(await each.delete_session(name[1])) == 2


async def test_the_stamp_holds_when_a_store_hands_over_another_owners_bytes(store, create):
    mine, theirs = (environment(create(store), owner).checkpoint_manager for owner in "ab")
    await save(mine, "mine", "s")
    checkpoint = (await save(theirs, "theirs", "s")).last_checkpoint
    first, second = store.values
    store.values[second] = store.values[first]
    for call in (
        load(theirs, checkpoint),
        theirs.get_latest_checkpoint("s"),
        theirs.retrieve_tree("s"),
        theirs.prune("s", keep_last=1),
        theirs.delete_session("s"),
    ):
        with pytest.raises(CheckpointNotFoundError):
            await call
    assert len(store.values) == 2


async def test_a_scoped_manager_cannot_be_given_to_another_owner():
    mine = environment(CheckpointManager.create_in_memory(), "a").checkpoint_manager
    with pytest.raises(ConfigurationError):
        environment(mine, "b")
    with pytest.raises(ConfigurationError):
        InProcessExecution.default.for_owner("b").with_checkpointing(mine)


async def test_a_checkpoint_id_means_nothing_in_another_session(manager):
    one, other = await count_down(manager, 1, "one"), await count_down(manager, 2, "other")
    assert (await manager.retrieve_index("one"), await manager.get_latest_checkpoint("one")) == (one, one[-1])
    with pytest.raises(CheckpointNotFoundError):
        await finish(manager, CheckpointInfo("one", other[-1].checkpoint_id))


async def watch(run):
    return [event.exception async for event in run.watch_stream(False) if isinstance(event, WorkflowErrorEvent)]


async def test_of_two_attached_runs_that_answer_one_pause_only_one_acts(manager):
    await count_down(manager, 1)
    acted, failures = [], []
    runs = [await environment(manager, None).attach(countdown(acted), "s") for _ in range(2)]

    async def go_on(run):
        async with run:
            failures.extend(await watch(run))

    for run, answer in zip(runs, ["yes", "no"], strict=True):
        await run.send_response(run.pending_requests[0].create_response(answer))
    async with anyio.create_task_group() as group:
        for run in runs:
            group.start_soon(go_on, run)
    assert [type(error) for error in failures] == [CheckpointConflictError]
    assert list((await manager.view(await manager.get_latest_checkpoint("s"))).answers.values()) == [acted]
    tree = await manager.retrieve_tree("s")
    assert [each.parent for each in tree[1:]] == [each.info for each in tree[:-1]]


async def test_a_late_answer_to_a_pause_that_another_run_left_is_refused(manager):
    checkpoints = await count_down(manager, 1)
    async with await environment(manager, None).attach(countdown(), "s") as late:
        await finish(manager, checkpoints[-1])
        with pytest.raises(StaleCheckpointError):
            await late.send_response(late.pending_requests[0].create_response("no"))
