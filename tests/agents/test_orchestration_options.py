import pytest

from agent_workflows import CheckpointManager, InProcessExecution, WorkflowValidationError, WorkflowWarningEvent
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    GroupChatManager,
    HandoffToolCallFilteringBehavior,
    MagenticPlanCreatedEvent,
    MagenticProgressLedgerUpdatedEvent,
    MagenticPromptOverrides,
    MagenticReplannedEvent,
    RoundRobinGroupChatManager,
    StructuredOutputError,
)
from agent_workflows.stores import FileSystemCheckpointStore
from tests.agents.teams import MARKED, Team, call, finish, ledger, outputs, say, texts, watch


async def converse(deploy, build, *turns):
    events = []
    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        for text in turns:
            await say(run, text)
            events += await finish(run)
    return events


def prompts_of(team, name):
    return [prompt for each, prompt in team.prompts if each == name]


def calls_in(prompt):
    return [c.name for message in prompt for c in message.contents if isinstance(c, FunctionCallContent)]


async def test_an_aggregator_gets_the_agents_in_order_though_the_first_finishes_last(deploy):
    team = Team(None)

    async def join(lists):
        return [ChatMessage(ChatRole.ASSISTANT, "+".join(messages[-1].text for messages in lists))]

    def build():
        return AgentWorkflowBuilder.build_concurrent([team.cashier(), team.agent("b", lambda _: "quick")], join)

    assert [texts(each) for each in outputs(await converse(deploy, build, "go"))] == [["settled+quick"]]


@pytest.mark.parametrize(
    ("behavior", "shown"),
    [
        (HandoffToolCallFilteringBehavior.NONE, ["handoff_to_1", "look_up", "handoff_to_1"]),
        (HandoffToolCallFilteringBehavior.HANDOFF_ONLY, ["handoff_to_1", "look_up"]),
        (HandoffToolCallFilteringBehavior.ALL, ["handoff_to_1"]),
    ],
)
async def test_a_strict_model_accepts_a_silent_hand_back_with_reused_call_ids(deploy, behavior, shown):
    team = Team(None)

    def look_up() -> str:
        return "found"

    def build():
        a = team.agent("a", lambda prompt: "back" if calls_in(prompt) else call("handoff_to_1", call_id="x"))
        b = team.agent(
            "b",
            lambda prompt: call("handoff_to_1" if "look_up" in calls_in(prompt) else "look_up", call_id="x"),
            [look_up],
        )
        builder = AgentWorkflowBuilder.create_handoff_builder_with(a).add_participants(b)
        return builder.with_tool_call_filtering_behavior(behavior).build()

    (output,) = outputs(await converse(deploy, build, "help"))
    prompt = prompts_of(team, "a")[-1]
    assert (texts(output), calls_in(prompt), prompt[2].contents[0].result) == (["help", "back"], shown, "Transferred.")


@pytest.mark.parametrize(
    ("stop_at", "expected"), [(99, ["go", "1", "on", "3", "on", "5"]), (4, ["go", "1", "on", "3"])]
)
async def test_an_autonomous_agent_goes_on_until_its_limit_or_the_condition(deploy, stop_at, expected):
    def build():
        agent = Team(None).agent("a", lambda prompt: str(len(prompt)))
        builder = AgentWorkflowBuilder.create_handoff_builder_with(agent)
        builder.with_autonomous_mode(9, "on", agent_turn_limits={agent: 2})
        return builder.with_termination_condition(lambda messages: len(messages) >= stop_at).build()

    assert [texts(each) for each in outputs(await converse(deploy, build, "go"))] == [expected]


class Scheduled(GroupChatManager):
    def __init__(self, agents):
        self.agents, self.order = agents, [1, 0, 1, 1]

    async def select_next_agent(self, history):
        return self.agents[self.order.pop(0)]

    async def update_history(self, history):
        return [message for message in history if message.text != "secret"]

    async def on_checkpointing(self, context):
        await context.queue_state_update("order", self.order)

    async def on_checkpoint_restored(self, context):
        self.order = await context.read_state("order")


async def test_a_custom_manager_filters_keeps_its_place_and_ends_by_choosing_the_same_speaker(deploy):
    team = Team(None)

    def build():
        agents = [team.cashier(), team.agent("b", lambda _: "secret")]
        return AgentWorkflowBuilder.create_group_chat_builder_with(Scheduled).add_participants(agents).build()

    async with deploy(build) as environment, await environment.open_streaming(build(), "s") as run:
        await say(run, "go")
        await watch(run)
    async with deploy(build) as environment, await environment.attach(build(), "s") as run:
        (output,) = outputs(await finish(run))
    assert (texts(output), texts(prompts_of(team, "cashier")[0])) == (["go", "secret", "settled", "secret"], ["go"])


async def test_checkpoint_space_is_linear_in_a_group_chats_length(tmp_path):
    async def space(turns):
        agents = [Team(None).agent(name, lambda prompt: f"{len(prompt)} " * 100) for name in "abc"]
        builder = AgentWorkflowBuilder.create_group_chat_builder_with(
            lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=turns)
        )
        async with FileSystemCheckpointStore(tmp_path / str(turns)) as store:
            run = await InProcessExecution.run(
                builder.add_participants(agents).build(), "go", CheckpointManager.create(store)
            )
            assert len(outputs(run.outgoing_events)[0]) == turns + 1
        return sum(file.stat().st_size for file in (tmp_path / str(turns)).rglob("*") if file.is_file())

    short, long = await space(30), await space(120)
    assert long < 6 * short  # Four times the length: quadratic growth would give sixteen.


