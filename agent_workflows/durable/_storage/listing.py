"""Finds sessions and open requests, oldest first. A page costs what it holds, since each order has its index."""

from collections.abc import Mapping
from typing import NamedTuple

from agent_workflows._kernel.lifecycle import SessionStatus
from agent_workflows._sql.connection import Connection, Row, encode_text
from agent_workflows.durable._storage.labels import Attribute, labels_of
from agent_workflows.durable._storage.sealed import digest
from agent_workflows.durable._storage.sessions import SESSION_COLUMNS, Session, session_of

_HAS_LABEL = "EXISTS (SELECT 1 FROM agent_workflows_labels WHERE session = s.key AND request = {} AND label = ?)"
# Labels are counted up to here, to find the rarest.
_MANY = 200


class Filter(NamedTuple):
    # None for all owners.
    owner_key: bytes | None
    status: SessionStatus | None = None
    workflow: str | None = None
    attributes: Mapping[str, Attribute] | None = None
    port_id: str | None = None
    updated_before: int | None = None


class Page(NamedTuple):
    limit: int | None = None
    # The last row of the page before, as the columns of the order.
    start_after: tuple[object, ...] | None = None
    newest_first: bool = False


class StoredRequest(NamedTuple):
    session: Session
    asked_at: int
    question: bytes


class _Query:
    """SQLite keeps the order of a CROSS JOIN, so the first table is the one whose index is walked."""

    def __init__(self, connection: Connection, wanted: Filter, *, of_requests: bool) -> None:
        self._connection, self._conditions = connection, ["TRUE"]
        self._params: list[object] = []
        tables = ["agent_workflows_requests AS r"] * of_requests + ["agent_workflows_sessions AS s"]
        self._order = "r.asked_at, r.session, r.request" if of_requests else "s.created, s.key"
        if labels := self._rarest_first(labels_of(wanted.attributes or {}, of_request=of_requests)):
            tables.insert(0, "agent_workflows_labels AS l")
            self._order = "l.since, l.session, l.request" if of_requests else "l.since, l.session"
            self.where("l.label = ? AND s.key = l.session", labels[0])
            if of_requests:
                self.where("r.session = l.session AND r.request = l.request")
            for label in labels[1:]:
                self.where(_HAS_LABEL.format("l.request"), label)
        self._tables = " CROSS JOIN ".join(tables)
        self.where_given(f"{'r' if of_requests else 's'}.owner_key = ?", wanted.owner_key)
        self.where_given("s.status = ?", wanted.status and wanted.status.value)
        self.where_given("s.workflow = ?", None if wanted.workflow is None else encode_text(wanted.workflow))
        self.where_given("s.updated < ?", wanted.updated_before)
        self.where_given("r.port = ?", None if wanted.port_id is None else digest(wanted.port_id))

    def where(self, condition: str, *params: object) -> None:
        self._conditions.append(condition)
        self._params += params

    def where_given(self, condition: str, value: object) -> None:
        if value is not None:
            self.where(condition, value)

    def page(self, columns: str, page: Page) -> list[Row]:
        beyond, direction = ("<", " DESC") if page.newest_first else (">", "")
        if page.start_after is not None:
            self.where(f"({self._order}) {beyond} ({', '.join('?' * len(page.start_after))})", *page.start_after)
        order = ", ".join(column + direction for column in self._order.split(", "))
        return self.select(columns, f"ORDER BY {order}" + ("" if page.limit is None else f" LIMIT {page.limit:d}"))

    def select(self, columns: str, rest: str) -> list[Row]:
        sql = f"SELECT {columns} FROM {self._tables} WHERE {' AND '.join(self._conditions)} {rest}"
        return self._connection.execute(sql, self._params)

    def _rarest_first(self, labels: list[bytes]) -> list[bytes]:
        sql = f"SELECT count(*) FROM (SELECT 1 FROM agent_workflows_labels WHERE label = ? LIMIT {_MANY}) AS some_rows"
        return labels if len(labels) < 2 else sorted(labels, key=lambda each: self._connection.execute(sql, (each,)))


def find_sessions(connection: Connection, wanted: Filter, page: Page) -> list[Session]:
    query = _Query(connection, wanted, of_requests=False)
    return [session_of(row) for row in query.page(SESSION_COLUMNS, page)]


def count_sessions(connection: Connection, wanted: Filter) -> dict[SessionStatus, int]:
    found: dict[str, int] = dict(
        _Query(connection, wanted, of_requests=False).select("s.status, count(*)", "GROUP BY s.status")
    )
    return {status: found.get(status.value, 0) for status in SessionStatus}


def find_requests(connection: Connection, wanted: Filter, page: Page, now: int) -> list[StoredRequest]:
    query = _Query(connection, wanted, of_requests=True)
    query.where("s.key = r.session AND r.answer IS NULL AND r.closed IS NULL AND s.status <> 'failed'")
    query.where("(r.expires IS NULL OR r.expires > ?)", now)
    rows = query.page(f"r.asked_at, r.question, {SESSION_COLUMNS}", page)
    return [StoredRequest(session_of(row[2:]), row[0], row[1]) for row in rows]
