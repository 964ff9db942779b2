"""A run of a durable session. It only reads and sends; some worker, here or elsewhere, does the work."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import anyio

from agent_workflows._errors import CheckpointNotFoundError, CheckpointStoreError, ConfigurationError, WorkflowError
from agent_workflows._execution.event_queue import Signal
from agent_workflows._execution.handle import RunHandle
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestInfoEvent, WorkflowEvent
from agent_workflows._graph.notices import PendingTimer
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._kernel.lifecycle import ENDED, HALTED, RUNNING, RunStatus
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._callers.client import Client
from agent_workflows.durable._errors import EventsPrunedError
from agent_workflows.durable._logger import logger
from agent_workflows.durable._session_info import explanation_of
from agent_workflows.durable._storage.commands import Receipt
from agent_workflows.durable._storage.events import Handover, StoredBatch, check_kept, read_page
from agent_workflows.durable._storage.requests import read_pending
from agent_workflows.durable._storage.sessions import Notice, Session
from agent_workflows.durable._storage.summaries import load_timers, read_timers

# Past this, events stay in the database until the reader has room. The session works on regardless.
_READ_AHEAD = 1000
# Seconds between two reads of a busy session, so that reading does not cost more than working.
_BREATHER = 0.01


class _Waits(NamedTuple):
    questions: list[bytes]
    timers: bytes | None


def _read_waits(connection: Connection, session: Session) -> _Waits:
    return _Waits(read_pending(connection, session), read_timers(connection, session))


class RemoteRun(RunHandle):
    def __init__(self, client: Client, session: Session, after: int) -> None:
        super().__init__(client.runtime, client.log)
        self._client = client
        self._session = session
        client.address.pin(session)
        # The number of the last event that was put on the queue.
        self._cursor = after
        # Halts up to here ended the watches of their own time.
        self._replays_through = after
        self._pending: list[ExternalRequest] = []
        self._timers: bytes | None = None
        self._pending_version = -1
        self._to_announce: list[ExternalRequest] = []
        self._known: set[str] = set()
        self._lock = anyio.Lock(fast_acquire=True)
        self._stale = True
        self._noticed = Signal()
        # The highest revision that a notice has named since the last read began.
        self._heard_of = 0
        self._commands_under_way = 0
        self._trouble: WorkflowError | None = None
        self._scope: anyio.CancelScope | None = None

    @classmethod
    def of_new_session(cls, client: Client, receipt: Receipt) -> "RemoteRun":
        run = cls(client, receipt.session, receipt.after)
        run._pending_version, run._stale = receipt.session.requests_version, False  # it waits for nothing yet
        return run

    @classmethod
    async def attach(cls, client: Client, after: int | None) -> "RemoteRun":
        """Without `after`, it announces the pending requests and goes on from the last event."""

        def read(connection: Connection) -> tuple[Session, _Waits, list[str]]:
            session = client.address.read(connection)
            ids = checkpoint_table.index(connection, client.address.store_key) if after is None else []
            return session, _read_waits(connection, session), ids

        session, waits, ids = await client.deployment.database.read(read)
        await client.check_graph(session)
        run = cls(client, session, session.last_event if after is None else after)
        run._pending, run._timers = await client.load_requests(session, waits.questions), waits.timers
        run._pending_version, run._replays_through, run._stale = session.requests_version, session.last_event, False
        if after is None:
            run.checkpoints, run._known = [CheckpointInfo(session.id, id) for id in ids], set(ids)
            run._to_announce = list(run._pending)
        else:
            check_kept(session, after)
            if after > session.last_event:
                raise ConfigurationError(
                    f"Session {session.id!r} is at sequence number {session.last_event}, not {after}."
                )
        return run

    async def catch_up(self) -> None:
        await self.read_index()
        await self._sync(with_events=False)

    async def serve(self) -> None:
        monitor, key = self._client.deployment.monitor, self._session.key
        with anyio.CancelScope() as self._scope, monitor.reading(key, self._on_notice):
            monitor.look_soon()  # for what has happened until now
            while self.serving:
                if self._trouble is not None or not self._must_read():
                    await (self.events.room if self._cursor < self._session.last_event else self._noticed).wait()
                    continue
                try:
                    await self._sync()
                    if self._has_all_so_far() and not monitor.is_worked_on_here(key):
                        await anyio.sleep(_BREATHER)
                except CheckpointStoreError as error:
                    logger.warning(
                        "The reader of session %r waits for its database: %s", self.runtime.session_id, error
                    )
                    await anyio.sleep(0.5)
                except WorkflowError as error:
                    self._trouble = error
                    self.events.news.notify()

    def interrupt(self) -> None:
        self.serving = False
        if self._scope is not None:
            self._scope.cancel()
        self.events.news.notify()

    def _on_notice(self, notice: Notice, handover: Handover | None) -> None:
        if notice.created != self._session.created or type(notice.revision) is not int:
            self._stale = True
        elif notice.revision > self._session.revision:
            self._heard_of = max(self._heard_of, notice.revision)
            if handover is not None and not self._lock.locked():
                self._take(handover)
        if self._must_read():
            self._wake_reader()

    def _wake_reader(self) -> None:
        self.events.room.notify()
        self._noticed.notify()

    def _must_read(self) -> bool:
        is_behind = self._cursor < self._session.last_event and len(self.events.unread) < _READ_AHEAD
        return self._stale or self._heard_of > self._session.revision or is_behind

    def _awaits_a_handover(self) -> bool:
        return self._has_all_so_far() and self._client.deployment.monitor.is_worked_on_here(self._session.key)

    def _has_all_so_far(self) -> bool:
        return self._session.status is RUNNING and self._cursor >= self._session.last_event

    def _take(self, handover: Handover) -> None:
        """Only if it is all that has changed."""
        (session, after, batches, asked, answered), codec = handover, self._client.codec
        changes = session.requests_version - self._pending_version
        if (
            (after, batches[-1].last if batches else after) == (self._cursor, session.last_event)
            and changes == len(asked) + len(answered)
            and session.workflow_version == self._session.workflow_version == self._client.workflow.version
            and len(self.events.unread) < _READ_AHEAD
        ):
            try:
                events, new = codec.load_events(batches, after), [codec.load(each, "A request") for each in asked]
            except WorkflowError:  # which is for the reader to meet, not the writer
                return
            if changes:
                gone = {*answered, *(each.request_id for each in new)}
                self._pending = [each for each in self._pending if each.request_id not in gone] + new
            self._move_on(session, batches, events)

    async def _sync(self, with_events: bool = True) -> None:
        """Read the session, its pending requests and its next events, all as of one moment."""
        async with self._lock:
            self._client.deployment.check_entered()
            cursor, wanted = self._cursor, with_events and len(self.events.unread) < _READ_AHEAD

            def read(connection: Connection) -> tuple[Session, list[StoredBatch], _Waits | None]:
                session = self._client.address.read(connection)
                batches = read_page(connection, session, cursor) if wanted else []
                is_known = session.requests_version == self._pending_version
                return session, batches, None if is_known else _read_waits(connection, session)

            self._stale, self._heard_of = False, 0
            try:
                session, batches, waits = await self._client.deployment.database.read(read)
                events = self._client.codec.load_events(batches, cursor)
                if waits is not None:
                    self._pending = await self._client.load_requests(session, waits.questions)
                    self._timers = waits.timers
                if session.workflow_version != self._session.workflow_version:
                    await self.read_index()  # no event names a migration's checkpoint
            except BaseException:
                self._stale = True
                raise
            finally:
                self._wake_reader()
            self._move_on(session, batches, events)

    def _move_on(self, session: Session, batches: Sequence[StoredBatch], events: list[WorkflowEvent]) -> None:
        self._session, self._pending_version = session, session.requests_version
        if batches:
            for event in events[: max(self._replays_through - self._cursor, 0)]:
                if event._ends_watch:
                    event._ends_watch = False
            self._cursor = batches[-1].last
            self.events.unread += events
            for batch in batches:
                if batch.checkpoint_id is not None and batch.checkpoint_id not in self._known:
                    self.note_checkpoint(CheckpointInfo(self.runtime.session_id, batch.checkpoint_id))
        self.events.news.notify()

    async def read_index(self) -> list[CheckpointInfo]:
        index = await super().read_index()
        self._known = {each.checkpoint_id for each in self.checkpoints}
        return index

    async def begin_watch(self) -> None:
        self._trouble = None
        if self._must_read() or not self._awaits_a_handover():  # else no watch can end, and news will come
            await self._sync()
        if self._session.status is HALTED and self._is_drained():
            await self._client.go_on()
            await self._sync()
        if self._to_announce:
            # One that was answered and asked again under the same id has its own event among those that follow.
            later = {event.request.request_id for event in self.events.unread if type(event) is RequestInfoEvent}
            pending = {request.request_id for request in self.pending_requests()} - later
            announced = [RequestInfoEvent(each) for each in self._to_announce if each.request_id in pending]
            self.events.unread.extendleft(reversed(announced))
            self._to_announce = []

    def _is_drained(self) -> bool:
        return not self.events.unread and self._cursor >= self._session.last_event

    def watch_is_over(self, block: bool) -> bool:
        if self._trouble is not None:
            raise self._trouble
        if self._commands_under_way or not self._is_drained():
            return False
        return self._session.ends_watch(block, self.runtime.facilities.clock._microseconds())

    async def status(self) -> RunStatus:
        if self.closed:
            return RunStatus.ENDED
        try:
            try:
                await self._sync()
            except EventsPrunedError:
                await self._sync(with_events=False)
        except CheckpointNotFoundError:
            return RunStatus.ENDED
        return self._session.run_status(bool(self._pending))

    def pending_requests(self) -> list[ExternalRequest]:
        return [] if self._session.status in ENDED else list(self._pending)

    def pending_timers(self) -> list[PendingTimer]:
        return load_timers(self._client.codec, self._timers)

    def pause_checkpoint(self) -> CheckpointInfo | None:
        return self._session.pause_checkpoint

    def explain(self) -> list[str]:
        return explanation_of(self._session)

    async def send(
        self, messages: Sequence[object], responses: Sequence[ExternalResponse], at: CheckpointInfo | None
    ) -> int | None:
        with self._commanding():
            monitor, key = self._client.deployment.monitor, self._session.key
            monitor.begin_write(key)
            try:
                receipt = await self._client.send(messages, responses, at)
            finally:
                monitor.end_write(key)
            if self._session.revision < receipt.session.revision or self._must_read():
                await self._sync_after_command()
        return receipt.after

    async def restore(self, checkpoint: CheckpointInfo) -> None:
        with self._commanding():
            receipt = await self._client.restore(checkpoint)
            async with self._lock:
                self.events.clear()
                self._to_announce = []
                self._cursor, self._session, self._pending_version = receipt.after, receipt.session, -1
                await self.read_index()
            await self._sync_after_command()

    async def cancel(self) -> None:
        with self._commanding():
            await self._client.cancel()
            await self._sync_after_command()

    async def _sync_after_command(self) -> None:
        """The command is stored, so a failure to read back must not be reported as a failure to send."""
        with contextlib.suppress(WorkflowError):
            await self._sync()

    @contextlib.contextmanager
    def _commanding(self) -> Iterator[None]:
        """No watch may end on what was known before a command of this run."""
        self._commands_under_way += 1
        try:
            yield
        finally:
            self._commands_under_way -= 1
            self.events.news.notify()

    async def close(self) -> None:
        self.closed = True
        self.interrupt()
        with anyio.CancelScope(shield=True):
            await self.runtime.aclose(shared_too=False)
