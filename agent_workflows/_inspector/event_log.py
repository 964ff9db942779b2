"""Reads through a session's stored events."""

from collections.abc import AsyncIterator
from typing import Any

from agent_workflows import (
    ExecutorFailedEvent,
    RequestClosedEvent,
    SuperStepCompletedEvent,
    SuperStepEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)
from agent_workflows._inspector.activity import text_of
from agent_workflows._inspector.conversations import as_conversation
from agent_workflows._json_values import to_readable_json
from agent_workflows._voided_work import emitter_of
from agent_workflows.agents import AgentResponseUpdateEvent
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo


async def events_after(
    environment: DurableExecutionEnvironment, info: SessionInfo, after: int
) -> AsyncIterator[WorkflowEvent]:
    """Those that are still kept, up to where `info` ends or a little further."""
    after = max(after, info.first_sequence_number - 1)
    while after < info.last_sequence_number and (page := await environment.read_events(info.session_id, after)):
        for event in page:
            yield event
        after += len(page)


async def read_results(environment: DurableExecutionEnvironment, info: SessionInfo) -> dict[str, list[dict[str, Any]]]:
    """Every one of the `outputs`, whole, and the `setbacks` that the session went on after. Each list is oldest first.

    `is_current` is false for one that does not lead to the session's head.
    """
    tree = await environment.checkpoint_manager.retrieve_tree(info.session_id)
    parents = {each.info: each.parent for each in tree}
    lineage, checkpoint = set(), info.head
    while checkpoint is not None and checkpoint not in lineage:
        lineage.add(checkpoint)
        checkpoint = parents.get(checkpoint)
    results: dict[str, list[dict[str, Any]]] = {"outputs": [], "setbacks": []}
    in_step: list[dict[str, Any]] = []
    async for event in events_after(environment, info, 0):
        if isinstance(event, SuperStepEvent):
            for each in in_step if isinstance(event, SuperStepCompletedEvent) else ():
                each["is_current"] = event.data.checkpoint in lineage
            in_step = []
        elif shown := _output(event) or _setback(event):
            # An edit withdraws a request outside any superstep.
            in_step.append(shown | {"is_current": isinstance(event, RequestClosedEvent)})
            results["outputs" if isinstance(event, WorkflowOutputEvent) else "setbacks"].append(in_step[-1])
    return results


def _output(event: WorkflowEvent) -> dict[str, Any] | None:
    if not isinstance(event, WorkflowOutputEvent) or isinstance(event, AgentResponseUpdateEvent):
        return None
    chat = as_conversation(event.data)
    shown = {"conversation": chat} if chat else {"data": to_readable_json(event.data)}
    return shown | {"executor": emitter_of(event).name("/"), "is_intermediate": event.is_intermediate()}


def _setback(event: WorkflowEvent) -> dict[str, Any] | None:
    if isinstance(event, ExecutorFailedEvent) and event.handled:
        return {"kind": "handled failure", "subject": emitter_of(event).name("/"), "text": text_of(event)}
    if isinstance(event, RequestClosedEvent):
        subject = event.request.port_info.port_id
        return {"kind": event.reason.replace("_", " "), "subject": subject, "text": text_of(event)}
    return None
