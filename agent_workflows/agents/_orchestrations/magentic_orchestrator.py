"""The executor that plans a Magentic task and leads its rounds. Class and field names are a stored format."""

from typing import ClassVar

import attrs

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.events import WorkflowWarningEvent
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._errors import AgentError, StructuredOutputError
from agent_workflows.agents._hosting.chat_protocol import ResetChatSignal, TurnToken
from agent_workflows.agents._hosting.turns import SerialTurnExecutor, continue_next_step, tool_key_base
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole
from agent_workflows.agents._orchestrations.base import Team
from agent_workflows.agents._orchestrations.magentic_ledger import (
    MagenticPlanCreatedEvent,
    MagenticPlanReviewRequest,
    MagenticPlanReviewResponse,
    MagenticProgressLedger,
    MagenticProgressLedgerUpdatedEvent,
    MagenticReplannedEvent,
    ledger_placeholders,
    parse_ledger,
)
from agent_workflows.agents._orchestrations.magentic_prompts import MagenticPromptOverrides, render
from agent_workflows.agents._tools.context import ToolContext

_LEDGER_ATTEMPTS = 3
# A manager that never writes a ledger would otherwise be paid for plans for ever.
_ROUNDS_WITHOUT_LEDGER = 3


@attrs.define
class MagenticSettings:
    manager: AIAgent
    max_rounds: int | None = None
    max_resets: int | None = None
    max_stalls: int = 3
    require_plan_signoff: bool = True
    language: str | None = None
    overrides: MagenticPromptOverrides = attrs.field(factory=MagenticPromptOverrides)


@attrs.define
class MagenticTask:
    text: str
    emit_events: bool | None
    history: list[ChatMessage] = attrs.field(factory=list)
    facts: str = ""
    plan: str = ""
    progress: MagenticProgressLedger | None = None
    speaker: str | None = None
    round_is_due: bool = False
    round_count: int = 0
    stall_count: int = 0
    reset_count: int = 0
    rounds_without_ledger: int = 0


