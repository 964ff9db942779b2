"""The calls of a durable environment that find sessions, requests and events, and that delete old sessions."""

import contextlib
import datetime as dt
import functools
from collections.abc import AsyncIterator, Mapping

from agent_workflows._errors import CheckpointCorruptError, ConfigurationError
from agent_workflows._execution.environment import ExecutionEnvironment
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._graph.ids import check_attribute, check_id
from agent_workflows._kernel.lifecycle import CANCELLED, IDLE, SessionStatus
from agent_workflows._sql.connection import Connection
from agent_workflows._times import (
    SYSTEM_CLOCK,
    Duration,
    check_duration,
    check_moment,
    from_microseconds,
    to_microseconds,
)
from agent_workflows.durable._callers.event_feed import EventFeed
from agent_workflows.durable._deployment import Deployment, check_count
from agent_workflows.durable._logger import logger
from agent_workflows.durable._session_info import OpenRequest, SessionInfo, info_of
from agent_workflows.durable._storage import commands, listing, sessions
from agent_workflows.durable._storage.events import StoredBatch, read_page
from agent_workflows.durable._storage.labels import Attribute
from agent_workflows.durable._storage.listing import Filter, Page
from agent_workflows.durable._storage.sessions import Address, Session

_DELETIONS_AT_ONCE = 50


