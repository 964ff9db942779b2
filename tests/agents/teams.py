"""Each orchestration with a tool that needs approval. A reply depends only on its prompt, so processes agree."""

import json

from agent_workflows import WorkflowErrorEvent, WorkflowOutputEvent
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ApprovalRequiredAIFunction,
    ChatRole,
    ConcurrentWorkflowBuilder,
    MagenticPlanReviewRequest,
    MagenticPromptOverrides,
    RoundRobinGroupChatManager,
    SequentialWorkflowBuilder,
    ToolContext,
    TurnToken,
)
from agent_workflows.testing import ScriptedChatClient

call = ScriptedChatClient.call
KINDS = ["sequential", "concurrent", "handoff", "group_chat", "magentic"]
MARKED = MagenticPromptOverrides(progress_ledger_prompt="PROGRESS {schema}", final_answer_prompt="FINAL {task}")


def ledger(speaker="", instruction="", *, done=False, stuck=False):
    answers = {
        "is_request_satisfied": done,
        "is_in_loop": stuck,
        "is_progress_being_made": not stuck,
        "next_speaker": speaker,
        "instruction_or_question": instruction,
    }
    return json.dumps({key: {"answer": answer, "reason": "because"} for key, answer in answers.items()})


def texts(messages):
    return [message.text for message in messages if message.text]


def outputs(events):
    return [event.data for event in events if type(event) is WorkflowOutputEvent]


class Team:
    """`prompts` holds (agent, prompt) for each model call, and `payments` (amount, agent, key) for each tool run."""

    def __init__(self, kind, on_payment=None):
        self.kind, self.prompts, self.payments = kind, [], []
        self._on_payment = on_payment or self.payments.append

    def agent(self, name, reply, tools=()):
        def record(prompt):
            self.prompts.append((name, prompt))
            return reply(prompt)

        return ScriptedChatClient(record).as_ai_agent(name=name, description=f"the {name}", tools=tools)

    def cashier(self, name="cashier"):
        async def pay(amount: int, context: ToolContext) -> str:
            self._on_payment((amount, context.agent_name, context.idempotency_key))
            return "paid"

        def reply(prompt):
            last = prompt[-1]
            if last.role is ChatRole.TOOL:
                return "refused" if last.contents[0].is_error else "settled"
            return call("pay", {"amount": 5}, call_id="always-the-same")

        return self.agent(name, reply, [ApprovalRequiredAIFunction(pay)])

    def build(self):
        return self.builder().build()

    def builder(self):
        clerk = self.agent("clerk", lambda prompt: ["noted ", prompt[-1].text])
        cashier = self.cashier()
        match self.kind:
            case "sequential":
                return SequentialWorkflowBuilder(clerk, cashier, self.agent("auditor", lambda _: "checked"))
            case "concurrent":
                return ConcurrentWorkflowBuilder([cashier, clerk])
            case "handoff":
                triage = self.agent("triage", lambda _: ["one moment", call("handoff_to_1")])
                return AgentWorkflowBuilder.create_handoff_builder_with(triage).with_handoff(triage, cashier)
            case "group_chat":
                builder = AgentWorkflowBuilder.create_group_chat_builder_with(
                    lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=3)
                )
                return builder.add_participants(clerk, cashier)
        builder = AgentWorkflowBuilder.create_magentic_builder_with(self.agent("manager", _manage))
        return builder.add_participants(clerk, cashier).with_prompt_overrides(MARKED)


def _manage(prompt):
    spoke = {message.author_name for message in prompt}
    if prompt[-1].text.startswith("PROGRESS"):
        speaker = "cashier" if "clerk" in spoke else "clerk"
        return ledger(speaker, f"over to the {speaker}", done="cashier" in spoke)
    return prompt[-1].text if prompt[-1].text.startswith("FINAL") else f"thought {len(prompt)}"


def answer(request, approved=True):
    data = request.data
    is_plan = isinstance(data, MagenticPlanReviewRequest)
    return request.create_response(data.approve() if is_plan else data.create_response(approved))


async def watch(run):
    events = [event async for event in run.watch_stream(block_on_pending_request=False)]
    for event in events:
        if isinstance(event, WorkflowErrorEvent):
            raise event.exception
    return events


async def finish(run, approved=True):
    events = await watch(run)
    while run.pending_requests:
        await run.send_responses([answer(request, approved) for request in run.pending_requests])
        events += await watch(run)
    return events


async def say(run, text):
    assert await run.try_send_message(text)
    assert await run.try_send_message(TurnToken(True))


async def until_approval(run):
    """Sign plans off, and return the first request that is about a tool."""
    await watch(run)
    while isinstance(run.pending_requests[0].data, MagenticPlanReviewRequest):
        await run.send_response(answer(run.pending_requests[0]))
        await watch(run)
    (request,) = run.pending_requests
    return request
