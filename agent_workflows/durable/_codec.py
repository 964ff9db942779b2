"""Events, inputs, requests and outcomes as bytes, through the same codec as checkpoints."""

import os
import traceback
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from agent_workflows._checkpoints import limits, wire
from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.encoder import Encoder, Refusal, Tree
from agent_workflows._checkpoints.history import WRAPPING, well_formed
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._errors import CheckpointLimitError, CheckpointMismatchError, RemoteError
from agent_workflows._graph.events import ExecutorCompletedEvent, WorkflowEvent, WorkflowWarningEvent
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node
from agent_workflows.durable._tables import EventBatch

_REMEMBERED_ERRORS = 256


class Errors:
    """An exception is stored as text. The environment that caught it can still give back the original."""

    def __init__(self) -> None:
        self._originals: OrderedDict[str, BaseException] = OrderedDict()

    def simplify(self, error: BaseException) -> list[Any]:
        token = os.urandom(8).hex()
        self._originals[token] = error
        if len(self._originals) > _REMEMBERED_ERRORS:
            self._originals.popitem(last=False)
        if isinstance(error, RemoteError):
            return [token, error.type_name, error.message, error.traceback, []]
        if isinstance(error, BaseExceptionGroup):
            return [token, type(error).__name__, error.message, "", list(error.exceptions)]
        return [token, type(error).__name__, describe(error), "".join(traceback.format_exception(error)), []]

    def rebuild(self, parts: list[Any]) -> BaseException:
        token, type_name, message, trace, members = parts
        if token in self._originals:
            return self._originals[token]
        return BaseExceptionGroup(message, members) if members else RemoteError(type_name, message, trace)


def describe(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its text could not be made)"


class Codec:
    def __init__(self, registry: Registry, errors: Errors) -> None:
        self._registry = registry
        self._errors = errors
        self._decoder = Decoder(registry, {}, errors.rebuild)

    def tree(self, value: object, what: str, *, errors: bool = False, depth: int = -WRAPPING) -> Tree:
        """Raises `CheckpointSerializationError`. Only events and failures may hold exceptions."""
        encoder = Encoder(self._registry, {}, None, self._errors.simplify if errors else None)
        try:
            tree = encoder.encode(value, depth)
            encoder.check_size(0)
        except Refusal as refusal:
            raise refusal.to_error(what) from refusal.__cause__
        return tree

    def dump(self, value: object, what: str) -> bytes:
        return _seal(self.tree(value, what))

    def load(self, data: bytes, what: str) -> Any:
        with well_formed(what):
            return self._decoder.decode(_unseal(data, what), -3 * WRAPPING)

    def dump_input(self, input: Input) -> bytes:
        what = "the input" if input.request_id is None else f"the answer to request {input.request_id!r}"
        traces = [self.tree(each, what) for each in input[3:]] if any(input[3:]) else []
        return _seal([self.tree(input.data, what, depth=0), self.tree(input.request_id, what), input.at, *traces])

    def load_input(self, data: bytes) -> Input:
        return Input(*self.load(data, "An input"))

    def event_tree(self, event: WorkflowEvent) -> Tree:
        try:
            tree = self.tree(event, f"the event {type(event).__name__}", errors=True)
        except CheckpointLimitError:
            raise
        except Exception:
            if type(event) is not ExecutorCompletedEvent or event.data is None:
                raise
            # A result that is neither sent nor yielded need not be savable.
            event.data = None
            return self.event_tree(event)
        tree.pop("sequence_number", None)
        return tree

    def batch(self, events: Sequence[WorkflowEvent]) -> list[EventBatch]:
        return batches_of([self.event_tree(event) for event in events])

    def load_events(self, last: int, data: bytes) -> list[WorkflowEvent]:
        what = f"The batch of events up to number {last}"
        events: list[WorkflowEvent] = []
        with well_formed(what):
            trees = _unseal(data, what)
            for number, tree in enumerate(trees, last - len(trees) + 1):
                try:
                    event = self._decoder.decode(tree, -WRAPPING)
                except CheckpointMismatchError as error:
                    # Old events must not stand between a reader and the new ones.
                    event = WorkflowWarningEvent(f"Event {number} cannot be read. {error}")
                object.__setattr__(event, "sequence_number", number)
                events.append(event)
        return events

    def dump_outcome(self, outcome: Outcome, snapshot: Snapshot) -> bytes:
        who = f"executor {outcome.node.key!r}"
        if outcome.error is not None:
            return _seal([self.tree(each, who, errors=True) for each in (outcome.error, outcome.error_event)])

        def state(table: tuple[str, ...], key: str, value: object) -> list[Tree]:
            return [self.tree([*table, key], who), self.tree(value, f"state key {key!r} of {who}", depth=0)]

        touched = [slot for slot in dict.fromkeys(outcome.touched) if slot not in outcome.writes]
        return _seal(
            [
                [self.tree(envelope, f"a message from {who}") for envelope in outcome.sent],
                [state(*slot, value) for slot, value in outcome.writes.items()],
                [state(*slot, snapshot.table(slot[0])[slot[1]]) for slot in touched],
                [[name, self.tree(each, f"field {name!r} of {who}", depth=0)] for name, each in outcome.fields.items()],
                self.tree(outcome.requests, f"a request of {who}"),
                self.tree([outcome.created, outcome.undelivered, outcome.halted], who),
            ]
        )

    def load_outcome(self, data: bytes, node: Node, failed: bool, snapshot: Snapshot) -> Outcome:
        """Values that the delivery may have changed in place go straight back into the snapshot, as they were left."""
        outcome, parts = Outcome(node), self.load(data, f"The outcome of executor {node.key!r}")
        if failed:
            outcome.error, outcome.error_event = parts
            return outcome
        outcome.sent, writes, touched, fields, outcome.requests, rest = parts
        outcome.created, outcome.undelivered, outcome.halted = rest
        outcome.writes = {(tuple(table), key): value for (*table, key), value in writes}
        outcome.fields = dict(fields)
        for (*table, key), value in touched:
            snapshot.tables[tuple(table)][key] = value
            outcome.touched.append((tuple(table), key))
        return outcome


def batches_of(trees: list[Tree], checkpoint_id: str | None = None) -> list[EventBatch]:
    """One, unless the events are too large together. `checkpoint_id` goes with the last."""
    try:
        return [EventBatch(len(trees), _seal(trees), checkpoint_id)] if trees else []
    except CheckpointLimitError:
        if len(trees) == 1:
            raise
    return batches_of(trees[: len(trees) // 2]) + batches_of(trees[len(trees) // 2 :], checkpoint_id)


def dump_texts(texts: list[str]) -> bytes | None:
    return _seal(texts) if texts else None


def load_texts(data: bytes | None) -> list[str]:
    return [] if data is None else list(_unseal(data, "A session's notes"))


def _unseal(data: bytes, what: str) -> Tree:
    with well_formed(what):
        return wire._from_msgpack(data, what)["value"]


def _seal(tree: Tree) -> bytes:
    data = wire.to_msgpack({"value": tree})
    if len(data) > limits.MAX_BYTES:
        raise CheckpointLimitError(f"Cannot save {len(data):,} bytes at once: {limits.TOO_LARGE}.")
    return data
