"""The calls of a durable environment that migrate, edit and move sessions."""

import contextlib
import functools
from collections.abc import AsyncIterator

import anyio
import attrs

from agent_workflows._errors import (
    CheckpointCorruptError,
    CheckpointError,
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointStoreError,
    ConfigurationError,
)
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.lifecycle import CANCELLED, IDLE, RUNNING, Command
from agent_workflows._migration.revision import Edit, check_is_head
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._callers.client import Client
from agent_workflows.durable._callers.moving import move_session
from agent_workflows.durable._callers.queries import SessionQueries
from agent_workflows.durable._catalog import name_of, runtime_for
from agent_workflows.durable._errors import SessionMovedError
from agent_workflows.durable._monitor import POLL_INTERVAL
from agent_workflows.durable._revising import revise_session
from agent_workflows.durable._storage import commands, listing
from agent_workflows.durable._storage.revisions import Revised, SessionRows, read_rows
from agent_workflows.durable._storage.sessions import Address, Session, intact, read_session

_SESSIONS_AT_ONCE = 100


@attrs.frozen
class MigrationResult:
    """How one session fared in `migrate`."""

    session_id: str
    owner: str | None
    from_version: int
    error: Exception | None
    """Why it was refused, or None if it worked."""


class SessionChanges(SessionQueries):
    async def migrate(
        self, workflow: Workflow, *, dry_run: bool = False, all_owners: bool = False
    ) -> list[MigrationResult]:
        """Take every older session of the workflow that is not cancelled to its version, now. See `migrate_each`."""
        return [each async for each in self.migrate_each(workflow, dry_run=dry_run, all_owners=all_owners)]

    async def migrate_each(
        self, workflow: Workflow, *, dry_run: bool = False, all_owners: bool = False
    ) -> AsyncIterator[MigrationResult]:
        """`migrate`, with each result as it comes and none kept. A session that is refused stays as it was.

        With `dry_run`, nothing is stored, and an unfinished session that is not older gets a result too if it does not
        fit the workflow. Sessions that workers are on come last. They have one lease in all to come to rest, and are
        then taken from their workers, so that a handler may run again under its key.
        Raises `ConfigurationError` for `all_owners` on an owner's view.
        """
        deployment = self._deployment
        deployment.catalog.check(workflow)
        find = functools.partial(listing.find_sessions, wanted=self._filter(all_owners, name_of(workflow), None))
        page, busy = listing.Page(_SESSIONS_AT_ONCE), []
        while found := await deployment.database.read(functools.partial(find, page=page)):
            page = page._replace(start_after=(found[-1].created, found[-1].key))
            for session in found:
                if _is_older(session, workflow):
                    if not dry_run and session.status is RUNNING and session.lease_until:
                        busy.append(session)
                    elif result := await self._migrate_one(workflow, session, dry_run, None):
                        yield result
                elif dry_run and (error := await self._why_unfit(workflow, session)):
                    yield MigrationResult(session.id, session.owner, session.workflow_version, error)
        patience = anyio.current_time() + deployment.lease
        for session in busy:
            if result := await self._migrate_one(workflow, session, dry_run, patience):
                yield result

    async def move_session(self, session_id: str, target: "SessionChanges") -> None:
        """Take a session to another durable environment, whole and under its owner. If interrupted, call it again.

        It needs no workflow code. Starting or sending here then raises `SessionMovedError`, until `delete_session`.
        Raises `CheckpointNotFoundError`, `SessionBusyError` if the target has another session of that id,
        `SessionMovedError` if this one has gone elsewhere, and `ConfigurationError` for another owner's target.
        """
        address = self._address(session_id)
        if not isinstance(target, SessionChanges):
            raise ConfigurationError(f"A session moves only to a durable environment, not to {target!r}.")
        if target._owner not in (None, self._owner):
            raise ConfigurationError("A session keeps its owner, and the target belongs to another.")
        target._deployment.check_entered()
        await move_session(self._deployment, target._deployment, address)

    async def _why_unfit(self, workflow: Workflow, session: Session) -> CheckpointError | None:
        """Finds a change that came without a version or an upgrade."""
        if session.status in (IDLE, CANCELLED):
            return None
        runtime = await runtime_for(workflow, session.id, session.owner, self._deployment.facilities)
        try:
            await Client(self._deployment, workflow, runtime).check_graph(session)
        except CheckpointNotFoundError:  # deleted or pruned since it was listed
            pass
        except (CheckpointMismatchError, CheckpointCorruptError) as error:
            return error
        finally:
            with anyio.CancelScope(shield=True):
                await runtime.aclose(shared_too=False)
        return None

    async def _migrate_one(
        self, workflow: Workflow, listed: Session, dry_run: bool, patience: float | None
    ) -> MigrationResult | None:
        """Waits for a worker until the time `patience`. None if the session has been deleted or cancelled meanwhile."""
        deployment, address = self._deployment, Address(listed.owner, listed.id)

        def read(connection: Connection) -> tuple[SessionRows, int] | None:
            session = intact(read_session(connection, listed.key))
            if session is None or session.status is CANCELLED or session.workflow != listed.workflow:
                return None
            return read_rows(connection, session), connection.now()

        error = None
        try:
            while (found := await deployment.database.read(read)) and _is_older(found[0].session, workflow):
                (rows, now), session = found, found[0].session
                if session.moving:
                    raise address.moved(is_under_way=True)
                if session.status is RUNNING and session.lease_until > now and not dry_run:
                    patience = patience or anyio.current_time() + deployment.lease
                    if anyio.current_time() < patience:
                        await anyio.sleep(POLL_INTERVAL)
                        continue
                revised = await revise_session(deployment, workflow, rows)
                with contextlib.suppress(commands.OvertakenError):
                    if not dry_run:
                        await self._store(session, revised)
                    return MigrationResult(listed.id, listed.owner, session.workflow_version, None)
                if patience is not None and anyio.current_time() >= patience:  # its worker writes too often
                    await deployment.command(lambda connection: commands.hold(connection, address, deployment.lease))
        except CheckpointStoreError:
            raise
        except (CheckpointError, SessionMovedError) as refusal:
            error = refusal
        return MigrationResult(listed.id, listed.owner, listed.workflow_version, error) if error or found else None

    async def _edit(
        self, workflow: Workflow, session_id: str, edit: Edit, at: CheckpointInfo | None, note: str | None
    ) -> CheckpointInfo:
        deployment, address = self._deployment, self._address(session_id)
        deployment.catalog.check(workflow)
        while True:
            rows = await deployment.database.read(lambda connection: read_rows(connection, address.read(connection)))
            session = rows.session
            if session.workflow != name_of(workflow):
                raise CheckpointMismatchError(
                    f"Session {session_id!r} belongs to workflow {session.workflow!r}, not {name_of(workflow)!r}."
                )
            session.check(Command.EDIT, session_id)
            check_is_head(at, None if session.head is None else CheckpointInfo(session_id, session.head))
            revised = await revise_session(deployment, workflow, rows, edit, note)
            with contextlib.suppress(commands.OvertakenError):
                receipt = await self._store(session, revised)
                return CheckpointInfo(session_id, receipt.session.head or "")

    async def _store(self, judged: Session, revised: Revised) -> commands.Receipt:
        clock = self._deployment.facilities.clock
        return await self._deployment.command(lambda connection: commands.revise(connection, judged, revised, clock))


def _is_older(session: Session, workflow: Workflow) -> bool:
    return session.workflow_version < workflow.version and session.status is not CANCELLED
