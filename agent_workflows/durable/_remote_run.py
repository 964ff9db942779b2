"""A run of a durable session. It only reads and sends; some worker, here or elsewhere, does the work."""

import contextlib
from collections.abc import Iterator, Sequence

import anyio

from agent_workflows._errors import CheckpointNotFoundError, CheckpointStoreError, WorkflowError
from agent_workflows._execution.handle import RunHandle, RunStatus
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestInfoEvent
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._sql.connection import Connection
from agent_workflows.durable import _reading as reading
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._catalog import close_own_executors
from agent_workflows.durable._client import Client
from agent_workflows.durable._codec import load_texts
from agent_workflows.durable._errors import EventsPrunedError
from agent_workflows.durable._journal import logger
from agent_workflows.durable._tables import Session

# Past this, events stay in the database until the reader has room. The session works on regardless.
_READ_AHEAD = 1000
# Seconds between two reads of a busy session, so that reading does not cost more than working.
_BREATHER = 0.01

_STATUSES = {
    tables.NEW: RunStatus.NOT_STARTED,
    tables.RUNNING: RunStatus.RUNNING,
    tables.PAUSED: RunStatus.PENDING_REQUESTS,
    tables.IDLE: RunStatus.IDLE,
    tables.HALTED: RunStatus.IDLE,
    tables.FAILED: RunStatus.ENDED,
    tables.CANCELLED: RunStatus.ENDED,
}


class RemoteRun(RunHandle):
    def __init__(self, client: Client, session: Session, after: int) -> None:
        super().__init__(client.runtime, client.log)
        self._client = client
        self._session = session
        client.address.pin(session)
        # The number of the last event that was put on the queue.
        self._cursor = after
        self._pending: list[ExternalRequest] = []
        self._pending_version = -1
        self._to_announce: list[ExternalRequest] = []
        self._known: set[str] = set()
        self._lock = anyio.Lock(fast_acquire=True)
        self._stale = True
        self._steering = 0
        self._trouble: WorkflowError | None = None
        self._scope: anyio.CancelScope | None = None

    async def catch_up(self, announce: bool) -> None:
        """For a session that began before this run."""
        await self._sync(with_events=False)
        if announce:
            self._cursor = self._session.last_event
            self._to_announce = list(self._pending)

    async def serve(self) -> None:
        monitor = self._client.deployment.monitor
        with anyio.CancelScope() as self._scope, monitor.reading(self._session.key, self._on_version):
            while self.serving:
                behind = self._cursor < self._session.last_event and len(self.events.unread) < _READ_AHEAD
                if self._trouble is not None or not (self._stale or behind):
                    await self.events.room.wait()
                    continue
                try:
                    await self._sync()
                    if self._session.status == tables.RUNNING and self._cursor >= self._session.last_event:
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

    def _on_version(self, version: int | None) -> None:
        if version != self._session.version:
            self._stale = True
            self.events.room.notify()

    async def _sync(self, with_events: bool = True) -> None:
        """Read the session, its pending requests and its next events, all as of one moment."""
        async with self._lock:
            self._client.deployment.check_entered()
            cursor, wanted = self._cursor, with_events and len(self.events.unread) < _READ_AHEAD

            def read(connection: Connection) -> tuple[Session, list[bytes] | None, list[tuple[int, str | None, bytes]]]:
                session = self._client.address.read(connection)
                asked = session.requests_version != self._pending_version
                more = wanted and session.last_event > cursor
                return (
                    session,
                    tables.read_pending(connection, session.key) if asked else None,
                    tables.read_events(connection, session.key, cursor) if more else [],
                )

            self._stale = False
            try:
                session, questions, batches = await self._client.deployment.database.read(read)
            except BaseException:
                self._stale = True
                raise
            if wanted:
                reading.check_kept(session, cursor)
            events = reading.decode(self._client.codec, batches, cursor)
            if questions is not None:
                self._pending = [self._client.codec.load(question, "A request") for question in questions]
            self._session, self._pending_version = session, session.requests_version
            if batches and cursor == self._cursor:
                self._cursor = batches[-1][0]
                self.events.unread += events
                for _, checkpoint_id, _ in batches:
                    if checkpoint_id is not None and checkpoint_id not in self._known:
                        self.note_checkpoint(CheckpointInfo(self.runtime.session_id, checkpoint_id))
            self.events.news.notify()
            self.events.room.notify()

    async def read_index(self) -> list[CheckpointInfo]:
        index = await super().read_index()
        self._known = {each.checkpoint_id for each in self.checkpoints}
        return index

    async def begin_watch(self) -> None:
        self._trouble = None
        await self._sync()
        if self._session.status == tables.HALTED and self._is_drained():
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
        if self._steering or not self._is_drained():
            return False
        status = self._session.status
        return status not in (tables.NEW, tables.RUNNING) and not (block and status == tables.PAUSED)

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
        if self._session.status == tables.HALTED and self._pending:
            return RunStatus.PENDING_REQUESTS
        return _STATUSES[self._session.status]

    def pending_requests(self) -> list[ExternalRequest]:
        return [] if self._session.status in tables.ENDED else list(self._pending)

    def pause_checkpoint(self) -> CheckpointInfo | None:
        return self._session.pause

    def explain(self) -> list[str]:
        return load_texts(self._session.notes)

    async def send(
        self, messages: Sequence[object], responses: Sequence[ExternalResponse], at: CheckpointInfo | None
    ) -> int | None:
        with self._steered():
            receipt = await self._client.send(messages, responses, at)
            await self._sync_after_command()
        return receipt.after

    async def restore(self, checkpoint: CheckpointInfo) -> None:
        with self._steered():
            receipt = await self._client.restore(checkpoint)
            async with self._lock:
                self.events.clear()
                self._to_announce = []
                self._cursor, self._session, self._pending_version = receipt.after, receipt.session, -1
                await self.read_index()
            await self._sync_after_command()

    async def cancel(self) -> None:
        with self._steered():
            await self._client.cancel()
            await self._sync_after_command()

    async def _sync_after_command(self) -> None:
        """The command is stored, so a failure to read back must not be reported as a failure to send."""
        with contextlib.suppress(WorkflowError):
            await self._sync()

    @contextlib.contextmanager
    def _steered(self) -> Iterator[None]:
        """No watch may end on what was known before a command of this run."""
        self._steering += 1
        try:
            yield
        finally:
            self._steering -= 1
            self.events.news.notify()

    async def close(self) -> None:
        self.closed = True
        self.interrupt()
        with anyio.CancelScope(shield=True):
            await close_own_executors(self.runtime)
