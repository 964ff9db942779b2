import uuid
from contextlib import asynccontextmanager

import anyio
import pytest

from agent_workflows import CheckpointConflictError, CheckpointInfo, CheckpointNotFoundError, CheckpointStore
from agent_workflows.testing import check_checkpoint_store


class Minimal(CheckpointStore):
    def __init__(self):
        self.rows = {}

    def new_id(self, session_id):
        return str(sum(key.session_id == session_id for key in self.rows))

    async def create_checkpoint(self, session_id, value, parent=None):
        key = CheckpointInfo(session_id, self.new_id(session_id))
        self.rows[key] = (value, parent)
        return key

    async def retrieve_checkpoint(self, session_id, key):
        if key not in self.rows:
            raise CheckpointNotFoundError(key)
        return self.rows[key][0]

    async def retrieve_index(self, session_id, with_parent=None):
        return [k for k, row in self.rows.items() if k.session_id == session_id and with_parent in (None, row[1])]


class StripsBytes(Minimal):
    async def retrieve_checkpoint(self, session_id, key):
        return (await super().retrieve_checkpoint(session_id, key)).strip()


class SortsById(Minimal):
    async def retrieve_latest(self, session_id):
        return max(await self.retrieve_index(session_id), key=lambda key: key.checkpoint_id, default=None)


class IgnoresParent(Minimal):
    async def retrieve_index(self, session_id, with_parent=None):
        return await super().retrieve_index(session_id)


class RaisesKeyError(Minimal):
    async def retrieve_checkpoint(self, session_id, key):
        return self.rows[key][0]


class IgnoresCase(Minimal):
    async def retrieve_index(self, session_id, with_parent=None):
        return await super().retrieve_index(session_id.lower(), with_parent)


class LosesCommits(Minimal):
    async def create_checkpoint(self, session_id, value, parent=None):
        key = CheckpointInfo(session_id, self.new_id(session_id))
        await anyio.lowlevel.checkpoint()
        self.rows[key] = (value, parent)
        return key


class ChecksThenAppends(Minimal):
    async def append_checkpoint(self, session_id, value, parent):
        if await self.retrieve_index(session_id, parent):
            raise CheckpointConflictError
        await anyio.lowlevel.checkpoint()
        return await self.create_checkpoint(session_id, value, parent)


class AncestryByPosition(Minimal):
    async def retrieve_ancestry(self, session_id, key, count):
        return [self.rows[key][0] for key in reversed(await self.retrieve_index(session_id))][:count]


class KeepsDeleted(Minimal):
    async def delete_checkpoints(self, session_id, keys):
        pass


class AcceptsDeletedParent(Minimal):
    async def delete_checkpoints(self, session_id, keys):
        for key in keys:
            self.rows.pop(key, None)


class ReusesIds(AcceptsDeletedParent):
    async def create_checkpoint(self, session_id, value, parent=None):
        if parent:
            await self.retrieve_checkpoint(session_id, parent)
        return await super().create_checkpoint(session_id, value, parent)


class Deletes(ReusesIds):
    def new_id(self, session_id):
        return uuid.uuid4().hex


class ReplaceMovesToEnd(Minimal):
    async def replace_checkpoint(self, session_id, key, value):
        await self.retrieve_checkpoint(session_id, key)
        self.rows[key] = (value, self.rows.pop(key)[1])
        return True


async def awaitable():
    return Minimal()


@asynccontextmanager
async def managed():
    async with anyio.create_task_group():
        yield Minimal()


@pytest.mark.parametrize("factory", [Minimal, Deletes, awaitable, managed])
async def test_a_correct_store_passes(factory):
    await check_checkpoint_store(factory)


@pytest.mark.parametrize(
    ("store", "promise"),
    [
        (StripsBytes, "bytes come back exactly"),
        (SortsById, "commit order"),
        (IgnoresParent, "exactly the children"),
        (RaisesKeyError, "unknown checkpoint.*KeyError"),
        (IgnoresCase, "sessions are kept apart"),
        (LosesCommits, "simultaneous commits"),
        (ChecksThenAppends, "only one run"),
        (AncestryByPosition, "follows parents"),
        (KeepsDeleted, "removes those named"),
        (AcceptsDeletedParent, "cannot become a parent"),
        (ReusesIds, "never used again"),
        (ReplaceMovesToEnd, "keeps the id, parent and place"),
    ],
)
async def test_a_broken_store_fails_with_the_promise_that_it_breaks(store, promise):
    with pytest.raises(AssertionError, match=f"{store.__name__} breaks the promise that .*{promise}"):
        await check_checkpoint_store(store)
