"""Chooses an environment by URL."""

from collections.abc import Callable, Iterable

from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.in_process import memory_environment
from agent_workflows._graph.workflow import Workflow


def open_environment(
    url: str, workflows: Iterable[Callable[[], Workflow]] = (), *, worker: bool = True
) -> ExecutionEnvironment:
    """The environment that `url` names, to be entered with `async with`. Raises `ConfigurationError` for a bad URL.

    `memory:` runs in process with checkpoints, and needs no `workflows`. `sqlite:///runs.db` is a relative path and
    `sqlite:////var/runs.db` an absolute one. `temporal://host:7233/namespace?store=<PostgreSQL URL>` needs the
    `temporal` extra. A durable environment's other options are query parameters.
    """
    if url in ("memory:", "memory://"):
        return memory_environment()
    from agent_workflows.durable._urls import from_url

    return from_url(url, workflows, worker)
