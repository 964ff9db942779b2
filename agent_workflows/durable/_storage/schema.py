"""The tables of a durable environment, beside the checkpoint table. docs/format.md describes them."""

import contextlib
import os

from agent_workflows._errors import CheckpointError
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows._sql.schema import Schema, Upgrade
from agent_workflows.durable._storage.sealed import digest, unseal

_VERSION_1 = (
    """CREATE TABLE agent_workflows_sessions (
        key BLOB PRIMARY KEY, owner_key BLOB NOT NULL, owner BLOB, id BLOB NOT NULL, workflow BLOB NOT NULL,
        graph BLOB NOT NULL, status TEXT NOT NULL, branch TEXT NOT NULL, head TEXT, notes BLOB, error BLOB,
        created BIGINT NOT NULL, updated BIGINT NOT NULL, version BIGINT NOT NULL,
        epoch BIGINT NOT NULL, serial BIGINT NOT NULL, claimed BIGINT NOT NULL, lease_until BIGINT NOT NULL,
        crashes BIGINT NOT NULL, attempt BIGINT NOT NULL, starting BIGINT NOT NULL,
        last_input BIGINT NOT NULL, taken BIGINT NOT NULL, first_event BIGINT NOT NULL, last_event BIGINT NOT NULL,
        requests_version BIGINT NOT NULL
    )""",
    "CREATE INDEX agent_workflows_sessions_by_owner ON agent_workflows_sessions (owner_key)",
    "CREATE INDEX agent_workflows_sessions_with_work ON agent_workflows_sessions (created) WHERE status = 'running'",
    """CREATE TABLE agent_workflows_inputs (
        session BLOB NOT NULL, position BIGINT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (session, position)
    )""",
    """CREATE TABLE agent_workflows_requests (
        session BLOB NOT NULL, request BLOB NOT NULL, number BIGINT NOT NULL, question BLOB, answer BLOB,
        answered_after BIGINT, PRIMARY KEY (session, request, number)
    )""",
    "CREATE INDEX agent_workflows_requests_pending ON agent_workflows_requests (session) WHERE answer IS NULL",
    """CREATE TABLE agent_workflows_deliveries (
        session BLOB NOT NULL, node BLOB NOT NULL, state TEXT NOT NULL, attempt BIGINT NOT NULL,
        serial BIGINT NOT NULL, crashes BIGINT NOT NULL, outcome BLOB, shown BLOB NOT NULL, PRIMARY KEY (session, node)
    )""",
    """CREATE TABLE agent_workflows_events (
        session BLOB NOT NULL, last BIGINT NOT NULL, checkpoint TEXT, value BLOB NOT NULL, PRIMARY KEY (session, last)
    )""",
    "CREATE TABLE agent_workflows_identity (id TEXT NOT NULL)",
)

