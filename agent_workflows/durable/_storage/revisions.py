"""Stores a migration or an edit: the new checkpoint, and the rows that repeat or continue it."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._kernel.lifecycle import RUNNING
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection, Row
from agent_workflows.durable._storage import requests
from agent_workflows.durable._storage.deliveries import Delivery, read_deliveries, save_delivery
from agent_workflows.durable._storage.events import append_events, batches_of
from agent_workflows.durable._storage.inputs import delete_taken, read_taken
from agent_workflows.durable._storage.sessions import Address, Session, clear
from agent_workflows.durable._storage.summaries import Summary


class SessionRows(NamedTuple):
    """All that a session has beside its head, as of one moment."""

    session: Session
    taken: list[Row]
    queued: list[bytes]
    deliveries: dict[bytes, Delivery]


def read_rows(connection: Connection, session: Session) -> SessionRows:
    queued: list[Row] = []
    if session.last_input > session.taken:
        sql = "SELECT value FROM agent_workflows_inputs WHERE session = ? AND position > ? ORDER BY position"
        queued = connection.execute(sql, (session.key, session.taken))
    deliveries = read_deliveries(connection, session.key) if session.attempt else {}
    return SessionRows(session, read_taken(connection, session), [value for (value,) in queued], deliveries)


class NewHead(NamedTuple):
    checkpoint_id: str
    record: bytes
    summary: Summary
    questions: Sequence[requests.Question]
    # Each request's id, with its event.
    withdrawn: Sequence[tuple[str, Tree]]
    deliveries: Sequence[Delivery]
    # Whether the open superstep's inputs and timers are in the checkpoint now.
    has_admitted: bool
    is_edited: bool


class Revised(NamedTuple):
    version: int
    graph: bytes
    # None for a session that has not begun.
    head: NewHead | None

    def store(self, connection: Connection, session: Session) -> None:
        session.workflow_version, session.graph, session.refused_at = self.version, self.graph, 0
        session.notes = None
        if (head := self.head) is None:
            return
        store_key = Address(session.owner, session.id).store_key
        checkpoint_table.insert(connection, store_key, head.checkpoint_id, head.record, session.head)
        if head.has_admitted:
            delete_taken(connection, session)
            session.fires = None
        clear(connection, session.key, "deliveries")
        for row in head.deliveries:
            save_delivery(connection, session.key, row)
        session.starting |= session.status is not RUNNING and not session.attempt
        mark = None if head.is_edited else session.requests_version + 1
        session.migrate(head.checkpoint_id, head.summary.left, mark)
        head.summary.store(connection, session)
        requests.reword(connection, session, head.questions)
        closed = [event for id, event in head.withdrawn if requests.close(connection, session, id, "withdrawn")]
        append_events(connection, session, batches_of(closed))
