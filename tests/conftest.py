import gc
import os

import pytest

pytest_plugins = ["tests.servers", "tests.environments", "tests.matrix"]

# The tests start hundreds of processes, and each would compile the library again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    """Keeps the collector from walking every imported SDK and collected test, again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
