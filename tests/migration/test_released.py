"""Sessions that the first release wrote migrate, and keep their keys."""

import shutil

import pytest

from agent_workflows import CheckpointManager, InProcessExecution, RequestPort, WorkflowBuilder, bind_as_executor
from agent_workflows.stores import FileSystemCheckpointStore
from tests.checkpoints import orders, values
from tests.checkpoints.flows import outputs
from tests.checkpoints.test_format import FIXTURES

RENAMED = {
    "intake": "desk",
    "review": "audit",
    "review/approve": "audit/sign",
    "outer": "approve",
    "rate": "score",
    "quick": "stamp",
    "stamp": "quick",
    "total": "sum",
}


def renamed_orders():
    inner, judge = RequestPort.create(str, bool, "sign"), bind_as_executor(orders.verdict, "judge")
    audit = WorkflowBuilder(inner).add_edge(inner, judge).with_output_from(judge).build().bind_as_executor("audit")
    outer, score = RequestPort.create(str, bool, "approve"), RequestPort.create(str, int, "score")
    desk, clerk, total = orders.Intake("desk"), orders.Clerk(), orders.Total("sum")
    fast, mean = bind_as_executor(orders.quick, "stamp"), bind_as_executor(orders.average, "mean")
    builder = WorkflowBuilder(desk).add_fan_out_edge(desk, [fast, score, audit])
    builder.add_edge(audit, outer).add_edge(outer, audit).add_edge(score, clerk).add_edge(clerk, score)
    builder.add_edge(clerk, mean).add_edge(audit, decode := bind_as_executor(orders.decode, "quick"))
    builder.add_fan_in_barrier_edge([fast, mean, decode], total, collect=True).with_output_from(total)
    return values.allow(builder).with_version(2).with_migration(1, renamed=RENAMED).build()


@pytest.mark.parametrize("form", ["msgpack", "json"])
async def test_every_checkpoint_of_the_first_release_migrates(tmp_path, form):
    async with FileSystemCheckpointStore(shutil.copytree(FIXTURES / form, tmp_path / form)) as store:
        environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store)).for_owner(
            "owner-a"
        )
        checkpoints = await environment.checkpoint_manager.retrieve_index("order-1")
        assert len(checkpoints) == 6
        for checkpoint in checkpoints:
            rated = (await environment.checkpoint_manager.view(checkpoint)).answers
            async with await environment.resume(renamed_orders(), checkpoint) as run:
                while pending := run.pending_requests:
                    await run.resume(
                        [r.create_response({"score": 5, "approve": True}[r.port_info.port_id]) for r in pending]
                    )
            assert outputs(run) == [(["approved", "mean 4.0" if rated else "mean 5.0", "quick"], orders.ORDER)]
