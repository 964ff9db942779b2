"""Middleware around runs, model calls and tool calls; agents as tools; calls that run at once."""

import anyio
import attrs
import pytest

from agent_workflows import ConfigurationError, WorkflowBuilder
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ApprovalRequiredAIFunction,
    ChatClientAgent,
    ChatClientAgentOptions,
    ChatClientAgentRunOptions,
    ChatClientError,
    ChatOptions,
    DelegatingAIAgent,
    DelegatingAIFunction,
    DelegatingChatClient,
    FunctionInvocationContext,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolContext,
    TurnToken,
    as_ai_agent,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import Team, call, finish, outputs, texts, until_approval


def contents_of(messages, kind):
    return [content for message in messages for content in message.contents if isinstance(content, kind)]


def results(messages):
    return [each.result for each in contents_of(messages, FunctionResultContent)]


@pytest.fixture(params=["whole", "streaming"])
def run(request):
    async def run(agent, *arguments):
        if request.param == "whole":
            return await agent.run(*arguments)
        return await agent.run_streaming(*arguments).to_agent_response()

    return run


async def add(left: int, right: int = 0) -> int:
    return left + right


async def test_the_first_use_is_outermost_except_among_callbacks(run):
    log = []

    async def whole(messages, session, options, inner):
        log.append("whole")
        return await inner.run(messages, session)  # New options must not lose the callback further out.

    async def streaming(messages, session, options, inner):
        log.append("streaming")
        async for update in inner.run_streaming(messages, session, options):
            yield update

    def callback(name):
        async def wrap(agent, context, next):
            log.append(name)
            return f"{name}({await next(context)})"

        return wrap

    model = ScriptedChatClient([call("add", {"left": 1}), "One."])
    builder = model.as_ai_agent(tools=[add]).as_builder().use(callback=callback("first"))
    agent = builder.use(run_func=whole).use(run_streaming_func=streaming).use(callback=callback("last")).build()

    assert (await run(agent, "Go.")).text == "One."
    assert log == ["whole", "streaming", "last", "first"]
    assert results(model.prompts[-1]) == ["last(first(1))"]


async def test_client_middleware_runs_for_each_model_call(run):
    log = []

    async def whole(messages, options, inner):
        log.append(("agent's", len(messages)))
        return await inner.get_response(messages, options)

    async def streaming(messages, options, inner):
        log.append(("run's", len(messages)))
        async for update in inner.get_streaming_response(messages, options):
            yield update

    def warmer(options):
        options.temperature = (options.temperature or 0) + 1

    model = ScriptedChatClient([call("add", {"left": 1}), "One.", "Two."])
    agent = model.as_ai_agent(
        tools=[add],
        client_factory=lambda inner: inner.as_builder().use(get_response_func=whole).configure_options(warmer).build(),
    )
    options = ChatClientAgentRunOptions(
        chat_client_factory=lambda inner: inner.as_builder().use(get_streaming_response_func=streaming).build()
    )

    await run(agent, "Go.", None, options)
    await run(agent, "Again.")

    assert log == [("run's", 1), ("agent's", 1), ("run's", 3), ("agent's", 3), ("agent's", 1)]
    assert [each.temperature for each in model.options] == [1, 1, 1]


async def test_a_callback_changes_arguments_or_stands_in_for_the_tool(run):
    async def callback(agent, context, next):
        assert FunctionInvocationContext.current() is context
        if context.arguments.get("left") == 9:
            return "Too much."
        context.arguments["left"] = 5
        return await next(context)

    model = ScriptedChatClient([[call("add", {"right": 1}), call("add", {"left": 9})], "Done."])

    response = await run(model.as_ai_agent(tools=[add]).as_builder().use(callback=callback).build(), "Go.")

    assert results(response.messages) == ["6", "Too much."]
    assert FunctionInvocationContext.current() is None


async def terminate(agent, context, next):
    context.terminate = True
    return await next(context)


