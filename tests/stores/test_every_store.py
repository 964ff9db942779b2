import anyio
import pytest

from agent_workflows.testing import check_checkpoint_store


async def test_it_keeps_every_promise(make_store):
    await check_checkpoint_store(make_store)


async def test_it_opens_on_first_use_and_its_checkpoints_outlive_it(make_store):
    store = make_store()
    keys = [await store.create_checkpoint("", b"0")]
    for number in range(1, 6):
        keys.append(await store.append_checkpoint("", b"%d" % number, keys[-1]))
    await store.aclose()
    async with make_store() as store:
        assert await store.retrieve_index("") == keys
        assert await store.retrieve_ancestry("", keys[-1], 3) == [b"5", b"4", b"3"]
        assert await store.retrieve_ancestry("", keys[1], 2**70) == [b"1", b"0"]
        assert await store.replace_checkpoint("", keys[0], b"new") is True


async def test_a_checkpoint_can_be_continued_again_once_its_child_is_deleted(make_store):
    async with make_store() as store:
        root = await store.create_checkpoint("s", b"")
        await store.delete_checkpoints("s", [await store.append_checkpoint("s", b"", root)])
        child = await store.append_checkpoint("s", b"", root)
        assert await store.retrieve_index("s") == [root, child]


async def test_it_works_while_the_application_holds_every_default_thread(make_store):
    limiter = anyio.to_thread.current_default_thread_limiter()
    limiter.total_tokens = 1
    async with limiter, make_store() as store:
        key = await store.create_checkpoint("s", b"value")
        assert await store.retrieve_checkpoint("s", key) == b"value"


@pytest.mark.parametrize("backends", [("asyncio", "trio"), ("trio", "asyncio")])
def test_one_store_serves_one_loop_after_another(make_store, backends):
    store = make_store()
    key = anyio.run(store.create_checkpoint, "s", b"", backend=backends[0])
    child = anyio.run(store.append_checkpoint, "s", b"", key, backend=backends[1])
    assert anyio.run(store.retrieve_index, "s") == [key, child]
