"""Puts a renamed and edited session into the new graph, checking each part that it holds."""

from collections.abc import Mapping, Sequence

import attrs

from agent_workflows._checkpoints.registry import Registry
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import ExternalRequest, RequestPortInfo
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.commit import release_if_full
from agent_workflows._kernel.keys import random_seed
from agent_workflows._kernel.maps import note_finished_lists
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.rows import (
    CARRIED,
    CLOSED,
    CREATED,
    DEFERRED,
    KEY_NAMES,
    REQUESTS,
    STATE_KINDS,
    Envelope,
    carried_request_id,
)
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Barrier, template_of
from agent_workflows._migration.outline import Outline, Rename, barrier_target, in_items_of, path_of
from agent_workflows._migration.places import Places
from agent_workflows._migration.renaming import BOOKKEEPING


@attrs.define
class WaitingMessages:
    """What is known of the waiting messages, by their key seeds."""

    # Without a new graph, only those that an edit has changed can have lost their place.
    is_migration: bool
    # The old key of the executor whose finished delivery had it.
    delivered: dict[str | None, str] = attrs.Factory(dict)
    # Those that never came along an edge, such as a timer's.
    edgeless: set[str | None] = attrs.Factory(set)
    deferred: set[str | None] = attrs.Factory(set)
    # Given another target by the last version's edit.
    redirected: set[str | None] = attrs.Factory(set)
    # Given a target by any edit, if only the one that they had.
    addressed: set[str | None] = attrs.Factory(set)
    changed: set[str | None] = attrs.Factory(set)
    # Those that an item of a map failed at, which wait for a retry.
    failed: set[str | None] = attrs.Factory(set)

    def add_failed_items(self, snapshot: Snapshot) -> None:
        """They are in the inbox for as long as the snapshot is a draft."""
        for rows in [rows for table, rows in snapshot.tables.items() if table[0] == "failures"]:
            for seed, row in rows.items():
                # These two are not sent again as they are.
                if row.failure.results is None and type(row.failure.input) is not RequestTimedOut:
                    self.failed.add(seed)
                    snapshot.inbox.append(Envelope(row.target, row.source, row.failure.input, None, seed))

    def note_edit(self, before: Envelope | None, after: Envelope) -> None:
        seed = after.key_seed
        if before is None:
            self.edgeless.add(seed)
            self.deferred.add(seed)
        elif before.target != after.target:
            self.redirected.add(seed)
        elif before.message is after.message:
            return
        self.changed.add(seed)


