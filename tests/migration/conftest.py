import pytest

from tests.migration.parts import Deploys


@pytest.fixture
def deploys(deploy):
    return Deploys(deploy)
