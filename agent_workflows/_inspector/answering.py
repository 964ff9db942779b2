"""Takes an answer from a page that may be out of date.

It is taken if the question that the page showed is still open, whatever else the session has done since.
"""

import json
from typing import Any

import attrs

from agent_workflows import (
    CheckpointInfo,
    CheckpointNotFoundError,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RequestClosedEvent,
    RequestInfoEvent,
    RunEndedError,
    StaleCheckpointError,
    UnknownRequestError,
    Workflow,
)
from agent_workflows._front_ends.answers import answer_type, response_with
from agent_workflows._front_ends.questions import read_open_questions
from agent_workflows._front_ends.views import class_name_in, fields_in
from agent_workflows._inspector.event_log import events_after
from agent_workflows._json_values import from_json, parse_json
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

_MAX_QUOTED = 500
_MAX_TRIES = 5


@attrs.frozen
class PageAnswer:
    """`answer` is JSON text, which keeps the digits that a browser's numbers would round.

    `at` is the pause that the page showed, if the session was at rest, and `sequence_number` its last event.
    """

    request_id: str
    answer: str
    at: str | None
    sequence_number: int


async def take_answer(
    environment: DurableExecutionEnvironment, workflow: Workflow, info: SessionInfo, given: PageAnswer
) -> None:
    """Raises `StaleCheckpointError` with what became of the question, or an error about the answer's value."""
    data = parse_json(given.answer)
    for _ in range(_MAX_TRIES):
        questions = await read_open_questions(environment, workflow, info)
        # Read after the questions, so that the events that are searched include theirs.
        info = await environment.get_session(info.session_id) or info
        request = next((each for each in questions.requests if each.request_id == given.request_id), None)
        if request is None or not await _is_the_question_shown(environment, info, given):
            break
        response = response_with(request, from_json(answer_type(request), data))
        try:
            await environment.submit(workflow, info.session_id, responses=[response], at=questions.pause)
        except RequestClosedError as error:
            raise StaleCheckpointError(f"Your answer came too late, and was not sent. {error}") from None
        except (StaleCheckpointError, RequestAlreadyAnsweredError, UnknownRequestError, RunEndedError):
            continue
        return
    outcome = await _why_closed(environment, info, given) or await _what_became_of(environment, info, given.request_id)
    raise StaleCheckpointError(
        f"Session {info.session_id!r} has moved on since this page showed the request, so your answer was not sent. "
        + outcome
    )


async def _is_the_question_shown(
    environment: DurableExecutionEnvironment, info: SessionInfo, given: PageAnswer
) -> bool:
    """A handler may use an id again, and a restore asks again. Either announces the request anew."""
    if given.sequence_number < info.first_sequence_number - 1:
        return False
    if given.at is not None:
        try:
            shown = await environment.checkpoint_manager.view(CheckpointInfo(info.session_id, given.at))
        except CheckpointNotFoundError:
            return False
        if all(each["request_id"] != given.request_id for each in shown.requests):
            return False
    since = events_after(environment, info, given.sequence_number)
    return given.request_id not in [
        each.request.request_id async for each in since if isinstance(each, RequestInfoEvent)
    ]


async def _why_closed(environment: DurableExecutionEnvironment, info: SessionInfo, given: PageAnswer) -> str | None:
    async for event in events_after(environment, info, given.sequence_number):
        if isinstance(event, RequestClosedEvent) and event.request.request_id == given.request_id:
            return "Its deadline has passed." if event.reason == "timed_out" else "It was withdrawn."
    return None


async def _what_became_of(environment: DurableExecutionEnvironment, info: SessionInfo, request_id: str) -> str:
    head = await environment.checkpoint_manager.view(info.head) if info.head else None
    waits = head is not None and any(each["request_id"] == request_id for each in head.requests)
    if waits and info.status is SessionStatus.RUNNING:
        return "Another answer came first, and no worker has finished with it yet."
    if not waits and head is not None and (answers := head.answers.get(request_id)):
        return f"Another answer came first, and stands: {_quoted(answers[-1])}"
    if info.status in (SessionStatus.CANCELLED, SessionStatus.FAILED):
        return f"The session is now {info.status.value}."
    return "The request was asked anew. Read it again." if waits else "The request is no longer open."


def _quoted(answer: Any) -> str:
    if class_name_in(answer) == "ToolApprovalResponseContent":
        answer = {
            name: answer[name] for name in ("approved", "reason", "arguments_json") if answer.get(name) is not None
        }
    text = json.dumps(fields_in(answer) if class_name_in(answer) else answer, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}…"
