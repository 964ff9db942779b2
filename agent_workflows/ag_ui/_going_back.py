"""Where a thread's session goes on from when it gets new input.

Usually that is where it stands. After a rewind, a stop or a failed model call it is an earlier checkpoint. What runs
from there has new idempotency keys, so the way back must never cross an interrupt that was answered, or a
timer that may have fired.
"""

import datetime as dt

import attrs
from ag_ui.core import UserMessage

from agent_workflows import CheckpointInfo, CheckpointManager, CheckpointNotFoundError, CheckpointView
from agent_workflows._front_ends.views import key_of, node_of
from agent_workflows.ag_ui._attachments import recorded
from agent_workflows.ag_ui._errors import RefusedError
from agent_workflows.ag_ui._request import RunRequest
from agent_workflows.ag_ui._thread import RestPoint, Turn
from agent_workflows.ag_ui._thread_state import ThreadState
from agent_workflows.durable import SessionInfo, SessionStatus


@attrs.frozen
class RetryFirst:
    """The failed model call follows work that must not be forgotten. So it is made again, under its keys."""


def turn_to_answer_anew(request: RunRequest, state: ThreadState) -> Turn | None:
    """The turn of the user message at which the client has cut its history, if it has."""
    thread, history = state.thread, request.body.messages
    last = history[-1] if history else None
    if not isinstance(last, UserMessage) or any(
        each.accepted["run_id"] == request.body.run_id for each in thread.turns
    ):
        return None
    number = thread.transcript.number_of(last.id)
    turn = next((each for each in thread.turns if each.number == number), None)
    recorded_then = [] if turn is None else turn.accepted["messages"]
    if (kept := next((each for each in recorded_then if each.get("id") == last.id), None)) is None:
        return None
    if kept["content"] != (recorded(last) or {})["content"]:
        return turn
    if state.status is SessionStatus.RUNNING:  # A second click, or a client that lost its connection.
        return None
    return turn if thread.transcript.last_id() != last.id or state.failed_in_model or state.was_stopped else None


def rest_before(turn: Turn, state: ThreadState) -> RestPoint:
    """Raises `RefusedError` unless the thread may be rewound to just before `turn`."""
    if state.status is SessionStatus.RUNNING:
        raise still_working()
    if state.status is SessionStatus.FAILED and not state.failed_in_model:
        raise _failed()
    if state.answered_since(turn.number):
        why = "An interrupt was answered after that message, and what it allowed could happen twice."
    elif "began_at" not in turn.accepted:
        why = "No checkpoint marks the moment before that message."
    else:
        return RestPoint(turn.number, turn.accepted["began_at"])
    raise RefusedError("REWIND_REFUSED", f"{why} Load the thread again, and send a new message.")


async def check_timers(manager: CheckpointManager, back_to: CheckpointInfo, session: SessionInfo) -> None:
    """Raises `RefusedError` if a rewind would bring back a timer that may have fired."""
    if _may_have_fired(await manager.view(back_to), session):
        why = "A timer fell due after that message, and what it did could happen twice."
        raise RefusedError("REWIND_REFUSED", f"{why} Load the thread again, and send a new message.")


def _may_have_fired(view: CheckpointView, session: SessionInfo) -> bool:
    """By the time, since the head still lists a timer whose handler was stopped. No timer fires without a change."""
    return any(dt.datetime.fromisoformat(each["due_at"]) <= session.updated_at for each in view.timers)


async def can_go_back(
    manager: CheckpointManager, state: ThreadState, session: SessionInfo, client_scope: str | None
) -> bool:
    """Whether a thread that was stopped, or failed in a model call, may return to its last rest."""
    rest = state.thread.rest
    if not (state.was_stopped or state.failed_in_model) or rest is None or state.answered_since(rest.number):
        return False
    try:
        then = (
            await manager.view(CheckpointInfo(session.session_id, rest.checkpoint_id)) if rest.checkpoint_id else None
        )
    except CheckpointNotFoundError:  # It was pruned.
        return False
    if then is not None and _may_have_fired(then, session):
        return False
    executors = {key_of(*path) for path, number in state.thread.other_work_at.items() if number > rest.number}
    if state.was_stopped or not executors or session.head is None:
        return True

    # What the application's own executors saved in this turn may be the record of a payment.
    def records(view: CheckpointView | None) -> list[object]:
        shared, own, fields = (view.shared_state, view.state, view.fields) if view else ({}, {}, {})
        scopes = {name: each for name, each in shared.items() if name != key_of(client_scope or "")}
        kept = ({key: row for key, row in part.items() if row and node_of(key) in executors} for part in (own, fields))
        return [scopes, *kept]

    return records(then) == records(await manager.view(session.head))


def rest_to_go_on_from(state: ThreadState) -> RestPoint | RetryFirst | None:
    """None if the session goes on from where it stands. Raises `RefusedError` if it takes no input."""
    rest = state.thread.rest if state.can_go_back else None
    if state.status is SessionStatus.FAILED:
        if not state.failed_in_model:
            raise _failed()
        return rest or RetryFirst()
    if state.status is SessionStatus.CANCELLED:
        return rest if rest and state.was_stopped else RestPoint(state.thread.cursor + 1, None)
    return None


def still_working() -> RefusedError:
    return RefusedError("THREAD_BUSY", "The thread is still working. Send the message again when it has finished.")


def _failed() -> RefusedError:
    # Starting again would drop the failed step, which may have half paid, and the key to finish it with.
    why = "The thread has failed, and takes no input until an operator retries or cancels it. Use a new thread."
    return RefusedError("THREAD_FAILED", why)
