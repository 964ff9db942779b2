"""Deadlines and maps while workers are killed, as real processes."""

import random
from collections import Counter

import anyio
import pytest

from agent_workflows import ExecutorCompletedEvent, RequestClosedEvent, open_environment
from tests.durable.flows import calls, history, outputs, until, until_status
from tests.engine.parts import of_type
from tests.sessions import child
from tests.sessions.child import factory

FULL_SIZE = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.mark.parametrize("races", [10, pytest.param(500, marks=FULL_SIZE)])
async def test_an_answer_or_its_timeout_takes_effect_and_the_caller_is_told_which(url, processes, races):
    url, chance, told, kills = f"{url}&max_crashes=1000", random.Random(2), {}, 0
    callers = [await processes.start(url, child.deadline, "answer") for _ in range(2)]
    workers = [processes.spawn(url, child.deadline) for _ in range(2)]

    async def call(caller, numbers):
        """Five races at a time. The first is sure to be lost, and the rest are aimed so that half are won."""
        aim = -0.02
        for first in range(0, len(numbers), 5):
            batch = numbers[first : first + 5]
            for number in batch:
                caller.tell(f"s{number} {aim + chance.uniform(-0.03, 0.03) if number else 0.1}")
            told.update([(await caller.hear()).split() for _ in batch])
            aim += sum(0.01 if told[f"s{number}"] == "answered" else -0.01 for number in batch)
            aim = max(aim, -child.DEADLINE)

    async def kill():
        nonlocal kills
        while True:
            made = len(calls()) + chance.randint(1, 8)
            await until(lambda made=made: len(calls()) >= made)
            await anyio.sleep(chance.uniform(0, 0.03))
            workers.pop(0).die()
            kills += 1
            workers.append(await processes.start(url, child.deadline))

    async with open_environment(url, [factory(child.deadline)], worker=False) as environment:
        async with anyio.create_task_group() as killing:
            killing.start_soon(kill)
            async with anyio.create_task_group() as calling:
                for number, caller in enumerate(callers):
                    calling.start_soon(call, caller, range(number, races, 2))
            await until(lambda: kills)
            killing.cancel_scope.cancel()
        for session_id, result in told.items():
            await until_status(environment, session_id, "idle")
            events = await history(environment, session_id)
            assert outputs(events) == [result]
            assert len(of_type(events, RequestClosedEvent)) == (result == "timed-out")

    assert len(told) == races
    assert {call.name for call in calls()} == {f"{session_id}:{result}" for session_id, result in told.items()}
    assert len({call.key for call in calls()}) == races
    assert told["s0"] == "timed-out"
    assert races < 500 or min(Counter(told.values())[each] for each in ("answered", "timed-out")) >= 50
    print(f"{Counter(told.values())}, {kills} kills, {len(calls()) - races} repeated calls")


@pytest.mark.parametrize(("items", "kills"), [(100, 2), pytest.param(1000, 20, marks=FULL_SIZE)])
async def test_no_stored_item_of_a_map_runs_again_and_each_has_one_key(kind, url, processes, items, kills):
    url, chance, build = f"{url}&max_crashes=1000", random.Random(3), factory(child.payments)
    if kind == "temporal" and items > 100:
        url += "&lease=10"  # A new worker must replay the map's Temporal history within a lease.
    after_kills, shared = [], False

    def begun():
        return len({call.name for call in calls()})

    async with open_environment(url, [build], worker=False) as environment:
        for number in range(kills):
            # Temporal's workers share one map, and SQLite's second would only stand by.
            workers = [processes.spawn(url, child.payments) for _ in range(2 if kind == "temporal" else 1)]
            for worker in workers:
                assert await worker.hear() == "ready"
            if not number:
                await environment.submit(build(), "s", messages=[list(range(items))])
            goal = max(begun() + 1, (number + 1) * items // (kills + 2))
            await until(lambda goal=goal: begun() >= goal)
            await anyio.sleep(chance.uniform(0, 0.02))
            for worker in workers:
                worker.die()
            shared |= len({call.pid for call in calls()} & {worker.pid for worker in workers}) == 2
            completed = of_type(await history(environment, "s"), ExecutorCompletedEvent)
            after_kills.append((len(calls()), {str(each.data) for each in completed if each.executor_id == "pay"}))
        processes.spawn(url, child.payments)
        await until_status(environment, "s", "idle")
        assert outputs(await history(environment, "s")) == [list(range(items))]

    log = calls()
    assert len({call.key for call in log}) == len({(call.name, call.key) for call in log}) == begun() == items
    assert after_kills[-1][1]
    for made, stored in after_kills:
        repeated = {call.name for call in log[:made]} & {call.name for call in log[made:]}
        assert not repeated & stored
        assert len(repeated) <= 10  # the map's `max_concurrency`
    assert shared == (kind == "temporal")
    print(f"{items} items, {kills} kills, {len(log) - items} repeated calls")
