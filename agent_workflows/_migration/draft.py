"""What an `edit` function sees of a session, and how its changes return to the snapshot."""

import datetime as dt
from collections.abc import Collection, Iterable, MutableMapping
from typing import Any, TypeVar

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.events import RequestClosedEvent
from agent_workflows._graph.ids import check_attribute, check_attribute_count, check_id
from agent_workflows._graph.maps import ItemsFinished
from agent_workflows._kernel.closing import RequestCloser
from agent_workflows._kernel.keys import random_seed
from agent_workflows._kernel.rows import (
    ATTRIBUTES,
    CARRIED,
    REQUESTS,
    STATE_KINDS,
    TIMERS,
    BarrierArrivals,
    Envelope,
    HeldMessage,
    Table,
    Timer,
    carried_request_id,
    timer_key,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import item_path_of, lists_around
from agent_workflows._migration.outline import Outline, frame_of, in_items_of, path_of
from agent_workflows._migration.renaming import Tables, key_of
from agent_workflows._times import Duration, check_moment, due_time, from_microseconds, to_microseconds

T = TypeVar("T")
_READ_ONLY: Any = attrs.setters.frozen


def _note_addressing(message: "DraftMessage", _: object, target_id: str) -> str:
    message._is_addressed = True
    return target_id


@attrs.define(eq=False)
class DraftMessage:
    """A waiting message. `source_id` is None for the caller."""

    target_id: str = attrs.field(on_setattr=_note_addressing)
    data: Any
    source_id: str | None = attrs.field(on_setattr=_READ_ONLY)
    item_path: tuple[int, ...] = attrs.field(on_setattr=_READ_ONLY)
    _envelope: Envelope = attrs.field(repr=False)
    _is_addressed: bool = attrs.field(default=False, repr=False)


@attrs.define(eq=False)
class DraftTimer:
    due_at: dt.datetime
    message: Any
    key: str = attrs.field(on_setattr=_READ_ONLY)
    executor_id: str = attrs.field(on_setattr=_READ_ONLY)
    _timer: Timer = attrs.field(repr=False)


@attrs.define(eq=False)
class DraftRequest:
    expires_at: dt.datetime | None
    request_id: str = attrs.field(on_setattr=_READ_ONLY)
    port_id: str = attrs.field(on_setattr=_READ_ONLY)
    data: Any = attrs.field(on_setattr=_READ_ONLY)


@attrs.frozen
class Setting:
    """What a draft is made in."""

    # The graph that the session ends up in, which knows how paths divide.
    graph: Outline
    now: dt.datetime
    # The key seeds of the messages whose deliveries have finished.
    delivered: Collection[str | None]
    # The ids of the requests whose answers are queued.
    answered: Collection[str | None]


class SessionDraft:
    """A session between two supersteps, for an `edit` function to change. Nothing is stored unless all of it fits.

    An executor, scope or timer inside a sub-workflow is written `child/name`.
    """

    __slots__ = ("_removed", "_setting", "_snapshot", "attributes", "barriers", "messages", "requests", "timers")

    attributes: MutableMapping[str, Any]
    """What `set_attribute` has set."""
    messages: list[DraftMessage]
    """The waiting messages, each with `source_id`, `item_path`, and a settable `target_id` and `data`."""
    barriers: MutableMapping[str, dict[str, list[Any]]]
    """The messages at barriers that are partly full, by the barrier's target and then by source."""
    timers: MutableMapping[str, DraftTimer]
    """By key, each with `key`, `executor_id`, and a settable `due_at` and `message`."""
    requests: MutableMapping[str, DraftRequest]
    """By id, each with `request_id`, `port_id`, `data` and a settable `expires_at`. Removing one withdraws it."""

    def __init__(self, snapshot: Snapshot, setting: Setting, removed: Tables) -> None:
        self._snapshot, self._setting, self._removed = snapshot, setting, removed
        self.attributes = dict(snapshot.table(ATTRIBUTES))
        self.messages = [_message_of(each) for each in snapshot.inbox if self._shows(each)]
        self.barriers = {
            _name_of(table[1][1:]): {
                path_of(source): [each.message for each in row.messages]
                for source, row in sorted(rows.items(), key=lambda item: item[1].order)
            }
            for table, rows in snapshot.tables.items()
            if table[0] == "barrier"
        }
        self.timers = {}
        for timer in snapshot.table(TIMERS).values():
            self._add_timer(timer)
        self.requests = {
            each.request_id: DraftRequest(each.expires_at, each.request_id, each.port_info.port_id, each.data)
            for each in snapshot.pending_requests()
            if each.request_id not in setting.answered
        }

    def state(self, executor_id: str) -> MutableMapping[str, Any]:
        """An executor's own state. That of one which this migration removes can still be read."""
        return self._table(("own", self._key(executor_id)))

    def fields(self, executor_id: str) -> MutableMapping[str, Any]:
        """An executor's `saved_fields`, by name."""
        return self._table(("fields", self._key(executor_id)))

    def shared_state(self, scope_name: str) -> MutableMapping[str, Any]:
        """The state in a named scope."""
        tables = [("shared", "", check_id(scope_name, "A scope name"))]
        for end in (index for index, character in enumerate(scope_name) if character == "/"):
            tables.append(("shared", key_of(scope_name[:end], self._setting.graph), scope_name[end + 1 :]))
        stored = [table for table in tables if table in self._snapshot.tables or table in self._removed]
        possible = [table for table in reversed(tables) if table[1] in self._setting.graph.starts]
        return self._table((stored or possible)[0])

    def send(self, message: object, target_id: str) -> None:
        """Add a message, with a new idempotency key. It needs no edge, and follows the superstep of those that wait."""
        self.messages.append(_message_of(Envelope(self._key(target_id), None, message, None, random_seed())))

    def set_timer(self, key: str, message: object, when: Duration | dt.datetime, executor_id: str) -> None:
        """Give that executor a timer, in place of any with this key in its workflow."""
        due = to_microseconds(due_time(when, self._setting.now, f"The time of timer {key!r}"))
        order, executor = [self._snapshot.step, len(self.timers)], self._key(executor_id)
        timer = Timer(due, order, executor, check_id(key, "A timer's key"), message, None, random_seed())
        for name in [name for name, each in self.timers.items() if _slot_of(each._timer) == _slot_of(timer)]:
            del self.timers[name]
        self._add_timer(timer)

    def _shows(self, envelope: Envelope) -> bool:
        return envelope.key_seed not in self._setting.delivered and type(envelope.message) is not ItemsFinished

    def _key(self, executor_id: str) -> str:
        return key_of(check_id(executor_id, "An executor's id"), self._setting.graph)

    def _table(self, table: Table) -> dict[str, Any]:
        if table in self._removed and table[1] not in self._setting.graph.kinds:
            return self._removed[table]
        return self._snapshot.tables.setdefault(table, {})

    def _add_timer(self, timer: Timer) -> None:
        frame = frame_of(timer.executor)
        name = f"{_name_of(frame)}/{timer.key}" if frame else timer.key
        while name in self.timers:
            name += "/"
        self.timers[name] = DraftTimer(
            from_microseconds(timer.due), timer.message, timer.key, path_of(timer.executor), timer
        )

    def _write_back(self) -> list[RequestClosedEvent]:
        """Returns the withdrawals. Raises `ConfigurationError` for what a handler could not have written either."""
        snapshot = self._snapshot
        snapshot.inbox = [each for each in snapshot.inbox if not self._shows(each)] + self._envelopes()
        timers = [_timer_of(each) for each in _only(DraftTimer, self.timers.values(), "timers", "set_timer")]
        tables = {table: rows for table, rows in snapshot.tables.items() if table[0] != "barrier"}
        for table in [table for table in tables if table[0] in STATE_KINDS]:
            kept = ((key, value) for key, value in tables[table].items() if value is not None or table[0] == "fields")
            tables[table] = {check_id(key, "A state key"): value for key, value in kept}
        tables[TIMERS] = {_slot_of(timer): timer for timer in timers}
        tables[ATTRIBUTES] = {
            check_id(name, "An attribute's name"): check_attribute(name, value)
            for name, value in self.attributes.items()
            if value is not None
        }
        check_attribute_count(len(tables[ATTRIBUTES]))
        snapshot.tables = {table: rows for table, rows in (tables | self._barrier_tables()).items() if rows}
        return self._write_requests()

    def _envelopes(self) -> list[Envelope]:
        messages = _only(DraftMessage, self.messages, "messages", "send")
        if len({each._envelope.key_seed for each in messages}) < len(messages):
            raise ConfigurationError("The edit lists one message twice. To add a message, call draft.send.")
        envelopes = []
        for each in messages:
            target = each._envelope.target
            if each.target_id != path_of(target):
                target = in_items_of(target, self._key(each.target_id))
            envelopes.append(each._envelope._replace(target=target, message=each.data))
        return envelopes

    def _barrier_tables(self) -> Tables:
        before = {_name_of(table[1][1:]): table for table in self._snapshot.tables if table[0] == "barrier"}
        tables: Tables = {}
        for name, arrived in self.barriers.items():
            table = before.get(name) or ("barrier", f"/{self._key(name)}")
            rows, tables[table] = self._snapshot.table(table), {}
            traces = {id(each.message): each.trace for row in rows.values() for each in row.messages}
            for order, (source_id, messages) in enumerate(arrived.items()):
                if not isinstance(messages, list):
                    raise ConfigurationError(f"barriers[{name!r}][{source_id!r}] must be a list of messages.")
                held = [HeldMessage(each, traces.get(id(each))) for each in messages]
                tables[table][in_items_of(table[1][1:], self._key(source_id))] = BarrierArrivals(order, held)
        return tables

    def _write_requests(self) -> list[RequestClosedEvent]:
        snapshot = self._snapshot
        if added := self.requests.keys() - snapshot.table(REQUESTS).keys():
            raise ConfigurationError(f"The edit adds the request {min(added)!r}. To ask, send a message to the port.")
        closer = RequestCloser(self._setting.graph.as_topology(), snapshot)
        for shown in snapshot.pending_requests():
            request_id = shown.request_id
            if request_id in self.requests:
                if (deadline := self.requests[request_id].expires_at) != shown.expires_at:
                    checked = None if deadline is None else check_moment(deadline, "A request's expires_at")
                    _set_deadline(snapshot, request_id, checked)
            elif request_id not in self._setting.answered:
                closer.close((REQUESTS, request_id), "withdrawn")
        return closer.events


def _name_of(key: str) -> str:
    """Only its key tells one item's barrier or timer from another's."""
    return key if lists_around(key) else path_of(key)


def _message_of(envelope: Envelope) -> DraftMessage:
    source, target = envelope.source, envelope.target
    item_path = tuple(item_path_of(target))
    return DraftMessage(path_of(target), envelope.message, source and path_of(source), item_path, envelope)


def _slot_of(timer: Timer) -> str:
    return timer_key(frame_of(timer.executor), timer.key)


def _timer_of(draft: DraftTimer) -> Timer:
    due = to_microseconds(check_moment(draft.due_at, f"The time of timer {draft.key!r}"))
    return draft._timer._replace(due=due, message=draft.message)


def _only(kind: type[T], items: Iterable[T], where: str, method: str) -> list[T]:
    listed = list(items)
    for item in listed:
        if not isinstance(item, kind):
            raise ConfigurationError(f"The edit put {item!r:.100} in draft.{where}. To add one, call draft.{method}.")
    return listed


def _set_deadline(snapshot: Snapshot, request_id: str, deadline: dt.datetime | None) -> None:
    """The ports that have passed the request on follow, or their earlier deadline would still apply."""
    pending = snapshot.table(REQUESTS)[request_id]
    snapshot.put(REQUESTS, request_id, pending._replace(shown=attrs.evolve(pending.shown, expires_at=deadline)))
    for key, carried in list(snapshot.table(CARRIED).items()):
        if carried_request_id(key) == request_id and carried.request is not None:
            request = deadline and attrs.evolve(carried.request, expires_at=deadline)
            snapshot.put(CARRIED, key, carried._replace(request=request))
