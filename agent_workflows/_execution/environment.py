"""The one interface behind which environments swap."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import anyio

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.session_log import check_info
from agent_workflows._errors import ConfigurationError
from agent_workflows._execution.handle import RunHandle, no_checkpointing
from agent_workflows._execution.runs import Run, StreamingRun
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.ids import check_id
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import SessionStatus

if TYPE_CHECKING:
    from agent_workflows._migration.draft import SessionDraft


class ExecutionEnvironment(ABC):
    """Runs workflows, and owns the checkpoint manager. A call that is refused changes nothing."""

    _owner: str | None = None

    @property
    @abstractmethod
    def checkpoint_manager(self) -> CheckpointManager | None:
        """The manager, scoped to this environment's owner."""

    @property
    def is_checkpointing_enabled(self) -> bool:
        """Whether runs have checkpoints."""
        return self.checkpoint_manager is not None

    def for_owner(self, owner: str) -> Self:
        """A view that stamps each save with `owner` and finds nobody else's sessions.

        Raises `ConfigurationError` if this environment already has an owner.
        """
        if self._owner is not None:
            raise ConfigurationError("This environment already belongs to an owner, and cannot be scoped again.")
        return self._scoped(check_id(owner, "An owner"))

    async def run(self, workflow: Workflow, input: object, session_id: str | None = None) -> Run:
        """Run until the workflow finishes, pauses or fails. A failure is a `WorkflowErrorEvent`, not an exception.

        In process, a `session_id` that is in use gets a second history, which hides the first from `attach`,
        and a `WorkflowWarning` if the first is unfinished. A durable environment raises `SessionBusyError` then.
        Raises `InputTypeError` or `WorkflowOwnershipError`.
        """
        return await _worked_off(await self._begin(workflow, session_id, [input], complete=True))

    async def run_streaming(self, workflow: Workflow, input: object, session_id: str | None = None) -> StreamingRun:
        """Start a run to watch. Raises as `run` does."""
        return StreamingRun(await self._begin(workflow, session_id, [input], complete=False))

    async def open_streaming(self, workflow: Workflow, session_id: str | None = None) -> StreamingRun:
        """Start a run that waits for `try_send_message`. Raises `WorkflowOwnershipError`."""
        return StreamingRun(await self._begin(workflow, session_id, [], complete=False))

    async def resume(self, workflow: Workflow, from_checkpoint: CheckpointInfo) -> Run:
        """Like `resume_streaming`, but work until the next pause."""
        return await _worked_off((await self.resume_streaming(workflow, from_checkpoint))._handle)

    async def resume_streaming(self, workflow: Workflow, from_checkpoint: CheckpointInfo) -> StreamingRun:
        """Go back to a checkpoint: what followed it runs again, on a new branch. To answer a pause, use `attach`.

        Raises a `CheckpointError`, such as `CheckpointNotFoundError` or `CheckpointMismatchError`.
        """
        self._require_checkpointing()
        return StreamingRun(await self._resume(_checked(workflow), check_info(from_checkpoint)))

    async def attach(self, workflow: Workflow, session_id: str) -> StreamingRun:
        """Take up a session where it stands, repeating no step that was saved. Raises as `resume_streaming` does.

        In process, nothing tells a live run from a dead one: if another run is inside a superstep, this one runs that
        step too, under the same idempotency keys. A durable environment gives each step to one worker.
        """
        self._require_checkpointing()
        return StreamingRun(await self._attach(_checked(workflow), check_id(session_id, "A session id")))

    async def cancel(self, session_id: str) -> SessionStatus:
        """End a session for good: it takes no answer, and its timers never fire. Returns the status that it had.

        Raises `CheckpointNotFoundError` or `CheckpointingDisabledError`.
        """
        raise NotImplementedError

    async def edit(
        self,
        workflow: Workflow,
        session_id: str,
        edit: "Callable[[SessionDraft], object]",
        *,
        at: CheckpointInfo | None = None,
        note: str | None = None,
    ) -> CheckpointInfo:
        """Let `edit` change a draft of the session's head, and return the new checkpoint. The history shows `note`.

        A session of an older version is migrated first. Raises `StaleCheckpointError` if `at` is not the head,
        `SessionBusyError` if the session is running, `CheckpointMismatchError` if the result does not fit the graph,
        `CheckpointSerializationError`, or what `edit` raises. The session is then as it was.
        """
        from agent_workflows._migration.revision import check_edit

        self._require_checkpointing()
        check_edit(edit, note)
        at = None if at is None else check_info(at)
        return await self._edit(_checked(workflow), check_id(session_id, "A session id"), edit, at, note)

    stream = run_streaming
    open_stream = open_streaming
    resume_stream = resume_streaming

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        return None

    async def _begin(
        self, workflow: Workflow, session_id: str | None, inputs: Sequence[object], complete: bool
    ) -> RunHandle:
        workflow = _checked(workflow)
        if session_id is None:
            return await self._start(workflow, os.urandom(16).hex(), inputs, complete)
        await self._before_reusing(check_id(session_id, "A session id"))
        return await self._start(workflow, check_id(session_id, "A session id"), inputs, complete)

    async def _before_reusing(self, session_id: str) -> None:  # noqa: B027
        """A run is about to start under an id that the caller chose."""

    async def _edit(
        self,
        workflow: Workflow,
        session_id: str,
        edit: "Callable[[SessionDraft], object]",
        at: CheckpointInfo | None,
        note: str | None,
    ) -> CheckpointInfo:
        raise NotImplementedError

    def _require_checkpointing(self) -> None:
        if not self.is_checkpointing_enabled:
            raise no_checkpointing()

    @abstractmethod
    def _scoped(self, owner: str) -> Self: ...

    @abstractmethod
    async def _start(self, workflow: Workflow, session_id: str, inputs: Sequence[object], complete: bool) -> RunHandle:
        """`inputs` holds one input or none. See `Runtime.first_messages` for `complete`."""

    @abstractmethod
    async def _resume(self, workflow: Workflow, checkpoint: CheckpointInfo) -> RunHandle: ...

    @abstractmethod
    async def _attach(self, workflow: Workflow, session_id: str) -> RunHandle: ...


def _checked(workflow: object) -> Workflow:
    if not isinstance(workflow, Workflow):
        raise ConfigurationError(f"{workflow!r} is not a Workflow. Call the factory, or the builder's build().")
    return workflow


async def _worked_off(handle: RunHandle) -> Run:
    run = Run(handle)
    try:
        await run.resume()
    except BaseException:
        with anyio.CancelScope(shield=True):
            await run.aclose()
        raise
    return run
