"""The promises of `CheckpointStore`, as checks that any store can be put through."""

import inspect
import reprlib
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeAlias

import anyio

from agent_workflows import CheckpointConflictError, CheckpointInfo, CheckpointNotFoundError, CheckpointStore

_Source: TypeAlias = CheckpointStore | AbstractAsyncContextManager[CheckpointStore]
_Factory: TypeAlias = Callable[[], _Source | Awaitable[_Source]]
_Check: TypeAlias = Callable[[CheckpointStore, str], Awaitable[None]]

_ODD_TEXT = (
    *("", "a", "A", "a ", "a\0b", "a\0c", "..", "/../a", "a/b", "a_b", "%", "'; --", "?"),
    *("😀", "\ud800", "\udc80", "\u00e9", "e\u0301", "x" * 10_000 + "1", "x" * 10_000 + "2"),
)
_promises: list[tuple[str, str | None, _Check]] = []


async def check_checkpoint_store(factory: _Factory) -> None:
    """Raise `AssertionError`, naming the promise, if the store breaks one that `CheckpointStore` makes.

    `factory` is called with no arguments, once for each promise. It returns a store, an async context manager that
    yields a store, or an awaitable of either. The check enters that with `async with` and leaves it before the next
    call; a store is its own context manager, so it is closed. The stores may be empty or share their contents, since
    each promise uses new session ids. What is written stays there, so use a scratch directory or database.

    An optional method is checked only if the store overrides it. Crashes and other processes are not checked.
    An error in making, entering or leaving the store passes through unchanged.
    """
    for promise, method, check in _promises:
        async with _opened(factory) as store:
            if method and not _overrides(store, method):
                continue
            try:
                await check(store, uuid.uuid4().hex)
            except Exception as error:
                detail = str(error) if isinstance(error, AssertionError) else f"It raised {error!r}."
                failure = AssertionError(f"{type(store).__name__} breaks the promise that {promise}. {detail}")
                failure.__cause__ = error
            else:
                continue
        # Raised out here, where the factory's context manager cannot wrap or swallow it.
        raise failure


@asynccontextmanager
async def _opened(factory: _Factory) -> AsyncIterator[CheckpointStore]:
    made = factory()
    async with await made if inspect.isawaitable(made) else made as store:
        yield store


def _overrides(store: CheckpointStore, method: str) -> bool:
    return getattr(getattr(store, method), "__func__", None) is not getattr(CheckpointStore, method)


def _promise(text: str, *, of: str | None = None) -> Callable[[_Check], _Check]:
    def register(check: _Check) -> _Check:
        _promises.append((text, of, check))
        return check

    return register


def _expect(what: str, actual: object, expected: object) -> None:
    # Not `assert`, which `python -O` removes.
    if actual != expected:
        short = reprlib.Repr()
        short.maxother = 160
        raise AssertionError(f"Expected {what} to be {short.repr(expected)}, but got {short.repr(actual)}.")


