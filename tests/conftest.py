import pytest

pytest_plugins = ["tests.servers", "tests.environments"]


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