class MagenticOrchestrator(SerialTurnExecutor):
    saved_fields: ClassVar[tuple[str, ...]] = ("_task",)

    def __init__(self, id: str, team: Team, settings: MagenticSettings, options: ExecutorOptions | None) -> None:
        super().__init__(id, options)
        self._team, self._settings = team, settings
        self._ids = {agent.name or id: id for id, agent in team.items()}
        self._task: MagenticTask | None = None

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        routes = super().configure_protocol(protocol_builder).route_builder
        self._review = routes.add_port_handler(
            MagenticPlanReviewRequest, MagenticPlanReviewResponse, "RequestPlanReview", self._on_review
        )
        return protocol_builder.sends_message(ChatMessage | ResetChatSignal).yields_output(list[ChatMessage])

    def _is_busy(self) -> bool:
        return self._task is not None

    async def _begin(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        self._task = MagenticTask("\n".join(text for message in messages if (text := message.text)), emit_events)
        await self._plan(self._task, context)

    async def _on_review(self, response: MagenticPlanReviewResponse, context: WorkflowContext) -> None:
        assert self._task is not None
        if response.review:
            self._task.history += response.review
            await self._plan(self._task, context)
        else:
            await self._round(self._task, context)

    async def _continue(self, context: WorkflowContext) -> None:
        if self._task is not None and self._task.round_is_due:
            self._task.round_is_due = False
            await self._round(self._task, context)

    async def _hear(self, reply: list[ChatMessage], context: WorkflowContext) -> None:
        assert self._task is not None
        self._task.history += reply
        for id in self._team:
            if reply and id != self._task.speaker:
                await context.send_message(reply, id)
        await self._round(self._task, context)

    async def _plan(self, task: MagenticTask, context: WorkflowContext, stalled: bool = False) -> None:
        again = "_update" if task.plan else ""
        session = await self._settings.manager.create_session()
        ask_facts = self._prompt(f"task_ledger_facts{again}_prompt", task)
        facts = await self._ask([*task.history, ask_facts], context, "facts", session)
        task.facts = facts.text
        ask_plan = self._prompt(f"task_ledger_plan{again}_prompt", task)
        plan = await self._ask([ask_plan], context, "plan", session)
        task.plan = plan.text
        ledger = self._prompt("task_ledger_full_prompt", task)
        task.history += [ask_facts, facts, ask_plan, plan, ledger]
        await context.add_event(MagenticReplannedEvent(ledger) if again else MagenticPlanCreatedEvent(ledger))
        if self._settings.require_plan_signoff:
            request = MagenticPlanReviewRequest(plan, task.progress, stalled)
            await self._review.post_request(request, context, context.idempotency_key)
        else:
            task.round_is_due = True
            continue_next_step(context)

    async def _round(self, task: MagenticTask, context: WorkflowContext) -> None:
        settings = self._settings
        for what, count, limit in (
            ("rounds", task.round_count, settings.max_rounds),
            ("resets", task.reset_count, settings.max_resets),
        ):
            if limit is not None and count >= limit:
                text = f"The task was stopped unfinished, at its limit of {limit} {what}."
                return await self._finish(ChatMessage(ChatRole.ASSISTANT, text), context)
        task.round_count += 1
        progress = await self._judge(task, context)
        if progress is None:
            return await self._start_over(task, context, stalled=False)
        if progress.is_request_satisfied:
            return await self._answer(task, context)
        stuck = progress.is_in_loop or not progress.is_progress_being_made
        task.stall_count = task.stall_count + 1 if stuck else max(0, task.stall_count - 1)
        if task.stall_count > settings.max_stalls:
            return await self._start_over(task, context, stalled=True)
        return await self._delegate(task, progress, context)

    async def _judge(self, task: MagenticTask, context: WorkflowContext) -> MagenticProgressLedger | None:
        prompt = [*task.history, self._prompt("progress_ledger_prompt", task)]
        for attempt in range(1, _LEDGER_ATTEMPTS + 1):
            reply = await self._ask(prompt, context, f"progress/{attempt}", may_be_empty=True)
            try:
                task.progress = parse_ledger(reply.text)
            except StructuredOutputError as error:
                if attempt == _LEDGER_ATTEMPTS and task.rounds_without_ledger + 1 == _ROUNDS_WITHOUT_LEDGER:
                    raise
                await context.add_event(WorkflowWarningEvent(f"Attempt {attempt} of {_LEDGER_ATTEMPTS}: {error}"))
            else:
                task.rounds_without_ledger = 0
                await context.add_event(MagenticProgressLedgerUpdatedEvent(task.progress))
                return task.progress
        task.rounds_without_ledger += 1
        return None

    async def _delegate(self, task: MagenticTask, progress: MagenticProgressLedger, context: WorkflowContext) -> None:
        name = progress.next_speaker.strip()
        if not name:
            name = next(iter(self._ids))
            await context.add_event(WorkflowWarningEvent(f"The manager named no speaker, so {name!r} goes on."))
        if name not in self._ids:
            await context.add_event(WorkflowWarningEvent(f"The manager chose {name!r}, who is not in the team."))
            await self._answer(task, context)
            return
        task.speaker = self._ids[name]
        if progress.instruction_or_question.strip():
            task.history.append(ChatMessage(ChatRole.ASSISTANT, progress.instruction_or_question))
            await context.send_message(task.history[-1], task.speaker)
        await context.send_message(TurnToken(task.emit_events), task.speaker)

    async def _start_over(self, task: MagenticTask, context: WorkflowContext, stalled: bool) -> None:
        task.history, task.speaker, task.stall_count = [], None, 0
        task.reset_count += 1
        await context.send_message(ResetChatSignal())
        await self._plan(task, context, stalled)

    async def _answer(self, task: MagenticTask, context: WorkflowContext) -> None:
        reply = await self._ask([*task.history, self._prompt("final_answer_prompt", task)], context, "answer")
        await self._finish(reply, context)

    async def _finish(self, message: ChatMessage, context: WorkflowContext) -> None:
        self._task = None
        await context.yield_output([message])
        self._let_next_begin(context)

    def _prompt(self, name: str, task: MagenticTask) -> ChatMessage:
        members = (f"- {member}: {self._team[id].description or 'no description'}" for member, id in self._ids.items())
        values = {"task": task.text, "team": "\n".join(members), "plan": task.plan}
        values |= {"facts": task.facts, "old_facts": task.facts, **ledger_placeholders(self._ids)}
        return ChatMessage(ChatRole.USER, render(name, self._settings.overrides, self._settings.language, values))

    async def _ask(
        self,
        messages: list[ChatMessage],
        context: WorkflowContext,
        purpose: str,
        session: AgentSession | None = None,
        may_be_empty: bool = False,
    ) -> ChatMessage:
        manager = self._settings.manager
        with ToolContext.within(context, f"{tool_key_base(context)}/{purpose}"):
            response = await manager.run(messages, session)
        last = response.messages[-1] if response.messages else ChatMessage(ChatRole.ASSISTANT)
        if not last.text.strip() and not may_be_empty:
            raise AgentError(f"The manager {manager!r} gave no text for the {purpose}. Its tools cannot ask approval.")
        author = last.author_name or manager.name or "MagenticManager"
        return attrs.evolve(last, role=ChatRole.ASSISTANT, contents=last.text, author_name=author)
