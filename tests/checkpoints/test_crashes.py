"""Whole runs in processes that are killed, or whose disk is full."""

import random
import subprocess
import sys
import time

import anyio
import pytest

from agent_workflows import CheckpointManager, InProcessExecution, SuperStepCompletedEvent, stores
from tests.checkpoints.flows import ROOT, countdown, python

CHILD = ["-m", "tests.checkpoints.child"]


def run_and_kill(stored_at, loop, session_id, delay):
    """The steps and checkpoint ids that the process announced."""
    command = [sys.executable, *CHILD, "run_for_ever", *stored_at, loop, session_id]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            first = process.stdout.readline()
            time.sleep(delay)
        finally:
            process.kill()
        lines = [first, *process.stdout]
    assert process.returncode == -9
    return [(int(step), id) for step, id in map(str.split, lines)]


async def check(stored_at, session_id, announced):
    async with getattr(stores, stored_at[0])(stored_at[1]) as store:
        manager = CheckpointManager.create(store)
        assert await manager.verify(session_id) == []
        tree = await manager.retrieve_tree(session_id)
        assert tree[-1].step >= announced[-1][0]
        oldest = tree[0].step if session_id == "pruned" else 0
        assert {each for each in announced if each[0] >= oldest} <= {(s.step, s.info.checkpoint_id) for s in tree}
        environment = InProcessExecution.lockstep.with_checkpointing(manager)
        async with await environment.attach(countdown(), session_id) as run:
            async for event in run.watch_stream():
                if isinstance(event, SuperStepCompletedEvent):
                    break
        notes = (await manager.view(run.last_checkpoint)).state["counter"]["notes"]
        assert list(map(int, notes)) == [10**8 - step for step in range(tree[-1].step + 2)]


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_no_announced_checkpoint_is_lost_to_a_kill(stored_at, kills):
    source, announced = random.Random(kills), {}
    for number in range(kills):
        session_id = "pruned" if number % 4 == 3 else f"s{number // 10}"
        loop = source.choice(["asyncio", "trio"])
        announced.setdefault(session_id, []).extend(run_and_kill(stored_at, loop, session_id, source.random() * 0.04))
        anyio.run(check, stored_at, session_id, announced[session_id], backend=loop)


def on_a_small_disk(directory):
    """A command prefix that mounts 1 MB at `directory` for one process, or None where that is not allowed."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m small "$0" && exec "$@"', str(directory)]
    try:
        return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else None
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
@pytest.mark.parametrize("kind", ["FileSystemCheckpointStore", "SqliteCheckpointStore"])
def test_a_full_disk_fails_the_run_and_spares_earlier_checkpoints(tmp_path, kind, loop):
    prefix = on_a_small_disk(tmp_path)
    lines = python(*CHILD, "fill_disk", kind, tmp_path / "store", loop, 0 if prefix else 2**20, prefix=prefix or ())
    error, *rest = lines.splitlines()
    assert error.startswith("CheckpointStoreError")
    assert "disk" in error
    assert rest == ["None True", "[b'small']"]
