"""Events, inputs, requests and outcomes as bytes, through the same codec as checkpoints."""

import functools
import os
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.encoder import Encoder, Refusal, Tree
from agent_workflows._checkpoints.history import WRAPPING, well_formed
from agent_workflows._checkpoints.readable import readable
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.shapes import Shape
from agent_workflows._errors import CheckpointLimitError, CheckpointMismatchError, RemoteError, as_remote
from agent_workflows._graph.events import ExecutorCompletedEvent, WorkflowEvent, WorkflowWarningEvent
from agent_workflows._graph.requests import ExternalRequest, RequestPortInfo
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.closing import Withdrawal
from agent_workflows._kernel.outcome import AskedRequest, Outcome
from agent_workflows._kernel.rows import STATE_KINDS, Envelope, Table, named_row, stored_envelope, stored_row
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import Node
from agent_workflows._migration.reading import LenientDecoder
from agent_workflows._times import to_microseconds
from agent_workflows.durable._storage import short_events
from agent_workflows.durable._storage.events import EventBatch, StoredBatch, batch_name, batches_of, missing_events
from agent_workflows.durable._storage.requests import Question
from agent_workflows.durable._storage.sealed import seal, unseal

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
        if isinstance(error, BaseExceptionGroup):
            return [token, type(error).__name__, error.message, "", list(error.exceptions)]
        remote = as_remote(error)
        return [token, remote.type_name, remote.message, remote.traceback, []]

    def rebuild(self, parts: list[Any]) -> BaseException:
        token, type_name, message, trace, members = parts
        if token in self._originals:
            return self._originals[token]
        return BaseExceptionGroup(message, members) if members else RemoteError(type_name, message, trace)


