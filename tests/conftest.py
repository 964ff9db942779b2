import pytest

pytest_plugins = ["tests.servers", "tests.environments", "tests.matrix"]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
