"""What a snapshot repeats in the tables, so that callers and listings need not load it."""

from typing import NamedTuple

from agent_workflows._checkpoints.history import History
from agent_workflows._graph.notices import PendingTimer
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.lifecycle import Leftovers
from agent_workflows._kernel.rows import ANSWERS, ATTRIBUTES, CLOSED, TIMERS
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.timers import leftovers_of, pending_timers
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._storage import labels, requests
from agent_workflows.durable._storage.codec import Codec
from agent_workflows.durable._storage.sealed import seal, seal_unless_empty
from agent_workflows.durable._storage.sessions import Session, clear


class Summary(NamedTuple):
    left: Leftovers = Leftovers()
    notes: bytes | None = None
    attributes: bytes | None = None
    timers: bytes | None = None
    timers_changed: bool = True
    classes: bytes | None = None

    def store(self, connection: Connection, session: Session) -> None:
        session.notes, session.classes = self.notes, self.classes
        labels.set_attributes(connection, session, self.attributes)
        if self.timers_changed:
            clear(connection, session.key, "timers")
            session.requests_version += 1
        if self.timers is not None:
            connection.execute("INSERT INTO agent_workflows_timers VALUES (?, ?)", (session.key, self.timers))


def summarise(
    codec: Codec,
    runtime: Runtime,
    snapshot: Snapshot,
    history: History,
    *,
    at_rest: bool = True,
    timers_changed: bool = True,
) -> Summary:
    timers = None
    if timers_changed and TIMERS in snapshot.tables:
        rows = [[each.key, each.executor_id, each.due_at, each.message] for each in pending_timers(snapshot)]
        timers = codec.dump(rows, "a timer")
    notes = seal_unless_empty(explain(runtime, snapshot)) if at_rest else None
    attributes = seal(dict(sorted(snapshot.tables[ATTRIBUTES].items()))) if ATTRIBUTES in snapshot.tables else None
    return Summary(
        leftovers_of(snapshot), notes, attributes, timers, timers_changed, seal(history.classes) if at_rest else None
    )


def read_timers(connection: Connection, session: Session) -> bytes | None:
    rows = connection.execute("SELECT value FROM agent_workflows_timers WHERE session = ?", (session.key,))
    return rows[0][0] if rows else None


def load_timers(codec: Codec, value: bytes | None) -> list[PendingTimer]:
    return [] if value is None else [PendingTimer(*each) for each in codec.load(value, "A timer")]


class RequestsOfSnapshot(NamedTuple):
    """For a session that moves to a checkpoint by another way than a superstep."""

    answered: list[tuple[str, bytes]]
    closed: list[tuple[str, str]]
    pending: list[requests.Question]

    @staticmethod
    def of(codec: Codec, snapshot: Snapshot) -> "RequestsOfSnapshot":
        answers = [(id, each) for id, given in snapshot.table(ANSWERS).items() for each in given]
        return RequestsOfSnapshot(
            [(id, codec.dump_input(Input(each.data, id, each.at))) for id, each in answers],
            [(id, row.reason) for id, row in snapshot.table(CLOSED).items()],
            [codec.question(request) for request in snapshot.pending_requests()],
        )

    def store(self, connection: Connection, session: Session) -> None:
        for request_id, answer in self.answered:
            requests.add_past(connection, session, request_id, answer)
        for request_id, reason in self.closed:
            requests.add_past(connection, session, request_id, None, reason)
        requests.ask(connection, session, self.pending)
