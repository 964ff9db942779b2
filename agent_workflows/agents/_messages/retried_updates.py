"""Takes what a retried executor said in its dead attempt out of a workflow's updates."""

from collections.abc import Iterable

from agent_workflows._voided_work import VoidableWork
from agent_workflows.agents._messages.events import AgentResponseUpdateEvent
from agent_workflows.agents._messages.messages import AgentResponseUpdate


def without_retried(updates: Iterable[AgentResponseUpdate]) -> list[AgentResponseUpdate]:
    work, kept = VoidableWork[int](), {}
    for index, update in enumerate(updates):
        kept[index], event = update, update.raw_representation
        if isinstance(event, AgentResponseUpdateEvent):
            work.add(event, index)
        for voided in work.follow(event):
            del kept[voided]
    return list(kept.values())
