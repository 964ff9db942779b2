"""What a session is doing, worked out from its last events and its checkpoint."""

import json
from collections.abc import Iterable
from typing import Any

from agent_workflows import (
    CheckpointInfo,
    CheckpointView,
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    ExternalRequest,
    ExternalResponse,
    RemoteError,
    RequestClosedEvent,
    RequestInfoEvent,
    SuperStepCompletedEvent,
    SuperStepEvent,
    SuperStepStartedEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowStartedEvent,
    WorkflowWarningEvent,
)
from agent_workflows._front_ends.failures import without_passwords
from agent_workflows._front_ends.views import key_of
from agent_workflows._inspector.conversations import as_conversation
from agent_workflows._json_values import to_readable_json
from agent_workflows._voided_work import Emitter, emitter_of
from agent_workflows.agents import AgentResponseUpdateEvent
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

SHOWN_EVENTS = 100
_WINDOWS = (SHOWN_EVENTS, 1000, 5000)
_MAX_TEXT = 2000


async def read_last_events(environment: DurableExecutionEnvironment, info: SessionInfo) -> list[WorkflowEvent]:
    """Enough to show, and those of the last superstep unless it has very many."""
    events: list[WorkflowEvent] = []
    end = info.last_sequence_number
    for window in _WINDOWS:
        start = after = max(info.last_sequence_number - window, info.first_sequence_number - 1, 0)
        earlier: list[WorkflowEvent] = []
        while after < end and (page := await environment.read_events(info.session_id, after)):
            earlier += page[: end - after]
            after += len(page)
        events, end = earlier + events, start
        if any(isinstance(each, SuperStepEvent) for each in events):
            break
    return events


def states_at(view: CheckpointView) -> dict[str, str]:
    """The state of each executor that has one, as of a checkpoint."""
    states = (
        _sleepers(view)
        | dict.fromkeys(_receivers(view), "next")
        | {each["executor"]: "waiting" for each in view.requests}
    )
    if states:
        return states
    missing = {source: "missing" for barrier in view.barriers for source in barrier["waiting_for"]}
    return missing | {barrier["target"]: "stranded" for barrier in view.barriers}


def is_stranded(info: SessionInfo) -> bool:
    """Whether it came to rest at a barrier that is partly full. A list of sessions cannot afford their checkpoints."""
    return info.status is SessionStatus.IDLE and any(each.startswith("The barrier before") for each in info.explanation)


def states_now(
    status: SessionStatus, events: list[WorkflowEvent], head: CheckpointView | None, requests: list[dict[str, Any]]
) -> dict[str, str]:
    """The state of each executor that has one: running, failed, waiting, next, sleeping, stranded or missing."""
    if status is SessionStatus.IDLE and head:
        return states_at(head)
    if status in (SessionStatus.IDLE, SessionStatus.CANCELLED):
        return {}
    step = _open_step(events, head) if status in (SessionStatus.RUNNING, SessionStatus.FAILED) else {}
    states = dict.fromkeys(_receivers(head) if head else (), "next") | step
    if status is SessionStatus.FAILED:
        # A failure in a hook or an edge names no executor.
        if "failed" not in states.values() and len(states) == 1:
            return dict.fromkeys(states, "failed")
        return {key: "next" if state == "running" else state for key, state in states.items() if state != "done"}
    waiting = _sleepers(head) | {each["executor"] or key_of(each["port_id"]): "waiting" for each in requests}
    return waiting | {key: "next" if state == "failed" else state for key, state in states.items() if state != "done"}


def _open_step(events: list[WorkflowEvent], head: CheckpointView | None) -> dict[str, str]:
    """Empty unless the last superstep follows `head`: a restore leaves one open that will never end."""
    states: dict[Emitter, str] = {}
    steps = [each.step_number for each in events if isinstance(each, SuperStepEvent)]
    if head and steps and steps[-1] != head.step + 1:
        return {}
    for event in events:
        if isinstance(event, SuperStepStartedEvent | SuperStepCompletedEvent):
            states.clear()
        elif isinstance(event, ExecutorInvokedEvent):
            states[emitter_of(event)] = "running"
        elif isinstance(event, ExecutorCompletedEvent):
            states[emitter_of(event)] = "done"
        elif isinstance(event, ExecutorFailedEvent):
            states[emitter_of(event)] = "done" if event.handled else "failed"
    # A map's items share one node.
    by_urgency = sorted(states.items(), key=lambda item: ["done", "failed", "running"].index(item[1]))
    return {key_of(*emitter.path): state for emitter, state in by_urgency}


def _sleepers(view: CheckpointView | None) -> dict[str, str]:
    return {each["executor"]: "sleeping" for each in view.timers} if view else {}


def _receivers(view: CheckpointView) -> list[str]:
    return [each["target"] for each in view.messages]


def caption(view: CheckpointView) -> str:
    """A few words by which to find a checkpoint in a list."""
    if view.note:
        return view.note
    if view.messages:
        return f"next: {_some(_receivers(view))}"
    if view.requests:
        return f"waits for {_some(each['port_id'] for each in view.requests)}"
    if view.timers:
        return f"sleeps for {_some(each['key'] for each in view.timers)}"
    return f"stranded before {_some(each['target'] for each in view.barriers)}" if view.barriers else "finished"


def _some(names: Iterable[str]) -> str:
    first, *rest = dict.fromkeys(names)
    return f"{first} +{len(rest)}" if rest else first


def last_output(events: list[WorkflowEvent], head: CheckpointInfo | None) -> str | None:
    """The last output of the work that led to `head`. After a restore the events may be another branch's."""
    output = reached = None
    for event in events:
        if isinstance(event, WorkflowStartedEvent):
            output = None
        elif isinstance(event, WorkflowOutputEvent) and not event.is_intermediate():
            output = None if as_conversation(event.data) or isinstance(event, AgentResponseUpdateEvent) else event
        elif isinstance(event, SuperStepCompletedEvent):
            reached = event.completion_info.checkpoint
    return text_of(output) if output and reached == head else None


def describe(events: list[WorkflowEvent]) -> list[dict[str, Any]]:
    return [
        {
            "number": event.sequence_number,
            "kind": type(event).__name__.removesuffix("Event"),
            "subject": _subject(event),
            "data": text_of(event),
        }
        for event in events[-SHOWN_EVENTS:]
    ]


def _subject(event: WorkflowEvent) -> str:
    match event:
        case ExecutorEvent():
            return emitter_of(event).name("/")
        case SuperStepEvent():
            return f"step {event.step_number}"
        case RequestClosedEvent():
            return f"{event.request.port_info.port_id}, {event.reason.replace('_', ' ')}"
        case RequestInfoEvent():
            return event.request.port_info.port_id
        case WorkflowOutputEvent():
            return event.executor_id
    return ""


def text_of(event: WorkflowEvent) -> str:
    data = event.data
    if isinstance(data, ExternalRequest | ExternalResponse):
        data = data.data
    if data is None or isinstance(event, SuperStepEvent):
        return ""
    if isinstance(data, BaseException):
        text = str(data) if isinstance(data, RemoteError) else f"{type(data).__name__}: {data}"
    else:
        text = data if isinstance(data, str) else json.dumps(to_readable_json(data), ensure_ascii=False)
    if isinstance(data, BaseException) or isinstance(event, WorkflowWarningEvent):
        text = without_passwords(text)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"
