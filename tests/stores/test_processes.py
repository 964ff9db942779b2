import itertools
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from agent_workflows.stores import FileSystemCheckpointStore

HERE = Path(__file__).parent


@pytest.fixture
def anyio_backend():
    """The work is done in other processes, so one loop is enough."""
    return "trio"


@contextmanager
def child(job, stored_at):
    with subprocess.Popen(
        [sys.executable, HERE / "child.py", job, *stored_at],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": str(HERE.parent.parent)},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def release(processes, after="ready"):
    for process in processes:
        assert process.stdout.readline() == f"{after}\n"
    for process in processes:
        print(file=process.stdin, flush=True)


async def test_processes_that_start_together_and_race_make_one_chain(stored_at, make_store):
    with ExitStack() as stack:
        processes = [stack.enter_context(child("race", stored_at)) for _ in range(4)]
        release(processes)
        assert [process.stdout.readline() for process in processes] == ["opened\n"] * 4
        async with make_store() as store:
            await store.create_checkpoint("s", b"0")
            for process in processes:
                print(file=process.stdin, flush=True)
            assert [process.wait() for process in processes] == [0] * 4
            assert len(await store.retrieve_index("opening")) == 4
            values = [int(await store.retrieve_checkpoint("s", key)) for key in await store.retrieve_index("s")]
    assert values == list(range(61))


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
async def test_a_kill_loses_no_announced_checkpoint(stored_at, make_store, kills):
    moments = random.Random(0)
    async with make_store() as store:
        announced = {(await store.create_checkpoint("s", b"")).checkpoint_id}
    for _ in range(kills):
        with child("commit_for_ever", stored_at) as process:
            release([process])
            announced.add(process.stdout.readline().strip())
            time.sleep(moments.uniform(0, 0.02))  # Picks the moment; nothing depends on its length.
            process.kill()
            announced.update(process.stdout.read().split())
            assert process.wait() == -signal.SIGKILL
    async with make_store() as store:
        index = await store.retrieve_index("s")
        assert announced <= {key.checkpoint_id for key in index}
        assert await store.retrieve_latest("s") == index[-1]
        for parent, key in itertools.pairwise(index):
            assert await store.retrieve_checkpoint("s", key) == parent.checkpoint_id.encode() * 500


async def test_a_kill_before_any_file_operation_leaves_a_usable_directory(tmp_path):
    with child("die_at_each_step", ("FileSystemCheckpointStore", tmp_path)) as process:
        *killed, finished = map(int, process.stdout)
    assert (set(killed), finished) == ({-signal.SIGKILL}, 0)
    assert len(killed) >= 20
    for step in range(1, len(killed) + 1):
        directory = tmp_path / str(step)
        store = FileSystemCheckpointStore(directory)
        index = await store.retrieve_index("s")
        head = await store.retrieve_latest("s")
        assert head == (index[-1] if index else None)
        for key in index:
            assert await store.retrieve_checkpoint("s", key) in (b"{whole}", b"whole")
        new = await store.create_checkpoint("s", b"next", head)
        assert await store.retrieve_index("s") == [*index, new]
        await store.delete_checkpoints("s", [*index, new])
        assert not list(directory.glob("s-*"))


@pytest.mark.parametrize("stored_at", ["FileSystemCheckpointStore", "SqliteCheckpointStore"], indirect=True)
async def test_a_write_that_does_not_fit_fails_clearly_and_harms_nothing(stored_at, make_store):
    async with make_store() as store:
        await store.create_checkpoint("s", b"before")
    with child("fill_disk", stored_at) as process:
        release([process])
        message = process.stdout.read()
        assert process.wait() == 0
    assert stored_at[1] in message
    assert "disk" in message.replace(stored_at[1], "")
    async with make_store() as store:
        index = await store.retrieve_index("s")
        assert [await store.retrieve_checkpoint("s", key) for key in index] == [b"before", b"after"]
