import gc
import json
from pathlib import Path

import anyio
import pytest

from agent_workflows import (
    Executor,
    ExecutorOptions,
    FunctionExecutor,
    InProcessExecution,
    InvalidResponseError,
    RequestAlreadyAnsweredError,
    RequestPort,
    RetryPolicy,
    UnknownRequestError,
    WorkflowBuilder,
    bind_as_executor,
)
from agent_workflows.agents import (
    AgentResponseUpdate,
    AgentSessionError,
    AgentWorkflowBuilder,
    AIFunctionFactory,
    ChatClient,
    ChatClientError,
    ChatForwardingExecutor,
    ChatMessage,
    ChatProtocolExecutor,
    ChatResponseUpdate,
    ChatRole,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    MagenticPlanReviewResponse,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
    ToolContext,
    TurnToken,
    as_ai_agent,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import KINDS, Team, answer, call, finish, outputs, say, texts, watch


def contents_of(response, kind):
    return [content for message in response.messages for content in message.contents if isinstance(content, kind)]


async def reloaded(agent, session):
    return await agent.deserialize_session(json.loads(json.dumps(await agent.serialize_session(session))))


@pytest.mark.parametrize("carried", [True, False])
@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_reaches_the_specialist_once_through_a_reloaded_session(deploy, carried, approved):
    team = Team("handoff")
    async with deploy(team.build) as environment:
        agent = as_ai_agent(team.build(), execution_environment=None if carried else environment)
        session = await agent.create_session()
        (request,) = contents_of(await agent.run("pay", session), ToolApprovalRequestContent)
    async with deploy(team.build) as environment:
        agent = as_ai_agent(team.build(), execution_environment=None if carried else environment)
        session = await reloaded(agent, session)
        with pytest.raises(UnknownRequestError):
            await agent.run(ToolApprovalResponseContent("made-up", True, request.tool_call), session)
        with pytest.raises(InvalidResponseError):
            await agent.run(FunctionResultContent(request.request_id, "yes"), session)
        response = await agent.run(request.create_response(approved), session)
        assert (await agent.run(request.create_response(approved), session)).messages == ()
        with pytest.raises(RequestAlreadyAnsweredError):
            await agent.run(request.create_response(not approved), session)

    assert response.text == ("settled" if approved else "refused")
    assert [name for name, _ in team.prompts] == ["triage", "cashier", "cashier"]
    assert len(team.payments) == approved


async def test_a_session_from_an_environment_is_refused_by_another(deploy):
    team = Team("sequential")
    async with deploy(team.build) as environment:
        agent = as_ai_agent(team.build(), execution_environment=environment.for_owner("owner-a"))
        session = await agent.create_session()
        await agent.run("pay", session)
        with pytest.raises(AgentSessionError, match="does not have session"):
            await as_ai_agent(team.build(), execution_environment=environment.for_owner("owner-b")).run("hi", session)


async def test_a_plan_review_is_a_call_that_a_result_answers():
    agent = as_ai_agent(Team("magentic").build())
    session = await agent.create_session()
    (review,) = contents_of(await agent.run("pay", session), FunctionCallContent)
    assert (review.name, review.arguments["data"]["is_stalled"]) == ("RequestPlanReview", False)
    revised = await agent.run(FunctionResultContent(review.call_id, MagenticPlanReviewResponse("shorter")), session)
    (review,) = contents_of(revised, FunctionCallContent)
    response = await agent.run(FunctionResultContent(review.call_id, MagenticPlanReviewResponse()), session)
    assert len(contents_of(response, ToolApprovalRequestContent)) == 1


async def test_a_childs_question_and_output_reach_the_caller_with_their_types(deploy):
    class Ask(ChatProtocolExecutor):
        def configure_protocol(self, protocol_builder):
            return super().configure_protocol(protocol_builder).sends_message(str)

        async def take_turn(self, messages, context, emit_events):
            await context.send_message(messages[-1].text)

    def double(number: int) -> str:
        return str(number * 2)

    def build():
        port, end, ask = RequestPort.create(str, int, "number"), bind_as_executor(double, "double"), Ask("ask")
        child = WorkflowBuilder(port).add_edge(port, end).with_output_from(end).build().bind_as_executor("child")
        return WorkflowBuilder(ask).forward_message(str, ask, child).with_output_from(child).build()

    async with deploy(build) as environment:
        agent = as_ai_agent(build(), execution_environment=environment)
        session = await agent.create_session()
        (question,) = contents_of(await agent.run("how many?", session), FunctionCallContent)
        assert (question.name, question.arguments) == ("child.number", {"data": "how many?"})
        with pytest.raises(InvalidResponseError):
            await agent.run(FunctionResultContent(question.call_id, "many"), session)
        assert (await agent.run(FunctionResultContent(question.call_id, 21), session)).text == "42"


async def test_a_failure_is_reported_once_and_the_next_run_takes_the_step_up_again(deploy):
    team, failures = Team(None), [ChatClientError("secret")]

    def build():
        flaky = team.agent("b", lambda _: failures.pop() if failures else "second")
        return AgentWorkflowBuilder.build_sequential(team.agent("a", lambda _: "first"), flaky)

    async with deploy(build) as environment:
        agent = as_ai_agent(build(), execution_environment=environment)
        session = await agent.create_session()
        response = await agent.run("go", session)
        assert [m.text or m.contents for m in response.messages] == ["first", (ErrorContent("The workflow failed."),)]
        assert (await agent.run(None, session)).text == "second"


async def test_a_workflow_is_an_agent_in_another_and_each_question_is_asked_once(deploy):
    team = Team("handoff")

    def build():
        remote = team.agent(
            "remote",
            lambda prompt: "fetched" if prompt[-1].role is ChatRole.TOOL else call("fetch"),
            [AIFunctionFactory.create_declaration("fetch")],
        )
        inner = [as_ai_agent(each) for each in (AgentWorkflowBuilder.build_sequential(remote), team.build())]
        return AgentWorkflowBuilder.build_sequential(inner, workflow_name="outer")

    async with deploy(build) as environment, await environment.open_streaming(build(), "s") as run:
        await say(run, "pay")
        await watch(run)
        (request,) = run.pending_requests
    async with deploy(build) as environment, await environment.attach(build(), "s") as run:
        await run.send_response(request.create_response(FunctionResultContent(request.data.call_id, "data")))
        (output,) = outputs(await finish(run))
    assert (texts(output), len(team.payments)) == (["pay", "fetched", "one moment", "settled"], 1)


@pytest.mark.parametrize("count", [10, pytest.param(50, marks=pytest.mark.slow)])
async def test_many_sessions_of_one_agent_keep_to_themselves_and_interleaved_replies_stay_whole(count):
    team, replies = Team(None), {}
    echoes = [team.agent(name, lambda prompt: list("+".join(texts(prompt)))) for name in "ab"]
    agent = as_ai_agent(AgentWorkflowBuilder.build_concurrent(echoes))

    async def serve(marker):
        session = await agent.create_session()
        await agent.run(marker, session)
        replies[marker] = texts((await agent.run_streaming("!", session).to_agent_response()).messages)

    async with anyio.create_task_group() as group:
        for number in range(count):
            group.start_soon(serve, f"<{number}>")
    assert replies == {f"<{n}>": [f"<{n}>+<{n}>+!"] * 2 for n in range(count)}


@pytest.mark.parametrize("leave", ["close", "drop", "cancel"])
async def test_tokens_arrive_while_the_model_runs_and_leaving_stops_it(leave):
    stopped = anyio.Event()

    class Endless(ChatClient):
        async def get_streaming_response(self, messages, options=None):
            try:
                yield ChatResponseUpdate(ChatRole.ASSISTANT, "token")
                await anyio.sleep_forever()
            finally:
                stopped.set()

    stream = as_ai_agent(AgentWorkflowBuilder.build_sequential(Endless().as_ai_agent())).run_streaming("go")
    with anyio.CancelScope() as scope:
        async for update in stream:
            if update.text and leave == "cancel":
                scope.cancel()
            elif update.text:
                break
    if leave == "close":
        await stream.aclose()
    elif leave == "drop":
        del stream
        gc.collect()
        await stopped.wait()
    assert stopped.is_set()


async def test_a_hosted_workflow_does_not_ask_again_for_a_result_that_it_was_given(deploy):
    team = Team(None)

    def build():
        remote = team.agent(
            "remote",
            lambda prompt: "fetched" if prompt[-1].role is ChatRole.TOOL else call("fetch"),
            [AIFunctionFactory.create_declaration("fetch")],
        )
        inner = as_ai_agent(AgentWorkflowBuilder.build_concurrent([team.cashier(), remote]))
        return AgentWorkflowBuilder.build_sequential(inner, workflow_name="outer")

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "pay")
        await watch(run)
        approval, fetch = run.pending_requests
        result = fetch.create_response(FunctionResultContent(fetch.data.call_id, "data"))
        await run.send_responses([result, answer(approval)])
        (output,) = outputs(await watch(run))
    assert texts(output) == ["pay", "settled", "fetched"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_session_of_the_first_format_goes_on_from_its_approval_and_its_waiting_turn(kind):
    stored = json.loads(Path(__file__).with_name("workflow_sessions_v1.json").read_text("utf-8"))[kind]
    team = Team(kind)
    agent = as_ai_agent(team.build())
    session = await agent.deserialize_session(stored)
    (request,) = contents_of(await agent.run(None, session), ToolApprovalRequestContent)
    response = await agent.run(request.create_response(True), session)
    assert ("settled" in texts(response.messages), len(team.payments)) == (True, 1)
    assert not contents_of(response, ErrorContent)
    assert len(contents_of(response, FunctionCallContent if kind == "magentic" else ToolApprovalRequestContent)) == 1


def paying_agent(keys):
    """Its model fails once, after the tool has run."""

    def pay(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    def reply(prompt):
        if prompt[-1].role is not ChatRole.TOOL:
            return call("pay", call_id=f"attempt_{len(keys)}")
        return "paid" if len(keys) > 1 else ChatClientError("down")

    return ScriptedChatClient(reply).as_ai_agent(name="payer", tools=[pay])


async def test_a_tool_that_runs_again_after_a_failure_has_the_same_key(deploy):
    keys = []

    def build():
        return AgentWorkflowBuilder.build_sequential(Team(None).agent("a", lambda _: "first"), paying_agent(keys))

    async with deploy(build) as environment:
        agent = as_ai_agent(build(), execution_environment=environment)
        session = await agent.create_session()
        await agent.run("go", session)
        assert (await agent.run(None, session)).text == "paid"
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("earlier", [[], ["one"]], ids=["first turn", "later turn"])
async def test_input_whose_first_step_failed_is_sent_again_and_heard_once(deploy, earlier):
    failures = [ChatClientError("down")]

    def reply(prompt):
        if prompt[-1].text == "two" and failures:
            return failures.pop()
        return "+".join(message.text for message in prompt if message.role is ChatRole.USER)

    def build():
        return AgentWorkflowBuilder.build_sequential(Team(None).agent("a", reply))

    async with deploy(build) as environment:
        agent = as_ai_agent(build(), execution_environment=environment)
        session = await agent.create_session()
        for text in [*earlier, "two"]:
            await agent.run(text, session)
        assert not failures
        assert (await agent.run("two", session)).text == "+".join([*earlier, "two"])


@pytest.mark.parametrize("carried", [True, False])
@pytest.mark.parametrize("earlier", [[], ["one"]], ids=["first turn", "later turn"])
@pytest.mark.parametrize("retry", [None, "pay", "pay another"])
async def test_a_failed_first_step_keeps_its_input_and_its_keys(deploy, carried, earlier, retry):
    keys = []

    def pay(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    def reply(prompt):
        if prompt[-1].text.startswith("pay"):
            return call("pay")
        heard = "+".join(message.text for message in prompt if message.role is ChatRole.USER)
        return ChatClientError("down") if len(keys) == 1 else heard

    def build():
        return AgentWorkflowBuilder.build_sequential(Team(None).agent("a", reply, [pay]))

    async with deploy(build) as environment:
        agent = as_ai_agent(build(), execution_environment=None if carried else environment)
        session = await agent.create_session()
        for text in [*earlier, "pay"]:
            await agent.run(text, session)
        session = await reloaded(agent, session)
        assert (await agent.run(retry, session)).text == "+".join([*earlier, retry or "pay"])
        assert (await agent.run(None, session)).messages == ()
        await agent.run("pay", session)
        await agent.run("pay")
    failed, retried, *others = keys
    assert (failed == retried) == (retry != "pay another")
    assert len({retried, *others}) == 3


async def test_the_session_lists_the_open_approvals_as_any_agents_does():
    team = Team("handoff")
    agent = as_ai_agent(team.build())
    session = await agent.create_session()
    response = await agent.run("pay", session)
    (request,) = (await reloaded(agent, session)).pending_approvals
    assert [request] == contents_of(response, ToolApprovalRequestContent)
    await agent.run(request.create_response(True), session)
    assert (session.pending_approvals, len(team.payments)) == ([], 1)


@pytest.mark.parametrize("read", ["run", "stream", "hosted"])
async def test_a_retry_voids_only_the_updates_of_the_attempt_that_died(read):
    other_has_spoken, failures = anyio.Event(), [ConnectionError()]

    async def flaky(message: object, context) -> None:
        is_turn = isinstance(message, TurnToken)
        if is_turn and failures:
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, "dead", message_id="dead"))
            await other_has_spoken.wait()
            raise failures.pop()
        text = "again" if is_turn else "before"
        await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, text, message_id=text))

    async def steady(message: object, context) -> None:
        if isinstance(message, TurnToken):
            await context.yield_output(AgentResponseUpdate(ChatRole.ASSISTANT, "other", message_id="other"))
            other_has_spoken.set()

    options, start = ExecutorOptions(retry=RetryPolicy(initial_delay=0)), ChatForwardingExecutor("start")
    children = [
        WorkflowBuilder(FunctionExecutor("a", speak, options=options)).build().bind_as_executor(speak.__name__)
        for speak in (flaky, steady)
    ]
    agent = as_ai_agent(WorkflowBuilder(start).add_fan_out_edge(start, children).build())
    if read == "hosted":
        async with await InProcessExecution.run(AgentWorkflowBuilder.build_sequential(agent), "go") as run:
            said = outputs(run.new_events)[0][1:]
    else:
        said = (await (agent.run("go") if read == "run" else agent.run_streaming("go").to_agent_response())).messages
    assert sorted(texts(said)) == ["again", "before", "other"]


async def test_a_workflow_that_accepts_anything_is_given_messages_and_a_token(deploy):
    class Echo(Executor):
        def configure_protocol(self, protocol_builder):
            protocol_builder.route_builder.add_catch_all(self.echo)
            return protocol_builder.yields_output(str)

        async def echo(self, message, context):
            await context.yield_output("turn" if isinstance(message, TurnToken) else message[0].text)

    def build():
        echo = Echo("echo")
        return WorkflowBuilder(echo).with_types(ChatMessage, TurnToken).with_output_from(echo).build()

    async with deploy(build) as environment:
        assert (await as_ai_agent(build(), execution_environment=environment).run("go")).text == "go\nturn"