def magentic(team, judge):
    def manage(prompt):
        return judge(prompt) if prompt[-1].text.startswith("PROGRESS") else f"reply to {prompt[-1].text[:5]}"

    members = [team.agent(name, lambda _, name=name: f"{name} reports") for name in "ab"]
    builder = AgentWorkflowBuilder.create_magentic_builder_with(team.agent("manager", manage))
    return builder.add_participants(members).with_prompt_overrides(MARKED)


async def test_a_magentic_speaker_sees_earlier_replies_and_only_its_own_instruction(deploy):
    team, steps = Team(None), [ledger("a", "for a"), ledger("b", "for b"), ledger("b"), ledger(done=True)]

    def judge(prompt):
        return f"Here it is:\n```json\n{steps[sum(text.endswith('reports') for text in texts(prompt))]}\n```"

    events = await converse(deploy, lambda: magentic(team, judge).with_response_language("Danish").build(), "a {plan}")

    heard = ["a reports", "for b"]
    assert [texts(prompt) for prompt in prompts_of(team, "b")] == [heard, [*heard, "b reports", "Continue."]]
    assert [texts(each) for each in outputs(events)] == [["reply to FINAL"]]
    assert prompts_of(team, "manager")[-1][-1].text == "FINAL a {plan}\n\nWrite all of your reply in Danish."
    speakers = [e.progress_ledger.next_speaker for e in events if isinstance(e, MagenticProgressLedgerUpdatedEvent)]
    assert speakers == ["a", "b", "b", ""]


async def test_a_revised_or_stalled_plan_is_reviewed_again_and_a_stall_resets_the_team(deploy):
    team = Team(None)

    def build():
        return magentic(team, lambda _: ledger("a", "try", stuck=True)).with_max_stalls(1).with_max_resets(2).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "task")
        (created,) = [event for event in await watch(run) if isinstance(event, MagenticPlanCreatedEvent)]
        (request,) = run.pending_requests
        assert request.data.plan.text in created.full_task_ledger.text
        await run.send_response(request.create_response(request.data.revise("shorter")))
        assert any(isinstance(event, MagenticReplannedEvent) for event in await watch(run))
        assert "shorter" in texts(prompts_of(team, "manager")[-1])
        (request,) = run.pending_requests
        assert (request.data.is_stalled, request.data.current_progress) == (False, None)
        await run.send_response(request.create_response(request.data.approve()))
        await watch(run)
        (request,) = run.pending_requests
        assert (request.data.is_stalled, request.data.current_progress.is_in_loop) == (True, True)
        (output,) = outputs(await finish(run))
    assert texts(output) == ["The task was stopped unfinished, at its limit of 2 resets."]
    assert [texts(prompt) for prompt in prompts_of(team, "a")] == [["try"], ["try"]]


async def test_magentic_stops_at_its_round_limit_and_at_an_unknown_speaker(deploy):
    def build(speaker):
        return lambda: magentic(Team(None), lambda _: ledger(speaker, "go")).with_max_rounds(2).build()

    assert "limit of 2 rounds" in outputs(await converse(deploy, build("a"), "task"))[0][0].text
    events = await converse(deploy, build("nobody"), "task")
    assert ["nobody" in event.data for event in events if isinstance(event, WorkflowWarningEvent)] == [True]
    assert texts(outputs(events)[0]) == ["reply to FINAL"]


async def test_a_manager_that_never_writes_a_ledger_fails_the_run():
    team = Team(None)
    workflow = magentic(team, lambda _: "no idea").require_plan_signoff(False).build()
    run = await InProcessExecution.run(workflow, "task")
    assert isinstance(run.outgoing_events[-1].exception, StructuredOutputError)
    assert len(team.prompts) == 3 * (2 + 3)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda a, b: AgentWorkflowBuilder.build_sequential([]), "no agents"),
        (lambda a, b: AgentWorkflowBuilder.build_concurrent([a, "b"]), "not an agent"),
        (lambda a, b: AgentWorkflowBuilder.create_sequential_builder_with(a).with_output_from(b).build(), "not one of"),
        (lambda a, b: AgentWorkflowBuilder.create_handoff_builder_with(a).with_handoffs(a, [b, b]), "already"),
        (lambda a, b: AgentWorkflowBuilder.create_handoff_builder_with(a).with_autonomous_mode(0), "turn_limit"),
        (lambda a, b: RoundRobinGroupChatManager([a], maximum_iteration_count=0), "maximum_iteration_count"),
        (
            lambda a, b: (
                AgentWorkflowBuilder.create_magentic_builder_with(a)
                .add_participants(b)
                .with_prompt_overrides(MagenticPromptOverrides(progress_ledger_prompt="judge"))
                .build()
            ),
            "schema",
        ),
    ],
)
def test_a_builder_names_the_mistake(mistake, complaint):
    with pytest.raises(WorkflowValidationError, match=complaint):
        mistake(*(Team(None).agent(name, lambda _: "ok") for name in "ab"))
