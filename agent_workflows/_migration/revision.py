"""A checkpoint becomes the content of its child: migrated to the runtime's workflow, edited, or both."""

import contextlib
import functools
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import anyio
import attrs

from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.history import GRAPH, History, Stored, well_formed
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.signature import graph_signature, version_mismatch
from agent_workflows._checkpoints.wire import to_msgpack
from agent_workflows._errors import (
    CheckpointMismatchError,
    CheckpointSerializationError,
    ConfigurationError,
    StaleCheckpointError,
    text_of,
)
from agent_workflows._graph.annotations import is_async
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestClosedEvent
from agent_workflows._graph.requests import ExternalRequest, RequestPortInfo
from agent_workflows._graph.versions import Migration
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Arrivals, Input, admit
from agent_workflows._kernel.keys import positional_seed
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.rows import DEFERRED, KEY_NAMES, PAUSES, SESSION, Envelope, Slot
from agent_workflows._kernel.runtime import Facilities, Runtime
from agent_workflows._kernel.snapshot import Snapshot, new_branch
from agent_workflows._kernel.topology import Topology
from agent_workflows._kernel.values import copy_value, same_value
from agent_workflows._migration.draft import SessionDraft, Setting
from agent_workflows._migration.fitting import Fitting, WaitingMessages
from agent_workflows._migration.outline import Outline, path_of
from agent_workflows._migration.places import Places
from agent_workflows._migration.ports import PortMentions
from agent_workflows._migration.reading import Reader
from agent_workflows._migration.renaming import Renaming, Tables

Edit = Callable[[SessionDraft], object]
_MAX_NAMED_LOSSES = 10
_MAX_NOTE_LENGTH = 10_000


class Unsaved(NamedTuple):
    """What a durable environment keeps beside a session's head."""

    # What the open superstep has taken. It becomes part of the new checkpoint.
    arrivals: Arrivals | None = None
    # Given an executor's old key, what decodes its finished delivery, if any. Values that it touched count as writes.
    finished: Callable[[str], Callable[[Decoder], Outcome] | None] = lambda key: None
    # Input that no superstep has taken. It names no executor, so it is only checked.
    queued: Sequence[Input] = ()
    # Without a checkpoint, the old key of the executor that the arrivals have reached, if that is known.
    first: str | None = None


class Revision(NamedTuple):
    # Every row counts as changed, for a new `History` to record.
    snapshot: Snapshot
    finished: dict[str, Outcome]
    withdrawn: list[RequestClosedEvent]
    # Whether an edit function ran, and so may have changed what a pause showed.
    edited: bool
    # The new key by the old, of each executor that had messages waiting and still has.
    receivers: dict[str, str]


def check_edit(edit: object, note: object) -> None:
    if not callable(edit) or is_async(edit):
        raise ConfigurationError(f"edit must be a plain function of a SessionDraft, not {edit!r}.")
    if note is not None and (not isinstance(note, str) or len(note) > _MAX_NOTE_LENGTH):
        raise ConfigurationError(f"A note must be text of up to {_MAX_NOTE_LENGTH:,} characters, not {note!r:.100}.")


def check_is_head(at: CheckpointInfo | None, head: CheckpointInfo | None) -> None:
    if at is not None and at != head:
        raise StaleCheckpointError(
            f"Checkpoint {at.checkpoint_id!r} is not the session's head. Read the session again."
        )


@contextlib.asynccontextmanager
async def idle_runtime(
    workflow: Workflow, session_id: str, owner: str | None, facilities: Facilities
) -> AsyncIterator[Runtime]:
    """For `revise`, where no run has one."""
    runtime = Runtime(
        workflow,
        session_id,
        owner,
        facilities,
        checkpointing=True,
        concurrent=False,
        on_create=workflow._derive(Registry).add_executor,
    )
    try:
        await _make_executors(runtime)
        yield runtime
    finally:
        with anyio.CancelScope(shield=True):
            await runtime.aclose(shared_too=False)