class SessionQueries(ExecutionEnvironment):
    _deployment: Deployment

    async def get_session(self, session_id: str) -> SessionInfo | None:
        """The session, or None if this owner has none of that id."""
        key = self._address(session_id).key
        session = await self._deployment.database.read(lambda connection: sessions.read_session(connection, key))
        return None if session is None else info_of(session)

    async def list_sessions(
        self,
        status: SessionStatus | None = None,
        *,
        all_owners: bool = False,
        workflow_name: str | None = None,
        attributes: Mapping[str, str | float | bool] | None = None,
        limit: int | None = None,
        start_after: SessionInfo | str | None = None,
        newest_first: bool = False,
    ) -> list[SessionInfo]:
        """This owner's sessions, oldest first. All the `attributes` must be equal.

        `start_after` is the last item of the page before, or its `cursor`. Without `limit` it gives all.
        Raises `ConfigurationError` for a bad argument, and for `all_owners` on an owner's view.
        """
        wanted = self._filter(all_owners, workflow_name, attributes, status)
        page = _page(limit, start_after, SessionInfo)._replace(newest_first=newest_first)
        found = await self._deployment.database.read(lambda connection: listing.find_sessions(connection, wanted, page))
        return [info_of(session) for session in found]

    async def count_sessions(
        self,
        status: SessionStatus | None = None,
        *,
        all_owners: bool = False,
        workflow_name: str | None = None,
        attributes: Mapping[str, str | float | bool] | None = None,
    ) -> dict[SessionStatus, int]:
        """How many of the sessions that `list_sessions` would give have each status. It reads them all."""
        wanted = self._filter(all_owners, workflow_name, attributes, status)
        return await self._deployment.database.read(lambda connection: listing.count_sessions(connection, wanted))

    async def list_requests(
        self,
        *,
        all_owners: bool = False,
        workflow_name: str | None = None,
        port_id: str | None = None,
        attributes: Mapping[str, str | float | bool] | None = None,
        limit: int | None = None,
        start_after: OpenRequest | str | None = None,
    ) -> list[OpenRequest]:
        """An approver's inbox: the requests that can be answered now, over all sessions, oldest first.

        The arguments are those of `list_sessions`. To answer one, `attach` to its session.
        """
        deployment, page = self._deployment, _page(limit, start_after, OpenRequest)
        wanted = self._filter(all_owners, workflow_name, attributes)
        wanted = wanted._replace(port_id=None if port_id is None else check_id(port_id, "A port id"))

        def read(connection: Connection) -> list[listing.StoredRequest]:
            return listing.find_requests(
                connection, wanted, page, sessions.time_of(connection, deployment.facilities.clock)
            )

        while True:
            stored = await deployment.database.read(read)
            inbox = await self._readable(stored)
            if limit is None or len(inbox) >= limit or len(stored) != page.limit:
                return inbox[:limit]
            page = page._replace(limit=limit + len(stored) - len(inbox))  # a short page would pass for the last

    async def _readable(self, stored: list[listing.StoredRequest]) -> list[OpenRequest]:
        inbox = []
        for session, asked_at, question in stored:
            try:
                request = (await self._deployment.codec_for(session)).load_request_or_sketch(question)
            except CheckpointCorruptError as error:
                logger.error("A request of session %r is left out of the list: %s", session.id, error)
                continue
            asked, shown = from_microseconds(asked_at), info_of(session).attributes
            inbox.append(OpenRequest(session.id, session.owner, session.workflow, request, asked, shown))
        return inbox

    async def read_events(self, session_id: str, after: int = 0) -> list[WorkflowEvent]:
        """The next stored events after a sequence number, a page at a time. Empty when there are no more yet.

        An event with a class that this environment's workflows do not know is a `WorkflowWarningEvent` that says so.
        Raises `CheckpointNotFoundError` or `EventsPrunedError`.
        """
        return (await self._read_page(self._address(session_id), check_number(after, "after")))[1]

    def follow_events(self, session_id: str, after: int = 0) -> AsyncIterator[WorkflowEvent]:
        """Iterate over the events after a sequence number, until the session finishes, fails or is cancelled.

        It only reads, so a halted session stays halted. Raises as `read_events` does.
        """
        return EventFeed(self._deployment, self._address(session_id), check_number(after, "after"), self._read_page)

    async def delete_sessions(
        self, older_than: Duration | dt.datetime, *, all_owners: bool = False, dry_run: bool = False
    ) -> list[SessionInfo]:
        """Delete the finished and cancelled sessions that last changed before that age or time, and return them.

        Raises `ConfigurationError` for a bad argument.
        """
        database, wanted = self._deployment.database, self._filter(all_owners, None, None)
        if isinstance(older_than, dt.datetime):
            before = to_microseconds(check_moment(older_than, "older_than"))
        else:
            before = to_microseconds(SYSTEM_CLOCK.now() - check_duration(older_than, "older_than"))

        def delete(connection: Connection, old: list[Session]) -> list[Session]:
            def is_unchanged(session: Session) -> bool:
                found = sessions.lock_session(connection, session.key)
                return found is not None and (found.created, found.revision) == (session.created, session.revision)

            unchanged = [each for each in sorted(old, key=lambda each: each.key) if is_unchanged(each)]
            for session in unchanged:
                commands.delete(connection, session.key, Address(session.owner, session.id).store_key)
            return unchanged

        deleted: list[Session] = []
        for status in (IDLE, CANCELLED):
            find = functools.partial(
                listing.find_sessions, wanted=wanted._replace(status=status, updated_before=before)
            )
            page = Page(_DELETIONS_AT_ONCE)
            while old := await database.read(functools.partial(find, page=page)):
                page = page._replace(start_after=(old[-1].created, old[-1].key))
                if not dry_run:
                    await database.make_room_to_delete()
                    old = await database.write(functools.partial(delete, old=old))
                deleted += old
        return [info_of(session) for session in sorted(deleted, key=lambda each: each.created)]

    def _address(self, session_id: str) -> Address:
        self._deployment.check_entered()
        return Address(self._owner, check_id(session_id, "A session id"))

    async def _read_page(self, address: Address, after: int) -> tuple[Session, list[WorkflowEvent]]:
        def read(connection: Connection) -> tuple[Session, list[StoredBatch]]:
            session = address.read(connection)
            return session, read_page(connection, session, after)

        session, batches = await self._deployment.database.read(read)
        return session, (await self._deployment.codec_for(session)).load_events(batches, after) if batches else []

    def _filter(
        self,
        all_owners: bool,
        workflow_name: str | None,
        attributes: Mapping[str, Attribute] | None,
        status: SessionStatus | None = None,
    ) -> Filter:
        self._deployment.check_entered()
        if all_owners and self._owner is not None:
            raise ConfigurationError("An environment that belongs to an owner cannot list the sessions of others.")
        if not isinstance(status, SessionStatus | None):
            raise ConfigurationError(f"status must be a SessionStatus, such as SessionStatus.PAUSED, not {status!r}.")
        if not isinstance(attributes, Mapping | None):
            raise ConfigurationError(
                f"attributes maps names to values, as in {{'team': 'finance'}}, not {attributes!r}."
            )
        checked: dict[str, Attribute] = {}
        for name, given in (attributes or {}).items():
            if (value := check_attribute(check_id(name, "An attribute's name"), given)) is None:
                raise ConfigurationError(f"No session has None for attribute {name!r}, since that deletes it.")
            checked[name] = value
        workflow = None if workflow_name is None else check_id(workflow_name, "A workflow's name")
        return Filter(None if all_owners else sessions.owner_key(self._owner), status, workflow, checked)


def check_number(number: int, name: str) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ConfigurationError(f"{name} must be a sequence number, 0 or more, not {number!r}.")
    return number


def _page(limit: int | None, start_after: object, kind: type[SessionInfo | OpenRequest]) -> Page:
    page = Page(None if limit is None else check_count(limit, "limit"))
    if start_after is None:
        return page
    cursor = start_after.cursor if isinstance(start_after, kind) else start_after
    with contextlib.suppress(ValueError):
        time, *keys = cursor.split(".") if isinstance(cursor, str) else [""]
        if len(keys) == (1 if kind is SessionInfo else 2) and abs(int(time)) < 2**63:
            return page._replace(start_after=(int(time), *map(bytes.fromhex, keys)))
    raise ConfigurationError(
        f"start_after must be the last {kind.__name__} of a page, or its cursor, not {cursor!r:.100}."
    )
