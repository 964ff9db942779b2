import subprocess
import sys

import pytest

from tests.durable.conftest import kind, patient_url, scratch, url  # noqa: F401
from tests.durable.processes import ROOT, Child, Processes
from tests.environments import DURABLE, IN_PROCESS
from tests.sessions.parts import Stage


@pytest.fixture
def stage(deploy, anyio_backend):
    """Every environment on both loops, of which one runs the workflow as a sub-workflow."""
    turn = (IN_PROCESS + DURABLE).index(deploy.name) + (anyio_backend == "trio")
    return Stage(deploy, nested=bool(turn % 2))


class SessionProcesses(Processes):
    def spawn(self, url, flow, role="work"):  # noqa: F811
        command = [sys.executable, "-W", "error", "-m", "tests.sessions.child", self._backend, url, role, flow.__name__]
        self._children.append(Child(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return self._children[-1]


@pytest.fixture
def processes(scratch, anyio_backend):  # noqa: F811
    started = SessionProcesses(anyio_backend)
    yield started
    started.kill_all()
