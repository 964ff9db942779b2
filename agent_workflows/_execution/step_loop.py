"""Drives the kernel for one session in this process: takes input, runs supersteps and saves them."""

from time import perf_counter

import anyio
import anyio.lowlevel

from agent_workflows._errors import CheckpointError
from agent_workflows._execution.event_queue import TIME_SLICE, Signal
from agent_workflows._execution.handle import RunHandle
from agent_workflows._execution.trail import Trail
from agent_workflows._execution.work import SAVE_DEADLINE, Work, hung_store
from agent_workflows._graph.bindings import RequestPortBinding
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    WorkflowErrorEvent,
    WorkflowStartedEvent,
)
from agent_workflows._kernel.admit import Input, admit
from agent_workflows._kernel.commit import commit, failure_of
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.plan import plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import REQUESTS, Snapshot, new_branch


class StepLoop(RunHandle):
    def __init__(self, runtime: Runtime, trail: Trail | None, lockstep: bool) -> None:
        super().__init__(runtime, trail.log if trail else None)
        self._topology = runtime.topology
        self._trail = trail
        self._tracing = runtime.tracing
        if self._tracing is not None:
            self._tracing.note_caller()
        self._snapshot = Snapshot(new_branch(), tracked=trail is not None)
        self._inputs: list[Input] = []
        # Inputs that have joined the snapshot since it was last saved.
        self._admitted: list[Input] = []

        self._lockstep = lockstep
        self._step_wanted = False
        self._started = False
        self._halted = False
        # Failed or cancelled. The snapshot may be spoilt, and only `restore` goes on.
        self._ended = False
        # Whether it failed in a step that had only the messages of its checkpoint.
        self._repeatable = False
        # A save that failed after the reader had left, and that closing therefore raises.
        self._unreported: CheckpointError | None = None
        self._work: Work | None = None
        self._wake = Signal()
        self._rested = Signal()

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
        self._repeatable = not self._admitted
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
            halted = False
            for outcome in outcomes:
                if outcome.error is not None and (failure := failure_of(outcomes)) is not None:
                    self._fail(failure)
                    return
                halted |= outcome.halted
            completed = commit(topology, snapshot, planned, outcomes)
            if self._trail is not None:
                completed.data.checkpoint = await self._save(self._trail, work)
            if events.asked:
                events.asked.clear()
            events.emit(completed)
            self._halted = halted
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
