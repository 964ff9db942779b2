"""Chooses an environment by URL."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, overload

from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.in_process import InProcessExecutionEnvironment, memory_environment
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.runtime import Facilities
from agent_workflows._times import Clock


@overload
def open_environment(
    url: Literal["memory:", "memory://"],
    workflows: Iterable[Callable[[], Workflow]] = (),
    *,
    worker: bool = True,
    services: Mapping[Any, object] | None = None,
    clock: Clock | None = None,
) -> InProcessExecutionEnvironment: ...


@overload
def open_environment(
    url: str,
    workflows: Iterable[Callable[[], Workflow]] = (),
    *,
    worker: bool = True,
    services: Mapping[Any, object] | None = None,
    clock: Clock | None = None,
) -> ExecutionEnvironment: ...


def open_environment(
    url: str,
    workflows: Iterable[Callable[[], Workflow]] = (),
    *,
    worker: bool = True,
    services: Mapping[Any, object] | None = None,
    clock: Clock | None = None,
) -> ExecutionEnvironment:
    """The environment that `url` names, to be entered with `async with`. Raises `ConfigurationError` for a bad URL.

    `memory:` runs in process with checkpoints, and needs no `workflows`. Any other URL is a durable environment's:
    see `durable.open_durable_environment`, whose result is typed as one. Handlers get `services` from
    `context.get_service`, and `clock` is a `testing.ManualClock`.
    """
    if url in ("memory:", "memory://"):
        return memory_environment(Facilities().with_services(services).with_clock(clock))
    from agent_workflows.durable import open_durable_environment

    return open_durable_environment(url, workflows, worker=worker, services=services, clock=clock)
