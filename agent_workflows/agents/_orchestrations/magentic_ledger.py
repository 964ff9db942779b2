"""What a Magentic workflow shows its caller: progress, plans and their review. Names are a stored format."""

import json
from collections.abc import Iterable

import attrs

from agent_workflows._errors import InvalidResponseError
from agent_workflows._graph.events import WorkflowEvent
from agent_workflows._json_values import JsonValueError, parse_json
from agent_workflows.agents._errors import StructuredOutputError
from agent_workflows.agents._messages.messages import ChatMessage, Messages, as_messages

_QUESTIONS: dict[str, tuple[type, str]] = {
    "is_request_satisfied": (bool, "Has every part of the task been done?"),
    "is_in_loop": (bool, "Is the team repeating the same steps or the same answers?"),
    "is_progress_being_made": (bool, "Did the latest step bring the goal closer? Before the first step, say true."),
    "next_speaker": (str, "Who acts next? Give exactly one of these names: {names}"),
    "instruction_or_question": (str, "What do you tell them? They have not seen the task, so include what they need."),
}


@attrs.frozen
class MagenticProgressLedger:
    """The manager's judgement before a round."""

    is_request_satisfied: bool
    is_in_loop: bool
    is_progress_being_made: bool
    next_speaker: str
    instruction_or_question: str

    @property
    def is_started(self) -> bool:
        """Always true: before the first round there is no ledger."""
        return True


def ledger_placeholders(names: Iterable[str]) -> dict[str, str]:
    questions = "\n".join(f"- {key}: {text}" for key, (_, text) in _QUESTIONS.items())
    schema = ",\n".join(
        f'  {json.dumps(key)}: {{"reason": string, "answer": {"boolean" if kind is bool else "string"}}}'
        for key, (kind, _) in _QUESTIONS.items()
    )
    return {"questions": questions.format(names=", ".join(names)), "schema": f"{{\n{schema}\n}}"}


def parse_ledger(text: str) -> MagenticProgressLedger:
    """Prose or a fence around the JSON is allowed. Raises `StructuredOutputError`."""
    try:
        data = parse_json(text[max(text.find("{"), 0) : text.rfind("}") + 1])
    except JsonValueError as error:
        raise StructuredOutputError(f"The progress ledger is not JSON: {error}. It began {text[:80]!r}.") from error
    answers = {}
    for key, (kind, _) in _QUESTIONS.items():
        slot = data.get(key) if isinstance(data, dict) else None
        answers[key] = slot.get("answer") if isinstance(slot, dict) else slot
        if answers[key] is None and kind is str and answers["is_request_satisfied"]:
            answers[key] = ""
        if not isinstance(answers[key], kind):
            raise StructuredOutputError(f"The progress ledger has no {kind.__name__} at {key}.answer.")
    return MagenticProgressLedger(**answers)  # type: ignore[arg-type]


@attrs.frozen
class MagenticPlanReviewResponse:
    """The answer to a plan review. Without messages it approves."""

    review: tuple[ChatMessage, ...] = attrs.field(default=(), converter=as_messages)


@attrs.frozen
class MagenticPlanReviewRequest:
    """A plan that waits for sign-off. `is_stalled` says that it replaces one under which the team got stuck."""

    plan: ChatMessage
    current_progress: MagenticProgressLedger | None
    is_stalled: bool

    def approve(self) -> MagenticPlanReviewResponse:
        """Let the team start."""
        return MagenticPlanReviewResponse()

    def revise(self, message: Messages) -> MagenticPlanReviewResponse:
        """Ask for a new plan, with feedback. Raises `InvalidResponseError` without any, which would approve."""
        response = MagenticPlanReviewResponse(message)
        if not response.review:
            raise InvalidResponseError("A revision needs feedback. To accept the plan, use approve().")
        return response


class MagenticOrchestratorEvent(WorkflowEvent):
    """The base of the events of a Magentic manager."""


class MagenticPlanCreatedEvent(MagenticOrchestratorEvent):
    """The first plan for a task. `full_task_ledger` holds the task, the team, the notes and the plan."""

    def __init__(self, full_task_ledger: ChatMessage) -> None:
        self.data = self.full_task_ledger = full_task_ledger


class MagenticReplannedEvent(MagenticOrchestratorEvent):
    """A new plan, after a review or a stall."""

    def __init__(self, full_task_ledger: ChatMessage) -> None:
        self.data = self.full_task_ledger = full_task_ledger


class MagenticProgressLedgerUpdatedEvent(MagenticOrchestratorEvent):
    """The manager has judged the progress."""

    def __init__(self, progress_ledger: MagenticProgressLedger) -> None:
        self.data = self.progress_ledger = progress_ledger
