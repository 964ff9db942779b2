"""Damage is named, and never becomes a wrong result."""

import codecs
import json
import random
import struct
import zlib

import pytest

from agent_workflows import (
    CheckpointCorruptError,
    CheckpointError,
    CheckpointManager,
    CheckpointMismatchError,
    CheckpointVersionError,
    InProcessExecution,
    stores,
)
from tests.checkpoints.flows import count_down, countdown, edit_json, finish, keeper, load, save


def newer_msgpack(data):
    rest = struct.pack(">H", 3) + data[10:]
    return data[:4] + struct.pack(">I", zlib.crc32(rest)) + rest


@pytest.mark.parametrize(
    ("form", "spoil", "kind", "words"),
    [
        ("create_json", lambda d: d.replace(b"hello", b"he\xffo"), CheckpointCorruptError, "not valid UTF-8"),
        ("create_json", lambda d: d.replace(b'"step":', b'"step";'), CheckpointCorruptError, "is not valid JSON"),
        ("create_json", lambda d: d[:-20], CheckpointCorruptError, "truncated"),
        ("create_json", lambda d: d.replace(b"hello", b"hallo"), CheckpointCorruptError, "checksum"),
        ("create_json", lambda d: d.replace(b'"format": 2', b'"format": 3'), CheckpointVersionError, "newer format"),
        ("create_json", lambda d: edit_json(d, dict.clear), CheckpointCorruptError, "not a checkpoint"),
        ("create", lambda d: b"", CheckpointCorruptError, "truncated"),
        ("create", lambda d: d[:-20], CheckpointCorruptError, "truncated"),
        ("create", lambda d: d.replace(b"hello", b"hallo"), CheckpointCorruptError, "checksum"),
        ("create", newer_msgpack, CheckpointVersionError, "newer format version 3"),
    ],
)
async def test_the_error_says_which_damage_and_which_checkpoint(store, form, spoil, kind, words):
    manager = getattr(CheckpointManager, form)(store)
    checkpoint = (await save(manager, "hello", "s")).last_checkpoint
    store.values[checkpoint] = spoil(store.values[checkpoint])
    for call in (load(manager, checkpoint), manager.view(checkpoint), manager.get_latest_checkpoint("s")):
        with pytest.raises(kind, match=f"Checkpoint '1' of session 's' .*{words}"):
            await call
    [damaged] = await manager.verify("s")
    assert words in damaged.damage


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent="\t").encode(),
        lambda text: b"\n" * 100 + json.dumps(json.loads(text), separators=(",", ":")).encode(),
    ],
)
async def test_json_that_an_editor_saved_again_still_loads(store, resave):
    manager = CheckpointManager.create_json(store)
    checkpoint = (await save(manager, ["漢\n🎉", b"\0", 1.0])).last_checkpoint
    store.values[checkpoint] = resave(store.values[checkpoint].decode())
    assert await load(manager, checkpoint) == ["漢\n🎉", b"\0", 1.0]


async def test_random_damage_gives_a_checkpoint_error_or_the_right_result(store, create):
    manager, source = create(store), random.Random(1)
    checkpoints = await count_down(manager, 2)
    intact, right, refused = dict(store.values), await manager.view(checkpoints[-1]), 0
    for _ in range(1000):
        victim = source.choice(checkpoints)
        data = bytearray(intact[victim])
        position = source.randrange(len(data))
        data[position : position + source.choice([0, 1, 1, 9, 10**6])] = source.randbytes(source.choice([0, 1, 1, 4]))
        store.values = intact | {victim: bytes(data)}
        try:
            assert await manager.view(checkpoints[-1]) == right
        except (CheckpointCorruptError, CheckpointVersionError):
            refused += 1
            assert (await manager.verify("s"))[0].info == victim
    assert refused > 850


def containers(tree):
    if isinstance(tree, list | dict) and tree:
        yield tree
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from containers(each)


