"""A session's history: records that each hold either the whole snapshot, or what changed since their parent.

A record is whole when the records since the last whole one would take more than twice as long to read as a whole one.
So a session that only grows never repeats itself, and a restore reads a small multiple of what it restores.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from agent_workflows._checkpoints import limits, wire
from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.encoder import Encoder, Memory, Refusal, Tree
from agent_workflows._checkpoints.patches import diff, patched
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.shapes import PlainShape, Shape
from agent_workflows._checkpoints.signature import (
    advice_on,
    differences_between,
    graph_signature,
    version_mismatch,
)
from agent_workflows._errors import (
    CheckpointError,
    CheckpointLimitError,
    CheckpointMismatchError,
    CheckpointSerializationError,
    CheckpointVersionError,
)
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.rows import (
    ANSWERS,
    CREATED,
    KNOWN_KINDS,
    LISTS,
    PAUSES,
    REQUESTS,
    STATE_KINDS,
    TIMERS,
    Envelope,
    Slot,
    Table,
    named_row,
    stored_envelope,
    stored_row,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.timers import leftovers_of, pending_timers
from agent_workflows._kernel.topology import Topology, template_of

INBOX: Slot = (("run",), "inbox")
GRAPH: Slot = (("run",), "graph")
# The workflow's version, unless it is 1.
VERSION: Slot = (("run",), "version")
CLASSES: Table = ("classes",)

# The levels of the library's own lists around a message, which do not count against the user's depth.
WRAPPING = 6
_WORTH_PATCHING = 256
_SLACK = 1024


class Stored:
    """One checkpoint as trees, which need no classes. `chain` runs from its record back to a whole one."""

    def __init__(self, name: str, chain: Sequence[wire.Record], size: int) -> None:
        self.name = name
        self.record = chain[0]
        self.depth = len(chain) - 1
        self.size = size
        self.trees: dict[Slot, Tree] = {}
        with well_formed(name):
            for record in reversed(chain):
                apply_changes(self.trees, record["changes"])
            if unknown := {table[0] for table, _ in self.trees} - KNOWN_KINDS - {CLASSES[0], *INBOX[0]}:
                raise CheckpointVersionError(
                    f"{name} has a table {min(unknown)!r} that this release does not know. Upgrade agent_workflows."
                )
            self.version = int(self.trees.get(VERSION, 1))

    def rows(self, table: Table) -> dict[str, Tree]:
        return {key: tree for (where, key), tree in self.trees.items() if where == table}

    def as_whole(self) -> wire.Record:
        return self.record | {"depth": 0, "changes": _whole(self.trees)}


def apply_changes(trees: dict[Slot, Tree], changes: list[Any]) -> None:
    """Takes over `changes`, whose trees later patches alter in place."""
    for table, key, patch in changes:
        slot = (tuple(table), key)
        if patch is None:
            del trees[slot]
        else:
            trees[slot] = patched(trees.get(slot), patch)
    if GRAPH not in trees or INBOX not in trees:
        raise ValueError("the graph or the inbox is missing")


def _whole(trees: dict[Slot, Tree]) -> list[Any]:
    return [[table, key, {"set": tree}] for (table, key), tree in trees.items()]


@contextlib.contextmanager
def well_formed(name: str) -> Iterator[None]:
    """A record can match its checksum and still not be one that this library wrote."""
    try:
        yield
    except (CheckpointMismatchError, CheckpointLimitError) as error:
        raise type(error)(f"{name} cannot be loaded. {error}") from error
    except CheckpointError:
        raise
    except RecursionError:
        raise CheckpointLimitError(f"{name} is too deep: {limits.TOO_DEEP}.") from None
    except Exception as error:
        raise wire.damaged(name, f"its content is not valid ({type(error).__name__}: {error})") from error


def snapshot_of(stored: Stored, decoder: Decoder) -> Snapshot:
    snapshot = Snapshot(stored.record["branch"], tracked=True)
    snapshot.step = stored.record["step"] + 1
    for (table, key), tree in stored.trees.items():
        if table not in (CLASSES, INBOX[0]):
            snapshot.tables.setdefault(table, {})[key] = named_row(table, decoder.decode(tree, -WRAPPING))
    snapshot.inbox = [Envelope(*each) for each in decoder.decode(stored.trees[INBOX], -WRAPPING)]
    snapshot.has_savers = any(snapshot.table(CREATED).values())
    return snapshot


class History:
    """Turns one line of snapshots into records, and a stored checkpoint into the start of such a line."""

    def __init__(
        self, workflow: Workflow, owner: str | None, session_id: str, to_bytes: Callable[[wire.Record], bytes]
    ) -> None:
        self._registry = workflow._derive(Registry)
        self._topology = workflow._derive(Topology)
        self._signature = workflow._derive(graph_signature)
        self._owner, self._session_id = owner, session_id
        self._to_bytes = to_bytes
        self._version = workflow.version
        self.trees: dict[Slot, Tree] = {GRAPH: self._signature}
        if workflow.version != 1:
            self.trees[VERSION] = workflow.version
        self._memories: dict[Slot, Memory] = {}
        self._used: dict[str, Shape] = {}
        # The fields of each class that this line has saved, by its stored name.
        self.classes: dict[str, Tree] = {}
        self._described = 0
        self._depth = -1
        self._chain_size = self._size_bound = self._next_weighing = 0

    def check_graph(self, stored: Stored) -> None:
        if stored.version != self._version:
            raise version_mismatch(stored.name, stored.version, self._version)
        with well_formed(stored.name):
            differences = differences_between(stored.trees[GRAPH], self._signature, self._registry)
            advice = differences and advice_on(stored.trees[GRAPH], self._signature, self._version)
        if differences:
            raise CheckpointMismatchError(f"{stored.name} was made by a different graph: {differences}. {advice}")
        if not stored.rows(CREATED).keys() <= self._topology.nodes.keys():
            raise wire.damaged(stored.name, "it names an executor that is not in its graph")

    def load(self, stored: Stored) -> Snapshot:
        """Executors that factories make must exist by now, as they bring classes. Takes over `stored`."""
        with well_formed(stored.name):
            self.classes = stored.rows(CLASSES)
            decoder = Decoder(self._registry, dict(self.classes))
            snapshot = snapshot_of(stored, decoder)
            self._check_addresses(snapshot)
        if decoder.met_a_changed_class():
            # The next record describes the class anew, so no instance may stay behind in its old form.
            snapshot.changed = {(table, key): None for table, rows in snapshot.tables.items() for key in rows}
        self.trees = stored.trees
        self._depth = stored.depth if stored.trees[GRAPH] == self._signature else -1
        self.trees[GRAPH] = self._signature
        self._chain_size = self._size_bound = stored.size
        return snapshot

    def _check_addresses(self, snapshot: Snapshot) -> None:
        keys = [each.target for each in snapshot.inbox] + [each.asker for each in snapshot.table(REQUESTS).values()]
        keys += [each.executor_id for each in pending_timers(snapshot)]
        keys += [each.map if isinstance(each.items, list) else "" for each in snapshot.table(LISTS).values()]
        if not self._topology.nodes.keys() >= set(map(template_of, keys)):
            raise ValueError("a message, request, timer or list names an executor that is not in the graph")
        if {each.request_id for each in snapshot.pending_requests() if each.port_info.port_id} != snapshot.table(
            REQUESTS
        ).keys():
            raise ValueError("a request is listed under another id")
        times = [*snapshot.table(PAUSES).values(), leftovers_of(snapshot).wakes_at or 0]
        if any(type(each) is not int for each in times):
            raise ValueError("a time or a step is not a whole number")

    def check_savable(self, value: object, what: str) -> None:
        try:
            encoder = Encoder(self._registry, {})
            encoder.encode(value, 0)
            encoder.check_size(0)
        except Refusal as refusal:
            raise refusal.to_error(what) from refusal.__cause__

    def record(self, snapshot: Snapshot, parent_id: str | None) -> bytes:
        """The next record. Raises `CheckpointSerializationError`, after which this history is of no more use."""
        changes: list[Any] = []
        changed, snapshot.changed = snapshot.changed or {}, {}
        for slot, writer in changed.items():
            rows = snapshot.table(slot[0])
            if slot[1] in rows:
                self._update(slot, stored_row(slot[0], rows[slot[1]]), writer, changes)
            elif slot in self.trees:
                del self.trees[slot]
                self._memories.pop(slot, None)
                changes.append([*slot, None])
        self._update(INBOX, [*map(stored_envelope, snapshot.inbox)], None, changes)
        if len(self._used) > self._described:
            self._describe_classes(changes)
        if self._depth < 0:
            return self.whole_record(snapshot, parent_id)
        data = self._pack(snapshot, parent_id, self._depth + 1, changes)
        self._chain_size += len(data)
        self._size_bound += len(data)
        if self._chain_size > self._next_weighing or self._size_bound > limits.MAX_BYTES:
            chain_size = self._chain_size
            whole = self._pack(snapshot, parent_id, 0, _whole(self.trees))
            if chain_size > 2 * len(whole) + _SLACK:
                return self._start_chain(whole)
            self._size_bound = len(whole)
            self._next_weighing = max(2 * len(whole) + _SLACK, chain_size + chain_size // 4)
        self._depth += 1
        return data

    def whole_record(self, snapshot: Snapshot, parent_id: str | None) -> bytes:
        """The last record again, but standing alone."""
        return self._start_chain(self._pack(snapshot, parent_id, 0, _whole(self.trees)))

    def _start_chain(self, whole: bytes) -> bytes:
        self._depth, self._chain_size, self._size_bound = 0, len(whole), len(whole)
        self._next_weighing = 2 * len(whole) + _SLACK
        return whole

    def _pack(self, snapshot: Snapshot, parent_id: str | None, depth: int, changes: list[Any]) -> bytes:
        record = {
            "owner": self._owner,
            "session": self._session_id,
            "parent": parent_id,
            "depth": depth,
            "branch": snapshot.branch,
            "step": snapshot.step - 1,
            "time": time.time_ns() // 1_000_000,
            "changes": changes,
        }
        data = self._to_bytes(record)
        if len(data) > limits.MAX_BYTES:
            raise CheckpointLimitError(
                f"Cannot save {len(data):,} bytes: {limits.TOO_LARGE}. Keep large data elsewhere, and save a reference."
            )
        return data

    def _update(self, slot: Slot, value: object, writer: str | None, changes: list[Any]) -> None:
        encoder = Encoder(self._registry, self._used, self._memories.pop(slot, {}))
        try:
            # The inbox is replaced, never grown, so its items are not worth remembering.
            encode: Callable[[Any, int], Tree] = encoder.encode_each if slot is INBOX else encoder.encode
            tree = encode(value, 0 if slot[0][0] in STATE_KINDS else -WRAPPING)
            encoder.check_size(0)
        except Refusal as refusal:
            raise _blame(refusal, slot, writer) from refusal.__cause__
        if encoder.memory:
            self._memories[slot] = encoder.memory
        if slot in self.trees and (slot is not INBOX or encoder.size >= _WORTH_PATCHING):
            patch = diff(self.trees[slot], tree)
        else:
            patch = {"set": tree}
        self.trees[slot] = tree
        if patch is not None:
            changes.append([*slot, patch])

    def _describe_classes(self, changes: list[Any]) -> None:
        self._described = len(self._used)
        for name, shape in self._used.items():
            has_fields = shape.schema or isinstance(shape, PlainShape)  # whose attributes do not show what it had
            if has_fields and self.trees.get((CLASSES, name)) != shape.schema:
                self.trees[CLASSES, name] = self.classes[name] = shape.schema
                changes.append([CLASSES, name, {"set": shape.schema}])


def _blame(refusal: Refusal, slot: Slot, writer: str | None) -> CheckpointSerializationError:
    (kind, *where), key = slot
    if slot is INBOX:
        if len(refusal.trail) < 2:
            return refusal.to_error("the messages of this superstep")
        target, source = refusal.trail[-2][1][:2]  # type: ignore[index]
        sender = "the caller" if source is None else f"executor {source!r}"
        return refusal.to_error(f"the message from {sender} to {target!r}", skip=2)
    if slot[0] == ANSWERS:
        return refusal.to_error(f"the answer to request {key!r}", skip=2)
    if slot[0] == REQUESTS:
        return refusal.to_error(f"the request of executor {writer!r}", skip=2)
    if slot[0] == TIMERS:
        return refusal.to_error(f"the message of timer {key.split('//', 1)[1]!r} of executor {writer!r}", skip=1)
    if kind in ("lists", "results", "failures"):
        return refusal.to_error(f"an item or a result of a map, at executor {writer and template_of(writer)!r}")
    if kind == "barrier":
        return refusal.to_error(f"the message from executor {writer!r} that waits at a barrier", skip=3)
    what = {"fields": f"field {key!r}", "shared": f"state key {key!r} in scope {where[-1:] and where[-1]!r}"}
    return refusal.to_error(f"{what.get(kind, f'state key {key!r}')} of executor {writer!r}")
