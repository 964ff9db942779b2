"""Pruning deletes what it says, and harms nothing that it keeps."""

import datetime as dt
import itertools
import random
import time

import anyio
import pytest

from agent_workflows import (
    CheckpointConflictError,
    CheckpointManager,
    CheckpointStoreError,
    ConfigurationError,
    InProcessExecution,
    stores,
)
from tests.checkpoints.flows import DictStore, count_down, countdown, errors, finish, keeper, put


class DeletingStore(DictStore):
    """Deletes one at a time, and stops for good when it has made `allowed` changes."""

    allowed = 10**9
    before_delete = None

    def change(self):
        self.allowed -= 1
        if self.allowed < 0:
            raise OSError("stopped")

    async def append_checkpoint(self, session_id, value, parent):
        if await self.retrieve_index(session_id, parent):
            raise CheckpointConflictError("It has a child.")
        return await self.create_checkpoint(session_id, value, parent)

    async def delete_checkpoints(self, session_id, keys):
        if self.before_delete:
            await self.before_delete()
        for key in keys:
            self.change()
            self.values.pop(key, None)


class ReplacingStore(DeletingStore):
    async def replace_checkpoint(self, session_id, key, value):
        self.change()
        self.values[key] = value
        return True


async def views(manager):
    return {info: await manager.view(info) for info in await manager.retrieve_index("s")}


async def branched(manager):
    checkpoints = await count_down(manager, 8)
    await finish(manager, checkpoints[4])
    return checkpoints[-1], await views(manager)


async def test_the_last_few_and_the_end_of_each_branch_stay_as_they_were(manager):
    tip, before = await branched(manager)
    kept = [tip, *list(before)[-3:]]
    doomed = [info for info in before if info not in kept]
    assert await manager.prune("s", keep_last=3, dry_run=True) == doomed
    assert await views(manager) == before
    assert await manager.prune("s", keep_last=3) == doomed
    assert await views(manager) == {info: before[info] for info in kept}
    assert [each.parent for each in await manager.retrieve_tree("s")] == [None, None, *kept[1:3]]
    assert await manager.prune("s", keep_last=3) == []
    assert await manager.prune("s", keep_last=0) == kept[1:3]
    assert await finish(manager, tip) == [8, 7, 6, 5, 4, 3, 2, 1]


@pytest.mark.parametrize("kind", [DeletingStore, ReplacingStore])
async def test_no_mix_of_branching_and_pruning_changes_a_checkpoint(kind, create):
    manager, source = create(kind()), random.Random(3)
    await count_down(manager, 40)
    seen, deleted = await views(manager), 0
    for _ in range(8):
        start = source.choice(await manager.retrieve_index("s"))
        async with await InProcessExecution.resume(countdown(), start, manager) as run:
            await run.resume(source.randrange(1, 15))
        seen = await views(manager) | seen
        keep_last = source.randrange(2, 30)
        planned = await manager.prune("s", keep_last=keep_last, dry_run=True)
        assert await manager.prune("s", keep_last=keep_last) == planned
        assert all(seen[info] == view for info, view in (await views(manager)).items())
        deleted += len(planned)
    assert deleted > 10


async def test_a_prune_that_stops_at_any_point_leaves_every_checkpoint_readable(create):
    for allowed in itertools.count():
        store = ReplacingStore()
        manager = create(store)
        tip, before = await branched(manager)
        store.allowed = allowed
        try:
            await manager.prune("s", keep_last=2)
            break
        except CheckpointStoreError:
            after = await views(manager)
        assert all(before[info] == view for info, view in after.items())
        assert {tip, *list(before)[-2:]} <= after.keys()
    assert allowed > 10


async def test_a_branch_that_starts_during_a_prune_survives_it():
    store = ReplacingStore()
    manager = CheckpointManager.create(store)
    checkpoints = await count_down(manager, 8)
    store.before_delete = lambda: finish(manager, checkpoints[2])
    assert await manager.prune("s", keep_last=1) == checkpoints[:-1]
    assert await manager.verify("s") == []
    assert await finish(manager, (await manager.retrieve_index("s"))[1]) == [8, 7, 6, 5, 4, 3, 2, 1]


