"""Resuming a generated graph from any checkpoint, twice, on a rebuilt graph, equals the uninterrupted run."""

import random
import zlib
from collections import Counter
from datetime import timedelta

import pytest

from agent_workflows import (
    Executor,
    ExecutorFailure,
    ExecutorOptions,
    RequestPort,
    RequestTimedOut,
    RetryPolicy,
    SuperStepCompletedEvent,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    bind_executor,
    bind_map,
    sends_message,
)
from agent_workflows.testing import ManualClock
from tests.engine.parts import mapping, node
from tests.environments import DURABLE, IN_PROCESS
from tests.sessions.parts import START, environment_of

SHAPES = ["work", "loop", "barrier", "port", "child", "timer", "deadline", "withdrawal", "map", "failure"]
FLAT_SHAPES = ["work", "port", "timer", "deadline", "withdrawal", "failure"]
HOUR = timedelta(hours=1)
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


async def delay(message, context):
    if isinstance(message, str):
        return mix(message, context.now().isoformat())
    return await context.set_timer(str(message), str(message), (message % 3 + 1) * HOUR)


async def fail_on_odd(message, context):
    seen = await context.read_or_init_state("seen", list)
    seen.append(message)
    if message % 2:
        raise LookupError(seen)
    return mix(seen)


class Generator:
    """Each shape is a method that adds its nodes after `source`, and returns the last."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.made = Counter()
        self.enclosing_maps = 0

    def name(self, kind):
        self.made[kind] += 1
        return f"{kind} {self.made[kind]}"

    def bound(self, kind, make, *arguments):
        """An instance or a factory. A map takes no instance."""
        if self.random.random() < 0.5 and not self.enclosing_maps:
            return make(self.name(kind), *arguments)
        return bind_executor(lambda id: make(id, *arguments), self.name(kind))

    def worker(self):
        options = self.random.choice([None, None, ExecutorOptions(retry=RetryPolicy())])
        return self.bound("work", Work, self.random.choice(MEMORIES), options)

    def workflow(self, depth, parts):
        last = self.worker()
        builder = WorkflowBuilder(last)
        for _ in range(parts):
            last = self.extend(builder, last, depth)
            if depth == 3:
                builder.with_output_from(last)
        end = self.worker()
        return builder.add_edge(last, end).with_output_from(end).build()

    def extend(self, builder, source, depth):
        return getattr(self, self.random.choice(SHAPES if depth else FLAT_SHAPES))(builder, source, depth - 1)

    def work(self, builder, source, depth):
        return chain(builder, source, self.worker())

    def port(self, builder, source, depth):
        return chain(builder, source, RequestPort.create(int, int, self.name("port")))

    def child(self, builder, source, depth):
        return chain(builder, source, self.workflow(depth, 1).bind_as_executor(self.name("child")))

    def barrier(self, builder, source, depth):
        ends = [self.extend(builder, source, depth) for _ in range(2)]
        join = self.bound("barrier", mapping, mix, int | list[int])
        builder.add_fan_in_barrier_edge(ends, join, collect=self.random.random() < 0.7)
        return join

    def loop(self, builder, source, depth):
        head, turn, out = self.worker(), self.bound("loop", node, gate, None, int), self.worker()
        builder.add_edge(source, head).add_edge(self.extend(builder, head, depth), turn)
        builder.add_switch(turn, lambda cases: cases.add_case(lambda m: m % 2, head).with_default(out))
        return out

    def timer(self, builder, source, depth):
        return chain(builder, source, self.bound("timer", node, delay, None, int | str))

    def deadline(self, builder, source, depth):
        port = chain(builder, source, RequestPort.create(int, int, self.name("deadline"), timeout=2 * HOUR))
        decide = self.bound("decide", mapping, lambda m: m if type(m) is int else m.request.data, int | RequestTimedOut)
        builder.add_edge(port, decide)
        return decide

    def withdrawal(self, builder, source, depth):
        """Asks at two ports, and the first answer withdraws the other question."""
        ports = [self.port(builder, source, depth) for _ in range(2)]

        async def withdraw(answer, context):
            for port in ports:
                await context.withdraw_requests(port.id)
            return answer

        last = self.bound("withdrawal", node, withdraw, None, int)
        builder.add_edge(ports[0], last).add_edge(ports[1], last)
        return last

    def map(self, builder, source, depth):
        self.enclosing_maps += 1
        target = self.workflow(depth, 1) if self.random.random() < 0.7 else self.worker()
        self.enclosing_maps -= 1
        split = chain(builder, source, self.bound("split", mapping, lambda number: [number, number + 1], int))
        gather = self.bound("gather", mapping, mix, list)
        builder.add_chain(split, [bind_map(target, self.name("map")), gather])
        return gather

    def failure(self, builder, source, depth):
        flaky = chain(builder, source, self.bound("failure", node, fail_on_odd, None, int))
        last = self.bound(
            "recover", mapping, lambda m: m if type(m) is int else mix(m.error.message), int | ExecutorFailure
        )
        builder.add_edge(flaky, last).add_failure_edge(flaky, last)
        return last


def chain(builder, source, target):
    builder.add_edge(source, target, message_type=int)
    return target


def generated(seed):
    return Generator(seed).workflow(depth=3, parts=2)


async def finish(run, clock, now):
    """At each pause, answer one request or wait for what is due next. Returns each superstep's checkpoint and time,
    and its outputs."""
    steps, shown = [], []
    while True:
        for event in run.new_events:
            assert not isinstance(event, WorkflowErrorEvent), event
            if isinstance(event, WorkflowOutputEvent):
                shown.append((event.executor_id, event.data))
            elif isinstance(event, SuperStepCompletedEvent):
                # Siblings show their outputs in the order that they finish in.
                steps.append((event.completion_info.checkpoint, now, sorted(shown, key=lambda output: output[0])))
                shown = []
        pending = run.pending_requests
        due = [timer.due_at for timer in run.pending_timers] + [each.expires_at for each in pending if each.expires_at]
        request = min(pending, key=lambda each: (each.data, each.port_info.port_id), default=None)
        if request and (request.data % 2 or not due):
            await run.resume(request.create_response(mix(request.data)), at=run.pause_checkpoint)
        elif due:
            await clock.advance(min(due) - now)
            now = min(due)
            await run.resume()
        else:
            return steps


@pytest.fixture
def in_a_new_process(deploy):
    async def play(seed, now, method, argument):
        def build():
            return generated(seed)

        clock = ManualClock(now)
        async with (
            environment_of(deploy, build, clock) as environment,
            await getattr(environment, method)(build(), argument) as run,
        ):
            return await finish(run, clock, now)

    return play


# Chosen among the first seeds for runs that are short, as the cost is the square of the length.
SEEDS = [0]


def cases():
    """Each seed has one quick case. The slow ones put it on every other environment and loop."""
    for name in IN_PROCESS + DURABLE:
        for loop in ("asyncio", "trio"):
            for seed in SEEDS:
                yield pytest.param(name, loop, seed)


@pytest.mark.parametrize(("deploy", "anyio_backend", "seed"), list(cases()), indirect=["deploy"])
async def test_resuming_from_every_checkpoint_gives_the_outputs_of_the_uninterrupted_run(
    in_a_new_process, anyio_backend, seed
):
    steps = await in_a_new_process(seed, START, "run", seed)
    expected = [shown for *_, shown in steps]
    assert any(expected)
    for number, (checkpoint, time, _) in enumerate(steps):
        for _ in range(2):
            assert [shown for *_, shown in await in_a_new_process(seed, time, "resume", checkpoint)] == expected[
                number + 1 :
            ]