class Codec:
    def __init__(self, registry: Registry, errors: Errors, decoder: Decoder | None = None) -> None:
        self._registry = registry
        self._errors = errors
        # Events and requests from before a migration name the ports of their time.
        kind = LenientDecoder if registry.has_earlier_versions else Decoder
        self._decoder = decoder or kind(registry, {}, errors.rebuild)
        self._decode = functools.partial(self._decoder.decode, depth=-WRAPPING)
        self._pieces = short_events.TextPieces()
        self._used: dict[str, Shape] = {}

    def tree(self, value: object, what: str, *, errors: bool = False, depth: int = -WRAPPING) -> Tree:
        """Raises `CheckpointSerializationError`. Only events and failures may hold exceptions."""
        encoder = Encoder(self._registry, self._used, None, self._errors.simplify if errors else None)
        try:
            tree = encoder.encode(value, depth)
            encoder.check_size(0)
        except Refusal as refusal:
            raise refusal.to_error(what) from refusal.__cause__
        return tree

    def dump(self, value: object, what: str) -> bytes:
        return seal(self.tree(value, what))

    def load(self, data: bytes, what: str) -> Any:
        with well_formed(what):
            return self._decoder.decode(unseal(data, what), -3 * WRAPPING)

    def dump_input(self, input: Input) -> bytes:
        what = "the input" if input.request_id is None else f"the answer to request {input.request_id!r}"
        return seal([self.tree(input.data, what, depth=0), *(self.tree(each, what) for each in input[1:])])

    def load_input(self, data: bytes) -> Input:
        return Input(*self.load(data, "An input"))

    def question(self, request: ExternalRequest) -> Question:
        expires = None if request.expires_at is None else to_microseconds(request.expires_at)
        return Question(request.request_id, request.port_info.port_id, expires, self.dump(request, "a request"))

    def load_request_or_sketch(self, data: bytes) -> ExternalRequest:
        """Where its classes are unknown here, its port takes any type and its data is as `CheckpointView` shows it."""
        try:
            request: ExternalRequest = self.load(data, "A request")
            return request
        except CheckpointMismatchError:
            tree = unseal(data, "A request")
        port, expires_at = RequestPortInfo(object, object, tree["port_info"]["$value"][0]), tree.get("expires_at")
        request_id, expires_at = self._decoder.decode([tree["request_id"], expires_at], 0)
        return ExternalRequest(port, request_id, readable(tree["data"]), expires_at)

    def event_tree(self, event: Any) -> Tree:
        try:
            if short_events.is_usual_executor_event(event):
                return short_events.executor_tree(event, self._event_part(event, event.data, 1))
            return self._pieces.tree_of(event, self._whole_event)
        except CheckpointLimitError:
            raise
        except Exception:
            if type(event) is not ExecutorCompletedEvent or event.data is None:
                raise
            # A result that is neither sent nor yielded need not be savable.
            event.data = None
            return self.event_tree(event)

    def _whole_event(self, event: WorkflowEvent) -> Tree:
        tree = self._event_part(event, event, 0)
        tree.pop("sequence_number", None)
        return tree

    def _event_part(self, event: WorkflowEvent, value: object, depth: int) -> Tree:
        if value is None:
            return None
        encoder = Encoder(self._registry, self._used, None, self._errors.simplify)
        try:
            tree = encoder.encode(value, depth - WRAPPING)
            encoder.check_size(0)
        except Refusal as refusal:
            refusal.trail += [(".data", event)] * depth
            raise refusal.to_error(f"the event {type(event).__name__}") from refusal.__cause__
        return tree

    def batch(self, events: Sequence[WorkflowEvent]) -> list[EventBatch]:
        return batches_of([self.event_tree(event) for event in events])

    def load_events(self, batches: Sequence[StoredBatch], after: int) -> list[WorkflowEvent]:
        """Those after that number, without gap or repeat."""
        events: list[WorkflowEvent] = []
        for last, _, trees in batches:
            try:
                skipped = after - (last - len(trees))
                if skipped < 0 or (skipped and events):
                    raise missing_events(after)
                events += map(self._load_event, range(after + 1, last + 1), trees[skipped:])
            except Exception:
                with well_formed(batch_name(last)):
                    raise
            after = last
        return events

    def _load_event(self, number: int, tree: Tree) -> WorkflowEvent:
        try:
            is_short = type(tree) is list
            event = short_events.load_short(tree, self._decode, self._pieces) if is_short else self._decode(tree)
        except CheckpointMismatchError as error:
            # Old events must not stand between a reader and the new ones.
            event = WorkflowWarningEvent(f"Event {number} cannot be read. {error}")
        object.__setattr__(event, "sequence_number", number)
        return event

    def dump_outcome(self, outcome: Outcome, snapshot: Snapshot) -> bytes:
        who = f"executor {outcome.node.key!r}"
        if outcome.error is not None:
            return seal([self.tree(each, who, errors=True) for each in (outcome.error, outcome.error_event)])

        def state(table: Table, key: str, value: object) -> list[Tree]:
            what, depth = (f"state key {key!r}", 0) if table[0] in STATE_KINDS else (f"a row of {table[0]}", -WRAPPING)
            return [self.tree([*table, key], who), self.tree(stored_row(table, value), f"{what} of {who}", depth=depth)]

        endings = [[[*each] for each in outcome.withdrawals], [*outcome.ended_frames]]
        touched = [slot for slot in dict.fromkeys(outcome.touched) if slot not in outcome.writes]
        return seal(
            [
                [self.tree(stored_envelope(envelope), f"a message from {who}") for envelope in outcome.sent],
                [state(*slot, value) for slot, value in outcome.writes.items()],
                [state(*slot, snapshot.table(slot[0])[slot[1]]) for slot in touched],
                [[name, self.tree(each, f"field {name!r} of {who}", depth=0)] for name, each in outcome.fields.items()],
                self.tree([[*each] for each in outcome.requests], f"a request of {who}") if outcome.requests else [],
                self.tree([outcome.created, outcome.undelivered, outcome.halted, endings], who),
            ]
        )

    def load_outcome(self, data: bytes, node: Node, failed: bool, snapshot: Snapshot) -> Outcome:
        """Values that the delivery may have changed in place go straight back into the snapshot, as they were left."""
        outcome, parts = Outcome(node), self.load(data, f"The outcome of executor {node.key!r}")
        if failed:
            outcome.error, outcome.error_event = parts
            return outcome
        sent, writes, touched, fields, asked, (outcome.created, outcome.undelivered, outcome.halted, *endings) = parts
        outcome.sent, outcome.requests = [Envelope(*each) for each in sent], [AskedRequest(*each) for each in asked]
        for withdrawals, frames in endings:  # which version 1 of the tables lacks
            outcome.withdrawals, outcome.ended_frames = tuple(Withdrawal(*each) for each in withdrawals), tuple(frames)
        outcome.writes = {(tuple(table), key): named_row(tuple(table), value) for (*table, key), value in writes}
        outcome.fields = dict(fields)
        for (*table, key), value in touched:
            snapshot.tables[tuple(table)][key] = value
            outcome.touched.append((tuple(table), key))
        return outcome
