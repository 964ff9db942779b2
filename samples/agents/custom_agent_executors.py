"""Executors of your own that each hold an agent and its session: one writes a slogan, and one rates it."""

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
    WorkflowEvent,
    WorkflowOutputEvent,
    message_handler,
    sends_message,
    yields_output,
)
from agent_workflows.agents import AgentSession, ChatClient, ChatClientAgentOptions, ChatOptions, ChatResponseFormat

GOOD_RATING = 8
MAX_REWRITES = 3


@attrs.frozen
class Slogan:
    task: str
    slogan: str


@attrs.frozen
class Feedback:
    comments: str
    rating: Annotated[int, "From 1 to 10"]
    actions: str


class SloganEvent(WorkflowEvent):
    def __str__(self) -> str:
        return f"Slogan: {self.data.slogan}"


class FeedbackEvent(WorkflowEvent):
    def __str__(self) -> str:
        return f"Rated {self.data.rating}: {self.data.comments}"


class SloganWriter(Executor):
    saved_fields = ("_session",)

    def __init__(self, id: str, client: ChatClient) -> None:
        super().__init__(id)
        options = ChatOptions(
            instructions="Write one slogan for the task.", response_format=ChatResponseFormat.for_json_schema(Slogan)
        )
        self._agent = client.as_ai_agent(ChatClientAgentOptions(chat_options=options))
        self._session: AgentSession | None = None

    @message_handler
    async def on_task(self, task: str, context: WorkflowContext) -> Slogan:
        return await self._write(task, context)

    @message_handler
    async def on_feedback(self, feedback: Feedback, context: WorkflowContext) -> Slogan:
        return await self._write(f"That got {feedback.rating} of 10. {feedback.comments} {feedback.actions}", context)

    async def _write(self, prompt: str, context: WorkflowContext) -> Slogan:
        self._session = self._session or await self._agent.create_session()
        slogan = (await self._agent.run(prompt, self._session)).parse(Slogan)
        await context.add_event(SloganEvent(slogan))
        return slogan


@sends_message(Feedback)
@yields_output(str)
class Reviewer(Executor[Slogan]):
    saved_fields = ("_session", "_rewrites")

    def __init__(self, id: str, client: ChatClient) -> None:
        super().__init__(id)
        options = ChatOptions(
            instructions="Rate the slogan for its task, and say how to better it.",
            response_format=ChatResponseFormat.for_json_schema(Feedback),
        )
        self._agent = client.as_ai_agent(ChatClientAgentOptions(chat_options=options))
        self._session: AgentSession | None = None
        self._rewrites = 0

    async def handle(self, message: Slogan, context: WorkflowContext) -> None:
        self._session = self._session or await self._agent.create_session()
        response = await self._agent.run(f"Task: {message.task}\nSlogan: {message.slogan}", self._session)
        feedback = response.parse(Feedback)
        await context.add_event(FeedbackEvent(feedback))
        if feedback.rating >= GOOD_RATING:
            await context.yield_output(f"Accepted: {message.slogan}")
        elif self._rewrites >= MAX_REWRITES:
            await context.yield_output(f"Given up after {MAX_REWRITES} rewrites: {message.slogan}")
        else:
            self._rewrites += 1
            await context.send_message(feedback)


async def main(client: ChatClient) -> None:
    writer, reviewer = SloganWriter("SloganWriter", client), Reviewer("Reviewer", client)
    workflow = (
        WorkflowBuilder(writer).add_edge(writer, reviewer).add_edge(reviewer, writer).with_output_from(reviewer).build()
    )

    async with await InProcessExecution.run_streaming(workflow, input="Sell a folding bicycle to commuters.") as run:
        async for event in run.watch_stream():
            match event:
                case SloganEvent() | FeedbackEvent():
                    print(event)
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
