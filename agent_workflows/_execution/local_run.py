"""Drives the kernel for one session in this process."""

from collections.abc import Sequence
from time import perf_counter

import anyio
import anyio.lowlevel

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._errors import CheckpointError, CheckpointNotFoundError, RunEndedError, StaleCheckpointError
from agent_workflows._execution.event_queue import Signal
from agent_workflows._execution.handle import RunHandle, RunStatus, no_checkpointing
from agent_workflows._execution.ownership import Ownership
from agent_workflows._execution.trail import Loaded, Trail
from agent_workflows._execution.work import SAVE_DEADLINE, Work, hung_store
from agent_workflows._graph.bindings import RequestPortBinding
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    RequestInfoEvent,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowStartedEvent,
)
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Input, admit, answers_to, check_responses
from agent_workflows._kernel.commit import apply, commit, failure_of
from agent_workflows._kernel.deliver import deliver, refresh
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.outcome import Step
from agent_workflows._kernel.plan import plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import RAN, REQUESTS, Snapshot, new_branch
from agent_workflows._kernel.topology import Topology

# How long the run may keep the event loop to itself between supersteps, in seconds.
TIME_SLICE = 0.001


class LocalRun(RunHandle):
    def __init__(
        self,
        workflow: Workflow,
        session_id: str,
        owner: str | None,
        manager: CheckpointManager | None,
        *,
        lockstep: bool,
        concurrent: bool,
    ) -> None:
        self._workflow = workflow
        self._topology = workflow._derive(Topology)
        runtime = Runtime(
            self._topology,
            session_id,
            owner,
            checkpointing=manager is not None,
            concurrent=concurrent,
            on_create=workflow._derive(Registry).add_executor if manager else None,
        )
        self._trail = Trail(manager, runtime) if manager else None
        super().__init__(runtime, self._trail.log if self._trail else None)
        self._tracing = runtime.tracing
        if self._tracing is not None:
            self._tracing.note_caller()
        self._ownership: Ownership | None = None
        self._snapshot = Snapshot(new_branch(), tracked=manager is not None)
        self._inputs: list[Input] = []
        # Inputs that have joined the snapshot since it was last saved.
        self._admitted: list[Input] = []

        self._lockstep = lockstep
        self._step_wanted = False
        self._announce_on_watch = False
        # What attaching announced, by request id, until a watch begins.
        self._unseen: dict[str, WorkflowEvent] = {}
        self._had_input = False
        self._started = False
        self._halted = False
        # Failed or cancelled. The snapshot may be spoilt, and only `restore` goes on.
        self._ended = False
        # A save that failed after the reader had left, and that closing therefore raises.
        self._unreported: CheckpointError | None = None
        self._restoring: anyio.Lock | None = None
        self._work: Work | None = None
        self._wake = Signal()
        self._rested = Signal()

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
            self.runtime.instances = {
                node: each for node, each in self.runtime.instances.items() if not node.binding.is_shared_instance
            }
            await self.runtime.aclose()

    async def open_at(self, checkpoint: CheckpointInfo | None) -> None:
        """Resume a checkpoint on a new branch, or with None go on from the session's head."""
        attached = checkpoint is None
        checkpoint = checkpoint or await self.require_log().latest()
        if checkpoint is None:
            raise CheckpointNotFoundError(f"Session {self.runtime.session_id!r} has no checkpoints.")
        loaded = await self._load(checkpoint)
        if not attached:
            loaded.snapshot.branch = new_branch()
        await self._go_to(loaded, fork=not attached)
        self._announce_on_watch = self._lockstep
        if not self._lockstep:
            announced = self._announce()
            self._unseen = announced if attached else {}

    async def close(self) -> None:
        self.closed = True
        self.interrupt()
        await self._rest()
        self._end_spans()
        ownership, self._ownership = self._ownership, None
        with anyio.CancelScope(shield=True):
            try:
                if self._trail is not None:
                    await self._keep_answers(self._trail)
            finally:
                try:
                    await self.runtime.aclose()
                finally:
                    if ownership is not None:
                        await ownership.give_back()
        error, self._unreported = self._unreported, None
        if error is not None:
            raise error

    async def _keep_answers(self, trail: Trail) -> None:
        """An answer that was accepted stands, so it is saved for the next run to deliver."""
        answers = [each for each in self._admitted + self._inputs if each.request_id is not None]
        if not answers or trail.head is None:
            return
        self._inputs, self._admitted = [], []
        with anyio.move_on_after(SAVE_DEADLINE) as waiting:
            if self._ended:  # the open step has spoilt the snapshot
                loaded = await trail.load(trail.head)
                trail.move_to(loaded, trail.forking)
                loaded.snapshot.branch = self._snapshot.branch
                self._snapshot = loaded.snapshot
            if any(each.request_id in self._snapshot.table(REQUESTS) for each in answers):
                admit(self._topology, self._snapshot, answers)
                self.note_checkpoint(await trail.save(self._snapshot))
        if waiting.cancelled_caught:
            raise hung_store(self.runtime.session_id)

    # Working

    async def serve(self) -> None:
        while self.serving:
            if self._has_work() and (self._step_wanted or not self._lockstep):
                await self._work_off()
            else:
                await self._wake.wait()

    def interrupt(self) -> None:
        self.serving = False
        if self._work is not None:
            self._work.stop()
        self.events.news.notify()
        self._wake.notify()

    def _has_work(self) -> bool:
        return bool(self._snapshot.inbox or self._inputs) and not (self._halted or self._ended)

    async def _work_off(self) -> None:
        self._started, self._step_wanted, finished = True, False, False
        work = self._work = Work(self.runtime, self._snapshot, self.events)
        try:
            if self._tracing is not None:
                self._tracing.begin(self._snapshot)
            with work.scope:
                await self._run_steps(work)
                finished = not work.scope.cancel_called
            if not finished and work.timed_out:
                raise hung_store(self.runtime.session_id)
        except Exception as error:
            if not self.serving and isinstance(error, CheckpointError):
                self._unreported = error
            self._fail(WorkflowErrorEvent(error))
        finally:
            self._ended |= not finished
            self._work = None
            self._end_spans()
            self.events.asked.clear()
            self._rested.notify()
            self.events.news.notify()

    def _fail(self, failure: WorkflowErrorEvent) -> None:
        self._ended, self.failure = True, failure.exception
        self._inputs, self._admitted = [], []
        self.events.emit(failure)
        if self._tracing is not None:
            self._tracing.fail(failure.exception)

    def _end_spans(self) -> None:
        """A run that has finished may never be closed, so its spans do not wait for that."""
        if self._tracing is not None and (self.closed or not self._has_work()):
            waits = self._halted or REQUESTS in self._snapshot.tables
            self._tracing.rest(over=self.closed or self._ended or not waits)

    async def _run_steps(self, work: Work) -> None:
        events, topology, snapshot = self.events, self._topology, self._snapshot
        step, scope = work.step, work.scope
        fresh, yield_at = True, perf_counter() + TIME_SLICE
        while True:
            if (fresh or not snapshot.inbox) and not self._lockstep:
                events.emit(WorkflowStartedEvent())
            fresh = False
            if self._inputs:
                await self._admit(work)
                if not self.serving:
                    return
            planned = plan(topology, snapshot)
            for event in planned.events:
                events.emit(event)
            if len(planned.deliveries) == 1:
                ((node, envelopes),) = planned.deliveries.items()
                outcomes = [await deliver(step, node, envelopes)]
            else:
                outcomes = await work.deliver_all(planned)
            if scope.cancel_called:
                return
            if (failure := failure_of(outcomes)) is not None:
                self._fail(failure)
                return
            completed = commit(topology, snapshot, planned, outcomes)
            if self._trail is not None:
                completed.data.checkpoint = await self._save(self._trail, work)
            if events.asked:
                events.asked.clear()
            events.emit(completed)
            self._halted = any(outcome.halted for outcome in outcomes)
            if self._lockstep or not (self.serving and self._has_work()):
                return
            if perf_counter() >= yield_at or scope.cancel_called:
                await events.wait_for_room()
                await anyio.lowlevel.checkpoint()
                yield_at = perf_counter() + TIME_SLICE

    async def _admit(self, work: Work) -> None:
        inputs, self._inputs = self._inputs, []
        # A port only passes an answer on, so the loser of a race between two runs fails at that step's
        # checkpoint, before anything acts. An executor's own port acts at once, so its answer is saved first.
        askers = [self._snapshot.table(REQUESTS).get(each.request_id or "") for each in inputs]
        acts = any(row and not isinstance(self._topology.nodes[row[1]].binding, RequestPortBinding) for row in askers)
        if not self._snapshot.inbox and all(each.request_id is None for each in inputs):
            # A message is not saved before it is handled. Should this step die, the message that takes its place
            # after an attach is another one, and must not inherit its idempotency key.
            self._snapshot.branch = new_branch()
        admit(self._topology, self._snapshot, inputs)
        self._admitted = inputs
        if acts and self._trail is not None and not self._trail.forking:
            await self._save(self._trail, work)

    async def _save(self, trail: Trail, work: Work) -> CheckpointInfo:
        work.protect()
        checkpoint = await trail.save(self._snapshot)
        work.expose()
        self._admitted = []
        self.note_checkpoint(checkpoint)
        return checkpoint

    async def _rest(self) -> None:
        while self._work is not None:
            await self._rested.wait()

    # Watching

    async def begin_watch(self) -> None:
        self._unseen = {}
        if self._halted and not self.events.unread:
            self._halted = False
            self._wake.notify()
        if self._lockstep and not self._ended:
            self._started = True
            if self._work is None:
                self.events.emit(WorkflowStartedEvent())
            if self._announce_on_watch:
                self._announce()

    def watch_is_over(self, block: bool) -> bool:
        if self._work is not None or (self._restoring is not None and self._restoring.locked()):
            return False
        if self._ended or self._halted:
            return True
        if self._has_work():
            self._step_wanted = True
            self._wake.notify()
            return False
        return self._had_input and not (block and REQUESTS in self._snapshot.tables)

    async def status(self) -> RunStatus:
        await anyio.lowlevel.cancel_shielded_checkpoint()
        if self._ended or self.closed:
            return RunStatus.ENDED
        if self._work is not None or (self._has_work() and self.serving and not self._lockstep):
            return RunStatus.RUNNING
        if not self._had_input or (self._has_work() and not self._started):
            return RunStatus.NOT_STARTED
        return RunStatus.PENDING_REQUESTS if REQUESTS in self._snapshot.tables else RunStatus.IDLE

    def pending_requests(self) -> list[ExternalRequest]:
        if self._ended:
            return []
        pending = {request.request_id: request for request in self._snapshot.pending_requests()} | self.events.asked
        answered = {each.request_id for each in self._inputs}
        return [request for id, request in pending.items() if id not in answered]

    def pause_checkpoint(self) -> CheckpointInfo | None:
        busy = self._work is not None or self._snapshot.inbox or self._inputs
        paused = not (busy or self._ended) and REQUESTS in self._snapshot.tables
        return self._trail.head if paused and self._trail else None

    def explain(self) -> list[str]:
        return explain(self.runtime, self._snapshot)

    def _announce(self) -> dict[str, WorkflowEvent]:
        self._announce_on_watch = False
        announced: dict[str, WorkflowEvent] = {r.request_id: RequestInfoEvent(r) for r in self.pending_requests()}
        self.events.unread.extend(announced.values())
        self.events.news.notify()
        return announced

    # Steering

    async def send(
        self, messages: Sequence[object], responses: Sequence[ExternalResponse], at: CheckpointInfo | None
    ) -> int | None:
        pause = self.pause_checkpoint()
        overtaken = responses and pause and self._trail and await self._trail.is_overtaken_at(pause)
        if overtaken and pause is not None and pause == self.pause_checkpoint():
            raise StaleCheckpointError(
                f"Another run has gone on from the pause {pause.checkpoint_id!r}. Attach to the session again."
            )
        self.check_open()
        if self._ended:
            what = "was cancelled" if self.failure is None else "has failed"
            raise RunEndedError(f"The run {what}, and takes no input until it is restored.") from self.failure
        answers = []
        if responses or at:
            answers = check_responses(
                responses,
                {request.request_id: request for request in self.pending_requests()},
                lambda id: answers_to(self._snapshot, self._inputs, id),
                self.pause_checkpoint(),
                at,
            )
        if self._trail is not None:
            for answer in answers:
                self._trail.history.check_savable(answer.data, f"the answer to request {answer.request_id!r}")
        for id in self._unseen.keys() & {answer.request_id for answer in answers}:
            self.events.unread.remove(self._unseen.pop(id))
        if answers or messages:
            inputs = [*answers, *map(Input, messages)]
            self._inputs += inputs if self._tracing is None else map(self._tracing.stamp, inputs)
            self._had_input = True
            self._wake.notify()
            self.events.news.notify()
        return None

    async def cancel(self) -> None:
        self._ended = True
        self._inputs, self._admitted = [], []
        if self._work is not None:
            self._work.cancel()
        self.events.news.notify()
        await self._rest()
        self._end_spans()

    async def restore(self, checkpoint: CheckpointInfo) -> None:
        loaded = await self._load(checkpoint)
        self._restoring = self._restoring or anyio.Lock()
        try:
            async with self._restoring:
                # Trying the step that ended the run again is no new branch: its finished handlers keep their keys.
                again = self._ended and checkpoint == self._require_trail().head and loaded.snapshot.inbox
                loaded.snapshot.branch = self._snapshot.branch if again else new_branch()
                await self.cancel()
                self.check_open()
                self.events.clear()
                self._unseen = {}
                await self._go_to(loaded, fork=True)
                self._announce()
        finally:
            self.events.news.notify()

    def _require_trail(self) -> Trail:
        if self._trail is None:
            raise no_checkpointing()
        return self._trail

    async def _load(self, checkpoint: CheckpointInfo) -> Loaded:
        loaded = await self._require_trail().load(checkpoint)
        await self.read_index()
        return loaded

    async def _go_to(self, loaded: Loaded, fork: bool) -> None:
        snapshot = self._snapshot = loaded.snapshot
        self._require_trail().move_to(loaded, fork)
        self.runtime.fall_behind()
        step = Step(self.runtime, snapshot, self.events, shared=False, provisional=False)
        for node, instance in list(self.runtime.instances.items()):
            if instance.initialized or node.key in snapshot.table(RAN):
                apply(self._topology, snapshot, await refresh(step, node))
        self._had_input, self._halted, self._ended, self._step_wanted = True, False, False, False
        self.failure = self._unreported = None
        self._wake.notify()
