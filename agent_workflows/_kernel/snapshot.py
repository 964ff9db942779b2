"""All that a session knows between two supersteps. Its shape is part of the checkpoint format."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from agent_workflows._graph.requests import ExternalRequest

Table = tuple[str, ...]
Slot = tuple[Table, str]

# [target key, source key or None for the caller, message, trace headers or None]
Envelope = list[Any]

# request id -> [[step, place], executor key, the request as the caller sees it, its port as the executor knows it]
REQUESTS: Table = ("requests",)
# carried_key() -> [executor key, port]: a sub-workflow's request that an executor of its parent has taken on
CARRIED: Table = ("carried",)
# request id -> [[answer, id of the pause checkpoint or None], ...]; more than one if the id was asked again
ANSWERS: Table = ("answers",)
# executor key -> whether it saves itself, for each that a message has been routed to
CREATED: Table = ("created",)
# executor key -> True, for each that has had a delivery
RAN: Table = ("ran",)
# sub-workflow key -> supersteps so far, for those with a limit
STEPS: Table = ("steps",)
# description -> how often
UNDELIVERED: Table = ("undelivered",)
# "session" -> the W3C headers of the span that the session's spans descend from, if it is traced
TRACE: Table = ("trace",)
# The others are ("own", executor key), ("shared", sub-workflow key or "", scope name) and ("fields", executor key),
# by name, and ("barrier", barrier key): source key -> [place, messages].

_EMPTY: Mapping[str, Any] = MappingProxyType({})


def carried_key(host_key: str, request_id: str) -> str:
    return f"{host_key}//{request_id}"


def new_branch() -> str:
    return os.urandom(8).hex()


class Snapshot:
    def __init__(self, branch: str, tracked: bool) -> None:
        self.step = 0
        self.branch = branch
        self.inbox: list[Envelope] = []
        self.tables: dict[Table, dict[str, Any]] = {}
        # What may differ from the last checkpoint, and the executor that is to blame if it cannot be saved.
        self.changed: dict[Slot, str | None] | None = {} if tracked else None
        self.has_savers = False

    def table(self, table: Table) -> Mapping[str, Any]:
        return self.tables.get(table, _EMPTY)

    def put(self, table: Table, key: str, value: object, writer: str | None = None) -> None:
        rows = self.tables.get(table)
        if rows is None:
            rows = self.tables[table] = {}
        rows[key] = value
        if self.changed is not None:
            self.changed[table, key] = writer

    def delete(self, table: Table, key: str) -> None:
        rows = self.tables.get(table)
        if rows is not None and key in rows:
            del rows[key]
            if not rows:
                del self.tables[table]
            if self.changed is not None:
                self.changed[table, key] = None

    def pending_requests(self) -> list[ExternalRequest]:
        """The requests that the caller has been shown and has not answered, oldest first."""
        return [row[2] for row in sorted(self.table(REQUESTS).values(), key=lambda row: row[0])]
