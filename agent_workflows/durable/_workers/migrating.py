"""A worker takes a session to the newest version that it can reach, before it does any of its work."""

import functools
from typing import TYPE_CHECKING

from agent_workflows._errors import CheckpointMismatchError, CheckpointSerializationError
from agent_workflows._graph.workflow import Workflow
from agent_workflows._sql.connection import Connection
from agent_workflows._times import SYSTEM_CLOCK
from agent_workflows.durable._logger import logger
from agent_workflows.durable._revising import revise_session
from agent_workflows.durable._storage.revisions import Revised, read_rows
from agent_workflows.durable._storage.sealed import seal
from agent_workflows.durable._storage.sessions import Session
from agent_workflows.durable._workers.journal import Journal

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment


async def migrate_claimed(deployment: "Deployment", journal: Journal, workflow: Workflow) -> bool:
    """Returns whether the turn is over. If not, the migration was refused, and the session's own version is here."""
    while journal.session.workflow_version != workflow.version:
        session = journal.session
        rows = await deployment.database.read(functools.partial(read_rows, session=session))
        try:
            revised = await revise_session(deployment, workflow, rows)
        except (CheckpointMismatchError, CheckpointSerializationError) as refusal:
            if deployment.catalog.has_version_of(session):
                logger.info("Session %r takes a superstep in its own version. %s", session.id, refusal)
                return False
            logger.warning("Session %r waits for other code. %s", session.id, refusal)
            await journal.write(change=functools.partial(_leave_waiting, str(refusal)))
            return True
        await journal.write(change=functools.partial(_store, revised, session.last_input))
    return True


def _store(revised: Revised, last_input: int, connection: Connection, session: Session) -> None:
    """Input that has come meanwhile has yet to be checked."""
    if session.last_input == last_input:
        revised.store(connection, session)
        session.claimed = session.lease_until = 0


def _leave_waiting(reason: str, connection: Connection, session: Session) -> None:
    text = f"It waits for a worker that has version {session.workflow_version}, or a migration that fits. {reason}"
    session.notes = seal([text.encode(errors="backslashreplace").decode()])
    session.refused_at = SYSTEM_CLOCK._microseconds()
    session.claimed = session.lease_until = 0
