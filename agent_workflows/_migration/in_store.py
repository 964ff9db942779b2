"""Edits a session of which there is nothing but its checkpoints."""

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.stored_sessions import state_of
from agent_workflows._errors import CheckpointConflictError, CheckpointNotFoundError, SessionBusyError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import RUNNING, Command
from agent_workflows._kernel.runtime import Facilities
from agent_workflows._migration.revision import Edit, check_is_head, idle_runtime, revise


async def edit_in_store(
    manager: CheckpointManager,
    facilities: Facilities,
    workflow: Workflow,
    session_id: str,
    edit: Edit,
    at: CheckpointInfo | None,
    note: str | None,
) -> CheckpointInfo:
    log = manager._log(session_id)
    if (head := await log.latest()) is None:
        raise CheckpointNotFoundError(f"There is no session {session_id!r}.")
    check_is_head(at, head)
    stored = await log.read(head)
    # Nothing tells a live run from one that has failed or died. A live one fails at its next checkpoint.
    if (state := state_of(head, stored)).status is not RUNNING:
        state.check(Command.EDIT, session_id)
    async with idle_runtime(workflow, session_id, log.owner, facilities) as runtime:
        revision = await revise(runtime, stored, edit=edit, note=note)
    record = manager._history(workflow, session_id).record(revision.snapshot, head.checkpoint_id)
    try:
        return await log.write(record, head, fork=False)
    except CheckpointConflictError:
        check_is_head(at, None)
        raise SessionBusyError(f"Session {session_id!r} went on while it was being edited. Edit it again.") from None
