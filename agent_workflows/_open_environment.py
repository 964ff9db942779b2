"""Chooses an environment by URL."""

from collections.abc import Callable, Iterable

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import ConfigurationError
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.in_process import InProcessExecution
from agent_workflows._graph.workflow import Workflow


def open_environment(
    url: str, workflows: Iterable[Callable[[], Workflow]] = (), *, worker: bool = True
) -> ExecutionEnvironment:
    """The environment that `url` names, to be entered with `async with`. Raises `ConfigurationError` for a bad URL.

    `memory:` runs in process with checkpoints, and needs no `workflows`.
    """
    if url in ("memory:", "memory://"):
        return InProcessExecution.default.with_checkpointing(CheckpointManager.create_in_memory())
    raise ConfigurationError("An environment's URL is `memory:`.")
