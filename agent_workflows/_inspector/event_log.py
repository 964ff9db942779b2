"""Reads through a session's stored events."""

from collections.abc import AsyncIterator
from typing import Any

from agent_workflows import SuperStepCompletedEvent, SuperStepStartedEvent, WorkflowEvent, WorkflowOutputEvent
from agent_workflows._front_ends.views import key_of
from agent_workflows._inspector.conversations import as_conversation
from agent_workflows._json_values import to_readable_json
from agent_workflows._voided_work import path_of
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


async def read_outputs(environment: DurableExecutionEnvironment, info: SessionInfo) -> list[dict[str, Any]]:
    """Every output, whole, oldest first. `is_current` is false for one that does not lead to the session's head."""
    tree = await environment.checkpoint_manager.retrieve_tree(info.session_id)
    parents = {each.info: each.parent for each in tree}
    lineage, checkpoint = set(), info.head
    while checkpoint is not None and checkpoint not in lineage:
        lineage.add(checkpoint)
        checkpoint = parents.get(checkpoint)
    outputs: list[dict[str, Any]] = []
    step_began_at = 0
    async for event in events_after(environment, info, 0):
        if isinstance(event, SuperStepStartedEvent):
            step_began_at = len(outputs)
        elif isinstance(event, SuperStepCompletedEvent):
            for each in outputs[step_began_at:]:
                each["is_current"] = event.completion_info.checkpoint in lineage
            step_began_at = len(outputs)
        elif isinstance(event, WorkflowOutputEvent) and not isinstance(event, AgentResponseUpdateEvent):
            chat = as_conversation(event.data)
            shown = {"conversation": chat} if chat else {"data": to_readable_json(event.data)}
            about = {"executor": key_of(*path_of(event)), "is_intermediate": event.is_intermediate()}
            outputs.append(shown | about | {"is_current": False})
    return outputs