async def revise(
    runtime: Runtime,
    stored: Stored | None,
    *,
    version: int | None = None,
    edit: Edit | None = None,
    note: str | None = None,
    unsaved: Unsaved = Unsaved(),  # noqa: B008
) -> Revision:
    """Stores nothing, and runs no handler. `version` is the session's, if it has no checkpoint to say so.

    Raises `CheckpointMismatchError` for what would be lost, and what `edit` raises.
    """
    workflow = runtime.workflow
    version = stored.version if stored else version or workflow.version
    name = stored.name if stored else f"Session {runtime.session_id!r}"
    if not workflow._takes_over(version):
        raise version_mismatch(name, version, workflow.version)
    await _make_executors(runtime)
    if stored is not None and version == workflow.version:
        History(workflow, runtime.owner, runtime.session_id, to_msgpack).check_graph(stored)

    reviser, notes = _Reviser(runtime, stored, unsaved, version), []
    refusal = f"{name} cannot be edited so."
    if version < workflow.version:
        notes.append(f"Migrated from version {version} to {workflow.version}.")
        refusal = f"{name} cannot go from version {version} to {workflow.version}."
    for each in range(version, workflow.version):
        try:
            reviser.migrate(workflow._migrations[each])
        except Exception as error:
            is_own = isinstance(error, CheckpointMismatchError)
            reason = (
                error if is_own else f"The edit from version {each} raised {type(error).__name__}: {text_of(error)}"
            )
            raise CheckpointMismatchError(" ".join(map(str, [refusal, reason, *reviser.unreadable[:1]]))) from error
    if edit is not None:
        reviser.edit(edit, {})
        notes.append(note or "Edited.")
    revision = reviser.finish(" ".join(notes), refusal)
    if edit is None:
        _check_savable(revision.snapshot, History(workflow, runtime.owner, runtime.session_id, to_msgpack), refusal)
    return revision


async def rename_ports(runtime: Runtime, stored: Stored, requests: Sequence[ExternalRequest]) -> None:
    """Give the requests of an older version's checkpoint the ports that its migration will, in place."""
    workflow = runtime.workflow
    await _make_executors(runtime)
    with well_formed(stored.name):
        new, ports = workflow._derive(_outline_of), PortMentions(Outline(stored.trees[GRAPH]))
    for request in requests:
        ports.note(request.port_info, "")
    renamings = _renamings_since(stored.version, workflow)
    ports.rename(functools.partial(_after, renamings), Places(runtime, new).ports_of, keeps_lost_types=True)


def _renamings_since(version: int, workflow: Workflow) -> list[Renaming]:
    new = workflow._derive(_outline_of)
    return [Renaming(each, new) for older, each in sorted(workflow._migrations.items()) if older >= version]


def _after(renamings: Sequence[Renaming], key: str) -> str:
    for renaming in renamings:
        key = renaming.key(key)
    return key


async def _make_executors(runtime: Runtime) -> None:
    """They bring the classes that values are read with, and say what they handle."""
    for node in runtime.workflow._derive(Topology).nodes.values():
        if node.entry is None:
            await runtime.instance(node)


def _check_savable(snapshot: Snapshot, history: History, refusal: str) -> None:
    """In process, a migration is saved only once the session has work, which is too late to refuse it."""
    changed = snapshot.changed
    try:
        history.record(snapshot, None)
    except CheckpointSerializationError as error:
        raise CheckpointMismatchError(f"{refusal} {error}") from error
    snapshot.changed = changed


def _outline_of(workflow: Workflow) -> Outline:
    return Outline(workflow._derive(graph_signature))


