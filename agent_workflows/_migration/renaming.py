"""One migration's `renamed` and `removed`, applied to every key that a snapshot or an outcome holds."""

from collections.abc import Iterator
from typing import Any

import attrs

from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.maps import ItemsFinished
from agent_workflows._graph.notices import ExecutorFailure
from agent_workflows._graph.versions import Migration
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.rows import (
    CARRIED,
    CLOSED,
    CREATED,
    KEY_NAMES,
    KEYED_KINDS,
    LISTS,
    RAN,
    REQUESTS,
    STATE_KINDS,
    STEPS,
    TIMERS,
    Envelope,
    Slot,
    Table,
    carried_key,
    timer_key,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import escaped, key_in, template_of
from agent_workflows._migration.outline import Outline, barrier_target, frame_of, id_of, in_items_of, path_of

# Tables with a row for each executor, which hold nothing of the user's.
BOOKKEEPING = (CREATED, RAN, STEPS, KEY_NAMES)
Tables = dict[Table, dict[str, Any]]


def key_of(path: str, graph: Outline) -> str:
    """An id may have a slash in it, so only a graph can tell where a path divides. A key stands for itself."""
    if path in graph.keys_by_path:
        return graph.keys_by_path[path]
    return path if template_of(path) in graph.kinds else "/".join(map(escaped, path.split("/")))


class Renaming:
    def __init__(self, migration: Migration, new: Outline) -> None:
        self._renamed, self._removed, self._new = migration.renamed, frozenset(migration.removed), new

    def key(self, key: str) -> str:
        return in_items_of(key, self._template(template_of(key)), self._template)

    def _template(self, key: str) -> str:
        if not key:
            return key
        frame = frame_of(key)
        path = self._renamed.get(path_of(key)) or self._renamed.get(key)
        if path is None:
            return key_in(self._template(frame), id_of(key))
        new = key_of(path, self._new)
        # `child/old` may become `child/new` while `child` is renamed too.
        return key_in(self._template(frame), id_of(new)) if frame_of(new) == frame else new

    def _is_removed(self, key: str) -> bool:
        key = template_of(key)
        while key and path_of(key) not in self._renamed:
            if not self._removed.isdisjoint((key, path_of(key))):
                return True
            key = frame_of(key)
        return False

    def apply(self, snapshot: Snapshot) -> Tables:
        """Returns the state that was removed."""
        tables, snapshot.tables = snapshot.tables, {}
        removed = {
            table: rows for table, rows in tables.items() if table[0] in STATE_KINDS and self._is_removed(table[1])
        }
        origins: dict[Table, Table] = {}
        for table, key, row in self._rows_to_keep(tables, removed):
            (new_table, new_key), new_row = self.row((table, key), row)
            is_taken = new_key in snapshot.table(new_table) or origins.setdefault(new_table, table) != table
            if is_taken and table not in BOOKKEEPING:
                what = f"executors the id {path_of(new_table[1])!r}" if table[1:] else f"{table[0]} the key {new_key!r}"
                raise CheckpointMismatchError(f"The renames give two {what}. Name the one that is gone in removed.")
            if not is_taken or new_key != key:
                snapshot.put(new_table, new_key, new_row)
        snapshot.inbox = [*map(self.envelope, snapshot.inbox)]
        return removed

    def _rows_to_keep(self, tables: Tables, removed: Tables) -> Iterator[tuple[Table, str, Any]]:
        for table, rows in tables.items():
            for key, row in rows.items():
                if table not in removed and not (table in BOOKKEEPING and self._is_removed(key)):
                    yield table, key, row

    def row(self, slot: Slot, row: Any) -> tuple[Slot, Any]:
        """`row` is None where an outcome deletes."""
        (table, key), rename = slot, self.key
        if table[0] == "barrier":
            return (("barrier", self._address(table[1])), rename(key)), row
        if table[0] in KEYED_KINDS:
            if table[0] == "failures" and row is not None:
                failure = self._message(row.failure, row.target)
                row = row._replace(target=rename(row.target), source=row.source and rename(row.source), failure=failure)
            return ((table[0], rename(table[1]), *table[2:]), key), row
        if table in BOOKKEEPING:
            return (table, rename(key)), row
        if table == LISTS:
            return (table, rename(key)), row and row._replace(map=rename(row.map))
        if table == TIMERS:
            frame, _, name = key.partition("//")
            row = row and row._replace(executor=rename(row.executor))
            return (table, timer_key(frame_of(row.executor) if row else rename(frame), name)), row
        if table == CARRIED:
            host, _, request_id = key.partition("//")
            key = carried_key(rename(host), request_id)
        return (table, key), row._replace(asker=rename(row.asker)) if table in (REQUESTS, CARRIED, CLOSED) else row

    def envelope(self, envelope: Envelope) -> Envelope:
        source = envelope.source and self.key(envelope.source)
        message = self._message(envelope.message, envelope.source or "")
        return envelope._replace(target=self._address(envelope.target), source=source, message=message)

    def _address(self, address: str) -> str:
        """A barrier's key is its target's, between slashes."""
        target = barrier_target(address)
        return address.replace(target, self.key(target), 1)

    def _message(self, message: Any, sender: str) -> Any:
        if type(message) is ItemsFinished:
            return attrs.evolve(message, list_key=self.key(message.list_key))
        if type(message) is ExecutorFailure and message.executor_id == id_of(sender):
            return attrs.evolve(message, executor_id=id_of(self.key(sender)))
        return message

    def apply_to_outcome(self, outcome: Outcome) -> None:
        rename = self.key
        outcome.sent = [*map(self.envelope, outcome.sent)]
        outcome.writes = dict(self.row(slot, row) for slot, row in outcome.writes.items())
        outcome.requests = [each._replace(carrier=each.carrier and rename(each.carrier)) for each in outcome.requests]
        outcome.withdrawals = tuple(each._replace(frame=rename(each.frame)) for each in outcome.withdrawals)
        outcome.ended_frames = tuple(map(rename, outcome.ended_frames))
        outcome.created = {rename(key): saves for key, saves in outcome.created.items()}
