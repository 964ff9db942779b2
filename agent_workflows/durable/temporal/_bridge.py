"""The Temporal SDK, which needs asyncio, on a loop and thread of its own. Handlers stay on the host's loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, TLSConfig
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from agent_workflows._sql.workers import Workers
from agent_workflows.durable._errors import ServerUnreachableError
from agent_workflows.durable._logger import logger
from agent_workflows.durable.temporal._workflow import ADVANCE, DELIVER, WAKE, WINDOW, WORKFLOW, SessionWorkflow

T = TypeVar("T")

_RPC_TIMEOUT = timedelta(seconds=5)
_RESTART_DELAY = 1.0
_MAX_ACTIVITIES = 5 * WINDOW


class Server(NamedTuple):
    address: str
    namespace: str
    tls: bool | TLSConfig | None
    api_key: str | None


class Activities(NamedTuple):
    """What the host does for Temporal."""

    advance: Callable[[str], Awaitable[Any]]
    deliver: Callable[[str, str, str], Awaitable[None]]


class Bridge:
    """Its public methods are called on the host's loop, and the others run on its own."""

    _client: Client
    _portal: BlockingPortal
    _host: BlockingPortal

    def __init__(self, server: Server, lease: float, host_is_healthy: Callable[[], bool]) -> None:
        self._server = server
        self._lease = lease
        # A host whose loop is blocked, or that has lost its database, does no work. This loop must not vouch for it.
        self._host_is_healthy = host_is_healthy
        self._calls = Workers(16)
        self._handovers = ThreadPoolExecutor()
        self._thread = contextlib.ExitStack()
        self._workers: dict[str, Worker] = {}
        self._supervisors: list[asyncio.Task[None]] = []

    async def connect(self) -> None:
        """Raises `ServerUnreachableError`."""
        self._portal = await self._calls.run(lambda: self._thread.enter_context(start_blocking_portal("asyncio")))
        await self._call(self._connect)

    @contextlib.asynccontextmanager
    async def working(self, queues: Sequence[str], activities: Activities) -> AsyncIterator[None]:
        """Activities run as tasks of this block. Those that come after it are refused."""
        async with BlockingPortal() as self._host:
            try:
                await self._call(functools.partial(self._start_workers, queues, activities))
                yield
            finally:
                # A portal that closes under a call drops the call's coroutine.
                with anyio.CancelScope(shield=True):
                    await self._calls.run(self._handovers.shutdown)

    async def wake(self, workflow_id: str, queue: str, key: str) -> bool:
        """Signal the session's workflow, starting it if none is open. False if the server could not be told."""
        return await self._call(functools.partial(self._wake, workflow_id, queue, key))

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._supervisors:
                await self._call(self._stop_workers)
            await self._calls.run(self._thread.close)

    async def _call(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        result: T = await self._calls.run(lambda: self._portal.call(function))
        return result

    async def _connect(self) -> None:
        server = self._server
        try:
            async with asyncio.timeout(2 * _RPC_TIMEOUT.total_seconds()):
                self._client = await Client.connect(
                    server.address, namespace=server.namespace, tls=server.tls, api_key=server.api_key
                )
                request = DescribeNamespaceRequest(namespace=server.namespace)
                await self._client.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
            return
        except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
            reason = str(error).replace(server.api_key, "***") if server.api_key else str(error)
        raise ServerUnreachableError(
            f"The Temporal server at {server.address!r}, namespace {server.namespace!r}, cannot be used: "
            f"{reason or 'it did not answer'}. Check the address, the namespace, TLS and the API key."
        )

    async def _wake(self, workflow_id: str, queue: str, key: str) -> bool:
        try:
            await self._client.start_workflow(
                WORKFLOW,
                args=[key, self._lease],
                id=workflow_id,
                task_queue=queue,
                start_signal=WAKE,
                rpc_timeout=_RPC_TIMEOUT,
            )
        except RPCError as error:
            logger.warning("Temporal could not be told of new work, and will be again: %s", error.message)
            return False
        return True

    async def _start_workers(self, queues: Sequence[str], host: Activities) -> None:
        @activity.defn(name=ADVANCE)
        async def advance(key: str) -> Any:
            return await self._on_host(functools.partial(host.advance, key))

        @activity.defn(name=DELIVER)
        async def deliver(key: str, epoch: str, node: str) -> None:
            await self._on_host(functools.partial(host.deliver, key, epoch, node))

        def new_worker(queue: str) -> Worker:
            return Worker(
                self._client,
                task_queue=queue,
                workflows=[SessionWorkflow],
                activities=[advance, deliver],
                workflow_runner=UnsandboxedWorkflowRunner(),
                # The default hashes every loaded module, which takes a second.
                build_id="agent-workflows",
                # Each poll that a frozen worker leaves open swallows one attempt, for a lease.
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                max_concurrent_activities=_MAX_ACTIVITIES,
                # Or the worker that plans a fan-out would keep it for itself.
                disable_eager_activity_execution=True,
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                max_heartbeat_throttle_interval=timedelta(seconds=min(self._lease / 4, 0.5)),
            )

        async def supervise(queue: str) -> None:
            """The SDK ends a worker whose polls have failed for a minute."""
            while self._supervisors:
                try:
                    worker = self._workers[queue] = new_worker(queue)
                    await worker.run()
                except Exception as error:
                    logger.error("The Temporal worker of queue %r has failed, and starts again: %s", queue, error)
                    self._workers.pop(queue, None)
                    await asyncio.sleep(_RESTART_DELAY)

        self._supervisors = [asyncio.create_task(supervise(queue)) for queue in queues]

    async def _stop_workers(self) -> None:
        """The host has handed its sessions back by now, so giving up on the SDK loses nothing."""
        supervisors, self._supervisors = self._supervisors, []
        try:
            # The SDK waits long for a silent server, and the native part of its shutdown can wait for ever.
            async with asyncio.timeout(_RPC_TIMEOUT.total_seconds()):
                await asyncio.gather(*(each.shutdown() for each in self._workers.values()), return_exceptions=True)
        except TimeoutError:
            logger.warning("Temporal's workers did not stop in time, and are cancelled.")
        for task in supervisors:
            task.cancel()
        await asyncio.gather(*supervisors, return_exceptions=True)

    async def _on_host(self, work: Callable[[], Awaitable[T]]) -> T:
        """Heartbeats tell Temporal that this worker lives, and tell this worker if it has been replaced."""
        try:
            handover = self._handovers.submit(lambda: self._host.start_task_soon(work))
            result = asyncio.wrap_future(await asyncio.wrap_future(handover))
        except RuntimeError:
            raise _elsewhere("This worker is stopping.") from None
        # The timeout is the lease of whoever started the workflow, which need not be this worker's.
        timeout = activity.info().heartbeat_timeout
        interval = min(self._lease, timeout.total_seconds() if timeout else self._lease) / 4
        try:
            while not (await asyncio.wait([result], timeout=interval))[0]:
                if self._host_is_healthy():
                    activity.heartbeat()
        finally:
            result.cancel()
        if result.cancelled():
            raise _elsewhere("This worker is stopping.")
        if isinstance(error := result.exception(), Exception):
            logger.warning("This worker hands its work back to Temporal: %s", error)
            # Only the kind: Temporal's history is no place for a session's data.
            raise _elsewhere(f"This worker met a {type(error).__name__}.")
        return result.result()


def _elsewhere(reason: str) -> ApplicationError:
    return ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)
