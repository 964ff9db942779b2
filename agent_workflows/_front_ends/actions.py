"""The rules for acting on a session that hold both here and on the command line."""

import contextlib

from agent_workflows import RunStateError
from agent_workflows._extras import needs_extra
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus


async def cancel(environment: DurableExecutionEnvironment, session: SessionInfo) -> None:
    """Raises `RunStateError` for a finished session, which would then look as if it had not done its work."""
    if session.status is SessionStatus.IDLE:
        raise RunStateError(f"Session {session.session_id!r} has finished, so there is nothing to cancel.")
    if session.status is not SessionStatus.CANCELLED:
        await environment.cancel(session.session_id)


def import_event_classes() -> None:
    """A stored event can be read only if its class is imported, and a workflow need not import what served it."""
    with needs_extra("cli"):
        import agent_workflows.ag_ui
        import agent_workflows.agents
    with contextlib.suppress(ImportError):  # It has an extra of its own.
        import agent_workflows.declarative  # noqa: F401
