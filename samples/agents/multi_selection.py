"""A selector sends an email to one or several executors: a long one is both answered and summarised."""

import sys

import anyio
import attrs
from endpoint import chat_client
from mailroom import (
    DiscardSpam,
    DraftReply,
    HoldForReview,
    Screening,
    SendReply,
    Verdict,
    json_agent,
    read_email,
    store_email,
)

from agent_workflows import (
    Executor,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)
from agent_workflows.agents import AIAgent, ChatClient, ChatMessage, ChatRole

LONG = 100
EMAIL = (
    "The venue has moved our workshop to the second floor. Could you tell the speakers, "
    "order lunch for thirty, and send me the final programme by Thursday?"
)


@attrs.define
class Analysis(Screening):
    verdict: Verdict
    length: int = attrs.field(default=0, init=False)
    summary: str = attrs.field(default="", init=False)


@attrs.frozen
class Summary:
    """An email in one sentence."""

    text: str


class ClassifiedEvent(WorkflowEvent):
    pass


class ArchivedEvent(WorkflowEvent):
    pass


class Analyse(Executor[ChatMessage, Analysis]):
    def __init__(self, agent: AIAgent) -> None:
        super().__init__("Analyse")
        self._agent = agent

    async def handle(self, message: ChatMessage, context: WorkflowContext) -> Analysis:
        email_id = await store_email(message.text, context)
        analysis = (await self._agent.run(message)).parse(Analysis)
        analysis.email_id, analysis.length = email_id, len(message.text)
        await context.add_event(ClassifiedEvent(f"Classified: {analysis.verdict.value}"))
        return analysis


class Summarise(Executor[Analysis, Analysis]):
    def __init__(self, agent: AIAgent) -> None:
        super().__init__("Summarise")
        self._agent = agent

    async def handle(self, message: Analysis, context: WorkflowContext) -> Analysis:
        response = await self._agent.run(await read_email(message, context))
        message.summary = response.parse(Summary).text
        return message


class Archive(Executor[Analysis]):
    """Stands where a write to a database would."""

    async def handle(self, message: Analysis, context: WorkflowContext) -> None:
        await context.add_event(ArchivedEvent(f"Archived: {message.summary or await read_email(message, context)}"))


def choose_targets(analysis: Analysis, target_count: int) -> list[int]:
    """Indexes into the fan-out's targets: discard, draft, summarise, hold."""
    if analysis.verdict is Verdict.NOT_SPAM:
        return [1, 2] if analysis.length > LONG else [1]
    return [0] if analysis.verdict is Verdict.SPAM else [3]


async def main(client: ChatClient, email: str = EMAIL) -> None:
    analyse = Analyse(json_agent(client, "Say whether the email is spam, and why.", Analysis))
    summarise = Summarise(json_agent(client, "Put the email into one sentence.", Summary))
    draft, send, archive = DraftReply(client), SendReply("SendReply"), Archive("Archive")
    discard, hold = DiscardSpam("DiscardSpam"), HoldForReview("HoldForReview")
    workflow = (
        WorkflowBuilder(analyse)
        .add_fan_out_edge(analyse, [discard, draft, summarise, hold], choose_targets)
        .add_edge(draft, send)
        .add_edge(analyse, archive, condition=lambda analysis: analysis.length <= LONG, message_type=Analysis)
        .add_edge(summarise, archive)
        .with_output_from(hold, discard, send)
        .build()
    )

    async with await InProcessExecution.run_streaming(workflow, ChatMessage(ChatRole.USER, email)) as run:
        async for event in run.watch_stream():
            match event:
                case WorkflowOutputEvent() | ClassifiedEvent() | ArchivedEvent():
                    print(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
