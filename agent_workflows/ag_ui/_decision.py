"""What a request means for a thread as it stands. There is no I/O here."""

from collections.abc import Sequence

import attrs
from ag_ui.core import UserMessage

from agent_workflows import CheckpointInfo, ExternalRequest, ExternalResponse
from agent_workflows.ag_ui._errors import RefusedError
from agent_workflows.ag_ui._input import InputConverter, recorded
from agent_workflows.ag_ui._interrupts import answer_messages, interrupts_for, responses_for
from agent_workflows.ag_ui._marker import Accepted, Ending, digest_of
from agent_workflows.ag_ui._request import RunRequest
from agent_workflows.ag_ui._thread import Thread, Turn
from agent_workflows.durable import SessionStatus

_ENDINGS: dict[SessionStatus, Ending] = {
    SessionStatus.FAILED: {"type": "failed"},
    SessionStatus.CANCELLED: {"type": "cancelled"},
    SessionStatus.HALTED: {"type": "halted"},
}


@attrs.frozen
class ThreadState:
    """A thread and its session at one sequence number. A thread that does not exist is new and empty."""

    thread: Thread
    status: SessionStatus
    pause: CheckpointInfo | None = None
    pending: Sequence[ExternalRequest] = ()

    def ending(self) -> Ending:
        if self.pause is None:
            return _ENDINGS.get(self.status, {"type": "success"})
        interrupts = interrupts_for(self.pending, self.pause.checkpoint_id, self.thread.call_ids())
        return {"type": "interrupt", "interrupts": interrupts}


@attrs.frozen
class Submission:
    accepted: Accepted
    messages: Sequence[object] = ()
    responses: Sequence[ExternalResponse] = ()


class PrunedError(RefusedError):
    """The client is sent the thread with this, so that it can place its next message."""


def decide(request: RunRequest, state: ThreadState, converter: InputConverter) -> Submission | Turn | None:
    """What to record, or the earlier request that this one repeats, or None if it has nothing new."""
    if request.body.resume:
        return _resume(request, state)
    if request.checkpoint_id is not None and request.checkpoint_id != (state.pause and state.pause.checkpoint_id):
        raise _not_found()
    return _input(request, state, converter)


def _resume(request: RunRequest, state: ThreadState) -> Submission | Turn:
    entries = {entry.interrupt_id: entry for entry in request.body.resume or ()}
    if len(entries) != len(request.body.resume or ()):
        raise RefusedError("WORKFLOW_RESUME_INVALID", "The resume names an interrupt twice.")
    digest = digest_of({id: [entry.status, entry.payload] for id, entry in entries.items()})
    earlier = [
        turn
        for turn in state.thread.turns
        if not entries.keys().isdisjoint(turn.accepted["interrupt_ids"])
        and request.checkpoint_id in (None, turn.accepted["checkpoint_id"])
    ]
    pending = [each.request_id for each in state.pending]
    if state.pause is None or not _means_present_pause(request, state, state.pause, earlier):
        unclear = request.checkpoint_id is None and not entries.keys().isdisjoint(pending)
        same = [turn for turn in earlier if turn.accepted["digest"] == digest]
        if unclear:
            # An old ending must not pass for the result of answering the open question.
            latest, run_id = state.thread.turns[-1], request.body.run_id
            same = [turn for turn in same if turn is latest or turn.accepted["run_id"] == run_id]
        if same:
            return same[-1]
        if not earlier and not unclear:
            raise _not_found()
        message = "These interrupts have already been answered or cancelled, and that stands. Load the thread again."
        if unclear:
            message += " To answer one that was asked again, send its checkpoint_id in forwardedProps."
        raise RefusedError("WORKFLOW_RESUME_INVALID", message)
    if not entries.keys() <= set(pending):
        raise _not_found()
    if missing := [id for id in pending if id not in entries]:
        message = f"A resume must cover every open interrupt, and this one lacks {', '.join(map(repr, missing))}."
        raise RefusedError("WORKFLOW_RESUME_MISSING_INTERRUPT", message)
    cancels = any(entry.status == "cancelled" for entry in entries.values())
    responses = [] if cancels else responses_for(state.pending, entries)
    accepted = Accepted(
        kind="cancel" if cancels else "resume",
        run_id=request.body.run_id,
        digest=digest,
        checkpoint_id=state.pause.checkpoint_id,
        interrupt_ids=pending,
        messages=answer_messages(responses, state.thread.call_ids()),
        previous=state.ending(),
    )
    return Submission(accepted, responses=responses)


