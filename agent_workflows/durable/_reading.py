"""Reads a session's events by sequence number, without gap or repeat."""

from agent_workflows._graph.events import WorkflowEvent
from agent_workflows.durable._codec import Codec
from agent_workflows.durable._errors import EventsPrunedError
from agent_workflows.durable._tables import Session


def check_kept(session: Session, after: int) -> None:
    if after < session.first_event - 1:
        raise EventsPrunedError(
            f"Events of session {session.session_id!r} before number {session.first_event} have been pruned. "
            f"Read on after number {session.first_event - 1}."
        )


def decode(codec: Codec, batches: list[tuple[int, str | None, bytes]], after: int) -> list[WorkflowEvent]:
    events = [event for last, _, value in batches for event in codec.load_events(last, value)]
    return [event for event in events if (event.sequence_number or 0) > after]
