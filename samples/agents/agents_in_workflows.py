"""Three agents as the executors of a chain. Each translates what the one before it wrote."""

import sys

import anyio
from endpoint import chat_client

from agent_workflows import InProcessExecution, WorkflowBuilder, WorkflowErrorEvent
from agent_workflows.agents import (
    AgentResponseUpdateEvent,
    ChatClient,
    ChatClientAgent,
    ChatMessage,
    ChatRole,
    TurnToken,
)


def translator(language: str, client: ChatClient) -> ChatClientAgent:
    return client.as_ai_agent(f"Translate the last message into {language}. Write nothing else.", name=language)


async def main(client: ChatClient) -> None:
    french, spanish, english = (translator(language, client) for language in ("French", "Spanish", "English"))
    workflow = WorkflowBuilder(french).add_edge(french, spanish).add_edge(spanish, english).build()

    async with await InProcessExecution.run_streaming(workflow, ChatMessage(ChatRole.USER, "Good morning!")) as run:
        # An agent gathers messages, and answers only when it is given the turn.
        await run.try_send_message(TurnToken(emit_events=True))
        async for event in run.watch_stream():
            match event:
                case AgentResponseUpdateEvent() if event.update.text:
                    print(f"{event.executor_id}: {event.data}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
