"""An in-process run as its caller sees it: opening, watching, steering and closing."""

from collections.abc import Sequence

import anyio
import anyio.lowlevel

from agent_workflows._checkpoints.manager import CheckpointManager
from agent_workflows._errors import CheckpointNotFoundError, RunEndedError, StaleCheckpointError
from agent_workflows._execution.handle import RunStatus, no_checkpointing
from agent_workflows._execution.ownership import Ownership
from agent_workflows._execution.step_loop import StepLoop
from agent_workflows._execution.trail import Loaded, Trail
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    RequestInfoEvent,
    WorkflowEvent,
    WorkflowStartedEvent,
)
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Input, answers_to, check_responses
from agent_workflows._kernel.commit import apply
from agent_workflows._kernel.deliver import refresh
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.outcome import Step
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import RAN, REQUESTS, new_branch
from agent_workflows._kernel.topology import Topology


class LocalRun(StepLoop):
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
        runtime = Runtime(
            workflow._derive(Topology),
            session_id,
            owner,
            checkpointing=manager is not None,
            concurrent=concurrent,
            on_create=manager._registry(workflow).add_executor if manager else None,
        )
        super().__init__(runtime, Trail(manager, runtime) if manager else None, lockstep)
        self._workflow = workflow
        self._ownership: Ownership | None = None
        self._announce_on_watch = False
        # What attaching announced, by request id, until a watch begins.
        self._unseen: dict[str, WorkflowEvent] = {}
        self._had_input = False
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
            self.runtime.instances = {
                node: each for node, each in self.runtime.instances.items() if not node.binding.is_shared_instance
            }
            await self.runtime.aclose()

    async def open_at(self, checkpoint: CheckpointInfo | None) -> None:
        """Resume a checkpoint on a new branch, or with None go on from the session's head."""
        attached = checkpoint is None
        if checkpoint is not None:
            loaded = await self._load(checkpoint)
            loaded.snapshot.branch = new_branch()
        elif index := await self.read_index():
            loaded = await self._require_trail().load(index[-1])
        else:
            raise CheckpointNotFoundError(f"Session {self.runtime.session_id!r} has no checkpoints.")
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
        for answer in answers:
            if answer.request_id in self._unseen:
                self.events.unread.remove(self._unseen.pop(answer.request_id))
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
                # Trying the failed step again is no new branch: its finished handlers keep their keys.
                # If it took input, though, other input may take that place, and must not inherit its key.
                again = self._repeatable and checkpoint == self._require_trail().head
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
                apply(self._topology, snapshot, [await refresh(step, node)])
        self._had_input, self._halted, self._ended, self._step_wanted = True, False, False, False
        self.failure, self._unreported, self._repeatable = None, None, False
        self._wake.notify()
