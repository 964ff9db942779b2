"""A worker's writes to one session. Each first checks that the session is still that worker's."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._errors import CheckpointLimitError, CheckpointStoreError
from agent_workflows._execution.event_queue import Signal
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._sql.connection import Connection, Row
from agent_workflows.durable._errors import ReplacedError
from agent_workflows.durable._logger import logger
from agent_workflows.durable._storage.codec import Codec
from agent_workflows.durable._storage.deliveries import Delivery, read_deliveries
from agent_workflows.durable._storage.events import EventBatch, Handover, append_events, batches_of
from agent_workflows.durable._storage.inputs import read_taken
from agent_workflows.durable._storage.saved_outputs import NewCheckpoint
from agent_workflows.durable._storage.sessions import Session, intact, lock_session, save_session
from agent_workflows.durable._storage.steps import Step, store_steps

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment

_MAX_BUFFERED_EVENTS = 1000
_MAX_REFUSALS = 3
_REFUSALS = (CheckpointStoreError, CheckpointLimitError)

Change = Callable[[Connection, Session], None]


class Written(NamedTuple):
    handover: Handover
    # Those of the next superstep, if the write has opened it.
    inputs: list[Row]


_Write = Callable[[Connection, Session], Written]


class Journal:
    """Also the sink of the deliveries that it writes for. With `delivery`, it speaks for that one attempt alone."""

    def __init__(
        self, deployment: "Deployment", session: Session, codec: Codec, delivery: Delivery | None = None
    ) -> None:
        self.session = session
        self.codec = codec
        self._deployment = deployment
        self._database = deployment.database
        self._flusher = deployment.worker.flusher
        self._delivery = delivery
        self._key, self._epoch = session.key, session.epoch
        self._serial = 0
        self._events: list[Tree] = []
        self._changes: list[Change] = []
        self._is_writing = self._is_flush_due = False
        self._has_written = Signal()
        self._flushing: tuple[TaskGroup, anyio.CancelScope] | None = None
        self._in_doubt = False
        self.refused = False

    def emit(self, event: WorkflowEvent) -> None:
        self._events.append(self.codec.event_tree(event))
        if not self._is_flush_due:
            self._ask_for_flush()

    @property
    def full(self) -> bool:
        return len(self._events) >= _MAX_BUFFERED_EVENTS

    async def wait_for_room(self) -> None:
        try:
            await self.write()
        except _REFUSALS:
            await self._wait_out_refusal()

    def add(self, events: list[Tree], change: Change | None = None) -> None:
        """Both go into one transaction, the next."""
        self._events += events
        self._changes += [change] if change else []

    def forget(self) -> None:
        """Drop what waits, which may be what the database refuses."""
        self._events, self._changes = [], []

    @contextlib.contextmanager
    def flushing(self, group: TaskGroup, scope: anyio.CancelScope) -> Iterator[None]:
        """Flushes run in `group`, and cancel `scope` on learning that the deliveries are no longer wanted."""
        self._flushing = group, scope
        try:
            yield
        finally:
            self._flushing = None

    def _ask_for_flush(self) -> None:
        self._is_flush_due = True
        self._flusher.call_soon(self._start_flush)

    def _start_flush(self) -> None:
        if self._flushing is not None and not self._is_writing:  # else that write asks again
            group, scope = self._flushing
            group.start_soon(self._flush_or_stop, scope)

    async def _flush_or_stop(self, scope: anyio.CancelScope) -> None:
        try:
            await self.write()
        except ReplacedError:
            scope.cancel()
        except _REFUSALS:
            await self._wait_out_refusal()

    async def _wait_out_refusal(self) -> None:
        """The write that ends the delivery meets the same refusal, and deals with it."""
        self._flusher.never_mind(self._start_flush)
        await anyio.sleep(1)
        self._ask_for_flush()

    async def write(
        self,
        events: list[Tree] | None = None,
        change: Change | None = None,
        checkpoint: NewCheckpoint | None = None,
        asked: Sequence[bytes] = (),
    ) -> Written:
        """Store all that waits, then `events` and `change`. Waits out a database that is down.

        Work that is finished is stored even under cancellation. Raises `ReplacedError`, or `CheckpointStoreError` if
        the database works and still refuses this write; what waited then waits on.
        """
        if self._is_writing:
            with anyio.CancelScope(shield=True):
                while self._is_writing:
                    await self._has_written.wait()
        self._is_writing = True
        self._deployment.monitor.begin_write(self._key)
        try:
            if self._in_doubt:
                raise ReplacedError
            if not (change or self._events or self._changes):
                return Written(Handover(self.session, self.session.last_event), [])
            waiting, changes = self._events, self._changes
            sizes = len(waiting), len(changes)
            batch = batches_of(waiting + (events or []), checkpoint)
            self._in_doubt = True
            written = await self._write_until_stored(
                self._next_write(batch, [*changes, change] if change else [*changes], asked)
            )
            self._in_doubt = False
            del waiting[: sizes[0]], changes[: sizes[1]]
            self.session = written.handover.session
            self._deployment.note_write(self.session, written.handover)
            return written
        finally:
            self._is_writing = self._is_flush_due = False
            self._flusher.never_mind(self._start_flush)
            if self._events:
                self._ask_for_flush()
            self._has_written.notify()
            self._deployment.monitor.end_write(self._key)

    def _next_write(self, batch: list[EventBatch], changes: list[Change], asked: Sequence[bytes]) -> _Write:
        self._serial += 1
        serial, mine = self._serial, self._delivery

        def write(connection: Connection, session: Session) -> Written:
            after, stored = session.last_event, []
            counter: Session | Delivery = session
            if mine is not None:
                counter = read_deliveries(connection, self._key, mine.node)[mine.node]
                if counter.attempt != mine.attempt:
                    raise ReplacedError
            if counter.serial < serial:  # else this is a repeat of a write whose reply was lost
                counter.serial = serial
                stored = append_events(connection, session, batch)
                for change in changes:
                    change(connection, session)
                if mine is not None:
                    connection.execute(
                        "UPDATE agent_workflows_deliveries SET serial = ? WHERE session = ? AND node = ?",
                        (serial, self._key, mine.node),
                    )
                if session.lease_until:  # a busy session's row is often locked, and so passed over by `renew_leases`
                    session.lease_until = connection.now() + int(self._deployment.lease * 1e6)
                save_session(connection, session)
            inputs = [] if session.attempt else read_taken(connection, session)
            return Written(Handover(session, after, stored, asked), inputs)

        return write

    async def _write_until_stored(self, write: _Write) -> Written:
        def transaction(connection: Connection) -> Written:
            session = intact(lock_session(connection, self._key))
            if session is None or session.epoch != self._epoch:
                raise ReplacedError
            return write(connection, session)

        if self._delivery is None:
            with anyio.CancelScope(shield=True):
                written: Written | None = await self._database.write_merged(store_steps, Step(self.session, write))
            if written is not None:
                return written
        refusals, delay = 0, 0.05
        while True:
            try:
                with anyio.CancelScope(shield=True):
                    return await self._database.write(transaction, idempotent=True)
            except CheckpointStoreError as error:
                refusals = refusals + 1 if await self._database_works() else 0
                if refusals == _MAX_REFUSALS:
                    self._in_doubt, self.refused = False, True
                    raise
                logger.warning("Session %r waits for its database: %s", self.session.id, error)
            await anyio.sleep(delay)
            delay = min(2 * delay, 2)

    async def _database_works(self) -> bool:
        def touch(connection: Connection) -> Any:
            return connection.execute(
                "UPDATE agent_workflows_sessions SET updated = updated + 1 WHERE key = ?", (self._key,)
            )

        try:
            await self._database.write(touch, idempotent=True)
        except CheckpointStoreError:
            return False
        return True
