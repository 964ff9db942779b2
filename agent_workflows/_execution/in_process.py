"""The environments that run in this process, and .NET's shortcuts to them."""

import copy
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointError, ConfigurationError, WorkflowWarning
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._execution.handle import RunHandle
from agent_workflows._execution.local_run import LocalRun
from agent_workflows._execution.ownership import Ownership
from agent_workflows._execution.runs import Run, StreamingRun
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import WAITING, SessionStatus
from agent_workflows._kernel.runtime import Facilities
from agent_workflows._times import Clock

if TYPE_CHECKING:
    from agent_workflows._migration.revision import Edit


class InProcessExecutionEnvironment(ExecutionEnvironment):
    """Runs on the caller's event loop. Get one from `InProcessExecution`."""

    _lockstep = False
    # None: whenever the workflow permits.
    _concurrent: bool | None = False
    _manager: CheckpointManager | None = None
    _facilities = Facilities()

    @property
    def checkpoint_manager(self) -> CheckpointManager | None:
        """The manager, scoped to this environment's owner."""
        return self._manager

    def with_checkpointing(self, checkpoint_manager: CheckpointManager | None) -> Self:
        """A new environment that saves a checkpoint after each superstep.

        Raises `ConfigurationError` if the manager belongs to another owner.
        """
        if not isinstance(checkpoint_manager, CheckpointManager | None):
            raise ConfigurationError(
                f"{checkpoint_manager!r} is not a CheckpointManager. For a store, use CheckpointManager.create(store)."
            )
        owner = self._owner or (checkpoint_manager._owner if checkpoint_manager else None)
        return self._with(checkpoint_manager, owner)

    def with_services(self, services: Mapping[Any, object]) -> Self:
        """A new environment whose handlers get these from `context.get_service`, beside any that this one has."""
        changed = copy.copy(self)
        changed._facilities = self._facilities.with_services(services)
        return changed

    def with_clock(self, clock: Clock) -> Self:
        """A new environment whose timers and deadlines follow a `testing.ManualClock`."""
        changed = copy.copy(self)
        changed._facilities = self._facilities.with_clock(clock)
        return changed

    async def cancel(self, session_id: str) -> SessionStatus:
        """End a session for good, in a checkpoint of its own. Returns the status that it had.

        A run that is open on it takes no more answers, fires no timer, and fails at its next checkpoint.
        Raises `CheckpointNotFoundError` or `CheckpointingDisabledError`.
        """
        from agent_workflows._checkpoints.stored_sessions import cancel_stored

        self._require_checkpointing()
        assert self._manager is not None
        return await cancel_stored(self._manager._log(session_id), self._manager._to_bytes)

    async def _edit(
        self, workflow: Workflow, session_id: str, edit: "Edit", at: CheckpointInfo | None, note: str | None
    ) -> CheckpointInfo:
        from agent_workflows._migration.in_store import edit_in_store

        assert self._manager is not None
        return await edit_in_store(self._manager, self._facilities, workflow, session_id, edit, at, note)

    async def _before_reusing(self, session_id: str) -> None:
        if self._manager is None:
            return
        from agent_workflows._checkpoints.stored_sessions import state_of

        log = self._manager._log(session_id)
        try:
            if (latest := await log.latest()) is None:
                return
            status = state_of(latest, await log.read(latest)).status
        except CheckpointError:  # the new history needs nothing of the old one
            return
        if status in WAITING:
            warnings.warn(
                f"Session {session_id!r} is {status.value}, and this starts it a second time, "
                "with new idempotency keys. To go on where it stands, use attach.",
                WorkflowWarning,
                stacklevel=4,
            )

    def _scoped(self, owner: str) -> Self:
        return self._with(self._manager, owner)

    def _with(self, manager: CheckpointManager | None, owner: str | None) -> Self:
        changed = copy.copy(self)
        changed._owner = owner
        changed._manager = manager._for_owner(owner) if manager and owner else manager
        return changed

    async def _start(self, workflow: Workflow, session_id: str, inputs: Sequence[object], complete: bool) -> RunHandle:
        async def send_inputs(run: LocalRun) -> None:
            for input in inputs:
                await run.send(await run.runtime.first_messages(input, complete), (), None)

        return await self._open(workflow, session_id, send_inputs)

    async def _resume(self, workflow: Workflow, checkpoint: CheckpointInfo) -> RunHandle:
        return await self._open(workflow, checkpoint.session_id, lambda run: run.open_at(checkpoint))

    async def _attach(self, workflow: Workflow, session_id: str) -> RunHandle:
        return await self._open(workflow, session_id, lambda run: run.open_at(None))

    async def _open(
        self, workflow: Workflow, session_id: str, begin: Callable[[LocalRun], Awaitable[None]]
    ) -> LocalRun:
        concurrent = workflow._derive(Ownership).is_shareable if self._concurrent is None else self._concurrent
        run = LocalRun(
            workflow,
            session_id,
            self._owner,
            self._manager,
            self._facilities,
            lockstep=self._lockstep,
            concurrent=concurrent,
        )
        run.take_workflow()
        try:
            await begin(run)
        except BaseException:
            await run.abandon()
            raise
        return run