async def test_a_restored_run_goes_on_after_its_checkpoint_was_pruned(manager):
    checkpoints = await count_down(manager, 3)
    await finish(manager, checkpoints[-1])
    async with await InProcessExecution.resume(countdown(), checkpoints[-1], manager) as run:
        assert checkpoints[-1] in await manager.prune("s", keep_last=1)
        await run.resume(run.pending_requests[0].create_response("yes"))
    assert (errors(run), await manager.verify("s")) == ([], [])


async def test_two_pruners_and_a_live_run_do_not_disturb_each_other(manager):
    done, deleted = anyio.Event(), []

    async def prune(keep_last):
        while not done.is_set():
            deleted.extend(await manager.prune("s", keep_last=keep_last))
            assert await manager.verify("s") == []
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as group:
        group.start_soon(prune, 1)
        group.start_soon(prune, 4)
        checkpoints = await count_down(manager, 150)
        done.set()
    assert deleted
    assert await finish(manager, checkpoints[-1]) == list(range(150, 0, -1))


async def test_age_is_by_the_clock_and_order_is_not(manager, monkeypatch):
    now, day, five_days = time.time_ns(), 86_400 * 10**9, dt.timedelta(days=5)
    monkeypatch.setattr(time, "time_ns", lambda: now - 9 * day)
    async with await InProcessExecution.run(keeper(*[put(1)] * 6), "go", manager, "s") as run:
        for age in [8, 2, 7, 20, 20]:
            monkeypatch.setattr(time, "time_ns", lambda age=age: now - age * day)
            await run.resume("go")
    checkpoints = run.checkpoints
    assert await manager.get_latest_checkpoint("s") == checkpoints[-1]
    assert await manager.prune("s", older_than=five_days, keep_last=5, dry_run=True) == checkpoints[:1]
    assert await manager.prune("s", older_than=dt.datetime.now(dt.UTC) - five_days) == checkpoints[:2]


@pytest.mark.parametrize(
    "limits",
    [{}, {"keep_last": -1}, {"keep_last": True}, {"older_than": 5}, {"older_than": dt.datetime(2020, 1, 1)}],
)
async def test_unclear_limits_are_refused(limits):
    with pytest.raises(ConfigurationError, match=r"keep_last|older_than"):
        await CheckpointManager.create_in_memory().prune("s", **limits)


async def test_a_store_that_cannot_delete_says_so(store):
    manager = CheckpointManager.create(store)
    await count_down(manager, 60)
    for call in (manager.prune("s", keep_last=1), manager.delete_session("s")):
        with pytest.raises(CheckpointStoreError, match="delete_checkpoints"):
            await call


async def test_json_files_stay_json_whoever_prunes_and_old_damage_can_be_pruned(tmp_path):
    async with stores.FileSystemCheckpointStore(tmp_path) as store:
        checkpoints = await count_down(CheckpointManager.create_json(store), 40)
        min(tmp_path.glob("*/*.json")).write_bytes(b"")
        assert await CheckpointManager.create(store).prune("s", keep_last=1) == checkpoints[:-1]
    assert [file.suffix for file in tmp_path.glob("*/0*.*")] == [".json"]


async def test_deleting_a_session_leaves_others_and_fails_its_live_run(manager):
    other = await count_down(manager, 1, "other")
    async with await InProcessExecution.run(countdown(), 2, manager, "s") as run:
        assert await manager.delete_session("s") == run.checkpoints
        await run.resume(run.pending_requests[0].create_response("yes"))
    assert [type(error) for error in errors(run)] == [CheckpointConflictError]
    assert (await manager.retrieve_index("s"), await manager.retrieve_index("other")) == ([], other)