class Fitting:
    def __init__(self, runtime: Runtime, old: Outline, new: Outline, new_key: Rename, waiting: WaitingMessages) -> None:
        self._runtime, self._old, self._new, self._new_key, self._waiting = runtime, old, new, new_key, waiting
        current_names = runtime.workflow._derive(Registry).current_names
        ports = {new_key(key): current_names(types) for key, types in old.port_types.items()}
        self._old_ports = ports.keys()
        unchanged = {key for key, types in ports.items() if new.port_types.get(key) == types}
        self._barrier_sources = {
            key.replace(barrier_target(key), new_key(barrier_target(key)), 1): [*map(new_key, sources)]
            for key, sources in old.barrier_sources.items()
        }
        self.places = Places(runtime, new, unchanged, self._barrier_sources.items())

    def fit(self, snapshot: Snapshot, finished: Mapping[str, Outcome], queued: Sequence[Input]) -> list[str]:
        """Returns what would be lost. If anything would, the snapshot is of no use."""
        self._put_back_failed_items(snapshot)
        self._check_messages(snapshot)
        self._check_requests(snapshot, finished, queued)
        self._check_tables(snapshot)
        barriers = self._move_barriers(snapshot)
        for key, outcome in finished.items():
            self._fit_outcome(key, outcome)
        if not self.places.losses:
            self._keep_books(snapshot)
            self._order_messages(snapshot, finished, barriers)
        return list(self.places.losses)

    def _put_back_failed_items(self, snapshot: Snapshot) -> None:
        failed = self._waiting.failed
        envelopes = {each.key_seed: each for each in snapshot.inbox if each.key_seed in failed}
        snapshot.inbox = [each for each in snapshot.inbox if each.key_seed not in failed]
        for table in [table for table in snapshot.tables if table[0] == "failures"]:
            for seed, row in list(snapshot.table(table).items()):
                if (envelope := envelopes.get(seed)) is not None:
                    if self.places.is_retried(table[1], row.classes):
                        self._check_message(envelope)
                    failure = attrs.evolve(row.failure, input=envelope.message)
                    row = row._replace(target=envelope.target, source=self._source_of(envelope), failure=failure)
                    snapshot.put(table, seed, row)
                elif seed in failed:
                    snapshot.delete(table, seed)

    def _source_of(self, envelope: Envelope) -> str | None:
        return envelope.source if envelope.source and self._new.kind_of(envelope.source) else None

    def _check_messages(self, snapshot: Snapshot) -> None:
        for envelope in snapshot.inbox:
            if (old_key := self._waiting.delivered.get(envelope.key_seed)) is None:
                self._check_message(envelope)
            elif self._new.receiver_of(envelope, snapshot) != (key := self._new_key(old_key)):
                self.places.lose(f"the finished delivery of {path_of(key)!r}", "its message would go elsewhere")

    def _check_message(self, envelope: Envelope) -> None:
        waiting, seed = self._waiting, envelope.key_seed
        is_changed = seed in waiting.changed
        if waiting.is_migration or is_changed:
            has_lost_its_source = seed in waiting.addressed and self._source_of(envelope) is None
            is_exempt = seed in waiting.edgeless or seed in waiting.redirected or has_lost_its_source
            self.places.check_message(envelope, waiting.is_migration and not is_exempt, is_new=is_changed)

    def _check_requests(self, snapshot: Snapshot, finished: Mapping[str, Outcome], queued: Sequence[Input]) -> None:
        rows: list[tuple[str, str, RequestPortInfo, ExternalRequest | None]] = [
            (carried_request_id(key), row.asker, row.port, row.request) for key, row in snapshot.table(CARRIED).items()
        ]
        rows += [(id, row.asker, row.port, row.shown) for id, row in snapshot.table(REQUESTS).items()]
        for key, outcome in finished.items():
            rows += [(each.shown.request_id, key, each.port, each.shown) for each in outcome.requests]
        answered = {each.request_id for each in queued}
        # A request that passes several ports has a row for each. Its timeout leaves the innermost.
        rows.sort(key=lambda row: -template_of(row[1]).count("/"))
        first_askers: dict[str, str] = {}
        for id, asker, port, shown in rows:
            first_asker = first_askers.setdefault(id, asker)
            if id not in answered or asker != first_asker:
                self.places.check_request(id, asker, port, shown)
            if id not in answered and shown is not None and shown.expires_at is not None:
                self.places.check_deadline(first_asker, shown)
        askers = {id: (row.asker, row.port) for id, row in snapshot.table(CLOSED).items()}
        askers |= {id: (asker, port) for id, asker, port, _ in rows}
        for input in queued:
            if input.request_id is None:
                self.places.check_input(input)
            elif input.request_id in askers:
                self.places.check_answer(input.request_id, input.data, *askers[input.request_id])

    def _check_tables(self, snapshot: Snapshot) -> None:
        for table, rows in list(snapshot.tables.items()):
            if table[0] == "fields" and template_of(table[1]) in self._old_ports:
                if self._new.kind_of(table[1]) != "port":  # a port keeps only notes on requests, which are checked
                    del snapshot.tables[table]
            elif table[0] in STATE_KINDS:
                self.places.check_state(table, rows)
            else:
                for key, row in rows.items():
                    self.places.check_row((table, key), row)

    def _barrier_key(self, key: str, arrived: Mapping[str, Sequence[object]]) -> str:
        """Barriers before one target are numbered by their sources, so a rename may change their keys."""
        barrier = self.places.barrier_for(key, arrived, self._barrier_sources.get(template_of(key), arrived))
        return key if barrier is None else f"/{in_items_of(key[1:], barrier.key[1:])}"

    def _move_barriers(self, snapshot: Snapshot) -> list[str]:
        tables = {table: snapshot.tables.pop(table) for table in list(snapshot.tables) if table[0] == "barrier"}
        keys = []
        for (_, old_key), rows in tables.items():
            key = self._barrier_key(
                old_key, {source: [m.message for m in row.messages] for source, row in rows.items()}
            )
            if snapshot.tables.setdefault(("barrier", key), rows) is not rows:
                self.places.lose(
                    f"a partly full barrier before {path_of(barrier_target(key))!r}", "two have become one"
                )
            keys.append(key)
        return keys

    def _fit_outcome(self, key: str, outcome: Outcome) -> None:
        if self._new.kind_of(key) in (None, "sub-workflow"):
            self.places.lose(f"the finished delivery of {path_of(key)!r}", "there is no such executor")
            return
        outcome.node = self._runtime.topology.nodes[key]
        outcome.created = {each: saves for each, saves in outcome.created.items() if self._new.kind_of(each)}
        for slot, row in outcome.writes.items():
            if row is not None:
                self.places.check_row(slot, row)
        for index, envelope in enumerate(outcome.sent if self._waiting.is_migration else ()):
            if envelope.target.startswith("/"):
                target = self._barrier_key(envelope.target, {envelope.source or "": envelope.message})
                outcome.sent[index] = envelope._replace(target=target)
            else:
                needs_edge = envelope.source != envelope.target
                self.places.check_message(envelope, needs_edge, origin="a finished delivery's message")

    def _keep_books(self, snapshot: Snapshot) -> None:
        for table in BOOKKEEPING:
            for key in [
                key for key in snapshot.table(table) if not self._new.kind_of(key) and key not in self._new.kinds
            ]:
                snapshot.delete(table, key)
        snapshot.has_savers = any(snapshot.table(CREATED).values())
        names = snapshot.tables.pop(KEY_NAMES, {})
        taken = set(names.values())
        for key in self._new.kinds:
            name = names.get(key, key)
            while key not in names and name in taken:
                name += f"@v{self._runtime.workflow.version}"
            if name != key:
                snapshot.put(KEY_NAMES, key, name)

    def _order_messages(self, snapshot: Snapshot, finished: Mapping[str, Outcome], barrier_keys: list[str]) -> None:
        """Handlers may have acted on the waiting messages as a superstep, so what is new comes in the one after."""
        now: list[Envelope] = []
        later: list[Envelope] = []
        for envelope in snapshot.inbox:
            envelope = envelope._replace(source=self._source_of(envelope))
            is_too_late = envelope.key_seed not in self._waiting.delivered and (
                self._new.receiver_of(envelope, snapshot) in finished
            )
            (later if is_too_late or envelope.key_seed in self._waiting.deferred else now).append(envelope)
        snapshot.inbox = []
        for key in barrier_keys:  # it may have lost the source that it waited for
            last = max(snapshot.table(("barrier", key)).items(), key=lambda item: item[1].order)[0]
            release_if_full(snapshot, self._barrier(key), Envelope(key, last, None))
        later += [each._replace(key_seed=random_seed()) for each in snapshot.inbox]
        snapshot.inbox = now or later
        for count, envelope in enumerate(later if now else ()):
            snapshot.put(DEFERRED, f"{count:09}", envelope)
        if not snapshot.inbox:
            note_finished_lists(snapshot)

    def _barrier(self, key: str) -> Barrier:
        topology = self._runtime.topology
        topology.nodes[barrier_target(key)]  # an item's barriers come with its nodes
        return topology.barriers[key]
