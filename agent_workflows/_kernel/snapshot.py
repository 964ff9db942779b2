"""All that a session knows between two supersteps. Its shape is part of the checkpoint format."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from agent_workflows._graph.requests import ExternalRequest
from agent_workflows._kernel.rows import LISTS, REQUESTS, Envelope, Slot, Table

_EMPTY: Mapping[str, Any] = MappingProxyType({})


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

    def put_or_delete(self, table: Table, key: str, value: object, writer: str | None = None) -> None:
        if value is None:
            self.delete(table, key)
        else:
            self.put(table, key, value, writer)

    def clear(self, table: Table) -> None:
        for key in list(self.table(table)):
            self.delete(table, key)

    def failed_items(self) -> set[str]:
        """The keys of the items that have failed, in lists that are not gathered yet."""
        return {f"{key}/{row.item}" for key in self.table(LISTS) for row in self.table(("failures", key)).values()}

    def pending_requests(self) -> list[ExternalRequest]:
        """The requests that the caller has been shown and has not answered, oldest first."""
        return [row.shown for row in sorted(self.table(REQUESTS).values(), key=lambda row: row.order)]
