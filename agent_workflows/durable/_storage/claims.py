"""How a worker takes a session, or one of its deliveries, and gives it back. These need a write transaction."""

from typing import NamedTuple

from agent_workflows._kernel.lifecycle import RUNNING
from agent_workflows._sql.connection import Connection, Row
from agent_workflows._times import Clock
from agent_workflows.durable._storage.deliveries import AGAIN, STARTED, Delivery, read_deliveries, save_delivery
from agent_workflows.durable._storage.inputs import read_taken
from agent_workflows.durable._storage.sessions import Session, lock_session, save_session, time_of


class Claim(NamedTuple):
    session: Session
    inputs: list[Row]
    deliveries: dict[bytes, Delivery]


def claim_sessions(connection: Connection, locked: list[Session], lease: float, clock: Clock) -> list[Claim]:
    """Those that have work. The lease only decides when a session is taken over. The new epoch makes that safe."""
    if not locked:
        return []
    claims, now = [], connection.now()
    timer_time = time_of(connection, clock, now)
    for session in locked:
        session.wake_if_due(timer_time)
        if session.status is RUNNING:
            session.crashes += session.claimed
            session.dismiss_worker()
            session.claimed, session.lease_until = 1, now + int(lease * 1e6)
            session.attempt += bool(session.attempt)
            session.fix_next_step(timer_time)
            deliveries = read_deliveries(connection, session.key) if session.attempt else {}
            claims.append(Claim(session, read_taken(connection, session), deliveries))
        if session.status is RUNNING or session.damage:
            save_session(connection, session, now)
    return claims


def release_session(connection: Connection, key: bytes, epoch: int, spread: bool) -> None:
    """Deliveries that are `spread` keep the lease, and those who run them renew it."""
    session = lock_session(connection, key)
    if session is not None and session.epoch == epoch and session.claimed:
        session.claimed, session.lease_until = 0, session.lease_until if spread else 0
        save_session(connection, session)


def renew_leases(connection: Connection, held: list[tuple[bytes, int]], lease: float) -> None:
    """A row that a frozen process has locked is passed over, so that it costs the other sessions nothing."""
    until = connection.now() + int(lease * 1e6)
    skipping = " FOR UPDATE SKIP LOCKED" if connection.dialect == "postgres" else ""
    sql = f"""UPDATE agent_workflows_sessions SET lease_until = ? WHERE key IN (
        SELECT key FROM agent_workflows_sessions WHERE key = ? AND epoch = ? AND lease_until > 0{skipping}
    )"""
    connection.executemany(sql, [(until, *each) for each in held])


def claim_delivery(connection: Connection, key: bytes, epoch: int, node: bytes) -> Claim | None:
    session = lock_session(connection, key)
    if session is None or session.epoch != epoch:
        return None
    row = read_deliveries(connection, key, node).get(node) or Delivery(node)
    if row.finished:
        return None
    row.crashes += row.state == STARTED
    row.state, row.attempt, row.serial = STARTED, row.attempt + 1, 0
    save_delivery(connection, key, row)
    return Claim(session, read_taken(connection, session), {node: row})


def release_delivery(connection: Connection, key: bytes, epoch: int, delivery: Delivery) -> None:
    session = lock_session(connection, key)
    if session is not None and session.epoch == epoch:
        connection.execute(
            """UPDATE agent_workflows_deliveries SET state = ?
            WHERE session = ? AND node = ? AND attempt = ? AND state = ?""",
            (AGAIN, key, delivery.node, delivery.attempt, STARTED),
        )
