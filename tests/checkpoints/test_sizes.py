"""History takes space in proportion to what changed, and a restore reads little."""

import dataclasses
import random

import pytest

from agent_workflows import (
    CheckpointManager,
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    message_handler,
)
from agent_workflows.agents import AgentSession, ChatMessage
from agent_workflows.stores import SqliteCheckpointStore
from tests.checkpoints.flows import errors, get, keeper, put


@dataclasses.dataclass
class Talk:
    lines: list[str]


class Talker(Executor):
    saved_fields = ("lines",)

    def __init__(self, where):
        super().__init__("talker")
        self.where, self.lines = where, []

    @message_handler
    async def talk(self, left: int, context: WorkflowContext) -> int | None:
        line = random.Random(left).randbytes(512).hex()
        if self.where == "state":
            (await context.read_or_init_state("talk", list)).append(line)
        elif self.where == "copied":
            await context.queue_state_update("talk", [*await context.read_state("talk", default=[]), line])
        elif self.where == "data class":
            (await context.read_or_init_state("talk", lambda: Talk([]))).lines.append(line)
        elif self.where == "dict":
            (await context.read_or_init_state("talk", lambda: {"lines": []}))["lines"].append(line)
        elif self.where == "agent session":
            (await context.read_or_init_state("talk", AgentSession)).history.append(ChatMessage("user", line))
        else:
            self.lines.append(line)
        return left - 1 or None


@pytest.mark.parametrize("steps", [300, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("where", ["state", "copied", "data class", "dict", "agent session", "field"])
async def test_a_list_that_grows_by_1_kb_a_step_takes_linear_space(tmp_path, where, steps):
    talker, path = Talker(where), tmp_path / "runs.db"
    workflow = WorkflowBuilder(talker).add_edge(talker, talker).with_max_supersteps(steps).build()
    async with SqliteCheckpointStore(path, synchronous="NORMAL") as store:
        manager = CheckpointManager.create(store)
        async with await InProcessExecution.run(workflow, steps, manager) as run:
            assert (errors(run), len(run.checkpoints)) == ([], steps)
        assert len(str((await manager.view(run.last_checkpoint)).to_json())) > steps * 1024
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    print(f"{steps} steps, {where}: {size:,} bytes")
    assert size < steps / 300 * 700_000


async def test_a_session_that_is_resumed_for_each_turn_takes_linear_space(store):
    manager = CheckpointManager.create(store)

    async def append(context):
        (await context.read_or_init_state("talk", list)).append("x" * 1024)

    run = await InProcessExecution.run(keeper(append), "go", manager)
    for _ in range(99):
        async with await InProcessExecution.resume(keeper(append), run.last_checkpoint, manager) as run:
            await run.resume("go")
    assert len((await manager.view(run.last_checkpoint)).state["keeper"]["talk"]) == 100
    assert sum(map(len, store.values.values())) < 150_000


@pytest.mark.either_loop
@pytest.mark.parametrize("count", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
async def test_the_latest_of_many_checkpoints_is_found_and_restored_without_the_others(store, count):
    manager = CheckpointManager.create(store)
    async with await InProcessExecution.run(keeper(*map(put, range(count))), "go", manager, "s") as run:
        for _ in range(count - 1):
            await run.resume("go")
    latest = await manager.get_latest_checkpoint("s")
    assert (latest, store.reads) == (run.checkpoints[count - 1], 1)
    async with await InProcessExecution.resume(keeper(get()), latest, manager):
        assert store.reads < 30
