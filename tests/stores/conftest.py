import pytest

from agent_workflows import stores


@pytest.fixture(params=["FileSystemCheckpointStore", "SqliteCheckpointStore", "PostgresCheckpointStore"])
def stored_at(request, tmp_path):
    """A store's class name and its argument, which a child process can be given too."""
    if request.param == "PostgresCheckpointStore":
        return request.param, request.getfixturevalue("postgres_url")
    return request.param, str(tmp_path / "new" / "store")


@pytest.fixture
def make_store(stored_at):
    return lambda: getattr(stores, stored_at[0])(stored_at[1])
