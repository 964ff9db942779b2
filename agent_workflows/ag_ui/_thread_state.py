"""A thread and its session, as of one sequence number."""

import datetime as dt
from collections.abc import Sequence

import attrs

from agent_workflows import CheckpointInfo, ExternalRequest
from agent_workflows.ag_ui._interrupts import interrupts_for
from agent_workflows.ag_ui._marker import Ending, Json
from agent_workflows.ag_ui._thread import Thread
from agent_workflows.durable import SessionStatus

_ENDINGS: dict[SessionStatus, Ending] = {
    SessionStatus.FAILED: {"type": "failed"},
    SessionStatus.CANCELLED: {"type": "cancelled"},
    SessionStatus.HALTED: {"type": "halted"},
}


@attrs.frozen
class ThreadState:
    """A thread that does not exist is new and empty."""

    thread: Thread
    status: SessionStatus
    pause: CheckpointInfo | None = None
    """While the session works for a timer, a resume is judged by the pause that it left."""
    pending: Sequence[ExternalRequest] = ()
    head: CheckpointInfo | None = None
    shared_state: Json = attrs.field(factory=dict)
    can_go_back: bool = False
    """Whether a turn that failed or was stopped can be dropped, by going back to the thread's last rest."""
    read_at: dt.datetime = attrs.field(factory=lambda: dt.datetime.now(dt.UTC))

    @property
    def interrupts(self) -> list[ExternalRequest]:
        return [each for each in self.pending if not self.thread.is_client_call(each)]

    @property
    def client_calls(self) -> dict[str, ExternalRequest]:
        """The open calls to the front end's own tools, by tool call id. They are no interrupts."""
        ids = self.thread.call_ids()
        return {ids[each.request_id]: each for each in self.pending if self.thread.is_client_call(each)}

    @property
    def failed_in_model(self) -> bool:
        return self.status is SessionStatus.FAILED and self.thread.model_failed

    @property
    def was_stopped(self) -> bool:
        turns = self.thread.turns
        return self.status is SessionStatus.CANCELLED and bool(turns) and turns[-1].accepted["kind"] == "stop"

    def is_closed(self, request_id: str) -> bool:
        """Whether it was withdrawn or has expired, though no worker may have noticed yet."""
        deadline = next((each.expires_at for each in self.pending if each.request_id == request_id), None)
        return request_id in self.thread.questions.closed or (deadline is not None and deadline <= self.read_at)

    def answered_since(self, number: int) -> bool:
        """An operator's answer leaves no mark in the log, so an interrupt that is no longer open counts as answered."""
        return self.thread.questions.interrupts_since(number) > len(self.interrupts)

    def ending(self) -> Ending:
        if self.pause is None:
            return _ENDINGS.get(self.status, {"type": "success"})
        if not self.interrupts:
            return {"type": "success", "pendingToolCallIds": list(self.client_calls)}
        interrupts = interrupts_for(self.interrupts, self.pause.checkpoint_id, self.thread.call_ids())
        return {"type": "interrupt", "interrupts": interrupts}
