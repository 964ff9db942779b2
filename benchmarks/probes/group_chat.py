"""A group chat of three agents whose model answers at once, for `size` turns."""

from collections.abc import AsyncIterator
from typing import Any

from agent_workflows import CheckpointManager, InProcessExecution, WorkflowOutputEvent
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ChatClient,
    ChatResponseUpdate,
    ChatRole,
    RoundRobinGroupChatManager,
    TurnToken,
)
from benchmarks.case import Case, check


class QuickModel(ChatClient):
    async def get_streaming_response(self, messages: Any, options: Any = None) -> AsyncIterator[ChatResponseUpdate]:
        yield ChatResponseUpdate(ChatRole.ASSISTANT, "word " * 40)


async def group_chat(case: Case) -> None:
    builder = AgentWorkflowBuilder.create_group_chat_builder_with(
        lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=case.size)
    )
    workflow = builder.add_participants(*(QuickModel().as_ai_agent(name=name) for name in "abc")).build()
    manager = CheckpointManager.create_in_memory() if "checkpoints" in case.options else None
    with case.timed():
        async with await InProcessExecution.default.with_checkpointing(manager).run_streaming(workflow, "Hi") as run:
            await run.try_send_message(TurnToken())
            outputs = [event.data async for event in run.watch_stream() if isinstance(event, WorkflowOutputEvent)]
    check("Messages", len(outputs[-1]), case.size + 1)
