"""The interface of every durable environment."""

import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NoReturn, Self

import anyio

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.session_log import check_info
from agent_workflows._errors import ConfigurationError
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.handle import RunHandle
from agent_workflows._execution.runs import StreamingRun
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._sql.connection import Connection
from agent_workflows.durable import _commands as commands
from agent_workflows.durable import _reading as reading
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._catalog import close_own_executors, runtime_for
from agent_workflows.durable._client import Client
from agent_workflows.durable._commands import Address
from agent_workflows.durable._deployment import Deployment
from agent_workflows.durable._events import InputSubmittedEvent
from agent_workflows.durable._manager import SessionManager
from agent_workflows.durable._remote_run import RemoteRun
from agent_workflows.durable._session_info import SessionInfo, SessionStatus, info_of
from agent_workflows.durable._tables import Session


class DurableExecutionEnvironment(ExecutionEnvironment):
    """An environment whose sessions outlive their process. It is used inside `async with`.

    While entered it works on every owner's sessions of its workflows, unless it was made with `worker=False`.
    Any call raises `CheckpointStoreError` if the database fails, and `ConfigurationError` for a workflow that is not
    registered. Another owner's session raises `CheckpointNotFoundError`, as a missing one does.
    """

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._manager: CheckpointManager = SessionManager(deployment.store, deployment.database)
        self._blocks: list[contextlib.AbstractAsyncContextManager[None]] = []

    @property
    def checkpoint_manager(self) -> CheckpointManager:
        """The manager, scoped to this environment's owner. It reads, prunes and deletes, but cannot commit."""
        return self._manager

    @property
    def workflow_names(self) -> list[str]:
        """The names of the registered workflows."""
        return list(self._deployment.catalog.samples)

    def get_workflow(self, name: str) -> Workflow:
        """The registered workflow of that name, to attach with or to draw."""
        return self._deployment.catalog.sample(name)

    async def __aenter__(self) -> Self:
        block = contextlib.nullcontext() if self._deployment.entered else self._deployment.running()
        await block.__aenter__()
        self._blocks.append(block)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._blocks.pop().__aexit__(None, None, None)

    async def attach(self, workflow: Workflow, session_id: str, after: int | None = None) -> StreamingRun:
        """Take up a session where it stands. Its pending requests are announced, and then what happens next.

        With `after`, the stream is instead every event after that sequence number; 0 replays all. The run's
        `checkpoints` are then those that the stream has passed, until `retrieve_index` is called.
        Raises `CheckpointNotFoundError`, `CheckpointMismatchError` or `EventsPrunedError`.
        """
        if after is not None:
            _check_number(after, "after")
        async with self._client(workflow, session_id, keep=True) as client:
            session = await self._deployment.database.read(client.address.read)
            await client.check_graph(session)
            if after is not None:
                reading.check_kept(session, after)
                _check_reached(session, after)
            run = RemoteRun(client, session, session.last_event if after is None else after)
            if after is None:
                await run.read_index()
            await run.catch_up(announce=after is None)
        return StreamingRun(run)

    async def get_session(self, session_id: str) -> SessionInfo | None:
        """The session, or None if this owner has none of that id."""
        key = self._address(session_id).key
        session = await self._deployment.database.read(lambda connection: tables.read_session(connection, key))
        return None if session is None else info_of(session)

    async def list_sessions(
        self, status: SessionStatus | None = None, *, all_owners: bool = False
    ) -> list[SessionInfo]:
        """This owner's sessions, oldest first. `all_owners` raises `ConfigurationError` on an owner's view."""
        self._deployment.check_entered()
        if all_owners and self._owner is not None:
            raise ConfigurationError("An environment that belongs to an owner cannot list the sessions of others.")
        wanted: dict[str, object] = {} if all_owners else {"owner_key = ?": commands.owner_key(self._owner)}
        if status is not None:
            if not isinstance(status, SessionStatus):
                raise ConfigurationError(
                    f"status must be a SessionStatus, such as SessionStatus.PAUSED, not {status!r}."
                )
            wanted["status = ?"] = status.value
        sql = f"{tables.SELECT_SESSIONS} WHERE {' AND '.join(wanted) or 'TRUE'} ORDER BY created, id"
        rows = await self._deployment.database.read(lambda connection: connection.execute(sql, list(wanted.values())))
        return [info_of(Session(*row)) for row in rows]

    async def read_events(self, session_id: str, after: int = 0) -> list[WorkflowEvent]:
        """The next stored events after a sequence number, a page at a time. Empty when there are no more yet.

        Raises `CheckpointNotFoundError` or `EventsPrunedError`.
        """
        address, after = self._address(session_id), _check_number(after, "after")

        def read(connection: Connection) -> tuple[Session, list[tuple[int, str | None, bytes]]]:
            return address.read(connection), tables.read_events(connection, address.key, after)

        session, batches = await self._deployment.database.read(read)
        reading.check_kept(session, after)
        async with self._client(self.get_workflow(session.workflow_name), session_id) as client:
            return reading.decode(client.codec, batches, after)

    async def submit(
        self,
        workflow: Workflow,
        session_id: str,
        *,
        messages: Iterable[object] = (),
        responses: Iterable[ExternalResponse] = (),
        at: CheckpointInfo | None = None,
        events: Iterable[WorkflowEvent] = (),
        if_last: int | None = None,
        restart: bool = False,
    ) -> int:
        """Record input, after `events` of your own or else an `InputSubmittedEvent`, in one transaction.

        Messages alone start a session that does not exist; with `restart`, also one that has failed or been cancelled,
        which drops its state and unhandled input. Returns the sequence number after which the effects begin. A repeat
        of earlier answers records nothing, and returns theirs.
        Raises `SessionChangedError` unless `if_last`, when given, is the session's last sequence number (0 for none),
        `InputTypeError`, or what `send_responses` raises.
        """
        # There is always an event, or a second call with the same `if_last` would pass too.
        messages, responses, events = list(messages), list(responses), list(events) or [InputSubmittedEvent()]
        if not messages and not responses:
            raise ConfigurationError("submit needs a message or a response.")
        async with self._client(workflow, session_id) as client:
            for message in messages:
                if not await client.runtime.accepts_input(message):
                    raise await client.runtime.wrong_input(message)
            read = functools.partial(tables.read_session, key=client.address.key)
            over = tables.ENDED if restart else ()
            while True:
                session = await self._deployment.database.read(read)
                if responses or at is not None or (session is not None and session.status not in over):
                    break
                with contextlib.suppress(commands.OvertakenError):
                    return (await client.start(messages, events, if_last, only_over=over)).after
            if session is None:
                raise client.address.missing()
            await client.check_graph(session)
            return (await client.send(messages, responses, at and check_info(at), events, if_last)).after

    async def cancel(
        self,
        session_id: str,
        *,
        at: CheckpointInfo | None = None,
        events: Iterable[WorkflowEvent] = (),
        if_last: int | None = None,
    ) -> SessionStatus:
        """End a session, as `run.cancel_run()` does. `events` and `if_last` are as for `submit`.

        Returns the status that it had: `IDLE` means that its work was done before this call.
        With `at`, raises `StaleCheckpointError` unless the session is paused at that checkpoint.
        """
        address, at = self._address(session_id), at and check_info(at)
        if events := list(events):
            session = await self._deployment.database.read(address.read)
            async with self._client(self.get_workflow(session.workflow_name), session_id) as client:
                return SessionStatus((await client.cancel(events, if_last, at)).status_before)
        cancel = functools.partial(commands.cancel, address=address, events=[], if_last=if_last, at=at)
        return SessionStatus((await self._deployment.command(cancel)).status_before)

    async def retry(self, session_id: str) -> int:
        """Run the deliveries that failed again, and not their siblings. Returns the sequence number before that.

        Raises `CheckpointNotFoundError`, or `RunStateError` if the session has not failed.
        """
        address = self._address(session_id)
        return (await self._deployment.command(lambda connection: commands.retry(connection, address))).after

    async def work_on(self, session_id: str) -> NoReturn:
        """Be a worker for this one session, which need not exist yet, until cancelled.

        It is for an environment with `worker=False` that should see its own session through, and take on no other.
        It works only while no other worker does, and hands the session back when it is cancelled.
        """
        await self._deployment.work_on(self._address(session_id).key)

    def _scoped(self, owner: str) -> Self:
        scoped = copy.copy(self)
        scoped._owner, scoped._manager, scoped._blocks = owner, self._manager._for_owner(owner), []
        return scoped

    async def _start(self, workflow: Workflow, session_id: str, inputs: Sequence[object], complete: bool) -> RunHandle:
        async with self._client(workflow, session_id, keep=True) as client:
            messages = [each for input in inputs for each in await client.runtime.first_messages(input, complete)]
            return RemoteRun(client, *(await client.start(messages))[:2])

    async def _resume(self, workflow: Workflow, checkpoint: CheckpointInfo) -> RunHandle:
        async with self._client(workflow, checkpoint.session_id, keep=True) as client:
            run = RemoteRun(client, *(await client.restore(checkpoint))[:2])
            await run.read_index()
            await run.catch_up(announce=False)
        return run

    async def _attach(self, workflow: Workflow, session_id: str) -> RunHandle:
        return (await self.attach(workflow, session_id))._handle

    def _address(self, session_id: str) -> Address:
        self._deployment.check_entered()
        return Address(self._owner, check_id(session_id, "A session id"))

    @contextlib.asynccontextmanager
    async def _client(self, workflow: Workflow, session_id: str, keep: bool = False) -> AsyncIterator[Client]:
        """With `keep`, the client goes to a run, which closes it."""
        address = self._address(session_id)
        self._deployment.catalog.check(workflow)
        runtime = await runtime_for(workflow, address.session_id, self._owner)
        try:
            yield Client(self._deployment, workflow, runtime)
        except BaseException:
            keep = False
            raise
        finally:
            if not keep:
                with anyio.CancelScope(shield=True):
                    await close_own_executors(runtime)


def _check_number(number: int, name: str) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ConfigurationError(f"{name} must be a sequence number, 0 or more, not {number!r}.")
    return number


def _check_reached(session: Session, after: int) -> None:
    if after > session.last_event:
        raise ConfigurationError(
            f"Session {session.session_id!r} is at sequence number {session.last_event}, not {after}."
        )
