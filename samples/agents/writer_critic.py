"""A writer and a critic go round until the critic approves, or three drafts are written."""

import sys
from typing import Annotated

import anyio
import attrs
from endpoint import chat_client

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    message_handler,
)
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseStream,
    ChatClient,
    ChatClientAgentOptions,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
)

MAX_DRAFTS = 3


@attrs.define
class FlowState:
    draft: int = 1
    history: list[ChatMessage] = attrs.field(factory=list)


@attrs.define
class Decision:
    """The verdict on a draft."""

    approved: Annotated[bool, "True if the draft can be published as it is"]
    feedback: Annotated[str, "What to change, or nothing if it is approved"]
    # A field with init=False is not in the schema, so the model neither sees nor sets it.
    content: str = attrs.field(default="", init=False)


async def read_flow(context: WorkflowContext) -> FlowState:
    return await context.read_state("flow", "Shared", as_type=FlowState) or FlowState()


async def show(updates: AgentResponseStream) -> AgentResponse:
    async with updates:
        async for update in updates:
            print(update, end="", flush=True)
        print()
        return await updates.to_agent_response()


class Writer(Executor):
    def __init__(self, client: ChatClient) -> None:
        super().__init__("Writer")
        self._agent = client.as_ai_agent("Write plainly. When you get feedback, act on all of it.", name="Writer")

    @message_handler
    async def on_task(self, task: str, context: WorkflowContext) -> ChatMessage:
        return await self._write(task, context)

    @message_handler
    async def on_decision(self, decision: Decision, context: WorkflowContext) -> ChatMessage:
        return await self._write(f"Your draft:\n{decision.content}\n\nRewrite it: {decision.feedback}", context)

    async def _write(self, prompt: str, context: WorkflowContext) -> ChatMessage:
        state = await read_flow(context)
        print(f"Draft {state.draft}: ", end="")
        response = await show(self._agent.run_streaming(prompt))
        state.history.append(ChatMessage(ChatRole.ASSISTANT, response.text))
        await context.queue_state_update("flow", state, "Shared")
        return ChatMessage(ChatRole.USER, response.text)


class Critic(Executor[ChatMessage, Decision]):
    def __init__(self, client: ChatClient) -> None:
        super().__init__("Critic")
        options = ChatOptions(
            instructions="Judge the draft. Approve it only if you would change nothing.",
            response_format=ChatResponseFormat.for_json_schema(Decision),
        )
        self._agent = client.as_ai_agent(ChatClientAgentOptions(name="Critic", chat_options=options))

    async def handle(self, message: ChatMessage, context: WorkflowContext) -> Decision:
        state = await read_flow(context)
        print("Critic: ", end="")
        decision = (await show(self._agent.run_streaming(message))).parse(Decision)
        if not decision.approved and state.draft >= MAX_DRAFTS:
            print(f"That was draft {MAX_DRAFTS}, so it stands.")
            decision.approved = True
        if not decision.approved:
            state.draft += 1
        state.history.append(ChatMessage(ChatRole.ASSISTANT, decision.feedback))
        await context.queue_state_update("flow", state, "Shared")
        decision.content = message.text
        return decision


class Publisher(Executor[Decision, ChatMessage]):
    def __init__(self, client: ChatClient) -> None:
        super().__init__("Publisher")
        self._agent = client.as_ai_agent("Give the text a title, and change nothing else.", name="Publisher")

    async def handle(self, message: Decision, context: WorkflowContext) -> ChatMessage:
        response = await self._agent.run_streaming(message.content).to_agent_response()
        return ChatMessage(ChatRole.ASSISTANT, response.text)


async def main(client: ChatClient) -> None:
    writer, critic, publisher = Writer(client), Critic(client), Publisher(client)
    workflow = (
        WorkflowBuilder(writer)
        .add_edge(writer, critic)
        .add_switch(
            critic,
            lambda switch: switch.add_case(lambda it: it.approved, publisher, message_type=Decision).add_case(
                lambda it: not it.approved, writer, message_type=Decision
            ),
        )
        .with_output_from(publisher)
        .build()
    )

    async with await InProcessExecution.run_streaming(workflow, "Write 100 words on why cities need trees.") as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(f"Published: {event.data}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
