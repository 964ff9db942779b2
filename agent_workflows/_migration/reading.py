"""Decodes what an older version stored, even where its ports or classes are gone."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.encoder import Encoder, Refusal, Tree
from agent_workflows._checkpoints.history import CLASSES, INBOX, WRAPPING, Stored, well_formed
from agent_workflows._checkpoints.registry import Registry, stored_name
from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import WRAPPERS, RequestPortInfo
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.rows import (
    ANSWERS,
    CARRIED,
    CLOSED,
    KEYED_KINDS,
    REQUESTS,
    Envelope,
    Slot,
    named_row,
)
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._migration.outline import barrier_target
from agent_workflows._migration.ports import PortMentions

_PORT_INFO = stored_name(RequestPortInfo)


class LenientDecoder(Decoder):
    """A port that the workflow no longer has keeps its id."""

    def decode(self, tree: Tree, depth: int) -> Any:
        try:
            return super().decode(tree, depth)
        except CheckpointMismatchError:
            if type(tree) is not dict or tree.get("$type") != _PORT_INFO:
                raise
            return self._registry.port_like(*self.decode(tree["$value"], depth))


class _NotingDecoder(LenientDecoder):
    """Notes each port. A user's value that cannot be read is replaced by the error, as it may yet be removed."""

    def __init__(self, registry: Registry, schemas: Mapping[str, dict[str, str]], reader: "Reader") -> None:
        super().__init__(registry, schemas)
        self._reader = reader
        self._is_in_users_value = False

    def decode(self, tree: Tree, depth: int) -> Any:
        name = tree.get("$type") if type(tree) is dict else None
        if name is None or self._is_in_users_value or name.startswith("agent_workflows:"):
            value = super().decode(tree, depth)
            if name == _PORT_INFO:
                self._reader.new_ports.append(value)
            return value
        self._is_in_users_value = True
        try:
            return super().decode(tree, depth)
        except CheckpointMismatchError as error:
            self._reader.unreadable.append(error)
            return error
        finally:
            self._is_in_users_value = False


class Reader:
    def __init__(self, registry: Registry, ports: PortMentions) -> None:
        self._registry = registry
        self._ports = ports
        self.new_ports: list[RequestPortInfo] = []
        self.unreadable: list[CheckpointMismatchError] = []

    def snapshot(self, stored: Stored) -> Snapshot:
        decoder = _NotingDecoder(self._registry, stored.rows(CLASSES), self)
        snapshot = Snapshot(stored.record["branch"], tracked=False)
        snapshot.step = stored.record["step"] + 1
        with well_formed(stored.name):
            for (table, key), tree in stored.trees.items():
                if table not in (CLASSES, INBOX[0]):
                    row = named_row(table, decoder.decode(tree, -WRAPPING))
                    self._note_row((table, key), row)
                    snapshot.put(table, key, row)
            for tree in stored.trees[INBOX]:
                snapshot.inbox.append(envelope := Envelope(*decoder.decode(tree, -WRAPPING)))
                self._held_by(envelope.target)
        # These have been delivered, and are kept only to recognise a repeat.
        for given in snapshot.table(ANSWERS).values() if self.unreadable else ():
            given[:] = [each._replace(data=None) if self.error_in([each.data]) else each for each in given]
        return snapshot

    def outcome(self, key: str, decode: Callable[[Decoder], Outcome]) -> Outcome:
        outcome = decode(_NotingDecoder(self._registry, {}, self))
        self._held_by(key)
        for envelope in outcome.sent:
            message = envelope.message.request if type(envelope.message) is RequestTimedOut else envelope.message
            if type(message) in WRAPPERS:
                self._ports.note(message.port_info, barrier_target(envelope.target))
        for carrier, shown, port in outcome.requests:
            self._ports.note(port, key, key)
            self._ports.note(shown.port_info, carrier or "", key)
        return outcome

    def error_in(self, values: Iterable[object]) -> CheckpointMismatchError | None:
        """Why one of the values could not be read, if any still holds such a part."""
        found: list[Any] = []
        for value in values if self.unreadable else ():
            with contextlib.suppress(Refusal):
                Encoder(self._registry, {}, None, found.append).encode(value, -2 * WRAPPING)
        return next((each for each in found if each in self.unreadable), None)

    def _note_row(self, slot: Slot, row: Any) -> None:
        table, key = slot
        if not self.new_ports:
            return
        if table in (REQUESTS, CARRIED, CLOSED):
            self._held_by(row.asker)
            self._ports.note(row.port, row.asker, row.asker)
            if table == REQUESTS:
                self._ports.note(row.shown.port_info, "", row.asker)
            elif table == CARRIED and row.request is not None:
                self._ports.note(row.request.port_info, key.partition("//")[0], row.asker)
        elif table[0] == "shared":
            self._held_by(f"{table[1]}/")
        elif table[0] in KEYED_KINDS:
            self._held_by(barrier_target(table[1]))
        else:
            self._held_by(getattr(row, "executor", None) or getattr(row, "target", ""))

    def _held_by(self, key: str) -> None:
        for info in self.new_ports:
            self._ports.note(info, key)
        self.new_ports.clear()
