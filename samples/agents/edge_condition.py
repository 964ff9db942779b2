"""A model's structured answer decides which of two edges an email takes."""

import sys
from collections.abc import Callable

import anyio
import attrs
from endpoint import chat_client
from mailroom import DiscardSpam, DraftReply, Screening, SendReply, json_agent, store_email

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
)
from agent_workflows.agents import AIAgent, ChatClient, ChatMessage, ChatRole

EMAIL = "You have won a yacht! Send your card number within the hour to claim it."


@attrs.define
class Detection(Screening):
    is_spam: bool


class DetectSpam(Executor[ChatMessage, Detection]):
    def __init__(self, agent: AIAgent) -> None:
        super().__init__("DetectSpam")
        self._agent = agent

    async def handle(self, message: ChatMessage, context: WorkflowContext) -> Detection:
        email_id = await store_email(message.text, context)
        detection = (await self._agent.run(message)).parse(Detection)
        detection.email_id = email_id
        return detection


def spam_is(expected: bool) -> Callable[[object], bool]:
    return lambda message: isinstance(message, Detection) and message.is_spam == expected


async def main(client: ChatClient, email: str = EMAIL) -> None:
    detect = DetectSpam(json_agent(client, "Say whether the email is spam, and why.", Detection))
    draft, send, discard = DraftReply(client), SendReply("SendReply"), DiscardSpam("DiscardSpam")
    workflow = (
        WorkflowBuilder(detect)
        .add_edge(detect, draft, condition=spam_is(False))
        .add_edge(draft, send)
        .add_edge(detect, discard, condition=spam_is(True))
        .with_output_from(discard, send)
        .build()
    )

    async with await InProcessExecution.run_streaming(workflow, ChatMessage(ChatRole.USER, email)) as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
