"""Resuming a generated graph from any checkpoint, twice, on a rebuilt graph, equals the uninterrupted run."""

import random
import zlib
from collections import Counter

import pytest

from agent_workflows import (
    Executor,
    ExecutorOptions,
    RequestPort,
    RetryPolicy,
    SuperStepCompletedEvent,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    bind_executor,
    sends_message,
)
from tests.engine.parts import mapping, node, of_type
from tests.environments import DURABLE, IN_PROCESS

SHAPES = ["work", "loop", "barrier", "port", "child"]
MEMORIES = ["field", "hook", "state", "in place", "shared"]


def mix(*values):
    return zlib.crc32(repr(values).encode())


@sends_message(int)
class Work(Executor[int | list[int], int]):
    """Its result depends on all that it has seen, so that anything which a resume forgets or repeats shows."""

    saved_fields = ("field",)

    def __init__(self, id, memory, options):
        super().__init__(id, options)
        self._memory = memory
        self.field, self.by_hook = [], []

    async def handle(self, message, context):
        if self._memory == "state":
            seen = [*await context.read_state("seen", default=[]), message]
            await context.queue_state_update("seen", seen)
            return mix(seen)
        if self._memory in ("field", "hook"):
            seen = self.field if self._memory == "field" else self.by_hook
        else:
            seen = await context.read_or_init_state(self.id, list, "all" if self._memory == "shared" else None)
        seen.append(message)
        return mix(seen, [await context.read_state(key, "all") for key in sorted(await context.read_state_keys("all"))])

    async def on_checkpointing(self, context):
        await context.queue_state_update("hook", list(self.by_hook))

    async def on_checkpoint_restored(self, context):
        self.by_hook = list(await context.read_state("hook"))


async def gate(message, context):
    """Sends two of every three messages back round its loop, as odd numbers."""
    count = await context.read_state("count", default=0) + 1
    await context.queue_state_update("count", count)
    return message * 2 + bool(count % 3)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.made = Counter()

    def name(self, kind):
        self.made[kind] += 1
        return f"{kind} {self.made[kind]}"

    def work(self):
        memory = self.random.choice(MEMORIES)
        options = self.random.choice([None, None, ExecutorOptions(retry=RetryPolicy())])
        if self.random.random() < 0.5:
            return Work(self.name("work"), memory, options)
        return bind_executor(lambda id: Work(id, memory, options), self.name("work"))

    def workflow(self, depth, parts):
        last = self.work()
        builder = WorkflowBuilder(last)
        for _ in range(parts):
            last = self.extend(builder, last, depth)
            if depth == 3:
                builder.with_output_from(last)
        end = self.work()
        return builder.add_edge(last, end).with_output_from(end).build()

    def extend(self, builder, source, depth):
        """Add a random shape after `source`, and return its last node."""
        shape = self.random.choice(SHAPES if depth else ["work", "port"])
        if shape == "barrier":
            ends = [self.extend(builder, source, depth - 1) for _ in range(2)]
            join, collect = mapping(self.name(shape), mix, int | list[int]), self.random.random() < 0.7
            builder.add_fan_in_barrier_edge(ends, join, collect=collect)
            return join
        if shape == "loop":
            head, turn, out = self.work(), node(self.name(shape), gate, accepts=int), self.work()
            builder.add_edge(source, head).add_edge(self.extend(builder, head, depth - 1), turn)
            builder.add_switch(turn, lambda cases: cases.add_case(lambda m: m % 2, head).with_default(out))
            return out
        if shape == "port":
            target = RequestPort.create(int, int, self.name(shape))
        elif shape == "child":
            target = self.workflow(depth - 1, 1).bind_as_executor(self.name(shape))
        else:
            target = self.work()
        builder.add_edge(source, target, message_type=int)
        return target


async def finish(run):
    """Answer one request at each pause. Returns each superstep's checkpoint and outputs."""
    while run.pending_requests:
        request = min(run.pending_requests, key=lambda each: (each.data, each.port_info.port_id))
        await run.resume(request.create_response(mix(request.data)), at=run.pause_checkpoint)
    assert of_type(run.outgoing_events, WorkflowErrorEvent) == []
    steps, shown = [], []
    for event in run.outgoing_events:
        if isinstance(event, WorkflowOutputEvent):
            shown.append((event.executor_id, event.data))
        elif isinstance(event, SuperStepCompletedEvent):
            # Siblings show their outputs in the order that they finish in.
            steps.append((event.completion_info.checkpoint, sorted(shown, key=lambda output: output[0])))
            shown = []
    return steps


# Chosen among the first seeds for runs that are short, as the cost is the square of the length.
SEEDS = [0, 3, 5, 6, 12, 33, 42, 63, 69, 80, 82, 85]


def generated(seed):
    return Generator(seed).workflow(depth=3, parts=2)


def cases():
    """A resume on Temporal takes most of a second, so there all seeds but the shortest are slow."""
    for name in IN_PROCESS + DURABLE:
        for seed in SEEDS:
            yield pytest.param(name, seed, marks=[pytest.mark.slow] if name == "temporal" and seed else [])


@pytest.mark.parametrize(("deploy", "seed"), list(cases()), indirect=["deploy"])
async def test_resuming_from_every_checkpoint_gives_the_outputs_of_the_uninterrupted_run(deploy, seed):
    def build():
        return generated(seed)

    async with deploy(build) as environment:
        async with await environment.run(build(), seed) as run:
            steps = await finish(run)
        expected = [shown for _, shown in steps]
        assert any(expected)
        for place, (checkpoint, _) in enumerate(steps):
            for _ in range(2):
                async with await environment.resume(build(), checkpoint) as run:
                    assert [shown for _, shown in await finish(run)] == expected[place + 1 :]


def test_the_seeds_make_every_shape_and_three_levels_of_children():
    def levels(workflow):
        children = [each for id, each in workflow.reflect_executors().items() if id.startswith("child")]
        return max((1 + levels(each.workflow_instance) for each in children), default=0)

    generators = [Generator(seed) for seed in SEEDS]
    assert max(levels(each.workflow(depth=3, parts=2)) for each in generators) == 3
    made = sum((each.made for each in generators), Counter())
    assert min(made[shape] for shape in SHAPES) >= 5
