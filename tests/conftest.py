import pytest

pytest_plugins = ["tests.servers"]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
