"""How input from outside, and timers that are due, join the snapshot."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_workflows._graph.events import RequestClosedEvent
from agent_workflows._graph.maps import ItemsFinished
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._kernel.keys import random_seed
from agent_workflows._kernel.rows import ANSWERS, CLOSED, LISTS, REQUESTS, TRACE, Envelope, GivenAnswer, TraceHeaders
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.timers import fire
from agent_workflows._kernel.topology import Topology, lists_around

if TYPE_CHECKING:
    from agent_workflows._kernel.instrument import Instrument


class Input(NamedTuple):
    """A message for the start executor, or with `request_id` an answer, given at the pause checkpoint `at`.

    With tracing on, `trace` names the sender's span, and `session_trace` the session's, if the sender started it.
    """

    data: Any
    request_id: str | None = None
    at: str | None = None
    trace: TraceHeaders = None
    session_trace: TraceHeaders = None
    key_seed: str | None = None
    # Values for the outermost workflow's named scopes, by scope and key.
    state: Mapping[str, Mapping[str, Any]] | None = None

    def stamped(self, instrument: "Instrument | None") -> "Input":
        """Call it once, when the input is accepted."""
        keyed = Input(self.data, self.request_id, self.at, self.trace, self.session_trace, random_seed(), self.state)
        return keyed if instrument is None else instrument.stamp(keyed)


class Arrivals(NamedTuple):
    """What a superstep takes in. `due` is the time whose timers and deadlines fire."""

    inputs: Sequence[Input]
    due: int | None = None


def admit(topology: Topology, snapshot: Snapshot, arrivals: Arrivals) -> list[RequestClosedEvent]:
    # Answers close their requests before any deadline can, but timers go first, as the input came after them.
    envelopes = [envelope for each in arrivals.inputs if (envelope := _take(topology, snapshot, each))]
    closed = [] if arrivals.due is None else fire(topology, snapshot, arrivals.due)
    snapshot.inbox += envelopes
    return closed


def _take(topology: Topology, snapshot: Snapshot, input: Input) -> Envelope | None:
    if input.session_trace is not None and TRACE not in snapshot.tables:
        snapshot.put(TRACE, "session", input.session_trace)
    for scope, values in (input.state or {}).items():
        for key, value in values.items():
            snapshot.put_or_delete(("shared", "", scope), key, value)
    id = input.request_id
    if id is None:
        return Envelope(topology.start.key, None, input.data, input.trace, input.key_seed)
    # A request that was withdrawn after its answer was accepted still gets the answer.
    row = snapshot.table(REQUESTS).get(id) or snapshot.table(CLOSED).get(id)
    if row is None:
        return None
    if id not in snapshot.table(REQUESTS):
        _put_off_gathering(snapshot, lists_around(row.asker))
    snapshot.delete(REQUESTS, id)
    snapshot.delete(CLOSED, id)
    snapshot.put(ANSWERS, id, [*snapshot.table(ANSWERS).get(id, ()), GivenAnswer(input.data, input.at)])
    if any(key not in snapshot.table(LISTS) for key in lists_around(row.asker)):
        return None
    return Envelope(row.asker, None, ExternalResponse(row.port, id, input.data), input.trace, input.key_seed)


def _put_off_gathering(snapshot: Snapshot, list_keys: list[str]) -> None:
    """A withdrawal has left these lists without work, but an item of theirs has an answer after all."""
    for key in list_keys:
        finished = ItemsFinished(key)
        rest = [each for each in snapshot.inbox if type(each.message) is not ItemsFinished or each.message != finished]
        if len(rest) < len(snapshot.inbox):
            snapshot.inbox = rest
            snapshot.put(LISTS, key, snapshot.table(LISTS)[key]._replace(finished=False))
