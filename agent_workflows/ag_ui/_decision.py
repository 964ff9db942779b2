"""What a request means for a thread as it stands. There is no I/O here."""

from collections.abc import Iterable, Sequence

import attrs
from ag_ui.core import Message, ResumeEntry, UserMessage

from agent_workflows import CheckpointInfo, ExternalResponse
from agent_workflows.ag_ui._attachments import recorded
from agent_workflows.ag_ui._client_tools import results_in, turn_options
from agent_workflows.ag_ui._errors import RefusedError, not_found, too_late
from agent_workflows.ag_ui._going_back import (
    RetryFirst,
    rest_before,
    rest_to_go_on_from,
    still_working,
    turn_to_answer_anew,
)
from agent_workflows.ag_ui._input import InputConverter
from agent_workflows.ag_ui._interrupts import answer_messages, responses_for
from agent_workflows.ag_ui._marker import Accepted, Json, Kind, digest_of
from agent_workflows.ag_ui._questions import Questions
from agent_workflows.ag_ui._request import RunRequest
from agent_workflows.ag_ui._rights import ClientRights
from agent_workflows.ag_ui._shared_state import changes_in
from agent_workflows.ag_ui._thread import RestPoint, Thread, Turn
from agent_workflows.ag_ui._thread_state import ThreadState
from agent_workflows.ag_ui._transcript import Transcript
from agent_workflows.durable import SessionStatus


@attrs.frozen
class Submission:
    accepted: Accepted
    messages: Sequence[object] = ()
    responses: Sequence[ExternalResponse] = ()
    back_to: RestPoint | None = None
    at: CheckpointInfo | None = None
    """The pause that a resume was given at. The session says whether an earlier one is still good."""


class PrunedError(RefusedError):
    """The client is sent the thread with this, so that it can place its next message."""


def decide(
    request: RunRequest, state: ThreadState, converter: InputConverter, rights: ClientRights
) -> Submission | Turn | RetryFirst | None:
    """What to record, or the earlier request that this one repeats, or None if it has nothing new."""
    if request.stops:
        if state.status is not SessionStatus.RUNNING:
            return None
        return Submission(_accepted("stop", request, state, []) | {"previous": {"type": "cancelled"}})
    decision: Submission | Turn | RetryFirst | None
    # The official client goes on past an interrupt that has expired by cancelling it, which must not end the session.
    resume = request.body.resume or []
    if meant := [each for each in resume if each.status != "cancelled" or not state.is_closed(each.interrupt_id)]:
        decision = _resume(request, meant, state)
    elif not resume and request.checkpoint_id not in (None, state.pause and state.pause.checkpoint_id):
        raise not_found()
    else:
        decision = _input(request, state, converter, rights)
    if isinstance(decision, Submission) and rights.state_scope and decision.accepted["kind"] != "cancel":
        decision.accepted["state"] = _state_to_write(request, state, decision.back_to)
    return decision


def _accepted(kind: Kind, request: RunRequest, state: ThreadState, messages: list[Json]) -> Accepted:
    return Accepted(
        kind=kind,
        run_id=request.body.run_id,
        digest=None,
        checkpoint_id=None,
        interrupt_ids=[],
        messages=messages,
        previous=state.ending(),
    )


def _state_to_write(request: RunRequest, state: ThreadState, back_to: RestPoint | None) -> Json:
    """Going back undoes what the workflow wrote, and not what the user did."""
    undone = [each.accepted for each in state.thread.turns if back_to and each.number >= back_to.number]
    again = {key: value for each in undone for key, value in each.get("state", {}).items()}
    starts_afresh = back_to is not None and not undone and back_to.checkpoint_id is None
    return again | changes_in(request.body.state, {} if starts_afresh else state.shared_state)


def _resume(request: RunRequest, resume: list[ResumeEntry], state: ThreadState) -> Submission | Turn:
    entries = {entry.interrupt_id: entry for entry in resume}
    if len(entries) != len(resume):
        raise RefusedError("WORKFLOW_RESUME_INVALID", "The resume names an interrupt twice.")
    digest = digest_of({id: [entry.status, entry.payload] for id, entry in entries.items()})
    earlier = [
        turn
        for turn in state.thread.turns
        if not entries.keys().isdisjoint(turn.accepted["interrupt_ids"])
        and request.checkpoint_id in (None, turn.accepted["checkpoint_id"])
    ]
    pending, questions = [each.request_id for each in state.interrupts], state.thread.questions
    if state.pause is None or not _means_open_questions(request, set(entries), state, state.pause, earlier):
        unclear = request.checkpoint_id is None and not entries.keys().isdisjoint(pending)
        same = [turn for turn in earlier if turn.accepted["digest"] == digest]
        if unclear:
            # An old ending must not pass for the result of answering the open question.
            latest, run_id = state.thread.turns[-1], request.body.run_id
            same = [turn for turn in same if turn is latest or turn.accepted["run_id"] == run_id]
        if same:
            return same[-1]
        if not earlier and not unclear:
            _refuse_if_closed(entries, questions)
            raise not_found()
        message = "These interrupts have already been answered or cancelled, and that stands. Load the thread again."
        if unclear:
            message += " To answer one that was asked again, send its checkpoint_id in forwardedProps."
        raise RefusedError("WORKFLOW_RESUME_INVALID", message)
    _refuse_if_closed(entries, questions)
    if not entries.keys() <= set(pending):
        raise not_found()
    others = (id for id in pending if id not in entries and not state.is_closed(id))
    if missing := [id for id in others if not questions.came_later(id, request.checkpoint_id, entries)]:
        message = f"A resume must cover every open interrupt, and this one lacks {', '.join(map(repr, missing))}."
        raise RefusedError("WORKFLOW_RESUME_MISSING_INTERRUPT", message)
    cancels = any(entry.status == "cancelled" for entry in entries.values())
    responses = (
        [] if cancels else responses_for([each for each in state.interrupts if each.request_id in entries], entries)
    )
    results, shown = results_in(request.body.messages, {} if cancels else state.client_calls)
    shown += answer_messages(responses, state.thread.call_ids())
    accepted = _accepted("cancel" if cancels else "resume", request, state, shown)
    at = attrs.evolve(state.pause, checkpoint_id=request.checkpoint_id or state.pause.checkpoint_id)
    ids = [id for id in pending if cancels or id in entries]
    accepted |= {"digest": digest, "checkpoint_id": at.checkpoint_id, "interrupt_ids": ids}
    return Submission(accepted, responses=[*responses, *results], at=at)


