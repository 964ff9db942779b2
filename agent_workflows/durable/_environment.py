"""The interface of every durable environment."""

import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Self

import anyio

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.session_log import check_info
from agent_workflows._errors import ConfigurationError
from agent_workflows._execution.handle import RunHandle
from agent_workflows._execution.runs import StreamingRun
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import ENDED, SessionStatus
from agent_workflows.durable._callers.changes import SessionChanges
from agent_workflows.durable._callers.client import Client, Extras
from agent_workflows.durable._callers.queries import check_number
from agent_workflows.durable._callers.remote_run import RemoteRun
from agent_workflows.durable._catalog import runtime_for
from agent_workflows.durable._deployment import Deployment
from agent_workflows.durable._events import InputSubmittedEvent
from agent_workflows.durable._storage import commands
from agent_workflows.durable._storage.manager import SessionManager
from agent_workflows.durable._storage.sessions import intact, read_session


class DurableExecutionEnvironment(SessionChanges):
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
        return list(self._deployment.catalog.versions)

    def get_workflow(self, name: str, version: int | None = None) -> Workflow:
        """The registered workflow of that name, to attach with or to draw. Without `version`, the newest."""
        return self._deployment.catalog.find(name, version).sample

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
            check_number(after, "after")
        async with self._client(workflow, session_id, keep=True) as client:
            return StreamingRun(await RemoteRun.attach(client, after))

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
        restore: CheckpointInfo | Literal["start"] | None = None,
        state: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> int:
        """Record input, after `events` of your own or else an `InputSubmittedEvent`, in one transaction.

        Messages alone start a session that does not exist; with `restart`, also one that has failed or been cancelled,
        which drops its state and unhandled input. With `restore`, the session first goes back to that checkpoint, or to
        `"start"`. `state` gives values by scope and key, which are written before the input is handled; None deletes.
        Returns the sequence number after which the effects begin. A repeat of earlier answers records nothing, and
        returns theirs.
        Raises `SessionChangedError` unless `if_last`, when given, is the session's last sequence number (0 for none),
        `InputTypeError`, or what `send_responses` and `restore` raise.
        """
        if isinstance(messages, str | bytes):
            raise ConfigurationError("messages is a list, as in messages=[text]. Text alone would be sent in pieces.")
        messages, responses = list(messages), list(responses)
        # There is always an event, or a second call with the same `if_last` would pass too.
        extras = Extras(list(events) or [InputSubmittedEvent()], _checked_last(if_last), _checked_state(state))
        if not messages and not responses:
            raise ConfigurationError("submit needs a message or a response.")
        if restore is not None and (responses or at is not None):
            raise ConfigurationError(
                "submit takes only messages with restore. Answer the restored requests afterwards."
            )
        async with self._client(workflow, session_id) as client:
            for message in messages:
                if not await client.runtime.accepts_input(message):
                    raise await client.runtime.wrong_input(message)
            if restore == "start":
                return (await client.start(messages, extras, only_over=tuple(SessionStatus))).after
            if restore is not None:
                return (await client.restore(check_info(restore), messages, extras)).after
            read, over = functools.partial(read_session, key=client.address.key), ENDED if restart else ()
            while True:
                session = intact(await self._deployment.database.read(read))
                if responses or at is not None or (session is not None and session.status not in over):
                    break
                with contextlib.suppress(commands.OvertakenError):
                    return (await client.start(messages, extras, only_over=over)).after
            if session is None:
                raise await self._deployment.database.read(client.address.missing_in)
            client.address.pin(session)
            await client.check_graph(session)
            return (await client.send(messages, responses, at and check_info(at), extras)).after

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
        deployment, address, at = self._deployment, self._address(session_id), at and check_info(at)
        submission = commands.Submission(deployment.facilities.clock, if_last=_checked_last(if_last))
        if events := list(events):
            codec = await deployment.codec_for(await deployment.database.read(address.read))
            submission = submission._replace(events=codec.batch(events))
        receipt = await deployment.command(lambda connection: commands.cancel(connection, address, at, submission))
        return SessionStatus(receipt.status_before)

    async def retry(self, session_id: str) -> int:
        """Run the deliveries that failed again, and not their siblings. Returns the sequence number before that.

        Raises `CheckpointNotFoundError`, or `RunStateError` if the session has not failed.
        """
        address, clock = self._address(session_id), self._deployment.facilities.clock
        return (await self._deployment.command(lambda connection: commands.retry(connection, address, clock))).after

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
            return RemoteRun.of_new_session(client, await client.start(messages))

    async def _resume(self, workflow: Workflow, checkpoint: CheckpointInfo) -> RunHandle:
        async with self._client(workflow, checkpoint.session_id, keep=True) as client:
            run = RemoteRun(client, *(await client.restore(checkpoint, may_interrupt=False))[:2])
            await run.catch_up()
        return run

    async def _attach(self, workflow: Workflow, session_id: str) -> RunHandle:
        return (await self.attach(workflow, session_id))._handle

    @contextlib.asynccontextmanager
    async def _client(self, workflow: Workflow, session_id: str, keep: bool = False) -> AsyncIterator[Client]:
        """With `keep`, the client goes to a run, which closes it."""
        address = self._address(session_id)
        self._deployment.catalog.check(workflow)
        runtime = await runtime_for(workflow, address.session_id, self._owner, self._deployment.facilities)
        try:
            yield Client(self._deployment, workflow, runtime)
        except BaseException:
            keep = False
            raise
        finally:
            if not keep:
                with anyio.CancelScope(shield=True):
                    await runtime.aclose(shared_too=False)


def _checked_last(if_last: int | None) -> int | None:
    return None if if_last is None else check_number(if_last, "if_last")


def _checked_state(state: Mapping[str, Mapping[str, Any]] | None) -> dict[str, dict[str, Any]] | None:
    if state is None:
        return None
    if not isinstance(state, Mapping) or not all(isinstance(values, Mapping) for values in state.values()):
        raise ConfigurationError("state maps each scope's name to its keys and values, as in {'page': {'tab': 2}}.")
    return {
        check_id(scope, "A scope name"): {check_id(key, "A state key"): value for key, value in values.items()}
        for scope, values in state.items()
    }
