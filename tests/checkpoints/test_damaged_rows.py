"""A damaged cell of the checkpoint table is an error of ours or does no harm, and never hides the newest checkpoint."""

import sqlite3
from contextlib import closing, suppress

import pytest

from agent_workflows import (
    CheckpointCorruptError,
    CheckpointManager,
    CheckpointNotFoundError,
    InProcessExecution,
)
from agent_workflows.stores import SqliteCheckpointStore
from tests.checkpoints.flows import count_down, countdown, finish

JUNK = ["x'ff'", "CAST(x'ff' AS TEXT)", "'junk'", "7", "x''"]
CHANGES = [f"{column} = {junk}" for column in ("session", "id", "address", "parent", "value") for junk in JUNK]


@pytest.mark.parametrize("position", [2, 4])
@pytest.mark.parametrize("change", [*CHANGES, "position = 999", "position = -1", "parent = address"])
async def test_a_damaged_cell(tmp_path, change, position):
    async with SqliteCheckpointStore(tmp_path / "runs.db", synchronous="NORMAL") as store:
        manager = CheckpointManager.create(store)
        head = (await count_down(manager, 3))[-1]
        healthy = (await count_down(manager, 1, "healthy"))[-1]
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
            database.execute(f"UPDATE agent_workflows_checkpoints SET {change} WHERE position = {position}")

        with suppress(CheckpointCorruptError):
            assert await manager.get_latest_checkpoint("s") == head
        try:
            async with await InProcessExecution.default.with_checkpointing(manager).attach(countdown(), "s") as run:
                assert run.pause_checkpoint == head
        except (CheckpointCorruptError, CheckpointNotFoundError):
            assert await manager.verify("s")

        await manager.delete_session("s")
        assert await manager.retrieve_index("s") == []
        assert await finish(manager, healthy) == [1]
