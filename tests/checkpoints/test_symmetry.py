"""What is saved comes back the same, however it got there."""

import collections
import json
import random

import pytest

from agent_workflows import CheckpointManager, InProcessExecution, stores
from tests.checkpoints import values
from tests.checkpoints.flows import errors, keeper, load, put, round_trip, save
from tests.checkpoints.values import Data, Frozen, Hashed, Pair, Slotted, allow, any_value, exact


def assorted(seed, count):
    source = random.Random(seed)
    return [*values.HASHABLE, *values.UNHASHABLE, *(any_value(source) for _ in range(count))]


async def test_values_come_back_the_same_from_every_store_and_format(stored_at, create):
    async with getattr(stores, stored_at[0])(stored_at[1]) as store:
        given = assorted(str(stored_at[0]), 150)
        assert exact(await round_trip(create(store), given, configure=allow)) == exact(given)


@pytest.mark.either_loop
async def test_values_come_back_the_same_from_memory():
    given = assorted(1, 500)
    assert exact(await round_trip(CheckpointManager.create_in_memory(), given, configure=allow)) == exact(given)


async def test_every_value_has_a_view_that_is_strict_json(store, create):
    manager = create(store)
    one, other = [(await save(manager, assorted(seed, 100), configure=allow)).last_checkpoint for seed in (2, 3)]
    for shown in [await manager.view(one), *await manager.diff(one, other)]:
        assert json.loads(json.dumps(shown.to_json(), allow_nan=False, ensure_ascii=False).encode()) == shown.to_json()
    assert await manager.diff(one, one) == []


async def test_a_cached_hash_or_property_is_worked_out_again(store, create):
    key, data = Hashed("key"), Data(1)
    assert data.cached
    mapping, loaded = await round_trip(create(store), [{key: 1}, data], configure=allow)
    assert mapping[Hashed("key")] == 1
    assert "cached" not in vars(loaded)


async def test_an_offset_that_pydantic_parsed_is_kept(store, create):
    given = values.Stamped(at="2024-01-01T10:00:00+05:30")
    loaded = await round_trip(create(store), given, configure=allow)
    assert (loaded, loaded.at.isoformat()) == (given, "2024-01-01T10:00:00+05:30")


async def test_changing_what_was_saved_or_loaded_leaves_the_checkpoint_alone(manager):
    given = [[1], collections.defaultdict(list)]
    checkpoint = (await save(manager, given)).last_checkpoint
    given[0].append(2)
    (await load(manager, checkpoint))[1]["new"].append(3)
    assert await load(manager, checkpoint) == [[1], {}]


async def test_the_order_of_json_keys_means_nothing(store):
    manager, source, given = CheckpointManager.create_json(store), random.Random(4), assorted(4, 100)
    checkpoint = (await save(manager, given, configure=allow)).last_checkpoint
    shuffled = json.loads(store.values[checkpoint], object_pairs_hook=lambda p: dict(source.sample(p, len(p))))
    store.values[checkpoint] = json.dumps(shuffled).encode()
    assert exact(await load(manager, checkpoint, configure=allow)) == exact(given)


LOOKALIKES = [0, False, 0.0, -0.0, 1, True, 1.0, "1", b"1", None, float("nan"), "x" * 300, "x" * 301, "x" * 300 + "é"]


def fresh(source, depth):
    if depth <= 0 or source.random() < 0.35:
        return source.choice(LOOKALIKES)
    if source.random() < 0.5:
        wrap = [Frozen, Slotted, Pair, values.Plain, lambda x: {"k": x}, lambda x: [x], lambda x: bytearray(2)]
        return source.choice([*wrap, lambda x: {1, "a"}, lambda x: collections.deque([x])])(fresh(source, depth - 1))
    return source.choice([list, tuple])(fresh(source, depth - 2) for _ in range(source.choice([2, 8, 12])))


def changeable(value):
    if isinstance(value, list | dict | set | bytearray | collections.deque | Slotted | values.Plain):
        yield value
    if isinstance(value, list | tuple | dict | collections.deque):
        for item in value.values() if isinstance(value, dict) else value:
            yield from changeable(item)
    elif hasattr(value, "item"):
        yield from changeable(value.item)


def change_in_place(source, root):
    target, new = source.choice([root, *changeable(root)]), fresh(source, 3)
    if isinstance(target, list) and target and source.random() < 0.7:
        position = source.randrange(len(target))
        target[position : position + source.randrange(3)] = [new] * source.randrange(2)
    elif isinstance(target, list | collections.deque):
        target.append(new)
    elif isinstance(target, dict):
        target.pop(source.choice("kl"), None)
        target[source.choice("klm")] = new
    elif isinstance(target, set):
        target ^= {source.randrange(3)}
    elif isinstance(target, bytearray):
        target[0] = source.randrange(256)
    else:
        target.item = new


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
async def test_every_change_in_place_is_saved_as_a_fresh_encoding_would_save_it(store, seed):
    create = CheckpointManager.create_json if seed % 2 else CheckpointManager.create
    source, manager, expected = random.Random(seed), create(store), []

    async def change(context):
        root = await context.read_state("value")
        for _ in range(source.randrange(3)):
            change_in_place(source, root)
        if source.random() < 0.1:
            await context.queue_state_update("value", [*root, 1])
            root = await context.read_state("value")
        expected.append((exact(root), (await save(manager, root, configure=allow)).last_checkpoint))

    first = put([fresh(source, 5) for _ in range(12)])
    async with await InProcessExecution.run(keeper(first, *[change] * 20, configure=allow), "go", manager) as run:
        for _ in range(20):
            await run.resume("go")
        assert errors(run) == []
    async with await InProcessExecution.resume(
        keeper(*[change] * 20, configure=allow), run.last_checkpoint, manager
    ) as run:
        for _ in range(20):
            await run.resume("go")
        assert errors(run) == []
    for checkpoint, (value, saved_afresh) in zip(run.checkpoints[1:], expected, strict=True):
        assert exact(await load(manager, checkpoint, configure=allow)) == value
        assert await manager.diff(saved_afresh, checkpoint) == []
