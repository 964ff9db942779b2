"""Agents of the user's own, hosted in workflows, and what a remote caller adds to a hosted agent's turn."""

import anyio
import pytest

from agent_workflows import InProcessExecution, SuperStepStartedEvent, UnknownRequestError, WorkflowBuilder
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseEvent,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AgentSession,
    AgentWorkflowBuilder,
    AIAgent,
    AIFunction,
    AIFunctionFactory,
    ChatMessage,
    ChatProtocolExecutor,
    ChatProtocolExecutorOptions,
    ChatRole,
    DelegatingAIAgent,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    RoundRobinGroupChatManager,
    TextReasoningContent,
    ToolApprovalRequestContent,
    TurnToken,
    as_ai_agent,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import call, finish, outputs, say, texts, watch


def contents_of(messages, kind):
    return [content for message in messages for content in message.contents if isinstance(content, kind)]


class Opener(AIAgent):
    """Says `opening` to its first input and "Noted." to each later one. `heard` has the input of every run."""

    def __init__(self, *opening):
        super().__init__(name="opener")
        self.opening, self.heard = opening, []

    async def run_core_streaming(self, messages, session, options):
        self.heard.append(list(messages))
        yield AgentResponseUpdate(ChatRole.ASSISTANT, self.opening if len(self.heard) == 1 else "Noted.")


async def test_an_approval_that_the_same_reply_answers_is_not_asked(deploy):
    settled = ToolApprovalRequestContent("r1", FunctionCallContent("c1", "read"))
    still_open = ToolApprovalRequestContent("r2", FunctionCallContent("c2", "erase"))
    build = WorkflowBuilder(Opener(settled, still_open, settled.create_response(True))).build

    async with deploy(build) as environment, await environment.run(build(), "Tidy up.") as run:
        assert [request.data.tool_call.name for request in run.pending_requests] == ["erase"]


class Wrapper(AIAgent):
    """Has a model beneath it, which `get_service` does not find."""

    def __init__(self, inner):
        self._inner, self.name = inner, "wrapper"

    def run_core_streaming(self, messages, session, options):
        return self._inner.run_streaming(messages, session, options)


async def answer_one_by_one(deploy, agent, after_the_first):
    def build():
        return WorkflowBuilder(agent).build()

    async with deploy(build) as environment, await environment.run(build(), "Size up the parcel.") as run:
        weigh, measure = run.pending_requests
        await run.resume(weigh.create_response(FunctionResultContent("c1", "2 kg")))
        assert run.pending_requests == [measure]
        after_the_first()
        await run.resume(measure.create_response(FunctionResultContent("c2", "1 m")))


async def test_a_custom_agent_gets_a_result_while_another_is_still_due(deploy):
    agent, counts = Opener(FunctionCallContent("c1", "weigh"), FunctionCallContent("c2", "measure")), []

    await answer_one_by_one(deploy, agent, lambda: counts.append(len(agent.heard)))

    assert counts == [2]
    assert [[each.result for each in contents_of(run, FunctionResultContent)] for run in agent.heard] == [
        [],
        ["2 kg"],
        ["1 m"],
    ]


@pytest.mark.parametrize("wrap", [lambda agent: agent, DelegatingAIAgent, Wrapper])
async def test_a_model_is_not_called_until_it_has_every_result(deploy, wrap):
    model, counts = ScriptedChatClient([[call("weigh", call_id="c1"), call("measure", call_id="c2")], "Small."]), []
    tools = [AIFunctionFactory.create_declaration(name) for name in ("weigh", "measure")]

    await answer_one_by_one(deploy, wrap(model.as_ai_agent(tools=tools)), lambda: counts.append(len(model.prompts)))

    assert counts == [1]
    assert [each.result for each in contents_of(model.prompts[1], FunctionResultContent)] == ["2 kg", "1 m"]


class Reporter(ChatProtocolExecutor):
    """Streams one message and responds with another, both under `message_id`."""

    def __init__(self, message_id, responder_id):
        super().__init__("reporter", ChatProtocolExecutorOptions(auto_send_turn_token=False))
        self._message_id, self._responder_id = message_id, responder_id

    async def take_turn(self, messages, context, emit_events):
        draft = AgentResponseUpdate(ChatRole.ASSISTANT, "Counting.", message_id=self._message_id)
        answer = ChatMessage(ChatRole.ASSISTANT, "Twelve.", message_id=self._message_id)
        await context.add_event(AgentResponseUpdateEvent(self.id, draft))
        await context.add_event(AgentResponseEvent(self._responder_id, AgentResponse([answer])))


@pytest.mark.parametrize(
    ("message_id", "responder", "shown"),
    [("", "reporter", 2), (" ", "reporter", 2), ("1", "other", 2), ("1", "reporter", 1)],
)
async def test_only_the_same_executors_real_message_id_hides_a_final_answer(message_id, responder, shown):
    workflow = WorkflowBuilder(Reporter(message_id, responder)).build()
    hosted = as_ai_agent(workflow, include_workflow_outputs_in_response=True)

    assert texts([update async for update in hosted.run_streaming("How many?")]) == ["Counting.", "Twelve."][:shown]


