"""Two agents answer one question at once, and a barrier gathers their replies."""

import sys

import anyio
from endpoint import chat_client

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    message_handler,
    sends_message,
    yields_output,
)
from agent_workflows.agents import AIAgentHostOptions, ChatClient, ChatClientAgent, ChatMessage, ChatRole, TurnToken


@sends_message(ChatMessage)
@sends_message(TurnToken)
class Start(Executor):
    @message_handler
    async def on_question(self, question: str, context: WorkflowContext) -> None:
        await context.send_message(ChatMessage(ChatRole.USER, question))
        await context.send_message(TurnToken(emit_events=False))


@yields_output(str)
class Gather(Executor[list[ChatMessage]]):
    def __init__(self) -> None:
        super().__init__("Gather")
        self._messages: list[ChatMessage] = []

    async def handle(self, message: list[ChatMessage], context: WorkflowContext) -> None:
        self._messages += message

    async def on_message_delivery_finished(self, context: WorkflowContext) -> None:
        messages, self._messages = self._messages, []
        await context.yield_output("\n".join(f"{message.author_name}: {message.text}" for message in messages))


async def main(client: ChatClient) -> None:
    replies_only = AIAgentHostOptions(forward_incoming_messages=False)
    physicist = ChatClientAgent(client, "Answer as a physicist would.", "Physicist").bind_as_executor(replies_only)
    chemist = ChatClientAgent(client, "Answer as a chemist would.", "Chemist").bind_as_executor(replies_only)
    start, gather = Start("Start"), Gather()
    workflow = (
        WorkflowBuilder(start)
        .add_fan_out_edge(start, [physicist, chemist])
        .add_fan_in_barrier_edge([physicist, chemist], gather)
        .with_output_from(gather)
        .build()
    )

    async with await InProcessExecution.run_streaming(workflow, input="Why does ice float?") as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
