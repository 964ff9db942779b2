"""A manager plans a task, gives out its steps, watches the progress and writes the answer."""

import sys

import anyio
from endpoint import chat_client

from agent_workflows import InProcessExecution, WorkflowErrorEvent, WorkflowOutputEvent
from agent_workflows.agents import (
    AgentResponseUpdateEvent,
    ChatClient,
    ChatMessage,
    ChatRole,
    MagenticPlanCreatedEvent,
    MagenticProgressLedgerUpdatedEvent,
    MagenticReplannedEvent,
    MagenticWorkflowBuilder,
    TurnToken,
)

TASK = "Estimate the yearly electricity use of a fridge, a kettle and a laptop, and say which costs most to run."


def yearly_kwh(watts: float, hours_a_day: float) -> float:
    """Work out how many kilowatt hours a device uses in a year."""
    return watts * hours_a_day * 365 / 1000


async def main(client: ChatClient) -> None:
    researcher = client.as_ai_agent(
        name="Researcher", description="Knows typical figures.", instructions="Give facts. Leave sums to others."
    )
    analyst = client.as_ai_agent(
        name="Analyst", description="Does the sums.", instructions="Calculate with your tool.", tools=[yearly_kwh]
    )
    manager = client.as_ai_agent(
        name="Manager", description="Leads the team.", instructions="Get the task done in as few steps as you can."
    )
    workflow = (
        MagenticWorkflowBuilder(manager)
        .add_participants([researcher, analyst])
        .with_name("Energy report")
        .with_description("A researcher and an analyst work under a manager.")
        .require_plan_signoff(False)
        .with_max_rounds(10)
        .with_max_stalls(3)
        .with_max_resets(2)
        .build()
    )

    response_id = None
    async with await InProcessExecution.run_streaming(workflow, [ChatMessage(ChatRole.USER, TASK)]) as run:
        await run.try_send_message(TurnToken(emit_events=True))
        async for event in run.watch_stream():
            match event:
                case AgentResponseUpdateEvent(update=update):
                    if update.response_id != response_id:
                        response_id = update.response_id
                        print(f"\n{event.executor_id}: ", end="")
                    print(update.text, end="", flush=True)
                case MagenticPlanCreatedEvent():
                    print(f"\n[Plan]\n{event.full_task_ledger.text}")
                case MagenticReplannedEvent():
                    print(f"\n[New plan]\n{event.full_task_ledger.text}")
                case MagenticProgressLedgerUpdatedEvent(progress_ledger=ledger):
                    step = f"{ledger.next_speaker} is told: {ledger.instruction_or_question}"
                    stuck = ledger.is_in_loop or not ledger.is_progress_being_made
                    print("\n[Done]" if ledger.is_request_satisfied else f"\n[{'Stuck' if stuck else 'Next'}] {step}")
                case WorkflowOutputEvent() if event.is_(list[ChatMessage]):
                    for message in event.data:
                        print(f"\n{message.author_name or message.role}: {message.text}")
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
