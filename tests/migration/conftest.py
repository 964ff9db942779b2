import pytest

from tests.durable.conftest import kind, patient_url, scratch, url  # noqa: F401
from tests.durable.test_format import old_url  # noqa: F401
from tests.migration.parts import Deploys


@pytest.fixture
def deploys(deploy):
    return Deploys(deploy)