class _Reviser:
    def __init__(self, runtime: Runtime, stored: Stored | None, unsaved: Unsaved, version: int) -> None:
        workflow = runtime.workflow
        self._runtime, self._queued, self._is_stored = runtime, unsaved.queued, stored is not None
        self._has_begun = stored is not None or unsaved.arrivals is not None
        self._registry, self._new = workflow._derive(Registry), workflow._derive(_outline_of)
        with well_formed(stored.name if stored else ""):
            self._old = old = Outline(stored.trees[GRAPH]) if stored else self._new
        self._ports = PortMentions(old)
        self._reader = Reader(self._registry, self._ports)
        self.unreadable = self._reader.unreadable
        self._snapshot = snapshot = self._reader.snapshot(stored) if stored else Snapshot(new_branch(), tracked=False)
        self._renamings: list[Renaming] = []
        self._new_key = functools.partial(_after, self._renamings)
        self._withdrawn: list[RequestClosedEvent] = []
        self._edited = False
        self._added_fields: set[Slot] = set()

        if unsaved.arrivals is not None:
            admit(old.as_topology(), snapshot, unsaved.arrivals)
        self._waiting = waiting = WaitingMessages(is_migration=version < workflow.version)
        if stored is None:
            self._name_the_start(workflow, version)
        receivers = [old.receiver_of(envelope, snapshot) for envelope in snapshot.inbox]
        self._receivers = dict.fromkeys(receivers)
        decoders = {key: decode for key in self._receivers if (decode := unsaved.finished(key))}
        self._finished = {key: self._reader.outcome(key, decode) for key, decode in decoders.items()}
        self._pin_seeds(receivers)
        waiting.deferred = {each.key_seed for each in snapshot.table(DEFERRED).values()}
        snapshot.inbox += [envelope for _, envelope in sorted(snapshot.tables.pop(DEFERRED, {}).items())]
        waiting.add_failed_items(snapshot)
        waiting.edgeless = {each.key_seed for each in snapshot.inbox if not old.connects(each.source, each.target)}
        if unsaved.first is not None:
            self._keep_with_first(workflow, version, unsaved.first)
        for key in old.kinds:
            snapshot.put(KEY_NAMES, key, snapshot.table(KEY_NAMES).get(key, key))
        # A withdrawal names its port, as a request does.
        self._withdrawals = {
            key: [RequestPortInfo(object, object, each.port_id) for each in outcome.withdrawals]
            for key, outcome in self._finished.items()
        }
        for key, infos in self._withdrawals.items():
            for info in infos:
                self._ports.note(info, key)

    def _name_the_start(self, workflow: Workflow, version: int) -> None:
        """Without a checkpoint the session has the new graph's keys, and the first release's input has no seed."""
        first = name = workflow._derive(Topology).first.key
        for each in reversed(range(version, workflow.version)):
            undone = {new: old for old, new in workflow._migrations[each].renamed.items()}
            name = Renaming(Migration(undone, (), None), self._new).key(name)
        self._snapshot.put(KEY_NAMES, first, name)

    def _keep_with_first(self, workflow: Workflow, version: int, old_key: str) -> None:
        """Its handler may have acted, and by way of a new start the input would reach it with another key."""
        key = _after(_renamings_since(version, workflow), old_key)
        if key != workflow._derive(Topology).first.key:
            self._snapshot.inbox = [each._replace(target=key) for each in self._snapshot.inbox]

    def _pin_seeds(self, receivers: list[str]) -> None:
        snapshot, positions = self._snapshot, Counter[str]()
        for index, (envelope, receiver) in enumerate(zip(snapshot.inbox, receivers, strict=True)):
            seed = envelope.key_seed or positional_seed(snapshot, receiver, positions[receiver], envelope.message)
            snapshot.inbox[index] = envelope._replace(key_seed=seed)
            positions[receiver] += 1
            if receiver in self._finished:
                self._waiting.delivered[seed] = receiver

    def migrate(self, migration: Migration) -> None:
        # This version may put a step in the way of a message that the version before redirected.
        self._waiting.redirected = set()
        removed: Tables = {}
        if self._is_stored:
            self._renamings.append(renaming := Renaming(migration, self._new))
            removed = renaming.apply(self._snapshot)
            for outcome in self._finished.values():
                renaming.apply_to_outcome(outcome)
        if migration.edit is not None and self._has_begun:
            self.edit(migration.edit, removed)

    def edit(self, edit: Edit, removed: Tables) -> None:
        snapshot, waiting = self._snapshot, self._waiting
        self._ports.rename(self._new_key)
        before: dict[str | None, Envelope] = {each.key_seed: each for each in snapshot.inbox}
        fields, written = self._fields(), self._written_by_finished()
        values = {slot: copy_value(self._value_at(slot)) for slot in written}
        answered = {each.request_id for each in self._queued}
        setting = Setting(self._new, self._runtime.facilities.clock.now(), waiting.delivered, answered)
        draft = SessionDraft(snapshot, setting, removed)
        if inspect.iscoroutine(result := edit(draft)):
            result.close()
            raise ConfigurationError("edit must be a plain function of a SessionDraft, and this one is async.")
        self._withdrawn += draft._write_back()
        self._edited = True
        waiting.addressed |= {each._envelope.key_seed for each in draft.messages if each._is_addressed}
        self._added_fields |= self._fields() - fields
        for each in snapshot.inbox:
            waiting.note_edit(before.get(each.key_seed), each)
        for slot, writer in written.items():
            if not same_value(self._value_at(slot), values[slot]):
                raise CheckpointMismatchError(
                    f"The edit changes {slot[1].rpartition('//')[2]!r}, which {path_of(writer)!r} has written in the "
                    "unfinished superstep. Edit the session once that superstep is over."
                )

    def _fields(self) -> set[Slot]:
        return {(table, name) for table, rows in self._snapshot.tables.items() if table[0] == "fields" for name in rows}

    def _value_at(self, slot: Slot) -> Any:
        return self._snapshot.table(slot[0]).get(slot[1])

    def _written_by_finished(self) -> dict[Slot, str]:
        written: dict[Slot, str] = {}
        for old_key, outcome in self._finished.items():
            key = self._new_key(old_key)
            written |= dict.fromkeys([*outcome.writes, *((("fields", key), name) for name in outcome.fields)], key)
        return written

    def finish(self, note: str, refusal: str) -> Revision:
        snapshot = self._snapshot
        finished = {self._new_key(key): outcome for key, outcome in self._finished.items()}
        values = [*(row for rows in snapshot.tables.values() for row in rows.values()), *snapshot.inbox]
        for outcome in finished.values():
            values += [*outcome.sent, *outcome.writes.values(), *outcome.fields.values(), *outcome.requests]
        if error := self._reader.error_in(list(each) if isinstance(each, tuple) else each for each in values):
            raise CheckpointMismatchError(f"{refusal} {error}") from error

        fitting = Fitting(self._runtime, self._old, self._new, self._new_key, self._waiting)
        self._ports.rename(self._new_key, fitting.places.ports_of)
        for key, outcome in self._finished.items():
            pairs = zip(outcome.withdrawals, self._withdrawals[key], strict=True)
            outcome.withdrawals = tuple(each._replace(port_id=info.port_id) for each, info in pairs)
        for table, name in self._added_fields & self._fields():
            fitting.places.check_field(table[1], name)
        if losses := fitting.fit(snapshot, finished, self._queued):
            more = f"; and {len(losses) - _MAX_NAMED_LOSSES} more" if losses[_MAX_NAMED_LOSSES:] else ""
            listed = "; ".join(losses[:_MAX_NAMED_LOSSES])
            raise CheckpointMismatchError(f"{refusal} {listed[0].upper()}{listed[1:]}{more}.")

        if self._edited:
            snapshot.clear(PAUSES)
        snapshot.put(SESSION, "note", note)
        snapshot.changed = {(table, key): _writer_of(table) for table, rows in snapshot.tables.items() for key in rows}
        for event in self._withdrawn:
            if self._reader.error_in([event.request.data]):
                event.data = attrs.evolve(event.request, data=None)
        new_receivers = {self._new.receiver_of(envelope, snapshot) for envelope in snapshot.inbox}
        receivers = {old: new for old in self._receivers if (new := self._new_key(old)) in new_receivers}
        return Revision(snapshot, finished, self._withdrawn, self._edited, receivers)


def _writer_of(table: tuple[str, ...]) -> str:
    return path_of(table[1]) if table[0] in ("own", "fields") else "(the edit)"
