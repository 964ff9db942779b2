"""A delivery has a row while its superstep is open, unless it is alone and succeeds."""

import attrs

from agent_workflows._checkpoints import wire
from agent_workflows._sql.connection import Connection

STARTED, DONE, BROKEN, AGAIN = "started", "done", "failed", "again"


@attrs.define
class Delivery:
    # A digest of the node's key, which names its item too.
    node: bytes
    state: str = AGAIN
    attempt: int = 0
    serial: int = 0
    crashes: int = 0
    outcome: bytes | None = None
    # The digests, end to end, of outputs that a failed attempt has shown.
    shown: bytes = b""

    @property
    def finished(self) -> bool:
        return self.state in (DONE, BROKEN)

    def check(self) -> None:
        numbers_fit = all(type(each) is int for each in (self.attempt, self.serial, self.crashes))
        if not numbers_fit or self.state not in (STARTED, DONE, BROKEN, AGAIN) or type(self.shown) is not bytes:
            raise wire.damaged("A stored delivery", "its row has a cell that no release writes")


def read_deliveries(connection: Connection, key: bytes, node: bytes | None = None) -> dict[bytes, Delivery]:
    sql = "SELECT node, state, attempt, serial, crashes, outcome, shown FROM agent_workflows_deliveries"
    if node is None:
        rows = connection.execute(f"{sql} WHERE session = ?", (key,))
    else:
        rows = connection.execute(f"{sql} WHERE session = ? AND node = ?", (key, node))
    return {row[0]: Delivery(*row) for row in rows}


def save_delivery(connection: Connection, key: bytes, row: Delivery) -> None:
    connection.execute(
        """INSERT INTO agent_workflows_deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, node) DO UPDATE
        SET state = excluded.state, attempt = excluded.attempt, serial = excluded.serial, crashes = excluded.crashes,
            outcome = excluded.outcome, shown = excluded.shown""",
        (key, row.node, row.state, row.attempt, row.serial, row.crashes, row.outcome, row.shown),
    )


def reset_unfinished(connection: Connection, key: bytes) -> None:
    sql = (
        "UPDATE agent_workflows_deliveries SET state = ?, outcome = NULL, crashes = 0 WHERE session = ? AND state <> ?"
    )
    connection.execute(sql, (AGAIN, key, DONE))
