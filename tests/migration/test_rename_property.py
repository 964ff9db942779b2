"""Migrating by random renames at any checkpoint gives the outputs and keys of the run that was never migrated."""

import random
from typing import NamedTuple

import pytest

from agent_workflows import (
    CheckpointManager,
    InProcessExecution,
    SuperStepCompletedEvent,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
)
from agent_workflows._checkpoints.memory_store import InMemoryCheckpointStore
from agent_workflows.testing import ManualClock
from tests.engine.parts import watch
from tests.engine.test_resume_property import SHAPES, Generator, Work, mix
from tests.sessions.parts import START

QUICK_SEEDS = [3, 4, 9, 24]


class KeyedWork(Work):
    def __init__(self, id, memory, number, keys):
        super().__init__(id, memory, None)
        self._number, self._keys = number, keys

    async def handle(self, message, context):
        self._keys.add((self._number, context.item_path, context.idempotency_key))
        return await super().handle(message, context)


class Version(Generator):
    """One graph for each seed. Later versions swap its ids about, and give some an awkward form."""

    def __init__(self, seed, version, keys):
        super().__init__(seed)
        self.version, self.keys = version, keys
        self.ids, chance = [], random.Random(f"{seed}/{version}")
        for start in range(0, 200, 4):
            forms = ["{}", "{}", "{}.a", "{}_a", "%#{}", "a/{}"] if version > 1 else ["{}"]
            four = [chance.choice(forms).format(f"n{number}") for number in range(start, start + 4)]
            self.ids += chance.sample(four, 4) if version > 1 and chance.random() < 0.5 else four

    def name(self, kind):
        self.made[kind] += 1
        return self.ids[self.made.total() - 1]

    def worker(self):
        return self.bound(
            "work", KeyedWork, self.random.choice(["field", "hook", "state"]), self.made["work"], self.keys
        )

    def builder(self):
        last = self.worker()
        builder = WorkflowBuilder(last).with_version(self.version)
        for _ in range(2):
            last = self.extend(builder, last, depth=3)
            builder.with_output_from(last)
        return builder.add_edge(last, end := self.worker()).with_output_from(end)


def paths(workflow, prefix=""):
    for id, binding in workflow.reflect_executors().items():
        yield prefix + id
        if binding._inner is not None:
            yield from paths(binding._inner, f"{prefix}{id}/")


def build(seed, version, keys):
    builder = Version(seed, version, keys).builder()
    names = {each: list(paths(Version(seed, each, keys).builder().build())) for each in range(1, version + 1)}
    for each in range(1, version):
        builder.with_migration(each, renamed=dict(zip(names[each], names[each + 1], strict=True)))
    return builder.build()


class Step(NamedTuple):
    checkpoint: object
    time: object
    outputs: list


async def finish(run, clock):
    """At each pause, answers the oldest request or waits for what is due next."""
    steps, shown = [], []
    while True:
        for event in await watch(run):
            assert not isinstance(event, WorkflowErrorEvent), event
            if isinstance(event, WorkflowOutputEvent):
                shown.append(repr(event.data))
            elif isinstance(event, SuperStepCompletedEvent):
                steps.append(Step(event.completion_info.checkpoint, clock.now(), sorted(shown)))
                shown = []
        pending = run.pending_requests
        due = [timer.due_at for timer in run.pending_timers] + [each.expires_at for each in pending if each.expires_at]
        if pending and (pending[0].data % 2 or not due):
            await run.send_response(pending[0].create_response(mix(pending[0].data)))
        elif due:
            await clock.advance(min(due) - clock.now())
        else:
            return steps


async def go_on_from(store, step, workflow):
    """As if the process had died after that step. Unlike a resume, this keeps the keys."""
    index = list(await store.retrieve_index("s"))
    await store.delete_checkpoints("s", index[index.index(step.checkpoint) + 1 :])
    store._entry("s", step.checkpoint).has_child = False
    clock = ManualClock(step.time)
    environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store)).with_clock(clock)
    async with await environment.attach(workflow, "s") as run:
        return [each.outputs for each in await finish(run, clock)]


@pytest.mark.either_loop
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[] if seed in QUICK_SEEDS else [pytest.mark.slow]) for seed in range(38)]
)
async def test_random_renames_at_any_checkpoint_change_no_output_and_no_key(seed):
    store, clock, keys = InMemoryCheckpointStore(), ManualClock(START), set()
    environment = InProcessExecution.default.with_checkpointing(CheckpointManager.create(store)).with_clock(clock)
    async with await environment.run_streaming(build(seed, 1, keys), seed, "s") as run:
        steps = await finish(run, clock)
    assert any(step.outputs for step in steps)
    for number, step in reversed(list(enumerate(steps))):
        keys_after, migrated_keys = set(), set()
        expected = await go_on_from(store, step, build(seed, 1, keys_after))
        assert expected == [each.outputs for each in steps[number + 1 :]]
        assert keys_after <= keys
        assert await go_on_from(store, step, build(seed, 2 + number % 2, migrated_keys)) == expected
        assert migrated_keys == keys_after


def test_the_quick_seeds_make_every_shape():
    versions = [Version(seed, 1, set()) for seed in QUICK_SEEDS]
    for each in versions:
        each.builder()
    assert all(any(each.made[shape] for each in versions) for shape in SHAPES)
