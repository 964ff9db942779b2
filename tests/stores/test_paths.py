import pytest

from agent_workflows import stores


@pytest.fixture(params=["FileSystemCheckpointStore", "SqliteCheckpointStore"])
def open_store(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return getattr(stores, request.param)


async def test_a_tilde_is_the_home_folder(open_store, tmp_path):
    async with open_store("~/runs") as store:
        saved = await store.create_checkpoint("s", b"")
    assert [each.name for each in tmp_path.iterdir()] == ["home"]
    async with open_store(tmp_path / "home" / "runs") as store:
        assert await store.retrieve_index("s") == [saved]


async def test_what_lies_in_a_folder_named_tilde_is_still_found(open_store, tmp_path):
    async with open_store(tmp_path / "~" / "runs") as store:
        saved = await store.create_checkpoint("s", b"")
    async with open_store("~/runs") as store:
        assert await store.retrieve_index("s") == [saved]
