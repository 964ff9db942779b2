"""How a worker takes a session, or one of its deliveries, and gives it back. Each function is one write transaction."""

from typing import NamedTuple

from agent_workflows._sql.connection import Connection
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._tables import Delivery, Session


class Claim(NamedTuple):
    session: Session
    inputs: list[tuple[int, bytes]]
    deliveries: dict[bytes, Delivery]


def claim_session(connection: Connection, key: bytes, lease: float) -> Claim | None:
    """The lease only decides when a session is taken over. The new epoch is what makes that safe."""
    session = tables.lock_session(connection, key)
    if session is None or session.status != tables.RUNNING:
        return None
    session.crashes += session.claimed
    session.dismiss_worker()
    session.claimed, session.lease_until = 1, tables.now() + int(lease * 1000)
    session.attempt += bool(session.attempt)
    tables.save_session(connection, session)
    deliveries = tables.read_deliveries(connection, key) if session.attempt else {}
    return Claim(session, tables.read_inputs(connection, session), deliveries)


def release_session(connection: Connection, key: bytes, epoch: int, spread: bool) -> None:
    """Deliveries that are `spread` keep the lease, and those who run them renew it."""
    session = tables.lock_session(connection, key)
    if session is not None and session.epoch == epoch and session.claimed:
        session.claimed, session.lease_until = 0, session.lease_until if spread else 0
        tables.save_session(connection, session)


def renew_leases(connection: Connection, held: list[tuple[bytes, int]], lease: float) -> None:
    until = tables.now() + int(lease * 1000)
    sql = "UPDATE agent_workflows_sessions SET lease_until = ? WHERE key = ? AND epoch = ? AND lease_until > 0"
    connection.executemany(sql, [(until, *each) for each in sorted(held)])


def claim_delivery(connection: Connection, key: bytes, epoch: int, node: bytes) -> Claim | None:
    session = tables.lock_session(connection, key)
    if session is None or session.epoch != epoch:
        return None
    row = tables.read_deliveries(connection, key, node).get(node) or Delivery(node)
    if row.finished:
        return None
    row.crashes += row.state == tables.STARTED
    row.state, row.attempt, row.serial = tables.STARTED, row.attempt + 1, 0
    tables.save_delivery(connection, key, row)
    return Claim(session, tables.read_inputs(connection, session), {node: row})


def release_delivery(connection: Connection, key: bytes, epoch: int, delivery: Delivery) -> None:
    session = tables.lock_session(connection, key)
    if session is not None and session.epoch == epoch:
        connection.execute(
            """UPDATE agent_workflows_deliveries SET state = ?
            WHERE session = ? AND node = ? AND attempt = ? AND state = ?""",
            (tables.AGAIN, key, delivery.node, delivery.attempt, tables.STARTED),
        )