def _environment(*, lockstep: bool = False, concurrent: bool | None = False) -> InProcessExecutionEnvironment:
    environment = InProcessExecutionEnvironment()
    environment._lockstep, environment._concurrent = lockstep, concurrent
    return environment


def memory_environment(facilities: Facilities) -> InProcessExecutionEnvironment:
    environment = _environment(concurrent=None)
    environment._facilities = facilities
    return environment.with_checkpointing(CheckpointManager.create_in_memory())


class InProcessExecution:
    """The in-process environments, and shortcuts that call the default one. See `ExecutionEnvironment`."""

    off_thread: ClassVar[InProcessExecutionEnvironment] = _environment()
    """The run works in a task of its own, whether or not it is watched."""
    default: ClassVar[InProcessExecutionEnvironment] = off_thread
    concurrent: ClassVar[InProcessExecutionEnvironment] = _environment(concurrent=True)
    """Like `off_thread`, but many runs may share a workflow made of factories and shareable executors."""
    lockstep: ClassVar[InProcessExecutionEnvironment] = _environment(lockstep=True)
    """A superstep starts only when the reader has taken all events and asks for another."""

    @classmethod
    async def run(
        cls,
        workflow: Workflow,
        input: object,
        checkpoint_manager: CheckpointManager | None = None,
        session_id: str | None = None,
    ) -> Run:
        """Run until the workflow finishes, pauses or fails."""
        return await cls.default.with_checkpointing(checkpoint_manager).run(workflow, input, session_id)

    @classmethod
    async def run_streaming(
        cls,
        workflow: Workflow,
        input: object,
        checkpoint_manager: CheckpointManager | None = None,
        session_id: str | None = None,
    ) -> StreamingRun:
        """Start a run to watch."""
        return await cls.default.with_checkpointing(checkpoint_manager).run_streaming(workflow, input, session_id)

    @classmethod
    async def open_streaming(
        cls, workflow: Workflow, checkpoint_manager: CheckpointManager | None = None, session_id: str | None = None
    ) -> StreamingRun:
        """Start a run that waits for input."""
        return await cls.default.with_checkpointing(checkpoint_manager).open_streaming(workflow, session_id)

    @classmethod
    async def resume(
        cls, workflow: Workflow, from_checkpoint: CheckpointInfo, checkpoint_manager: CheckpointManager
    ) -> Run:
        """Go back to a checkpoint, and work until the next pause."""
        return await cls.default.with_checkpointing(checkpoint_manager).resume(workflow, from_checkpoint)

    @classmethod
    async def resume_streaming(
        cls, workflow: Workflow, from_checkpoint: CheckpointInfo, checkpoint_manager: CheckpointManager
    ) -> StreamingRun:
        """Go back to a checkpoint, to watch what follows."""
        return await cls.default.with_checkpointing(checkpoint_manager).resume_streaming(workflow, from_checkpoint)

    stream = run_streaming
    open_stream = open_streaming
    resume_stream = resume_streaming
