"""The Temporal environment's options."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from temporalio.service import TLSConfig

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.workflow import Workflow
from agent_workflows._times import Clock
from agent_workflows.durable._deployment import (
    DEFAULT_LEASE,
    DEFAULT_MAX_CONCURRENT_SESSIONS,
    DEFAULT_MAX_CRASHES,
    Options,
)
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._leases import postgres_database
from agent_workflows.durable.temporal._bridge import Server
from agent_workflows.durable.temporal._dispatch import TemporalDeployment


class TemporalExecutionEnvironment(DurableExecutionEnvironment):
    """Durable sessions over many machines. `address` is Temporal's `host:port`, and `store` a PostgreSQL URL.

    `workflows` are functions that each build a workflow, and each gets a Temporal task queue whose name starts with
    `task_queue`. `tls` is True, or the SDK's `TLSConfig`; it is on by default with an `api_key`. A worker that dies is
    replaced after `lease` seconds, and after `max_crashes` such deaths in one delivery its session fails.
    The other options are those of `SqliteExecutionEnvironment`.

    Raises `ConfigurationError` for a bad option. Entering raises `ServerUnreachableError` or `CheckpointStoreError`.
    """

    def __init__(
        self,
        address: str,
        store: str,
        workflows: Iterable[Callable[[], Workflow]] = (),
        *,
        namespace: str = "default",
        task_queue: str = "agent-workflows",
        tls: bool | TLSConfig | None = None,
        api_key: str | None = None,
        worker: bool = True,
        lease: float = DEFAULT_LEASE,
        max_crashes: int = DEFAULT_MAX_CRASHES,
        max_concurrent_sessions: int = DEFAULT_MAX_CONCURRENT_SESSIONS,
        services: Mapping[Any, object] | None = None,
        clock: Clock | None = None,
    ) -> None:
        if "@" in check_id(address, "Temporal's address") or "/" in address:
            raise ConfigurationError("Temporal's address is host:port. Pass credentials as api_key or tls.")
        server = Server(address, check_id(namespace, "Temporal's namespace"), tls, api_key)
        options = Options(workflows, worker, lease, max_crashes, max_concurrent_sessions, services, clock)
        queue = check_id(task_queue, "A task queue")
        super().__init__(TemporalDeployment(postgres_database(store, "store"), options, server, queue))
