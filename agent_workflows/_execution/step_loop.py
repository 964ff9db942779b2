"""Drives the kernel for one session in this process: takes input, runs supersteps and saves them."""

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING

import anyio
import anyio.lowlevel

from agent_workflows._errors import CheckpointConflictError, CheckpointError
from agent_workflows._execution.checkpoint_line import CheckpointLine
from agent_workflows._execution.event_queue import TIME_SLICE, Signal
from agent_workflows._execution.handle import RunHandle
from agent_workflows._execution.stretch import SAVE_DEADLINE, Stretch, hung_store
from agent_workflows._graph.bindings import RequestPortBinding
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    RequestClosedEvent,
    SuperStepCompletedEvent,
    WorkflowErrorEvent,
    WorkflowStartedEvent,
)
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._graph.requests import ExternalResponse
from agent_workflows._kernel.admit import Arrivals, Input, admit
from agent_workflows._kernel.deliver import deliver
from agent_workflows._kernel.lifecycle import CANCELLED, ENDED, HALTED, RUNNING, WAITING, SessionState
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.plan import Plan
from agent_workflows._kernel.rows import PAUSES
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot, new_branch
from agent_workflows._kernel.superstep import run_supersteps
from agent_workflows._kernel.timers import leftovers_of

if TYPE_CHECKING:
    from agent_workflows._migration.revision import Revision


