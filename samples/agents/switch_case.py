"""A switch sends an email one of three ways. What the model is unsure of takes the default."""

import sys
from collections.abc import Callable

import anyio
import attrs
from endpoint import chat_client
from mailroom import DiscardSpam, DraftReply, HoldForReview, Screening, SendReply, Verdict, json_agent, store_email

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
)
from agent_workflows.agents import AIAgent, ChatClient, ChatMessage, ChatRole

EMAIL = "We could not deliver your parcel. Please confirm your address."


@attrs.define
class Detection(Screening):
    verdict: Verdict


class DetectSpam(Executor[ChatMessage, Detection]):
    def __init__(self, agent: AIAgent) -> None:
        super().__init__("DetectSpam")
        self._agent = agent

    async def handle(self, message: ChatMessage, context: WorkflowContext) -> Detection:
        email_id = await store_email(message.text, context)
        detection = (await self._agent.run(message)).parse(Detection)
        detection.email_id = email_id
        return detection


def verdict_is(expected: Verdict) -> Callable[[object], bool]:
    return lambda message: isinstance(message, Detection) and message.verdict is expected


async def main(client: ChatClient, email: str = EMAIL) -> None:
    detect = DetectSpam(json_agent(client, "Say whether the email is spam, and why. Admit any doubt.", Detection))
    draft, send = DraftReply(client), SendReply("SendReply")
    discard, hold = DiscardSpam("DiscardSpam"), HoldForReview("HoldForReview")

    builder = WorkflowBuilder(detect)
    builder.add_switch(
        detect,
        lambda switch: (
            switch.add_case(verdict_is(Verdict.NOT_SPAM), draft)
            .add_case(verdict_is(Verdict.SPAM), discard)
            .with_default(hold)
        ),
    )
    workflow = builder.add_edge(draft, send).with_output_from(discard, send, hold).build()

    async with await InProcessExecution.run_streaming(workflow, ChatMessage(ChatRole.USER, email)) as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