async def test_a_result_that_answers_no_request_is_input_unless_one_is_open():
    agent = Opener(FunctionCallContent("c1", "weigh"))
    hosted = as_ai_agent(WorkflowBuilder(agent).build())
    session = await hosted.create_session()
    [asked] = contents_of((await hosted.run("Hi.", session)).messages, FunctionCallContent)
    stray = FunctionResultContent("from-elsewhere", "42")

    with pytest.raises(UnknownRequestError):
        await hosted.run(ChatMessage(ChatRole.TOOL, stray), session)
    await hosted.run(FunctionResultContent(asked.call_id, "2 kg"), session)
    response = await hosted.run(ChatMessage(ChatRole.TOOL, stray), session)

    assert not contents_of(response.messages, ErrorContent)
    assert contents_of(agent.heard[-1], FunctionResultContent) == [stray]


@pytest.mark.parametrize("updates_read", range(1, 12, 2))
async def test_a_workflow_as_an_agent_starts_no_step_after_its_reader_is_cancelled(updates_read):
    models = [ScriptedChatClient(["A draft."]) for _ in range(4)]
    team = [model.as_ai_agent(name=f"a{number}") for number, model in enumerate(models)]

    async with as_ai_agent(AgentWorkflowBuilder.build_sequential(*team)).run_streaming("Go.") as stream:
        with anyio.CancelScope() as reader:
            seen = [await anext(stream) for _ in range(updates_read)]
            reader.cancel()
            await anyio.sleep_forever()  # As when it passes an update on to a client that has hung up.
        await anyio.wait_all_tasks_blocked()

    steps = sum(isinstance(update.raw_representation, SuperStepStartedEvent) for update in seen)
    assert sum(len(model.prompts) for model in models) == steps


class Tally(AIAgent):
    """Counts its runs from 100, and stores a session as that number alone."""

    name = "tally"

    @property
    def id_core(self):
        return "1"

    async def create_session_core(self):
        return AgentSession(state_bag={"count": 100, "unsavable": object()})

    async def serialize_session_core(self, session):
        return {"tally": session.state_bag["count"]}

    async def deserialize_session_core(self, serialized_state):
        return AgentSession(state_bag={"count": serialized_state["tally"]})

    async def run_core_streaming(self, messages, session, options):
        session.state_bag["count"] += 1
        yield AgentResponseUpdate(ChatRole.ASSISTANT, str(session.state_bag["count"]))


@pytest.mark.parametrize("wrap", [lambda agent: agent, DelegatingAIAgent])
async def test_the_core_members_make_the_id_and_the_session_that_checkpoints_hold(deploy, wrap):
    def build():
        return AgentWorkflowBuilder.build_sequential(wrap(Tally()))

    assert build().start_executor_id == "tally_1"
    async with deploy(build) as environment, await environment.run(build(), "Count.", "s"):
        pass
    async with deploy(build) as environment, await environment.attach(build(), "s") as run:
        await say(run, "Count.")
        assert texts(outputs(await finish(run))[-1]) == ["Count.", "102"]


async def test_reasoning_stays_with_its_agent():
    thinker, reader = (
        ScriptedChatClient(lambda _: [TextReasoningContent("Hm."), "Yes."]),
        ScriptedChatClient(lambda _: "Read."),
    )
    workflow = AgentWorkflowBuilder.build_sequential(thinker.as_ai_agent(name="a"), reader.as_ai_agent(name="b"))

    async with await InProcessExecution.run(workflow, "Well?") as run:
        await run.resume("Sure?", TurnToken())

    assert [len(contents_of(model.prompts[-1], TextReasoningContent)) for model in (thinker, reader)] == [1, 0]


async def test_a_callers_tools_and_instructions_reach_every_turn_and_give_way_to_the_agents_own(deploy):
    model = ScriptedChatClient(lambda _: "Noted.")

    def pay(): ...

    def build():
        builder = AgentWorkflowBuilder.create_group_chat_builder_with(
            lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=3)
        )
        return builder.add_participants(model.as_ai_agent("Be kind.", name, tools=[pay]) for name in "ab").build()

    added = {"instructions": "It is noon.", "tools": [{"name": "pay"}, {"name": "scroll"}]}
    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, ChatMessage("user", "Hi.", additional_properties={"_turn_options": added}))
        await watch(run)

    for prompt, options in zip(model.prompts, model.options, strict=True):
        assert options.instructions == "Be kind.\nIt is noon."
        assert {tool.name: isinstance(tool, AIFunction) for tool in options.tools} == {"pay": True, "scroll": False}
        assert prompt[0].additional_properties == {}
    assert len(model.prompts) == 3
