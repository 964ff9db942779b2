"""Context providers, history providers, and the state that they keep in a session."""

import json

import attrs
import pytest

from agent_workflows import ConfigurationError
from agent_workflows.agents import (
    AgentRequestMessageSourceType,
    AgentSession,
    AgentSessionError,
    AgentWorkflowBuilder,
    AIContext,
    AIContextProvider,
    ApprovalRequiredAIFunction,
    ChatClientAgentOptions,
    ChatClientError,
    ChatHistoryProvider,
    ChatOptions,
    FunctionResultContent,
    InMemoryChatHistoryProvider,
    InMemoryChatHistoryProviderOptions,
    MessageAIContextProvider,
    MessageCountingChatReducer,
    ProviderSessionState,
    TextSearchProvider,
    TextSearchProviderOptions,
    ToolApprovalRequestContent,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import call, finish, say, texts


def agent_on(model, *providers, history=None, tools=(), instructions=None):
    chat_options = ChatOptions(instructions=instructions, tools=tools)
    return model.as_ai_agent(
        ChatClientAgentOptions(
            name="a", chat_options=chat_options, ai_context_providers=providers, chat_history_provider=history
        )
    )


def requests_in(response):
    return [c for message in response.messages for c in message.contents if isinstance(c, ToolApprovalRequestContent)]


@attrs.define
class Tally:
    runs: int = 0


class Counting(MessageAIContextProvider):
    """Changes its state only in place."""

    def __init__(self):
        self.state = ProviderSessionState(Tally, lambda _: Tally(), "Counting")
        self.asked, self.stored, self.failures = [], [], []

    async def provide_messages(self, context):
        self.asked.append(texts(context.request_messages))
        tally = self.state.get_or_initialize_state(context.session)
        tally.runs += 1
        return f"run {tally.runs}"

    async def store_ai_context(self, context):
        self.stored.append((texts(context.request_messages), texts(context.response_messages)))

    async def invoked_core(self, context):
        self.failures += filter(None, [context.invoke_exception])
        await super().invoked_core(context)


class Database(ChatHistoryProvider):
    def __init__(self):
        self.rows = []

    async def provide_chat_history(self, context):
        return self.rows

    async def store_chat_history(self, context):
        self.rows += context.request_messages + context.response_messages


PLACES = {
    "options": agent_on,
    "agent": lambda model, provider, tools=(): (
        agent_on(model, tools=tools).as_builder().use_ai_context_providers(provider).build()
    ),
    "client": lambda model, provider, tools=(): agent_on(
        model.as_builder().use_ai_context_providers(provider).build(), tools=tools
    ),
}


@pytest.fixture(params=PLACES)
def with_provider(request):
    return PLACES[request.param]


async def test_providers_add_in_order_and_only_their_messages_last():
    def shout(text: str) -> str:
        return text.upper()

    class Once(AIContextProvider):
        async def provide_ai_context(self, context):
            if texts(context.ai_context.messages) == ["one"]:
                return AIContext(instructions="Be loud.", messages="hint", tools=[shout])
            return AIContext()

    model = ScriptedChatClient([call("shout", {"text": "a"}), "A", "B"])
    agent = agent_on(model, Counting(), Once(), instructions="Be kind.")
    session = await agent.create_session()

    await agent.run("one", session)
    await agent.run("two", session)

    assert texts(model.prompts[-1]) == ["one", "run 1", "hint", "A", "two", "run 2"]
    assert [(each.instructions, len(each.tools)) for each in model.options[1:]] == [
        ("Be kind.\nBe loud.", 1),
        ("Be kind.", 0),
    ]
    sources = [message.get_agent_request_message_source_type() for message in model.prompts[-1] if message.text]
    kinds = AgentRequestMessageSourceType
    assert sources == [*[kinds.CHAT_HISTORY] * 4, kinds.EXTERNAL, kinds.AI_CONTEXT_PROVIDER]


@pytest.mark.parametrize("streaming", [False, True])
async def test_a_provider_sees_only_what_is_new_and_its_state_is_in_the_session(with_provider, streaming):
    model, provider = ScriptedChatClient(["A", "B"]), Counting()
    agent = with_provider(model, provider)
    session = await agent.create_session()

    for text in ("one", "two"):
        await (agent.run_streaming(text, session).to_agent_response() if streaming else agent.run(text, session))
        assert session.state_bag == {"Counting": {"runs": len(model.prompts)}}
        session = await agent.deserialize_session(json.loads(json.dumps(await agent.serialize_session(session))))

    assert provider.asked == [["one"], ["two"]]
    assert provider.stored == [(["one"], ["A"]), (["two"], ["B"])]
    assert texts(model.prompts[-1])[-2:] == ["two", "run 2"]
    assert agent.get_service(Counting) is provider


async def test_a_failed_run_leaves_the_state_as_it_was(with_provider):
    error, provider = ChatClientError("Down."), Counting()
    model = ScriptedChatClient(["A", error, "C"])
    agent = with_provider(model, provider)
    session = await agent.create_session()
    await agent.run("one", session)
    before = await agent.serialize_session(session)

    with pytest.raises(ChatClientError):
        await agent.run("two", session)

    assert await agent.serialize_session(session) == before
    assert (provider.failures, len(provider.stored)) == ([error], 1)
    await agent.run("three", session)
    assert texts(model.prompts[-1])[-1] == "run 2"


async def test_an_abandoned_run_is_taken_back_before_the_next_and_not_after(with_provider):
    model = ScriptedChatClient([["A", "a"], "B"])
    agent = with_provider(model, Counting())
    session = await agent.create_session()
    abandoned = agent.run_streaming("one", session)
    await anext(abandoned)

    await agent.run("two", session)
    await abandoned.aclose()

    assert texts(model.prompts[-1]) == ["two", "run 1"]
    assert (session.state_bag, texts(session.history)[-1]) == ({"Counting": {"runs": 1}}, "B")


async def test_a_store_that_fails_leaves_the_history_as_it_was():
    class Broken(AIContextProvider):
        async def store_ai_context(self, context):
            raise OSError

    agent, session = agent_on(ScriptedChatClient(["A"]), Counting(), Broken()), AgentSession()

    with pytest.raises(OSError):  # noqa: PT011
        await agent.run("one", session)
    assert session == AgentSession()


async def test_of_two_runs_at_once_on_outside_history_only_one_is_stored():
    database = Database()
    agent, session = agent_on(ScriptedChatClient([["A", "a"], "B"]), history=database), AgentSession()
    async with agent.run_streaming("one", session) as slow:
        await anext(slow)
        await agent.run("two", session)

        with pytest.raises(AgentSessionError):
            await slow.to_agent_response()
    assert texts(database.rows) == ["two", "B"]


async def test_a_provided_message_does_not_deny_the_approvals_that_are_still_open(with_provider):
    paid = []

    async def pay(amount: int):
        paid.append(amount)

    model = ScriptedChatClient([[call("pay", {"amount": 1}), call("pay", {"amount": 2})], "Paid."])
    agent = with_provider(model, Counting(), tools=[ApprovalRequiredAIFunction(pay)])
    session = await agent.create_session()

    for request in requests_in(await agent.run("pay", session)):
        await agent.run(request.create_response(True), session)

    assert paid == [1, 2]
    assert "run 2" not in texts(session.history)


async def test_each_message_is_stored_once_across_an_approval_of_a_provided_tool(deploy):
    paid, database = [], Database()

    class Till(AIContextProvider):
        async def provide_ai_context(self, context):
            return AIContext(tools=[ApprovalRequiredAIFunction(pay)])

    async def pay():
        paid.append(1)

    def build():
        model = ScriptedChatClient(lambda prompt: call("pay") if len(prompt) == 1 else "Paid.")
        return AgentWorkflowBuilder.build_sequential(agent_on(model, Till(), history=database))

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        await say(run, "pay")
        await finish(run)

    assert [message.role for message in database.rows] == ["user", "assistant", "tool", "assistant"]
    assert paid == [1]


async def test_a_providers_state_survives_a_checkpoint_and_rewinds_with_it(deploy):
    model = ScriptedChatClient(lambda prompt: "Noted.")

    def build():
        return AgentWorkflowBuilder.build_sequential(agent_on(model, Counting()))

    async with deploy(build) as environment, await environment.open_streaming(build(), "s") as run:
        await say(run, "one")
        await finish(run)
        after_one = run.last_checkpoint
    async with deploy(build) as environment, await environment.attach(build(), "s") as run:
        await say(run, "two")
        await finish(run)
        await run.restore(after_one)
        await say(run, "other")
        await finish(run)

    assert [texts(prompt)[-2:] for prompt in model.prompts] == [["one", "run 1"], ["two", "run 2"], ["other", "run 2"]]


async def test_a_filter_keeps_provided_messages_out_of_the_history():
    def external(messages):
        return [
            m for m in messages if m.get_agent_request_message_source_type() is AgentRequestMessageSourceType.EXTERNAL
        ]

    history = InMemoryChatHistoryProvider(
        InMemoryChatHistoryProviderOptions(storage_input_request_message_filter=external)
    )
    agent, session = agent_on(ScriptedChatClient(["A", "B"]), Counting(), history=history), AgentSession()

    await agent.run("one", session)
    await agent.run("two", session)

    assert texts(session.history) == ["one", "A", "two", "B"]


async def test_a_reducer_shortens_the_history_before_it_is_read():
    history = InMemoryChatHistoryProvider(
        InMemoryChatHistoryProviderOptions(chat_reducer=MessageCountingChatReducer(2))
    )
    model = ScriptedChatClient([call("str"), "A", "B", "C"])
    agent, session, lengths = agent_on(model, history=history), AgentSession(), []

    for text in ("one", "two", "three"):
        await agent.run(text, session)
        lengths.append(len(session.history))

    assert lengths == [4, 4, 4]
    assert texts(model.prompts[-1]) == ["two", "B", "three"]


async def test_a_reducer_neither_repeats_a_payment_nor_takes_a_new_one_for_an_old_approval(deploy):
    paid = []

    async def pay():
        paid.append(1)

    def reply(prompt):
        return "Paid." if isinstance(prompt[-1].contents[0], FunctionResultContent) else call("pay", call_id="same")

    def build():
        history = InMemoryChatHistoryProvider(
            InMemoryChatHistoryProviderOptions(chat_reducer=MessageCountingChatReducer(1))
        )
        agent = agent_on(ScriptedChatClient(reply), history=history, tools=[ApprovalRequiredAIFunction(pay)])
        return AgentWorkflowBuilder.build_sequential(agent)

    async with deploy(build) as environment, await environment.open_streaming(build()) as run:
        for turn in (1, 2, 3):
            await say(run, "pay")
            await finish(run)
            assert len(paid) == turn


def test_mistakes_in_providers_are_named():
    model = ScriptedChatClient([])
    with pytest.raises(ConfigurationError, match="'Counting'"):
        agent_on(model, Counting(), Counting())
    with pytest.raises(ConfigurationError, match="instance of AIContextProvider"):
        agent_on(model, Counting)
    with pytest.raises(ConfigurationError, match="instance of MessageAIContextProvider"):
        agent_on(model).as_builder().use_ai_context_providers(AIContextProvider())
    with pytest.raises(AgentSessionError, match=r"'Counting'.*\$\.runs"):
        Counting().state.get_or_initialize_state(AgentSession(state_bag={"Counting": {"runs": "x"}}))


async def test_a_search_hears_the_recent_messages_and_may_fail():
    queries = []

    def search(query):
        queries.append(query)
        if query.endswith("two"):
            raise OSError
        return [TextSearchProvider.TextSearchResult(source_name="Manual", text="Descale monthly.")]

    model = ScriptedChatClient(["A", "B", "C"])
    agent = agent_on(model, TextSearchProvider(search, TextSearchProviderOptions(recent_message_memory_limit=1)))
    session = await agent.create_session()

    for text in ("one", "two", "three"):
        await agent.run(text, session)

    assert queries == ["one", "one\ntwo", "two\nthree"]
    assert ["Source: Manual\nPassage: Descale monthly." in prompt[-1].text for prompt in model.prompts] == [
        True,
        False,
        True,
    ]


async def test_a_search_on_demand_is_a_tool():
    async def search(query):
        return [TextSearchProvider.TextSearchResult(text=f"All about {query}.")]

    when = TextSearchProviderOptions.TextSearchBehavior.ON_DEMAND_FUNCTION_CALLING
    provider = TextSearchProvider(search, TextSearchProviderOptions(search_time=when))
    model = ScriptedChatClient([call("Search", {"user_question": "kettles"}), "Found."])

    await agent_on(model, provider).run("Go.")

    assert "All about kettles." in model.prompts[-1][-1].contents[0].result
    with pytest.raises(ConfigurationError, match="only messages"):
        await agent_on(model).as_builder().use_ai_context_providers(provider).build().run("Go.")
