"""Stores the writes of many workers' sessions with a few statements in all.

A worker knows its session's row, as it was the last to write it. One query locks all the rows and confirms that.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent_workflows._sql.connection import Connection
from agent_workflows._sql.scripts import Script, run_scripts
from agent_workflows.durable._storage.sessions import Session, as_stored


class Step(NamedTuple):
    known: Session
    store: Callable[[Connection, Session], object]


def store_steps(connection: Connection, steps: Sequence[Step]) -> list[object]:
    """What each `store` returned. None for one that must be stored alone, as it reads or its row has changed."""
    locking = " FOR UPDATE SKIP LOCKED" if connection.dialect == "postgres" else ""
    marks = ", ".join("?" * len(steps))
    sql = f"SELECT key, revision, epoch FROM agent_workflows_sessions WHERE key IN ({marks}){locking}"
    rows, now = connection.execute_with_time(sql, [step.known.key for step in steps])
    unchanged, scripts, results = set(rows), [], list[object]([None] * len(steps))
    for index, (known, store) in enumerate(steps):
        if (row := (known.key, known.revision, known.epoch)) in unchanged:
            unchanged.remove(row)
            with contextlib.suppress(Exception):  # which it meets again alone
                results[index] = store(script := Script(connection, now), as_stored(known))
                scripts.append(script)
    run_scripts(connection, scripts)
    return results
