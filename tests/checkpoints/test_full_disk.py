"""Pruning is needed most when the disk is full."""

import errno
import subprocess
from contextlib import suppress

import pytest

from agent_workflows import CheckpointManager, CheckpointStoreError, InProcessExecution, stores
from tests.checkpoints.flows import errors, keeper, load, put
from tests.checkpoints.test_pruning import ReplacingStore

STEPS = 60


def text(number, size):
    return f"{number:04}" * (size // 4)


async def overwrite_a_value(manager, size):
    """Returns the newest checkpoint, which builds on its parent."""
    actions = [put(text(number, size)) for number in range(STEPS)] + [put(1, "other")]
    async with await InProcessExecution.run(keeper(*actions), "go", manager, "s") as run:
        for _ in actions[1:]:
            await run.resume("go")
        assert errors(run) == []
        return run.last_checkpoint


class FullStore(ReplacingStore):
    """Has room only for as many bytes as were deleted, and can delete only a few at a time."""

    room, at_once = 0, 3

    async def replace_checkpoint(self, session_id, key, value):
        if len(value) > self.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return await super().replace_checkpoint(session_id, key, value)

    async def delete_checkpoints(self, session_id, keys):
        if len(keys) > self.at_once:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.room += sum(len(self.values[key]) for key in keys)
        await super().delete_checkpoints(session_id, keys)


async def test_a_prune_makes_its_own_room():
    manager = CheckpointManager.create(FullStore())
    head = await overwrite_a_value(manager, 1000)
    before = await manager.retrieve_index("s")
    assert await manager.prune("s", keep_last=1) == before[:-1]
    assert await manager.retrieve_index("s") == [head]
    assert await load(manager, head) == text(STEPS - 1, 1000)


async def test_a_prune_that_can_free_nothing_says_why():
    manager = CheckpointManager.create(store := FullStore())
    await overwrite_a_value(manager, 1000)
    store.at_once = 0
    with pytest.raises(CheckpointStoreError, match="No space"):
        await manager.prune("s", keep_last=1)
    assert await manager.verify("s") == []


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("Only root can mount a small file system.")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "reopen", "free_kb"),
    [
        ("FileSystemCheckpointStore", True, 0),
        ("SqliteCheckpointStore", False, 1200),
        ("SqliteCheckpointStore", True, 256),
    ],
)
async def test_a_prune_works_on_a_disk_that_is_really_full(small_disk, kind, reopen, free_kb):
    async with getattr(stores, kind)(small_disk / "store") as store:
        manager = CheckpointManager.create(store)
        head = await overwrite_a_value(manager, 50_000)
        if reopen:
            await store.aclose()
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            with suppress(OSError):
                while True:
                    filler.write(bytes(4096))
            filler.truncate(filler.tell() - free_kb * 1024)
        assert len(await manager.prune("s", keep_last=1)) == STEPS
        assert await load(manager, head) == text(STEPS - 1, 50_000)
