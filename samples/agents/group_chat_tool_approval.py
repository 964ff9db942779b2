"""A group chat with a manager of your own, in which one tool waits for your approval. The tools change nothing."""

import sys
from collections.abc import Sequence
from typing import Annotated

import anyio
from endpoint import chat_client
from terminal import ask

from agent_workflows import InProcessExecution, RequestInfoEvent, WorkflowErrorEvent
from agent_workflows.agents import (
    AgentResponseUpdateEvent,
    AgentWorkflowBuilder,
    AIAgent,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatClient,
    ChatMessage,
    ChatRole,
    GroupChatManager,
    ToolApprovalRequestContent,
    TurnToken,
)


def run_tests(suite: Annotated[str, "Which tests to run"]) -> str:
    """Run a test suite."""
    return f"All tests of {suite} pass."


def check_staging() -> str:
    """Report on the staging servers."""
    return "Staging is well."


def plan_rollback(version: Annotated[str, "The version to be released"]) -> str:
    """Prepare the way back from a release."""
    return f"Version {version} can be rolled back."


def release(version: Annotated[str, "The version to be released"]) -> str:
    """Put a version into production."""
    return f"Version {version} is live."


class ReleaseManager(GroupChatManager):
    """The tester speaks first, then the operator. Choosing the last speaker again ends the chat."""

    def __init__(self, tester: AIAgent, operator: AIAgent) -> None:
        super().__init__(maximum_iteration_count=4)
        self._tester, self._operator = tester, operator

    async def select_next_agent(self, history: Sequence[ChatMessage]) -> AIAgent:
        return self._tester if self.iteration_count == 0 else self._operator


async def main(client: ChatClient) -> None:
    tester = client.as_ai_agent(
        instructions="Run the tests that a release needs, and say how they went.",
        name="Tester",
        description="Runs tests",
        tools=[AIFunctionFactory.create(run_tests)],
    )
    operator = client.as_ai_agent(
        instructions="Check staging, plan a rollback, and then release. Ask nobody: the release tool does that.",
        name="Operator",
        description="Makes releases",
        tools=[
            AIFunctionFactory.create(check_staging),
            AIFunctionFactory.create(plan_rollback),
            ApprovalRequiredAIFunction(AIFunctionFactory.create(release)),
        ],
    )
    workflow = (
        AgentWorkflowBuilder.create_group_chat_builder_with(lambda _: ReleaseManager(tester, operator))
        .add_participants(tester, operator)
        .build()
    )

    speaker = None
    messages = [ChatMessage(ChatRole.USER, "Please release version 3.1.")]
    async with await InProcessExecution.lockstep.run_streaming(workflow, messages) as run:
        await run.try_send_message(TurnToken(emit_events=True))
        async for event in run.watch_stream():
            match event:
                case RequestInfoEvent(request=request):
                    if approval := request.try_get_data_as(ToolApprovalRequestContent):
                        call = approval.tool_call
                        print(f"\n{request.port_info.port_id} asks to call {call.name} with {call.arguments}")
                        approved = (await ask("Allow it? (y/n) ")).lower() in ("y", "yes")
                        await run.send_response(request.create_response(approval.create_response(approved)))
                case AgentResponseUpdateEvent() if event.update.text:
                    if event.executor_id != speaker:
                        speaker = event.executor_id
                        print(f"\n{speaker}: ", end="")
                    print(event.update.text, end="", flush=True)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")
    print()


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
