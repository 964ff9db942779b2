"""What format 1 wrote opens in every release."""

import json
import shutil
from pathlib import Path

import pytest

from agent_workflows import CheckpointManager, InProcessExecution
from agent_workflows.stores import FileSystemCheckpointStore
from tests.checkpoints import orders
from tests.checkpoints.flows import outputs, python
from tests.checkpoints.values import exact

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize("form", ["msgpack", "json"])
async def test_every_committed_checkpoint_resumes(tmp_path, form):
    async with FileSystemCheckpointStore(shutil.copytree(FIXTURES / form, tmp_path / form)) as store:
        environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store))
        environment = environment.for_owner("owner-a")
        checkpoints = await environment.checkpoint_manager.retrieve_index("order-1")
        assert len(checkpoints) == 6
        for checkpoint in checkpoints:
            rated = (await environment.checkpoint_manager.view(checkpoint)).answers
            async with await environment.resume(orders.build(), checkpoint) as run:
                while pending := run.pending_requests:
                    await run.resume([r.create_response(5 if r.port_info.port_id == "rate" else True) for r in pending])
            assert outputs(run) == [(["approved", "mean 4.0" if rated else "mean 5.0", "quick"], orders.ORDER)]


@pytest.mark.parametrize("form", ["msgpack", "json"])
async def test_every_committed_value_loads_exactly(tmp_path, form, monkeypatch):
    loaded = []

    async def look(context):
        loaded.append(await context.read_state("samples"))

    monkeypatch.setattr(orders.Intake, "on_checkpoint_restored", lambda self, context: look(context))
    async with FileSystemCheckpointStore(shutil.copytree(FIXTURES / form, tmp_path / form)) as store:
        environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store))
        await (await environment.for_owner("owner-a").attach(orders.build(), "order-1")).aclose()
    assert exact(loaded) == exact([orders.SAMPLES])


def test_the_fixtures_hold_every_kind_of_table_and_patch():
    records = [json.loads(file.read_bytes())["checkpoint"] for file in FIXTURES.glob("json/*/*.json")]
    changes = [change for record in records for change in record["changes"]]
    assert {table[0] for table, _, _ in changes} >= {
        *("run", "classes", "own", "shared", "fields", "barrier", "requests", "carried", "answers"),
        *("created", "ran", "steps"),
    }
    assert any(patch is None for _, _, patch in changes)
    assert all(start in json.dumps(changes) for start in ['{"set":', '{"keep":', '{"fields":', '{"add":'])


def test_files_are_utf8_under_any_locale(stored_at):
    variables = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert python("-m", "tests.checkpoints.child", "odd_text", *stored_at, "trio", **variables).split() == [
        "ascii",
        "same",
    ]
    if stored_at[0] == "FileSystemCheckpointStore":
        assert "漢字 🎉" in min(Path(stored_at[1]).glob("*/*.json")).read_text(encoding="utf-8")
