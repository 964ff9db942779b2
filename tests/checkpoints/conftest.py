import pytest

from agent_workflows import CheckpointManager, stores
from tests.checkpoints.flows import DictStore

REAL_STORES = ["FileSystemCheckpointStore", "SqliteCheckpointStore", "PostgresCheckpointStore"]


def place_for(kind, request, tmp_path):
    return kind, request.getfixturevalue("postgres_url") if "Postgres" in kind else str(tmp_path / "store")


@pytest.fixture(params=REAL_STORES)
def stored_at(request, tmp_path):
    """A store's class name and its argument, which a child process can be given too."""
    return place_for(request.param, request, tmp_path)


@pytest.fixture(params=["create", "create_json"])
def create(request):
    """Makes a manager of each wire format."""
    return getattr(CheckpointManager, request.param)


@pytest.fixture(params=["memory", *REAL_STORES])
async def manager(request, tmp_path, anyio_backend):
    """A manager on each store."""
    if request.param == "memory":
        yield CheckpointManager.create_in_memory()
        return
    kind, argument = place_for(request.param, request, tmp_path)
    async with getattr(stores, kind)(argument) as store:
        yield CheckpointManager.create(store)


@pytest.fixture
def store():
    return DictStore()
