import pytest

from tests.durable.processes import Processes
from tests.environments import DURABLE, durable_url

# Short, so that takeovers are quick. Temporal's must also cover a heartbeat's way to a busy server.
LEASES = {"sqlite": 0.5, "postgres": 1, "temporal": 3}


@pytest.fixture(params=DURABLE)
def kind(request):
    return request.param


@pytest.fixture
def patient_url(kind, request):
    """Its lease outlasts the test, so nothing is ever taken over."""
    url = durable_url(kind, request)
    return f"{url}{'&' if '?' in url else '?'}lease=3600"


@pytest.fixture
def handover_url(kind, patient_url):
    """For one worker after another. Work that Temporal offers to a worker as it leaves comes again after a lease."""
    return f"{patient_url}&lease=30" if kind == "temporal" else patient_url


@pytest.fixture
def url(kind, patient_url):
    return f"{patient_url}&lease={LEASES[kind]}"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the handlers of every process keep their log and look for their gates."""
    monkeypatch.setenv("DURABLE_TEST_SCRATCH", str(tmp_path))
    return tmp_path


@pytest.fixture
def processes(scratch, anyio_backend):
    started = Processes(anyio_backend)
    yield started
    started.kill_all()