def _refuse_if_closed(ids: Iterable[str], questions: Questions) -> None:
    for id in ids:
        if reason := questions.closed.get(id):
            raise too_late(f"Interrupt {id!r} {'has expired' if reason == 'timed_out' else 'was withdrawn'}.")


def _means_open_questions(
    request: RunRequest, ids: set[str], state: ThreadState, pause: CheckpointInfo, earlier: list[Turn]
) -> bool:
    if request.checkpoint_id is not None:
        return request.checkpoint_id == pause.checkpoint_id or not earlier
    if not earlier and not any(map(state.thread.questions.was_asked_again, ids)):
        return True
    # A handler may ask again under the same id. A client may have seen the last answer, and not the new question.
    pauses = [pause.checkpoint_id, *state.thread.questions.pauses_with(ids)]
    return any(map(request.has_seen, pauses)) and ids <= {each.request_id for each in state.pending}


def _input(
    request: RunRequest, state: ThreadState, converter: InputConverter, rights: ClientRights
) -> Submission | RetryFirst | None:
    thread, history = state.thread, request.body.messages
    replaced = turn_to_answer_anew(request, state) if rights.allow_rewind else None
    transcript = thread.transcript if replaced is None else thread.transcript.copy(through=replaced.number - 1)
    new = _new_messages(history, transcript)
    digest = None if request.input is None else digest_of(request.input)
    if not new and (digest is None or _repeats_input(request, thread, digest)):
        results, shown = results_in(history, state.client_calls)
        return Submission(_accepted("resume", request, state, shown), responses=results) if results else None
    if thread.pruned and (not new or all(thread.transcript.number_of(each.id) is None for each in history)):
        # The record of this input may be what was pruned, and running it again could pay twice.
        if state.status in (SessionStatus.RUNNING, SessionStatus.PAUSED):
            return None
        advice = "Send it again." if new else "Send it again with a new user message."
        raise PrunedError("THREAD_PRUNED", f"The thread was pruned, so the input may be an old one. {advice}")
    back_to = rest_to_go_on_from(state) if replaced is None else rest_before(replaced, state)
    if state.interrupts and replaced is None:
        raise RefusedError("WORKFLOW_RESUME_REQUIRED", "The thread is paused. Answer or cancel its interrupts first.")
    if state.status is SessionStatus.RUNNING:
        raise still_working()
    if digest is None and not converter.takes_chat:
        new = new[-1:]
    if digest is None:
        messages = converter.from_messages(new, turn_options(request.body, rights, thread))
    else:
        messages = converter.from_value(request.input)
    if isinstance(back_to, RetryFirst):
        return back_to
    results, shown = results_in(history, {} if replaced else state.client_calls, give_up=True)
    # What a client begins a thread with, such as a greeting, is kept for it. The workflow does not see it.
    shown += filter(None, map(recorded, history if not thread.cursor or (replaced and replaced.number == 1) else new))
    accepted = _accepted("input", request, state, shown) | {"digest": digest}
    if back_to is not None:
        accepted["began_at"] = back_to.checkpoint_id
    elif state.status in (SessionStatus.NEW, SessionStatus.IDLE, SessionStatus.SLEEPING):
        accepted["began_at"] = state.head.checkpoint_id if state.head else None
    if replaced is not None:
        accepted["rewinds_to"] = replaced.number
    if rights.use_client_tools or rights.use_client_context:
        accepted["client_tools"] = [each.name for each in request.body.tools or () if rights.use_client_tools]
    return Submission(accepted, messages, results, back_to)


def _new_messages(history: Sequence[Message], transcript: Transcript) -> list[UserMessage]:
    """The user messages at the end of the history that the thread does not have."""
    new: list[UserMessage] = []
    for message in reversed(history):
        if not isinstance(message, UserMessage) or transcript.number_of(message.id) is not None:
            break
        new.append(message)
    return new[::-1]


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