class StepLoop(RunHandle):
    def __init__(self, runtime: Runtime, line: CheckpointLine | None, lockstep: bool) -> None:
        super().__init__(runtime, line.log if line else None)
        self.state = SessionState()
        self._line = line
        self._clock = runtime.facilities.clock
        self._instrument = runtime.instrument
        if self._instrument is not None:
            self._instrument.note_caller()
        self._snapshot = Snapshot(new_branch(), tracked=line is not None)
        self._inputs: list[Input] = []
        # Inputs that have joined the snapshot since it was last saved.
        self._admitted: list[Input] = []

        self._lockstep = lockstep
        self._step_wanted = False
        self._has_begun = False
        # Whether the next superstep is the first after a rest.
        self._is_first = False
        self._yield_at = 0.0
        # A save that failed after the reader had left, and that closing therefore raises.
        self._unreported: CheckpointError | None = None
        self._stretch: Stretch | None = None
        self._wake = Signal()
        self._rested = Signal()

    async def serve(self) -> None:
        state = self.state
        self._clock._add_sleeper(self._catch_up_with_clock)
        try:
            while self.serving:
                self._fall_due()
                if state.status is RUNNING and (self._step_wanted or not self._lockstep):
                    await self._work_off()
                elif state.wakes_at is not None and state.status in WAITING:
                    with anyio.move_on_after(self._clock._seconds_until(state.wakes_at)):
                        await self._wake.wait()
                else:
                    await self._wake.wait()
        finally:
            self._clock._remove_sleeper(self._catch_up_with_clock)
            self._rested.notify()

    def interrupt(self) -> None:
        self.serving = False
        if self._stretch is not None:
            self._stretch.stop()
        self.events.news.notify()
        self._wake.notify()

    def _fall_due(self) -> None:
        if self.state.wakes_at is not None and self.state.fall_due(self._clock._microseconds(), self._snapshot.step):
            self._wake.notify()
            self.events.news.notify()

    async def _catch_up_with_clock(self) -> int | None:
        state = self.state
        if state.wakes_at is not None and state.wakes_at <= self._clock._microseconds():
            self._fall_due()
            while self.serving and (state.status is RUNNING or self._stretch is not None):
                self._step_wanted = True
                self._wake.notify()
                await self._rested.wait()
            self._step_wanted = False
        return state.wakes_at if self.serving and state.status in (RUNNING, *WAITING) else None

    async def _work_off(self) -> None:
        self._has_begun, self._step_wanted, self._is_first, finished = True, False, True, False
        stretch = self._stretch = Stretch(self.runtime, self._snapshot, self.events)
        stretch.step.retrying, self._yield_at = self.state.retrying, perf_counter() + TIME_SLICE
        try:
            if self._instrument is not None:
                self._instrument.begin(self._snapshot)
            with stretch.scope:
                if self._line is not None and self._line.migration is not None:
                    await self._save_migration(self._line, self._line.migration)
                if (failure := await run_supersteps(self, self.runtime, self._snapshot)) is not None:
                    self._fail(failure)
                finished = not stretch.scope.cancel_called
            if not finished and stretch.timed_out:
                raise hung_store(self.runtime.session_id)
        except Exception as error:
            if not self.serving and isinstance(error, CheckpointError):
                self._unreported = error
            self._fail(WorkflowErrorEvent(error))
        finally:
            if not finished and self.state.status not in ENDED:
                self.state.cancel()
            self._stretch = None
            self._end_spans()
            self.events.asked.clear()
            self._rested.notify()
            self.events.news.notify()

    def _fail(self, failure: WorkflowErrorEvent) -> None:
        self.state.fail()
        self.failure, self._inputs, self._admitted = failure.exception, [], []
        self.events.emit(failure)
        if self._instrument is not None:
            self._instrument.fail(failure.exception)

    def _end_spans(self) -> None:
        """A run that has finished may never be closed, so its spans do not wait for that."""
        if self._instrument is not None and (self.closed or self.state.status is not RUNNING):
            self._instrument.rest(over=self.closed or self.state.status not in (HALTED, *WAITING))

    # The kernel's driver

    def take_arrivals(self) -> Arrivals | None:
        if (self._is_first or not self._snapshot.inbox) and not self._lockstep:
            self.events.emit(WorkflowStartedEvent())
        self._is_first = False
        if not self._inputs and self._snapshot.inbox:
            return None
        inputs, self._inputs = self._inputs, []
        self._admitted = inputs
        return Arrivals(inputs, self.state.open_step(self._clock._microseconds()))

    async def admitted(self, arrivals: Arrivals, timed_out: list[RequestClosedEvent]) -> bool:
        # A port only passes an answer or a timeout on, so the loser of a race between two runs fails at that step's
        # checkpoint, before anything acts. An executor's own port acts at once, so its answer is saved first.
        line, nodes = self._line, self.runtime.topology.nodes
        if line is not None and not line.forking and line.head is not None:
            if arrivals.due is not None and await line.is_overtaken():
                raise CheckpointConflictError(
                    f"Session {self.runtime.session_id!r} was cancelled, or went on in another run, while this one "
                    "slept. Attach to it again."
                )
            verdicts = [
                each for each in self._snapshot.inbox if type(each.message) in (ExternalResponse, RequestTimedOut)
            ]
            new = [each for each in verdicts if each.source in (None, each.target)]
            if any(not isinstance(nodes[each.target].binding, RequestPortBinding) for each in new):
                self.state.head = (await self._save(line)).checkpoint_id
        for event in timed_out:
            self.events.emit(event)
        return self.serving

    async def skip_step(self) -> bool:
        self.state.end_step(self.state.head, leftovers_of(self._snapshot), halted=False)
        return False

    async def deliver(self, planned: Plan) -> Sequence[Outcome] | None:
        stretch = self._stretch
        assert stretch is not None
        self.events.emit(planned.started)
        for event in planned.entries:
            self.events.emit(event)
        if len(planned.deliveries) == 1:
            ((node, envelopes),) = planned.deliveries.items()
            outcomes = [await deliver(stretch.step, node, envelopes)]
        else:
            outcomes = await stretch.deliver_all(planned)
        stretch.step.retrying = False
        return None if stretch.is_cancelled else outcomes

    async def store(
        self,
        planned: Plan,
        outcomes: Sequence[Outcome],
        completed: SuperStepCompletedEvent,
        withdrawn: Sequence[RequestClosedEvent],
    ) -> bool:
        events, state, head = self.events, self.state, None
        if self._line is not None:
            completed.data.checkpoint = checkpoint = await self._save(self._line)
            head = checkpoint.checkpoint_id
        if events.asked:
            events.asked.clear()
        for event in withdrawn:
            if all(each.request_id != event.request.request_id for each in self._inputs):
                events.emit(event)
        events.emit(completed)
        state.end_step(head, leftovers_of(self._snapshot), completed._ends_watch)
        if state.status is not RUNNING:
            self._fall_due()
        if self._lockstep or not self.serving or state.status is not RUNNING:
            return False
        if perf_counter() >= self._yield_at:
            await events.wait_for_room()
            await anyio.lowlevel.checkpoint()
            self._yield_at = perf_counter() + TIME_SLICE
        return True

    async def _save(self, line: CheckpointLine) -> CheckpointInfo:
        stretch, snapshot, pauses = self._stretch, self._snapshot, self.state.earlier_pauses
        if pauses or PAUSES in snapshot.tables:
            for id in snapshot.table(PAUSES).keys() ^ pauses.keys():
                snapshot.put_or_delete(PAUSES, id, pauses.get(id))
        if stretch is not None:
            stretch.protect()
        checkpoint = await line.save(snapshot)
        if stretch is not None:
            stretch.expose()
        self._admitted = []
        self.note_checkpoint(checkpoint)
        return checkpoint

    async def _save_migration(self, line: CheckpointLine, migration: "Revision") -> None:
        """Only now that the session has work, so that looking at it changes nothing."""
        if migration.edited:
            self.state.earlier_pauses = {}
        self.state.head = (await self._save(line)).checkpoint_id
        for event in migration.withdrawn:
            self.events.emit(event)

    async def _rest(self) -> None:
        while self._stretch is not None:
            await self._rested.wait()

    async def _keep_input(self, line: CheckpointLine) -> None:
        """An answer that was accepted stands, and so does a first message that a handler may have acted on.

        They are saved for the next run to deliver, under the same keys.
        """
        answers = [each for each in self._admitted + self._inputs if each.request_id is not None]
        inputs = self._admitted if line.head is None and not answers else answers if line.head else []
        if not inputs:
            return
        self._inputs, self._admitted, branch = [], [], self._snapshot.branch
        with anyio.move_on_after(SAVE_DEADLINE) as waiting:
            if self.state.status is CANCELLED:  # the open step has left the snapshot unusable
                self._snapshot = await line.reload(branch)
            admit(self.runtime.topology, self._snapshot, Arrivals(inputs))
            if any(each.source is None for each in self._snapshot.inbox):
                await self._save(line)
        if waiting.cancelled_caught:
            raise hung_store(self.runtime.session_id)
