"""An in-process run as its caller sees it: opening, watching, sending commands and closing."""

from collections.abc import Sequence

import anyio
import anyio.lowlevel

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointNotFoundError, RunEndedError, StaleCheckpointError
from agent_workflows._execution.checkpoint_line import CheckpointLine, Loaded
from agent_workflows._execution.handle import no_checkpointing
from agent_workflows._execution.ownership import Ownership
from agent_workflows._execution.step_loop import StepLoop
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestInfoEvent, WorkflowEvent, WorkflowStartedEvent
from agent_workflows._graph.notices import PendingTimer
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.answers import RequestRecord, judge_responses
from agent_workflows._kernel.commit import apply
from agent_workflows._kernel.deliver import refresh
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.lifecycle import CANCELLED, ENDED, HALTED, RUNNING, RunStatus
from agent_workflows._kernel.outcome import Step
from agent_workflows._kernel.rows import ANSWERS, CLOSED, PAUSES, RAN, REQUESTS, SESSION, GivenAnswer
from agent_workflows._kernel.runtime import Facilities, Runtime
from agent_workflows._kernel.snapshot import new_branch
from agent_workflows._kernel.timers import leftovers_of, pending_timers


class LocalRun(StepLoop):
    def __init__(
        self,
        workflow: Workflow,
        session_id: str,
        owner: str | None,
        manager: CheckpointManager | None,
        facilities: Facilities,
        *,
        lockstep: bool,
        concurrent: bool,
    ) -> None:
        runtime = Runtime(
            workflow,
            session_id,
            owner,
            facilities,
            checkpointing=manager is not None,
            concurrent=concurrent,
            on_create=manager._registry(workflow).add_executor if manager else None,
        )
        super().__init__(runtime, CheckpointLine(manager, runtime) if manager else None, lockstep)
        self._workflow = workflow
        self._ownership: Ownership | None = None
        self._announce_on_watch = False
        # What attaching announced, by request id, until a watch begins.
        self._unseen: dict[str, WorkflowEvent] = {}
        self._restoring: anyio.Lock | None = None

    # Opening and closing

    def take_workflow(self) -> None:
        ownership = self._workflow._derive(Ownership)
        if self.runtime.concurrent:
            ownership.check_shareable()
        else:
            ownership.take()
            self._ownership = ownership

    async def abandon(self) -> None:
        """Undo an opening that was refused."""
        if self._ownership is not None:
            self._ownership.give_back_unused()
        with anyio.CancelScope(shield=True):
            await self.runtime.aclose(shared_too=False)

    async def open_at(self, checkpoint: CheckpointInfo | None) -> None:
        """Resume a checkpoint, or with None go on from the session's head."""
        line = self._require_line()
        loaded = None if checkpoint is None else await line.load(checkpoint)
        index = await self.read_index()
        if loaded is None and not index:
            raise CheckpointNotFoundError(f"Session {self.runtime.session_id!r} has no checkpoints.")
        loaded = loaded or await line.load(index[-1])
        id, snapshot = loaded.checkpoint.checkpoint_id, loaded.snapshot
        if checkpoint is None:
            await self._go_to(loaded, fork=False)
        if index[-1:] == [loaded.checkpoint]:  # all that a new run knows of the session
            self.state.attach(
                id, leftovers_of(snapshot), snapshot.table(PAUSES), "cancelled" in snapshot.table(SESSION)
            )
        if checkpoint is not None:
            await self._go_back(loaded, self.state.keeps_keys(id, leftovers_of(snapshot)))
        self._announce_on_watch = self._lockstep
        if not self._lockstep:
            announced = self._announce()
            self._unseen = announced if checkpoint is None else {}

    async def close(self) -> None:
        self.closed = True
        self.interrupt()
        await self._rest()
        self._end_spans()
        ownership, self._ownership = self._ownership, None
        with anyio.CancelScope(shield=True):
            try:
                if self._line is not None:
                    await self._keep_input(self._line)
            finally:
                try:
                    await self.runtime.aclose()
                finally:
                    if ownership is not None:
                        await ownership.give_back()
        error, self._unreported = self._unreported, None
        if error is not None:
            raise error

    # Watching

    async def begin_watch(self) -> None:
        self._unseen = {}
        if self.state.status is HALTED and not self.events.unread:
            self.state.go_on()
            self._wake.notify()
        if self._lockstep and self.state.status not in ENDED:
            self._has_begun = True
            if self._stretch is None:
                self.events.emit(WorkflowStartedEvent())
            if self._announce_on_watch:
                self._announce()

    def watch_is_over(self, block: bool) -> bool:
        if self._stretch is not None or (self._restoring is not None and self._restoring.locked()):
            return False
        self._fall_due()
        if self.state.status is RUNNING:
            self._step_wanted = True
            self._wake.notify()
        return self.state.ends_watch(block, now=0)

    async def status(self) -> RunStatus:
        await anyio.lowlevel.cancel_shielded_checkpoint()
        if self.closed:
            return RunStatus.ENDED
        is_driven = self._stretch is not None or (self.serving and not self._lockstep)
        return self.state.run_status(REQUESTS in self._snapshot.tables, is_driven, self._has_begun)

    def pending_requests(self) -> list[ExternalRequest]:
        if self.state.status in ENDED:
            return []
        pending = {request.request_id: request for request in self._snapshot.pending_requests()} | self.events.asked
        answered = {each.request_id for each in self._inputs}
        return [request for id, request in pending.items() if id not in answered]

    def pending_timers(self) -> list[PendingTimer]:
        return [] if self.state.status is CANCELLED else pending_timers(self._snapshot)

    def pause_checkpoint(self) -> CheckpointInfo | None:
        return self._line.head if self._line and self.state.pause else None

    def explain(self) -> list[str]:
        return explain(self.runtime, self._snapshot)

    def _announce(self) -> dict[str, WorkflowEvent]:
        self._announce_on_watch = False
        announced: dict[str, WorkflowEvent] = {r.request_id: RequestInfoEvent(r) for r in self.pending_requests()}
        self.events.unread.extend(announced.values())
        self.events.news.notify()
        return announced

    # Commands

    async def send(
        self, messages: Sequence[object], responses: Sequence[ExternalResponse], at: CheckpointInfo | None
    ) -> int | None:
        pause, line = self.state.pause, self._line
        if responses and pause and line and await line.is_overtaken() and pause == self.state.pause:
            raise StaleCheckpointError(
                f"Another run has gone on from the pause {pause!r}. Attach to the session again."
            )
        self.check_open()
        now = self._clock._microseconds()
        try:
            answers = judge_responses(self.runtime, self.state, responses, at, self._look_up, now)
        except RunEndedError as error:
            raise error from self.failure
        for answer in answers:
            if line is not None:
                line.history.check_savable(answer.data, f"the answer to request {answer.request_id!r}")
        for answer in answers:
            if answer.request_id in self._unseen:
                self.events.unread.remove(self._unseen.pop(answer.request_id))
        if answers or messages:
            self._inputs += [each.stamped(self._instrument) for each in (*answers, *map(Input, messages))]
            self.state.send(self.runtime.session_id, now)
            self._wake.notify()
            self.events.news.notify()
        return None

    def _look_up(self, request_id: str) -> RequestRecord:
        snapshot = self._snapshot
        queued = [GivenAnswer(each.data, each.at) for each in self._inputs if each.request_id == request_id]
        answers = [*snapshot.table(ANSWERS).get(request_id, ()), *queued]
        if queued:
            return RequestRecord(None, 0, None, answers)
        if (row := snapshot.table(REQUESTS).get(request_id)) is not None:
            return RequestRecord(row.shown, row.order[0], None, answers)
        closed = snapshot.table(CLOSED).get(request_id)
        return RequestRecord(self.events.asked.get(request_id), snapshot.step, closed and closed.reason, answers)

    async def cancel(self) -> None:
        self.state.cancel()
        self._inputs, self._admitted = [], []
        if self._stretch is not None:
            self._stretch.cancel()
        self.events.news.notify()
        await self._rest()
        self._end_spans()

    async def restore(self, checkpoint: CheckpointInfo) -> None:
        loaded = await self._require_line().load(checkpoint)
        await self.read_index()
        self._restoring = self._restoring or anyio.Lock()
        try:
            async with self._restoring:
                left, interrupts = leftovers_of(loaded.snapshot), self._stretch is not None
                keeps_keys = self.state.keeps_keys(checkpoint.checkpoint_id, left, interrupts)
                await self.cancel()
                self.check_open()
                self.events.clear()
                self._unseen, loaded.snapshot.branch = {}, self._snapshot.branch
                await self._go_back(loaded, keeps_keys)
                self._announce()
        finally:
            self.events.news.notify()

    def _require_line(self) -> CheckpointLine:
        if self._line is None:
            raise no_checkpointing()
        return self._line

    async def _go_back(self, loaded: Loaded, keeps_keys: bool) -> None:
        loaded.snapshot.delete(SESSION, "cancelled")
        if not keeps_keys:
            loaded.snapshot.branch = new_branch()
        await self._go_to(loaded, fork=True)
        self.state.restore(loaded.checkpoint.checkpoint_id, leftovers_of(loaded.snapshot), retrying=keeps_keys)

    async def _go_to(self, loaded: Loaded, fork: bool) -> None:
        snapshot = self._snapshot = loaded.snapshot
        self._require_line().move_to(loaded, fork)
        self.runtime.fall_behind()
        step = Step(self.runtime, snapshot, self.events)
        for node, instance in list(self.runtime.instances.items()):
            if not node.items and (instance.initialized or node.key in snapshot.table(RAN)):
                apply(self.runtime.topology, snapshot, [await refresh(step, node)])
        self.failure, self._unreported, self._step_wanted = None, None, False
        self._wake.notify()
