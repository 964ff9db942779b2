import attrs
import pytest

from agent_workflows import (
    InProcessExecution,
    RunStatus,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowWarningEvent,
    bind_as_executor,
)
from agent_workflows.agents import (
    AgentResponseEvent,
    AgentResponseUpdate,
    AgentResponseUpdateEvent,
    AgentSession,
    AgentWorkflowBuilder,
    AIAgent,
    AIAgentHostOptions,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatClientError,
    ChatForwardingExecutor,
    ChatMessage,
    ChatProtocolExecutor,
    ChatRole,
    FunctionResultContent,
    ResetChatSignal,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
    TurnToken,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import Team, answer, call, finish, outputs, say, texts, until_approval, watch


def results_in(prompt):
    return [c.result for message in prompt for c in message.contents if isinstance(c, FunctionResultContent)]


def test_executor_ids_come_from_the_name_or_the_place():
    def agent(**names):
        return ScriptedChatClient([]).as_ai_agent(**names)

    chain = [agent(name="Copy editor"), agent(name="审核"), agent(), agent().bind_as_executor(emit_events=True)]
    first = agent(name="writer", id="w-1")
    ids = list(WorkflowBuilder(first).add_chain(first, chain).build().reflect_executors())
    assert ids == ["writer_w_1", "Copy_editor", "审核", "agent_3", "agent_4"]
    twins = AgentWorkflowBuilder.build_sequential(agent(name="a"), agent(name="a"))
    assert list(twins.reflect_executors())[:2] == ["a", "a_1"]


async def test_input_that_never_gets_a_turn_is_explained(deploy):
    def build():
        return WorkflowBuilder(ScriptedChatClient([]).as_ai_agent(name="writer")).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), "hello") as run:
        await watch(run)
        assert run.explain() == ["Executor 'writer' holds 1 message, and waits for a TurnToken to act."]


async def test_a_reset_forgets_and_a_turn_without_input_is_still_a_valid_prompt(deploy):
    team = Team(None)

    def build():
        return WorkflowBuilder(team.agent("a", lambda _: "ok")).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        for message in ["one", TurnToken(), "unheard", ResetChatSignal(), TurnToken()]:
            await run.try_send_message(message)
        await watch(run)
    assert [texts(prompt) for _, prompt in team.prompts] == [["one"], ["Continue."]]


async def test_a_model_that_fails_after_an_approved_tool_does_not_run_it_again(deploy):
    paid, failures = [], [ChatClientError("down", 503)]

    def pay() -> str:
        paid.append(True)
        return "paid"

    def reply(prompt):
        return call("pay") if not results_in(prompt) else failures.pop() if failures else "settled"

    def build():
        agent = ScriptedChatClient(reply).as_ai_agent(name="cashier", tools=[ApprovalRequiredAIFunction(pay)])
        return AgentWorkflowBuilder.build_sequential(agent)

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "pay")
        await run.send_response(answer(await until_approval(run)))
        assert isinstance([event async for event in run.watch_stream()][-1], WorkflowErrorEvent)
        await run.restore(run.last_checkpoint)
        (output,) = outputs(await watch(run))
    assert (paid, texts(output), results_in(output)) == ([True], ["pay", "settled"], ["paid"])


async def test_in_a_mixed_batch_every_call_gets_one_result_whatever_the_order_of_answers(deploy):
    ran, team = [], Team(None)

    def act(what: str) -> str:
        ran.append(what)
        return f"did {what}"

    def reply(prompt):
        batch = [call("gated", {"what": "a"}), call("act", {"what": "b"}), call("gated", {"what": "c"}), call("remote")]
        return "done" if results_in(prompt) else batch

    def build():
        gated = ApprovalRequiredAIFunction(AIFunctionFactory.create(act, "gated"))
        tools = [act, gated, AIFunctionFactory.create_declaration("remote")]
        return AgentWorkflowBuilder.build_sequential(team.agent("a", reply, tools))

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "go")
        await watch(run)
        first, second, remote = run.pending_requests
        await run.send_response(remote.create_response(FunctionResultContent(remote.data.call_id, "from afar")))
        await run.send_response(answer(second))
        await watch(run)
        assert (ran, run.pending_requests, len(team.prompts)) == (["b", "c"], [first], 1)
        await run.send_response(answer(first, False))
        await watch(run)
        assert await run.get_status() is RunStatus.IDLE
    denied = "The call was not approved, and did not run."
    assert (ran, results_in(team.prompts[-1][1])) == (["b", "c"], [denied, "did b", "did c", "from afar"])


