"""The ready-made orchestrations. You choose one at the keyboard."""

import sys

import anyio
from endpoint import chat_client
from terminal import ask

from agent_workflows import InProcessExecution, Workflow, WorkflowErrorEvent, WorkflowOutputEvent
from agent_workflows.agents import (
    AgentResponseUpdateEvent,
    AgentWorkflowBuilder,
    ChatClient,
    ChatClientAgent,
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    RoundRobinGroupChatManager,
    TurnToken,
)


def translators(client: ChatClient) -> list[ChatClientAgent]:
    return [
        client.as_ai_agent(f"Name the language of the last message, then put it into {language}.", name=language)
        for language in ("French", "Spanish", "English")
    ]


def tutoring(client: ChatClient) -> Workflow:
    history = client.as_ai_agent("Teach history, and nothing else.", "history_tutor", "Knows about the past")
    math = client.as_ai_agent("Teach mathematics, step by step, and nothing else.", "math_tutor", "Knows about numbers")
    triage = client.as_ai_agent("Never answer yourself. Hand each question to a tutor.", "triage", "Finds a tutor")
    return (
        AgentWorkflowBuilder.create_handoff_builder_with(triage)
        .with_handoffs(triage, [math, history])
        .with_handoffs([math, history], triage)
        .build()
    )


def round_table(client: ChatClient) -> Workflow:
    return (
        AgentWorkflowBuilder.create_group_chat_builder_with(
            lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=5)
        )
        .add_participants(translators(client))
        .with_name("Round table")
        .with_description("Three translators speak in turn.")
        .build()
    )


async def run_workflow(workflow: Workflow, messages: list[ChatMessage]) -> list[ChatMessage]:
    speaker = None
    async with await InProcessExecution.run_streaming(workflow, messages) as run:
        await run.try_send_message(TurnToken(emit_events=True))
        async for event in run.watch_stream():
            match event:
                # An update is a kind of output, so its case comes first.
                case AgentResponseUpdateEvent(update=update):
                    calls = [f"[calls {c.name}]" for c in update.contents if isinstance(c, FunctionCallContent)]
                    if text := update.text + "".join(calls):
                        if event.executor_id != speaker:
                            speaker = event.executor_id
                            print(f"\n{speaker}: ", end="")
                        print(text, end="", flush=True)
                case WorkflowOutputEvent():
                    print()
                    return list(event.data)
                case WorkflowErrorEvent(data=error):
                    sys.exit(f"The run failed: {error!r}")
    return []


async def main(client: ChatClient) -> None:
    messages = [ChatMessage(ChatRole.USER, "Good morning!")]
    match await ask("sequential, sequential-chain-only, concurrent, handoffs or groupchat? "):
        case "sequential":
            await run_workflow(AgentWorkflowBuilder.build_sequential(translators(client)), messages)
        case "sequential-chain-only":
            workflow = AgentWorkflowBuilder.build_sequential(translators(client), chain_only_agent_responses=True)
            await run_workflow(workflow, messages)
        case "concurrent":
            await run_workflow(AgentWorkflowBuilder.build_concurrent(translators(client)), messages)
        case "handoffs":
            workflow, messages = tutoring(client), []
            while question := await ask("Question: "):
                # The output is the whole conversation, which the next run starts from.
                messages = await run_workflow(workflow, [*messages, ChatMessage(ChatRole.USER, question)])
        case "groupchat":
            await run_workflow(round_table(client), messages)
        case other:
            sys.exit(f"There is no pattern {other!r}.")


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