async def test_terminate_ends_the_run_and_leaves_no_call_without_a_result(run):
    model = ScriptedChatClient([[call("add", {"left": 1}), call("add", {"left": 2})]])

    response = await run(model.as_ai_agent(tools=[add]).as_builder().use(callback=terminate).build(), "Go.")

    assert results(response.messages) == ["1", "The call did not run: the turn was ended."]


async def test_a_tool_that_is_added_reaches_the_next_model_call_and_no_later_run(run):
    def load():
        FunctionInvocationContext.current().options.tools += (add,)

    model = ScriptedChatClient([call("load"), call("add", {"left": 1}), "One.", "Two."])
    agent = model.as_ai_agent(tools=[load])

    assert results((await run(agent, "Go.")).messages) == ["Done.", "1"]
    await run(agent, "Again.")
    assert [len(options.tools) for options in model.options] == [1, 2, 2, 1]


class Doubled(DelegatingAIFunction):
    async def invoke_core(self, arguments):
        return 2 * await super().invoke_core(arguments)


async def test_a_wrapped_tool_still_needs_approval_and_its_callback_comes_after(run):
    seen = []

    async def callback(agent, context, next):
        seen.append(context.arguments)
        return await next(context)

    model = ScriptedChatClient([call("add", {"left": 1}), "Done."])
    agent = model.as_ai_agent(tools=[Doubled(ApprovalRequiredAIFunction(add))])
    agent = agent.as_builder().use(callback=callback).build()
    session = await agent.create_session()

    [request] = contents_of((await run(agent, "Go.", session)).messages, ToolApprovalRequestContent)
    assert seen == []
    response = await run(agent, request.create_response(True, arguments={"left": 4}), session)

    assert (seen, results(response.messages)) == ([{"left": 4}], ["8"])


async def test_a_tool_that_client_middleware_offers_can_be_called(run):
    model = ScriptedChatClient([call("add", {"left": 1}), "One."])
    agent = model.as_builder().configure_options(lambda options: setattr(options, "tools", [add])).build_ai_agent()

    assert results((await run(agent, "Go.")).messages) == ["1"]


async def test_a_failed_model_call_comes_through_middleware_as_itself(run):
    error = ChatClientError("Down.", 503)
    agent = DelegatingAIAgent(DelegatingChatClient(ScriptedChatClient([error])).as_ai_agent())

    with pytest.raises(ChatClientError) as caught:
        await run(agent.as_builder().use(callback=terminate).build(), "Go.")
    assert caught.value is error


@pytest.mark.parametrize("wrapped_first", [False, True])
async def test_wrapping_changes_no_executor_id_checkpoint_or_approval(deploy, wrapped_first):
    async def copy_options(messages, session, options, inner):
        return await inner.run(messages, session, options and attrs.evolve(options))

    team = Team("sequential")

    def build(wrapped):
        agent = team.cashier()
        return AgentWorkflowBuilder.build_sequential(
            agent.as_builder().use(run_func=copy_options).build() if wrapped else agent
        )

    async with (
        deploy(lambda: build(wrapped_first)) as environment,
        await environment.run_streaming(build(wrapped_first), "pay", "s") as run,
    ):
        await run.try_send_message(TurnToken())
        await until_approval(run)
    async with (
        deploy(lambda: build(not wrapped_first)) as environment,
        await environment.attach(build(not wrapped_first), "s") as run,
    ):
        [output] = outputs(await finish(run))

    assert (texts(output), len(team.payments)) == (["pay", "settled"], 1)


async def test_a_hosted_agent_that_is_terminated_after_approval_calls_no_model(deploy):
    team = Team("sequential")

    def build():
        return AgentWorkflowBuilder.build_sequential(team.cashier().as_builder().use(callback=terminate).build())

    async with deploy(build) as environment, await environment.run_streaming(build(), "pay") as run:
        await run.try_send_message(TurnToken())
        [output] = outputs(await finish(run))

    assert (results(output), len(team.prompts)) == (["paid"], 1)