_NEW_COLUMNS = {
    "sessions": (
        "workflow_version BIGINT NOT NULL DEFAULT 1",
        "has_messages BIGINT NOT NULL DEFAULT 0",
        "open_requests BIGINT NOT NULL DEFAULT 0",
        "wakes_at BIGINT",
        "input_since BIGINT",
        "retrying BIGINT NOT NULL DEFAULT 0",
        "earlier_pauses BLOB",
        "attributes BLOB",
        "classes BLOB",
        "opened BIGINT NOT NULL DEFAULT 0",
        "fires BIGINT",
        "consumed BIGINT NOT NULL DEFAULT 0",
        "refused_at BIGINT NOT NULL DEFAULT 0",
        "moving BIGINT NOT NULL DEFAULT 0",
    ),
    "requests": ("owner_key BLOB", "port BLOB", "asked_at BIGINT", "expires BIGINT", "closed TEXT"),
}
_IS_OPEN = "answer IS NULL AND closed IS NULL"
_NEW_INDEXES = {
    "sessions_by_age": "sessions (created, key)",
    "sessions_by_owner": "sessions (owner_key, created, key)",
    "sessions_by_status": "sessions (status, created, key)",
    "sessions_by_owner_and_status": "sessions (owner_key, status, created, key)",
    "sessions_by_due_time": "sessions (wakes_at) WHERE wakes_at IS NOT NULL AND status IN ('paused', 'sleeping')",
    "requests_pending": f"requests (session) WHERE {_IS_OPEN}",
    "requests_by_age": f"requests (asked_at, session, request) WHERE {_IS_OPEN}",
    "requests_by_owner": f"requests (owner_key, asked_at, session, request) WHERE {_IS_OPEN}",
    "requests_by_port": f"requests (port, asked_at, session, request) WHERE {_IS_OPEN}",
    "labels_by_age": "labels (label, since, session, request)",
}
_OF_ITS_SESSION = "FROM agent_workflows_sessions WHERE key = agent_workflows_requests.session"
_TO_VERSION_2 = (
    # This also stops a process of the release before that is still connected, which would not keep the new columns.
    "ALTER TABLE agent_workflows_sessions RENAME COLUMN version TO revision",
    *(f"ALTER TABLE agent_workflows_{name} ADD COLUMN {each}" for name, new in _NEW_COLUMNS.items() for each in new),
    "CREATE TABLE agent_workflows_timers (session BLOB PRIMARY KEY, value BLOB NOT NULL)",
    """CREATE TABLE agent_workflows_moves (
        session BLOB PRIMARY KEY, state TEXT NOT NULL, created BIGINT NOT NULL, token TEXT NOT NULL,
        copy TEXT NOT NULL, target TEXT NOT NULL
    )""",
    """CREATE TABLE agent_workflows_labels (
        session BLOB NOT NULL, request BLOB NOT NULL, label BLOB NOT NULL, since BIGINT NOT NULL,
        PRIMARY KEY (session, request, label)
    )""",
    """UPDATE agent_workflows_sessions SET
        created = created * 1000, updated = updated * 1000, lease_until = lease_until * 1000,
        has_messages = CASE WHEN head IS NOT NULL AND status IN ('running', 'halted', 'failed') THEN 1 ELSE 0 END,
        open_requests = (SELECT count(*) FROM agent_workflows_requests WHERE session = key AND answer IS NULL),
        input_since = CASE WHEN last_input > taken THEN updated * 1000 END,
        opened = CASE WHEN attempt > 0 THEN 1 ELSE 0 END,
        consumed = coalesce((SELECT min(position) - 1 FROM agent_workflows_inputs WHERE session = key), last_input)""",
    f"""UPDATE agent_workflows_requests SET owner_key = (SELECT owner_key {_OF_ITS_SESSION}),
        asked_at = (SELECT updated {_OF_ITS_SESSION}) + number WHERE answer IS NULL""",
    "DROP INDEX agent_workflows_sessions_by_owner",
    "DROP INDEX agent_workflows_sessions_with_work",
    "DROP INDEX agent_workflows_requests_pending",
    *(f"CREATE INDEX agent_workflows_{name} ON agent_workflows_{what}" for name, what in _NEW_INDEXES.items()),
)


def _fill_in_ports(connection: Connection) -> None:
    ports = []
    sql = "SELECT question, session, request, number FROM agent_workflows_requests WHERE answer IS NULL"
    for question, *row_key in connection.execute(sql):
        with contextlib.suppress(CheckpointError):  # one damaged row must not keep the others from opening
            ports.append((digest(unseal(question, "A request")["port_info"]["$value"][0]), *row_key))
    sql = "UPDATE agent_workflows_requests SET port = ? WHERE session = ? AND request = ? AND number = ?"
    connection.executemany(sql, ports)


def _for_postgres(statements: tuple[str, ...]) -> list[str]:
    return [each.replace("BLOB", "BYTEA") for each in statements]


_UPGRADE_TO_2 = Upgrade(sqlite=_TO_VERSION_2, postgres=_for_postgres(_TO_VERSION_2), function=_fill_in_ports)
SCHEMAS = (checkpoint_table.SCHEMA, Schema("sessions", 2, _VERSION_1, _for_postgres(_VERSION_1), [_UPGRADE_TO_2]))


def identity(connection: Connection) -> str:
    """A random name for this database, made on first use. Needs a write transaction."""
    connection.lock(b"identity")
    if not (rows := connection.execute("SELECT id FROM agent_workflows_identity")):
        rows = [(os.urandom(4).hex(),)]
        connection.execute("INSERT INTO agent_workflows_identity VALUES (?)", rows[0])
    return str(rows[0][0])