def _means_present_pause(request: RunRequest, state: ThreadState, pause: CheckpointInfo, earlier: list[Turn]) -> bool:
    if request.checkpoint_id is not None:
        return request.checkpoint_id == pause.checkpoint_id
    ids = {each.interrupt_id for each in request.body.resume or ()}
    if not earlier and not any(map(state.thread.was_asked_again, ids)):
        return True
    # A handler may ask again under the same id. A client may have seen the last answer, and not the new question.
    return request.has_seen(pause.checkpoint_id) and ids <= {each.request_id for each in state.pending}


def _input(request: RunRequest, state: ThreadState, converter: InputConverter) -> Submission | None:
    thread, history = state.thread, request.body.messages
    new: list[UserMessage] = []
    for message in reversed(history):
        if not isinstance(message, UserMessage) or thread.transcript.number_of(message.id) is not None:
            break
        new.append(message)
    new.reverse()
    busy = state.status in (SessionStatus.RUNNING, SessionStatus.PAUSED)
    digest = None if request.input is None else digest_of(request.input)
    if not new and (digest is None or _repeats_input(request, thread, digest)):
        return None
    if thread.pruned and (not new or all(thread.transcript.number_of(each.id) is None for each in history)):
        # The record of this input may be what was pruned, and running it again could pay twice.
        if busy:
            return None
        advice = "Send it again." if new else "Send it again with a new user message."
        raise PrunedError("THREAD_PRUNED", f"The thread was pruned, so the input may be an old one. {advice}")
    if state.status is SessionStatus.FAILED:
        # Starting again would drop the failed step, which may have half paid, and the key to finish it with.
        why = "The thread has failed, and takes no input until an operator retries or cancels it. Use a new thread."
        raise RefusedError("THREAD_FAILED", why)
    if state.status is SessionStatus.PAUSED:
        raise RefusedError("WORKFLOW_RESUME_REQUIRED", "The thread is paused. Answer or cancel its interrupts first.")
    if busy:
        raise RefusedError("THREAD_BUSY", "The thread is still working. Send the message again when it has finished.")
    if digest is None and not converter.takes_chat:
        new = new[-1:]
    messages = converter.from_messages(new) if digest is None else converter.from_value(request.input)
    # What a client begins a thread with, such as a greeting, is kept for it. The workflow does not see it.
    kept = new if thread.cursor else history
    accepted = Accepted(
        kind="input",
        run_id=request.body.run_id,
        digest=digest,
        checkpoint_id=None,
        interrupt_ids=[],
        messages=list(filter(None, map(recorded, kept))),
        previous=state.ending(),
    )
    return Submission(accepted, messages=messages)


def _repeats_input(request: RunRequest, thread: Thread, digest: str) -> bool:
    """`forwardedProps.input` has no id, and the official client draws a new run id for a retry too.

    Raises `RefusedError` for an older input, whose ending is not the thread's.
    """
    inputs = [turn.accepted for turn in thread.turns if turn.accepted["kind"] == "input"]
    if not (equal := [each for each in inputs if each["digest"] == digest]):
        return False
    if equal[-1] is inputs[-1] or any(each["run_id"] == request.body.run_id for each in equal):
        return True
    message = "The thread has already run this input. To run it again, send a new user message with it."
    raise RefusedError("WORKFLOW_INPUT_INVALID", message)


def _not_found() -> RefusedError:
    # The same words whatever exists, so that nothing can be learned by trying ids.
    message = "The thread has no such open interrupt or pause. Load the thread again."
    return RefusedError("WORKFLOW_RESUME_NOT_FOUND", message)
