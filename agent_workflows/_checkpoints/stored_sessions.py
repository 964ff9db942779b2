"""What can be known of an in-process session, and done to it, from its checkpoints alone, without its workflow."""

import time
from collections.abc import Callable

from agent_workflows._checkpoints import wire
from agent_workflows._checkpoints.history import INBOX, Stored
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._errors import CheckpointConflictError, CheckpointNotFoundError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._kernel.lifecycle import CANCELLED, Leftovers, SessionState, SessionStatus
from agent_workflows._kernel.rows import REQUESTS, SESSION, TIMERS


def state_of(checkpoint: CheckpointInfo, stored: Stored) -> SessionState:
    """Good for its status. It knows whether there are timers, and not when they are due."""
    left = Leftovers(bool(stored.trees[INBOX]), len(stored.rows(REQUESTS)), 0 if stored.rows(TIMERS) else None)
    state = SessionState()
    state.attach(checkpoint.checkpoint_id, left, {}, cancelled="cancelled" in stored.rows(SESSION))
    return state


async def cancel_stored(log: SessionLog, to_bytes: Callable[[wire.Record], bytes]) -> SessionStatus:
    lost_to = None
    while True:
        if (head := await log.latest()) is None:
            raise CheckpointNotFoundError(f"There is no session {log.session_id!r}.")
        stored = await log.read(head)
        if (status := state_of(head, stored).status) is CANCELLED:
            return status
        stored.trees[SESSION, "cancelled"], stored.trees[SESSION, "note"] = True, "Cancelled."
        record = stored.as_whole() | {"parent": head.checkpoint_id, "time": time.time_ns() // 1_000_000}
        try:
            await log.write(to_bytes(record), head, fork=False)
            return status
        except CheckpointConflictError:  # a run has gone on meanwhile
            if head == lost_to:
                raise
            lost_to = head
