"""A help desk whose agents pass you to each other. Each new line goes to whoever spoke last."""

import sys

import anyio
from endpoint import chat_client
from terminal import ask

from agent_workflows import InProcessExecution, Workflow, WorkflowErrorEvent, WorkflowWarningEvent
from agent_workflows.agents import (
    AgentResponseUpdateEvent,
    AgentWorkflowBuilder,
    AIAgent,
    ChatClient,
    ChatClientAgentOptions,
    ChatOptions,
    TurnToken,
)

TOPICS = ("Billing", "Delivery", "Returns", "Repairs")


def agent_for(name: str, instructions: str, client: ChatClient) -> AIAgent:
    options = ChatClientAgentOptions(id=name.lower(), name=name, chat_options=ChatOptions(instructions=instructions))
    return client.as_ai_agent(options)


def build_workflow(client: ChatClient) -> Workflow:
    reception = agent_for("Reception", "Find the colleague who can help the customer.", client)
    experts = [agent_for(topic, f"Help the customer with {topic.lower()}, and only that.", client) for topic in TOPICS]
    builder = AgentWorkflowBuilder.create_handoff_builder_with(reception)
    for expert in experts:
        builder.with_handoffs([agent for agent in (reception, *experts) if agent is not expert], expert)
    return builder.enable_return_to_previous().build()


async def main(client: ChatClient) -> None:
    async with await InProcessExecution.open_streaming(build_workflow(client)) as run:
        while line := await ask("You (or exit): "):
            await run.try_send_message(line)
            await run.try_send_message(TurnToken(emit_events=True))
            speaker = None
            async for event in run.watch_stream():
                match event:
                    case AgentResponseUpdateEvent(update=update) if update.text:
                        if update.author_name != speaker:
                            speaker = update.author_name
                            print(f"\n{speaker}: ", end="")
                        print(update.text, end="", flush=True)
                    case WorkflowWarningEvent():
                        print(f"\nWarning: {event.data}")
                    case WorkflowErrorEvent(data=error):
                        sys.exit(f"The run failed: {error!r}")
            print()


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