async def _expect_error(what: str, error_type: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except error_type:
        return
    raise AssertionError(f"Expected {what} to raise {error_type.__name__}, but it returned.")


async def _expect_index(
    store: CheckpointStore, session: str, expected: Sequence[CheckpointInfo], parent: CheckpointInfo | None = None
) -> None:
    what = "the index" if parent is None else "the list of children"
    _expect(what, list(await store.retrieve_index(session, parent)), list(expected))
    if parent is None:
        _expect("the latest", await store.retrieve_latest(session), expected[-1] if expected else None)


async def _chain(store: CheckpointStore, session: str, length: int) -> list[CheckpointInfo]:
    keys: list[CheckpointInfo] = []
    for number in range(length):
        keys.append(await store.create_checkpoint(session, b"%d" % number, keys[-1] if keys else None))
    return keys


@_promise("bytes come back exactly as they were given")
async def _bytes(store: CheckpointStore, session: str) -> None:
    values = [b'{"b": 1,\r\n "a": 2} ', b"", b"\0", b"{\xff", bytes(range(256)) * 1024]
    keys = [await store.create_checkpoint(session, value) for value in values]
    for key, value in zip(keys, values, strict=True):
        _expect("the key's session id", key.session_id, session)
        _expect("the type of the checkpoint id", type(key.checkpoint_id), str)
        stored = await store.retrieve_checkpoint(session, CheckpointInfo(session, key.checkpoint_id))
        _expect("the value's type", type(stored), bytes)
        _expect("the value", stored, value)


@_promise("every checkpoint gets a new id")
async def _new_ids(store: CheckpointStore, session: str) -> None:
    keys = [await store.create_checkpoint(session, b"same") for _ in range(3)]
    _expect("the number of different ids", len(set(keys)), 3)


@_promise("the index and the latest follow commit order")
async def _order(store: CheckpointStore, session: str) -> None:
    await _expect_index(store, session, [])
    keys = await _chain(store, session, 12)
    earlier = await store.retrieve_index(session)
    await _expect_index(store, session, keys)
    fork = await store.create_checkpoint(session, b"fork", keys[0])
    await _expect_index(store, session, [*keys, fork])
    _expect("an index that was returned before the commit", list(earlier), keys)


@_promise("with_parent lists exactly the children")
async def _children(store: CheckpointStore, session: str) -> None:
    root, child, grandchild = await _chain(store, session, 3)
    fork = await store.create_checkpoint(session, b"fork", root)
    await store.create_checkpoint(session, b"another root")
    await _expect_index(store, session, [child, fork], root)
    await _expect_index(store, session, [], grandchild)


@_promise("an unknown checkpoint raises CheckpointNotFoundError")
async def _unknown(store: CheckpointStore, session: str) -> None:
    [key] = await _chain(store, session, 1)
    for made_up in (*_ODD_TEXT, f"./{key.checkpoint_id}", f"{key.checkpoint_id}\0"):
        if made_up == key.checkpoint_id:
            continue
        call = store.retrieve_checkpoint(session, CheckpointInfo(session, made_up))
        await _expect_error(f"the id {made_up[:40]!r}", CheckpointNotFoundError, call)


@_promise("sessions are kept apart, whatever text their ids hold")
async def _sessions(store: CheckpointStore, session: str) -> None:
    sessions = [session + text for text in _ODD_TEXT]
    keys = [await store.create_checkpoint(name, b"%d" % number) for number, name in enumerate(sessions)]
    for number, (name, key) in enumerate(zip(sessions, keys, strict=True)):
        await _expect_index(store, name, [CheckpointInfo(name, key.checkpoint_id)])
        _expect("the value", await store.retrieve_checkpoint(name, key), b"%d" % number)
    stranger = CheckpointInfo(f"{session}-other", keys[0].checkpoint_id)
    call = store.retrieve_checkpoint(stranger.session_id, stranger)
    await _expect_error("another session's id", CheckpointNotFoundError, call)


@_promise("simultaneous commits are all kept")
async def _simultaneous(store: CheckpointStore, session: str) -> None:
    [root] = await _chain(store, session, 1)
    made: dict[CheckpointInfo, bytes] = {}

    async def commit(value: bytes) -> None:
        made[await store.create_checkpoint(session, value, root)] = value

    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(commit, b"%d" % number)
    _expect("the number of different ids", len(made), 20)
    index = await store.retrieve_index(session)
    _expect("the length of the index", len(index), 21)
    _expect("the values", {key: await store.retrieve_checkpoint(session, key) for key in index[1:]}, made)


@_promise("append_checkpoint lets only one run continue from a checkpoint", of="append_checkpoint")
async def _append(store: CheckpointStore, session: str) -> None:
    root, head = await _chain(store, session, 2)
    await _expect_error("a second child", CheckpointConflictError, store.append_checkpoint(session, b"late", root))
    fork = await store.create_checkpoint(session, b"fork", root)
    winners: dict[CheckpointInfo, bytes] = {}

    async def append(value: bytes) -> None:
        try:
            winners[await store.append_checkpoint(session, value, head)] = value
        except CheckpointConflictError:
            return

    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(append, b"%d" % number)
    _expect("the number of simultaneous appends that succeed", len(winners), 1)
    [(winner, value)] = winners.items()
    await _expect_index(store, session, [root, head, fork, winner])
    await _expect_index(store, session, [winner], head)
    _expect("the value", await store.retrieve_checkpoint(session, winner), value)


@_promise("retrieve_ancestry follows parents, nearest first", of="retrieve_ancestry")
async def _ancestry(store: CheckpointStore, session: str) -> None:
    keys = await _chain(store, session, 4)
    fork = await store.create_checkpoint(session, b"fork", keys[1])
    for count in (1, 2, 3, 100):
        values = list(await store.retrieve_ancestry(session, fork, count))
        _expect(f"the ancestry of at most {count}", values, [b"fork", b"1", b"0"][: max(1, min(len(values), count))])
    call = store.retrieve_ancestry(session, CheckpointInfo(session, "unknown"), 2)
    await _expect_error("an unknown id", CheckpointNotFoundError, call)


@_promise("delete_checkpoints removes those named and no others", of="delete_checkpoints")
async def _delete(store: CheckpointStore, session: str) -> None:
    first, second, third, fourth = await _chain(store, session, 4)
    others = await _chain(store, f"{session}-other", 4)
    await store.delete_checkpoints(session, [])
    await store.delete_checkpoints(session, [fourth, CheckpointInfo(session, "unknown"), first, first])
    await _expect_index(store, session, [second, third])
    await _expect_index(store, session, [], third)
    await _expect_index(store, f"{session}-other", others)
    await _expect_error("a deleted checkpoint", CheckpointNotFoundError, store.retrieve_checkpoint(session, first))
    values = list(await store.retrieve_ancestry(session, third, 10))
    _expect("the ancestry that is left", values, [b"2", b"1"][: max(1, len(values))])


@_promise("a deleted checkpoint cannot become a parent", of="delete_checkpoints")
async def _deleted_parent(store: CheckpointStore, session: str) -> None:
    root, gone = await _chain(store, session, 2)
    await store.delete_checkpoints(session, [gone])
    await _expect_error("create_checkpoint", CheckpointNotFoundError, store.create_checkpoint(session, b"", gone))
    await _expect_error("append_checkpoint", CheckpointNotFoundError, store.append_checkpoint(session, b"", gone))
    await _expect_index(store, session, [root])


@_promise("an id is never used again, even after a delete", of="delete_checkpoints")
async def _no_reuse(store: CheckpointStore, session: str) -> None:
    root, gone = await _chain(store, session, 2)
    await store.delete_checkpoints(session, [gone])
    again = await store.create_checkpoint(session, b"1", root)
    await store.delete_checkpoints(session, [again, root])
    await _expect_index(store, session, [])
    _expect("the number of different ids", len({root, gone, again, *await _chain(store, session, 2)}), 5)


@_promise("replace_checkpoint changes the bytes and keeps the id, parent and place", of="replace_checkpoint")
async def _replace(store: CheckpointStore, session: str) -> None:
    keys = await _chain(store, session, 3)
    replaced = await store.replace_checkpoint(session, keys[1], b"{}")
    values = [await store.retrieve_checkpoint(session, key) for key in keys]
    _expect("the values", values, [b"0", b"{}" if replaced else b"1", b"2"])
    ancestry = list(await store.retrieve_ancestry(session, keys[2], 3))
    _expect("the ancestry", ancestry, values[::-1][: max(1, len(ancestry))])
    if replaced:
        call = store.replace_checkpoint(session, CheckpointInfo(session, "unknown"), b"")
        await _expect_error("an unknown id", CheckpointNotFoundError, call)
    await _expect_index(store, session, keys)
    await _expect_index(store, session, [keys[1]], keys[0])
    await _expect_index(store, session, [keys[2]], keys[1])
