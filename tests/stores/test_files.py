import fcntl
import shutil
from pathlib import Path

import pytest

from agent_workflows import CheckpointCorruptError, CheckpointStoreError, CheckpointVersionError
from agent_workflows.stores import FileSystemCheckpointStore, FileSystemJsonCheckpointStore


@pytest.fixture
def store(tmp_path):
    return FileSystemCheckpointStore(tmp_path)


@pytest.fixture
async def keys(store):
    keys = [await store.create_checkpoint("s", b"{0}")]
    for number in (1, 2):
        keys.append(await store.append_checkpoint("s", b"{%d}" % number, keys[-1]))
    return keys


async def test_each_checkpoint_is_one_file_with_exactly_its_bytes(tmp_path):
    store = FileSystemJsonCheckpointStore(tmp_path)
    text = await store.create_checkpoint("../order 7", b'{"a": 1}\r\n')
    binary = await store.create_checkpoint("../order 7", b"\x93")
    [folder] = tmp_path.glob("_order_7-*")
    assert {file.name: file.read_bytes() for file in folder.glob("*.*")} == {
        f"{text.checkpoint_id}.json": b'{"a": 1}\r\n',
        f"{binary.checkpoint_id}.bin": b"\x93",
    }
    await store.replace_checkpoint("../order 7", binary, b"{}")
    assert {file.name for file in folder.glob("*.*")} == {f"{key.checkpoint_id}.json" for key in (text, binary)}


async def test_a_vanished_newest_file_is_an_error_that_names_it(store, keys, tmp_path):
    next(tmp_path.rglob(f"{keys[-1].checkpoint_id}.json")).unlink()
    assert await store.retrieve_latest("s") == keys[-1]
    assert await store.retrieve_index("s") == keys
    with pytest.raises(CheckpointCorruptError, match=keys[-1].checkpoint_id):
        await store.retrieve_checkpoint("s", keys[-1])
    await store.delete_checkpoints("s", keys[-1:])
    assert await store.retrieve_latest("s") == keys[1]


@pytest.mark.parametrize("length", [None, 0, 1, 128, 256, 300, 383])
async def test_a_lost_or_shortened_index_never_rolls_the_session_back(store, keys, tmp_path, length):
    [index] = tmp_path.rglob("index")
    if length is None:
        index.unlink()
    else:
        index.write_bytes(index.read_bytes()[:length])
    for call in (store.retrieve_latest, store.retrieve_index, lambda session: store.create_checkpoint(session, b"")):
        with pytest.raises(CheckpointCorruptError, match="index"):
            await call("s")


async def test_any_changed_byte_in_the_newest_line_is_noticed(store, keys, tmp_path):
    [index] = tmp_path.rglob("index")
    whole = index.read_bytes()
    for position in range(256, 384):
        index.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(CheckpointCorruptError, match="line 3"):
            await store.retrieve_latest("s")


async def test_latest_and_commit_read_nothing_of_earlier_checkpoints(store, keys, tmp_path):
    [index] = tmp_path.rglob("index")
    index.write_bytes(bytes(256) + index.read_bytes()[256:])
    for key in keys[:2]:
        next(tmp_path.rglob(f"{key.checkpoint_id}.json")).unlink()
    head = await store.append_checkpoint("s", b"", keys[-1])
    assert await store.retrieve_latest("s") == head


async def test_a_held_lock_is_a_clear_error(keys, tmp_path):
    store = FileSystemCheckpointStore(tmp_path, lock_timeout=0)
    with next((tmp_path / "locks").iterdir()).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(CheckpointStoreError, match="lock_timeout"):
            await store.create_checkpoint("s", b"")
    assert await store.retrieve_index("s") == keys


@pytest.mark.parametrize(("text", "error"), [("2\n", CheckpointVersionError), ("other", CheckpointStoreError)])
async def test_another_layout_is_refused_untouched(store, tmp_path, text, error):
    marker = tmp_path / "agent-workflows-layout"
    marker.write_text(text)
    with pytest.raises(error, match="layout version"):
        await store.create_checkpoint("s", b"")
    assert list(tmp_path.iterdir()) == [marker]


@pytest.mark.parametrize("name", ["file", "file/below", "nul\0", "x" * 300, "\ud800"], ids=range(5))
async def test_a_path_that_cannot_be_a_directory_is_a_store_error(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(CheckpointStoreError, match="checkpoint directory"):
        await FileSystemCheckpointStore(tmp_path / name).retrieve_index("s")


async def test_layout_1_still_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "fixtures" / "files-1", tmp_path / "copy")
    store = FileSystemCheckpointStore(tmp_path / "copy")
    head = await store.append_checkpoint("order 7", b"new", await store.retrieve_latest("order 7"))
    assert await store.retrieve_ancestry("order 7", head, 5) == [b"new", b"\x93", b"{}"]