@pytest.mark.either_loop
async def test_nonsense_under_a_matching_checksum_raises_only_checkpoint_errors(store):
    manager, source = CheckpointManager.create_json(store), random.Random(2)
    checkpoints = await count_down(manager, 2)
    intact, refused = dict(store.values), 0
    nonsense = [None, 1, -1, 10**30, "x", "", [], {}, [[]], {"$type": "os:system"}, {"$x": 1}, {"set": 1}, True]

    def spoil(record):
        target = source.choice(list(containers(record)))
        target[source.choice(list(target) if isinstance(target, dict) else range(len(target)))] = source.choice(
            nonsense
        )

    async def attach():
        await (await InProcessExecution.default.with_checkpointing(manager).attach(countdown(), "s")).aclose()

    for _ in range(600):
        victim = source.choice(checkpoints)
        store.values = intact | {victim: edit_json(intact[victim], spoil)}
        for call in (attach(), manager.view(victim), manager.diff(*checkpoints[::2]), manager.verify("s")):
            try:
                await call
            except CheckpointError:
                refused += 1
    assert refused > 600


@pytest.mark.parametrize("spoil", [lambda file: file.write_bytes(b"{"), lambda file: file.unlink()])
async def test_a_damaged_newest_checkpoint_is_listed_and_never_swapped_for_an_older_one(tmp_path, spoil):
    async with stores.FileSystemJsonCheckpointStore(tmp_path) as store:
        manager = CheckpointManager.create_json(store)
        checkpoints = await count_down(manager, 3)
        spoil(max(tmp_path.glob("*/*.json")))
        environment = InProcessExecution.default.with_checkpointing(manager)
        for call in (
            manager.get_latest_checkpoint("s"),
            environment.attach(countdown(), "s"),
            manager.prune("s", keep_last=1),
        ):
            with pytest.raises(CheckpointCorruptError, match=checkpoints[-1].checkpoint_id):
                await call
        tree = await manager.retrieve_tree("s")
        assert [each.info for each in tree] == await manager.retrieve_index("s") == checkpoints
        assert [each.parent for each in tree] == [None, *checkpoints[:-1]]
        assert [each.info for each in tree if each.damage] == checkpoints[-1:]
        assert await finish(manager, checkpoints[-2]) == [3, 2, 1]


@pytest.mark.parametrize("how", ["changed", "deleted", "swapped"])
async def test_verify_reports_exactly_the_checkpoints_that_cannot_be_read(store, create, how):
    manager = create(store)
    checkpoints = await count_down(manager, 40)
    await finish(manager, checkpoints[35])
    assert await manager.verify("s") == []
    if how == "deleted":
        del store.values[checkpoints[2]]
    else:
        store.values[checkpoints[2]] = b"AWCP" if how == "changed" else store.values[checkpoints[0]]
    unreadable = []
    for checkpoint in store.values:
        try:
            await manager.view(checkpoint)
        except CheckpointCorruptError:
            unreadable.append(checkpoint)
    store.reads = 0
    assert [each.info for each in await manager.verify("s")] == unreadable
    assert store.reads == len(store.values)
    assert 1 < len(unreadable) < 40


async def test_verify_finds_an_intact_record_that_does_not_fit_its_parent(store):
    manager = CheckpointManager.create_json(store)
    last = (await count_down(manager, 1))[-1]
    store.values[last] = edit_json(store.values[last], lambda record: record["changes"].append([["x"], "y", None]))
    assert [each.info for each in await manager.verify("s")] == [last]


async def test_a_refused_resume_names_the_difference_and_changes_nothing(store, create):
    manager = create(store)
    checkpoints = await count_down(manager, 2)
    before = dict(store.values)
    with pytest.raises(CheckpointMismatchError, match=r"port 'ask' .* is gone"):
        await InProcessExecution.resume(keeper(), checkpoints[-1], manager)
    assert store.values == before
