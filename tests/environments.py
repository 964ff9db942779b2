"""The `deploy` fixture, which runs a behaviour test on every environment."""

import pytest

from agent_workflows import CheckpointManager, InProcessExecution, open_environment

IN_PROCESS = ["off_thread", "lockstep"]
DURABLE = ["sqlite", "postgres", "temporal"]
ON_A_SERVER = ["postgres", "temporal"]


class Deployment:
    """`async with deploy(build) as environment` gives an environment with checkpoints that can run `build()`.

    Each call is another process's view of the same sessions. A durable environment calls the factories itself, so a
    test observes through events and closures, not through the instances of the workflow that it passes in.
    """

    def __init__(self, name, url=None):
        self.name = name
        self.url = url
        self.is_durable = name in DURABLE
        self._manager = CheckpointManager.create_in_memory()

    def __call__(self, *workflows):
        if self.is_durable:
            return open_environment(self.url, workflows)
        return getattr(InProcessExecution, self.name).with_checkpointing(self._manager)


def durable_url(name, request):
    if name == "temporal":
        return request.getfixturevalue("temporal_url")
    if name == "postgres":
        return request.getfixturevalue("pgbouncer_url" if request.config.getoption("--pgbouncer") else "postgres_url")
    return f"sqlite:///{request.getfixturevalue('tmp_path_factory').mktemp('durable') / 'runs.db'}"


@pytest.fixture(params=IN_PROCESS + DURABLE)
def deploy(request):
    return Deployment(request.param, durable_url(request.param, request) if request.param in DURABLE else None)
