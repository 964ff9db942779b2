"""A run and its reader share the event loop. The clock is the tests' own, so nothing here depends on speed."""

import itertools

import anyio
import anyio.lowlevel
import pytest

from agent_workflows import InProcessExecution, SuperStepCompletedEvent, WorkflowBuilder
from tests.engine.parts import node

STEPS = 5000


class Clock:
    def __init__(self):
        self.microseconds = 0

    def __call__(self):
        return self.microseconds / 1e6


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("step_loop", "runs"):
        monkeypatch.setattr(f"agent_workflows._execution.{module}.perf_counter", clock)
    return clock


def busy(clock, step_costs):
    async def count(left, context):
        clock.microseconds += step_costs
        if left > 1:
            await context.send_message(left - 1)

    executor = node("count", count)
    return WorkflowBuilder(executor).add_edge(executor, executor).build()


async def test_a_quick_reader_keeps_up_with_a_quick_run(clock):
    behind = []
    async with await InProcessExecution.run_streaming(busy(clock, step_costs=2), STEPS) as run:
        async for event in run.watch_stream():
            if isinstance(event, SuperStepCompletedEvent):
                behind.append(clock.microseconds // 2 - len(behind))
    assert len(behind) == STEPS
    assert max(behind) < 1600  # three time slices


@pytest.mark.parametrize(("step_costs", "event_costs"), [(10, 0), (0, 10), (0, 400)])
async def test_neither_a_run_nor_its_reader_keeps_other_tasks_out(clock, step_costs, event_costs):
    turns = [0]

    async def neighbour():
        while True:
            await anyio.lowlevel.checkpoint()
            turns.append(clock.microseconds)

    async with anyio.create_task_group() as group:
        group.start_soon(neighbour)
        async with await InProcessExecution.run_streaming(busy(clock, step_costs), STEPS) as run:
            async for _ in run.watch_stream():
                clock.microseconds += event_costs
        group.cancel_scope.cancel()
    turns.append(clock.microseconds)
    assert turns[-1] >= STEPS * 10
    assert max(after - before for before, after in itertools.pairwise(turns)) < 3000