def test_get_service_finds_each_layer():
    model = ScriptedChatClient([])
    inner = DelegatingChatClient(model).as_ai_agent(name="Clerk", description="Files things", id="7")
    agent = DelegatingAIAgent(inner)

    found = [agent.get_service(kind) for kind in (DelegatingAIAgent, ChatClientAgent, ScriptedChatClient, str)]

    assert found == [agent, inner, model, None]
    assert (agent.id, agent.name, agent.description) == ("7", "Clerk", "Files things")


async def test_mistakes_in_middleware_are_named():
    async def forgetful(messages, session, options, inner):
        await inner.run(messages)

    agent = ScriptedChatClient(["Hi."]).as_ai_agent()
    with pytest.raises(ConfigurationError, match="one of run_func"):
        agent.as_builder().use(run_func=forgetful, callback=terminate)
    with pytest.raises(ConfigurationError, match="forgetful returned None"):
        await agent.as_builder().use(run_func=forgetful).build().run("Go.")
    with pytest.raises(ConfigurationError, match="never see its tool calls"):
        as_ai_agent(WorkflowBuilder(agent).build()).as_builder().use(callback=terminate).build()


@pytest.mark.parametrize(("remembers", "lengths"), [(False, [1, 1]), (True, [1, 3])])
async def test_an_agent_is_a_tool(remembers, lengths):
    inner_model = ScriptedChatClient(["Sunny.", "Windy."])
    inner = inner_model.as_ai_agent(name="Weather & wind desk", description="Knows the weather")
    tool = inner.as_ai_function(session=await inner.create_session() if remembers else None)
    model = ScriptedChatClient([[call(tool.name, {"query": "Oslo?"}), call(tool.name, {"query": "Bergen?"})], "Both."])

    response = await model.as_ai_agent(tools=[tool]).run("Go.")

    assert (tool.name, tool.description, tool.json_schema["required"]) == (
        "Weather_wind_desk",
        "Knows the weather",
        ["query"],
    )
    assert results(response.messages) == ["Sunny.", "Windy."]
    assert list(map(len, inner_model.prompts)) == lengths


async def test_an_inner_approval_fails_the_call(caplog):
    team = Team("sequential")
    model = ScriptedChatClient([call("cashier", {"query": "pay"}), "Sorry."])

    response = await model.as_ai_agent(tools=[team.cashier().as_ai_function()]).run("Go.")

    assert [each.is_error for each in contents_of(response.messages, FunctionResultContent)] == [True]
    assert "awaits approval for 'pay'" in caplog.text
    assert team.payments == []


async def test_a_callback_does_not_reach_an_agent_that_a_tool_runs():
    names = []

    async def callback(agent, context, next):
        names.append(context.function.name)
        return await next(context)

    inner = ScriptedChatClient([call("add", {"left": 1}), "One."]).as_ai_agent(name="inner", tools=[add])
    outer = ScriptedChatClient([call("inner", {"query": "?"}), "Done."]).as_ai_agent(tools=[inner.as_ai_function()])

    await outer.as_builder().use(callback=callback).build().run("Go.")

    assert names == ["inner"]


@pytest.mark.parametrize("gated", [False, True])
async def test_calls_run_at_once_and_their_results_keep_their_order(run, gated):
    second_is_done, keys = anyio.Event(), set()

    async def work(first: bool, context: ToolContext) -> str:
        keys.add(context.idempotency_key)
        if first:
            await second_is_done.wait()
            return "first"
        second_is_done.set()
        raise OSError

    model = ScriptedChatClient([[call("work", {"first": True}), call("work", {"first": False})], "Done."])
    tools = [ApprovalRequiredAIFunction(work) if gated else work]
    agent = model.as_ai_agent(
        ChatClientAgentOptions(chat_options=ChatOptions(tools=tools), allow_concurrent_invocation=True)
    )
    session = await agent.create_session()

    response = await run(agent, "Go.", session)
    if gated:
        requests = contents_of(response.messages, ToolApprovalRequestContent)
        response = await run(agent, [each.create_response(True) for each in reversed(requests)], session)

    assert results(response.messages) == ["first", "Error: The tool failed."]
    assert len(keys) == 2
