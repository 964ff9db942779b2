"""The tables of a snapshot, and their rows. A row is stored as the list of its fields, so their order is a format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from agent_workflows._graph.events import ClosingReason
from agent_workflows._graph.notices import ExecutorFailure
from agent_workflows._graph.requests import ExternalRequest, RequestPortInfo

Table = tuple[str, ...]
Slot = tuple[Table, str]
TraceHeaders = Mapping[str, str] | None


class Envelope(NamedTuple):
    """A message on its way. One for a barrier holds a list: what arrives, or nothing if the target cannot take it."""

    target: str
    # None for the caller.
    source: str | None
    message: Any
    trace: TraceHeaders = None
    # What the idempotency key is made from, beside the branch. Without one, it is the message's position in the run.
    key_seed: str | None = None


class PendingRequest(NamedTuple):
    # The superstep that asked, and then a count.
    order: list[int]
    asker: str
    shown: ExternalRequest
    # As the asker knows it, without the ids of its sub-workflows.
    port: RequestPortInfo


class CarriedRequest(NamedTuple):
    """A sub-workflow's request that an executor of its parent has taken on. `request` is kept if it has a deadline."""

    asker: str
    port: RequestPortInfo
    request: ExternalRequest | None = None


class ClosedRequest(NamedTuple):
    """Also says where an answer goes that was accepted just before."""

    reason: ClosingReason
    asker: str
    port: RequestPortInfo


class GivenAnswer(NamedTuple):
    data: Any
    # The id of the pause checkpoint that it was given at.
    at: str | None


class HeldMessage(NamedTuple):
    message: Any
    trace: TraceHeaders


class BarrierArrivals(NamedTuple):
    # How many other sources had arrived before this one.
    order: int
    messages: list[HeldMessage]


class Timer(NamedTuple):
    due: int
    order: list[int]
    executor: str
    key: str
    message: Any
    trace: TraceHeaders
    key_seed: str


class OpenList(NamedTuple):
    """A list that a map is working on."""

    map: str
    items: list[Any]
    key_seed: str
    # Whether the map has been told that no item has work left.
    finished: bool = False


class FailedMessage(NamedTuple):
    """A message that an item failed at, kept for a retry."""

    item: int
    failure: ExecutorFailure
    # The raised class and its bases, by name, for failure edges to match.
    classes: list[str]
    target: str
    source: str | None
    key_seed: str


# request id -> PendingRequest
REQUESTS: Table = ("requests",)
# carried_key() -> CarriedRequest
CARRIED: Table = ("carried",)
# request id -> ClosedRequest
CLOSED: Table = ("closed",)
# request id -> [GivenAnswer]; more than one if the id was asked again
ANSWERS: Table = ("answers",)
# timer_key() -> Timer
TIMERS: Table = ("timers",)
# list key -> OpenList
LISTS: Table = ("lists",)
# name -> text, a number or a bool
ATTRIBUTES: Table = ("attributes",)
# checkpoint id -> its step, in process: `SessionState.earlier_pauses`
PAUSES: Table = ("pauses",)
# "cancelled" -> True, in process; "note" -> why this checkpoint was made, if no superstep made it
SESSION: Table = ("session",)
# executor key -> the name that its idempotency keys are made from, where a migration has made that another
KEY_NAMES: Table = ("key names",)
# a count -> Envelope: what an edit added to a superstep that was open, and that waits for the next
DEFERRED: Table = ("deferred",)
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

# These tables have an executor's, sub-workflow's, barrier's or list's key as their second part.
# ("own", executor), ("fields", executor) and ("shared", sub-workflow or "", scope): name -> value
# ("barrier", barrier): source -> BarrierArrivals
# ("results", list): index -> value, and ("failures", list): key seed -> FailedMessage
STATE_KINDS = ("own", "shared", "fields")
KEYED_KINDS = (*STATE_KINDS, "barrier", "results", "failures")
_SINGLE_TABLES = (REQUESTS, CARRIED, CLOSED, ANSWERS, TIMERS, LISTS, ATTRIBUTES, PAUSES, SESSION, KEY_NAMES, DEFERRED)
KNOWN_KINDS = frozenset(
    (*KEYED_KINDS, *(kind for (kind,) in (*_SINGLE_TABLES, CREATED, RAN, STEPS, UNDELIVERED, TRACE)))
)

_ROW_TYPES: dict[str, Any] = {
    "requests": PendingRequest,
    "carried": CarriedRequest,
    "closed": ClosedRequest,
    "timers": Timer,
    "lists": OpenList,
    "failures": FailedMessage,
    "deferred": Envelope,
}


def carried_key(host_key: str, request_id: str) -> str:
    return f"{host_key}//{request_id}"


def carried_request_id(key: str) -> str:
    return key.split("//", 1)[1]


def timer_key(frame: str, key: str) -> str:
    return f"{frame}//{key}"


def stored_envelope(envelope: Envelope) -> list[Any]:
    return [*envelope] if envelope.key_seed is not None else [*envelope[:4]]


def stored_row(table: Table, row: Any) -> Any:
    kind = table[0]
    if kind in _ROW_TYPES and row is not None:
        return [*row]
    if kind == "answers":
        return [[*each] for each in row]
    return [row.order, [[*each] for each in row.messages]] if kind == "barrier" else row


def named_row(table: Table, stored: Any) -> Any:
    """Works on a row's tree as well as on its values."""
    kind = table[0]
    if kind in _ROW_TYPES and stored is not None:
        return _ROW_TYPES[kind](*stored)
    if kind == "answers":
        return [GivenAnswer(*each) for each in stored]
    return BarrierArrivals(stored[0], [HeldMessage(*each) for each in stored[1]]) if kind == "barrier" else stored