@pytest.mark.parametrize("fault", [{"arguments": {"amount": "lots"}}, {"request_id": "another"}])
async def test_an_answer_that_cannot_be_used_is_asked_for_again(deploy, fault):
    team = Team("sequential")
    async with deploy(team.build) as environment, await environment.open_streaming(team.build()) as run:
        await say(run, "pay")
        request = await until_approval(run)
        await run.send_response(request.create_response(attrs.evolve(request.data.create_response(True), **fault)))
        (warning,) = [event for event in await watch(run) if isinstance(event, WorkflowWarningEvent)]
        assert "asks again" in warning.data
        (again,) = run.pending_requests
        assert (again.data.tool_call, team.payments) == (request.data.tool_call, [])
        await run.send_response(again.create_response(again.data.create_response(True, arguments={"amount": 3})))
        await watch(run)
    assert [amount for amount, _, _ in team.payments] == [3]


async def test_namesakes_in_two_subworkflows_ask_under_ids_of_their_own(deploy):
    team = Team(None)

    def build():
        start = ChatForwardingExecutor("start")
        children = [AgentWorkflowBuilder.build_sequential(team.cashier()).bind_as_executor(id) for id in "ab"]
        return WorkflowBuilder(start).add_fan_out_edge(start, children).with_output_from(children).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, [ChatMessage(ChatRole.USER, "pay")])
        await watch(run)
        await run.send_responses([answer(each, each.port_info.port_id[0] == "b") for each in run.pending_requests])
        assert [output[-1].text for output in outputs(await watch(run))] in (
            ["refused", "settled"],
            ["settled", "refused"],
        )
    assert len(team.payments) == 1


async def test_an_intercepted_approval_is_answered_by_an_executor(deploy):
    team = Team(None)

    def approve(request: ToolApprovalRequestContent) -> ToolApprovalResponseContent:
        return request.create_response(True)

    def build():
        options = AIAgentHostOptions(intercept_user_input_requests=True, emit_agent_response_events=True)
        cashier, approver = team.cashier().bind_as_executor(options), bind_as_executor(approve, "approver")
        return WorkflowBuilder(cashier).add_edge(cashier, approver).add_edge(approver, cashier).build()

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "pay")
        responses = [event.response.text for event in await watch(run) if isinstance(event, AgentResponseEvent)]
    assert (len(team.payments), responses[-1]) == (1, "settled")


@attrs.define
class CountingSession(AgentSession):
    count: int = 0


class Counter(AIAgent):
    name = "counter"

    async def create_session(self):
        return CountingSession()

    async def run_core_streaming(self, messages, session, options):
        session.count += 1
        yield AgentResponseUpdate(ChatRole.ASSISTANT, str(session.count))


class CounterWithOwnFormat(Counter):
    async def serialize_session(self, session):
        return {"n": session.count}

    async def deserialize_session(self, serialized_state):
        return CountingSession(count=serialized_state["n"])


@pytest.mark.parametrize("kind", [Counter, CounterWithOwnFormat])
async def test_a_custom_agents_session_survives_a_new_process(deploy, kind):
    def build():
        return WorkflowBuilder(kind()).build()

    async with deploy(build) as environment, await environment.open_streaming(build(), "s") as run:
        await say(run, "count")
        await watch(run)
    async with deploy(build) as environment, await environment.attach(build(), "s") as run:
        await say(run, "count")
        (event,) = [event for event in await finish(run) if isinstance(event, AgentResponseUpdateEvent)]
    assert (event.update.text, event.as_response().messages[0].author_name) == ("2", "counter")


async def test_a_chat_protocol_executor_acts_on_its_turn_and_passes_the_token_on():
    class Shout(ChatProtocolExecutor):
        async def take_turn(self, messages, context, emit_events):
            await context.send_message([ChatMessage(ChatRole.USER, "+".join(texts(messages)).upper())])

    team, shout = Team(None), Shout("shout")
    workflow = WorkflowBuilder(shout).add_edge(shout, team.agent("a", lambda _: "ok")).build()
    assert (await workflow.describe_protocol()).is_chat_protocol()
    await InProcessExecution.run(workflow, [ChatMessage(ChatRole.USER, text) for text in "ab"])
    assert [texts(prompt) for _, prompt in team.prompts] == [["A+B"]]
