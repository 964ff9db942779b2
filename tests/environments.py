"""The `deploy` fixture, which runs a behaviour test on every environment."""

import pytest

from agent_workflows import CheckpointManager, InProcessExecution

IN_PROCESS = ["off_thread", "lockstep"]


class Deployment:
    """`async with deploy(build) as environment` gives an environment with checkpoints that can run `build()`.

    Each call is another process's view of the same sessions. A durable environment calls the factories itself, so a
    test observes through events and closures, not through the instances of the workflow that it passes in.
    """

    def __init__(self, name):
        self.name = name
        self.is_durable = name not in IN_PROCESS
        self._manager = CheckpointManager.create_in_memory()

    def __call__(self, *workflows):
        return getattr(InProcessExecution, self.name).with_checkpointing(self._manager)


@pytest.fixture(params=IN_PROCESS)
def deploy(request):
    return Deployment(request.param)
