import re

import pytest

from agent_workflows import (
    ConfigurationError,
    ExecutorOptions,
    RetryPolicy,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
)
from agent_workflows.agents import (
    AgentError,
    AgentResponseUpdateEvent,
    AgentWorkflowBuilder,
    AIAgentHostOptions,
    ApprovalRequiredAIFunction,
    ChatClientError,
    ChatMessage,
    ChatRole,
    DataContent,
    FunctionCallContent,
    RoundRobinGroupChatManager,
    as_ai_agent,
)
from agent_workflows.evaluation import (
    AgentEvaluationResults,
    AgentEvaluator,
    EvalCheckResult,
    EvalChecks,
    EvalItem,
    EvaluationError,
    EvaluationMetric,
    EvaluationMetricInterpretation,
    EvaluationResult,
    ExpectedToolCall,
    FunctionEvaluator,
    LocalEvaluator,
    ToolCalledMode,
)
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import KINDS, Team, answer, outputs

call = ScriptedChatClient.call
NOT_EMPTY = LocalEvaluator(EvalChecks.non_empty())


def agent(name, *replies, tools=None):
    return ScriptedChatClient(replies).as_ai_agent(name=name, tools=tools)


def pay(amount: int, now: bool = True) -> str:
    return "paid"


def answers(results):
    return {id: [item.response for item in each.input_items] for id, each in results.sub_results.items()}


async def test_each_query_is_asked_afresh_and_one_failed_check_fails_its_item():
    model = ScriptedChatClient(["It is 4.", "Eleven.", "4", "12"])
    evaluator = LocalEvaluator(EvalChecks.contains_expected(), EvalChecks.non_empty())
    results = await model.as_ai_agent().evaluate(
        ["2 + 2?", "3 * 4?"], evaluator, expected_output=["4", "12"], num_repetitions=2
    )

    assert [len(prompt) for prompt in model.prompts] == [1] * 4
    assert (results.provider_name, results.passed, results.failed, results.total) == ("LocalEvaluator", 3, 1, 4)
    failed = results.items[1].metrics["contains_expected"]
    assert (failed.value, failed.interpretation.failed, results.items[1].metrics["non_empty"].value) == (
        False,
        True,
        True,
    )
    with pytest.raises(
        EvaluationError, match=re.escape("item 1 ('3 * 4?'): contains_expected: The response lacks '12'")
    ):
        results.assert_all_passed()


@pytest.mark.parametrize(
    ("check", "expected", "passes"),
    [
        (EvalChecks.keyword_check("PAID", "five"), [], True),
        (EvalChecks.keyword_check(["PAID"], case_sensitive=True), [], False),
        (EvalChecks.non_empty(11), [], False),
        (EvalChecks.contains_expected(), [], False),
        (EvalChecks.has_image_content(), [], False),
        (EvalChecks.tool_called_check("pay"), [], True),
        (EvalChecks.tool_called_check("pay", "refund"), [], False),
        (EvalChecks.tool_called_check("pay", "refund", mode=ToolCalledMode.ANY), [], True),
        (EvalChecks.tool_call_args_match(), [ExpectedToolCall("pay"), ExpectedToolCall("pay", {"amount": 5.0})], True),
        (EvalChecks.tool_call_args_match(), [ExpectedToolCall("pay", {"amount": 6})], False),
        (EvalChecks.tool_call_args_match(), [ExpectedToolCall("pay", {"now": 1})], False),
        (EvalChecks.tool_call_args_match(), [ExpectedToolCall("refund")], False),
    ],
)
async def test_a_ready_check(check, expected, passes):
    cashier = agent("cashier", call("pay", {"amount": 5, "now": True}), " Paid five. ", tools=[pay])
    results = await cashier.evaluate("Pay.", LocalEvaluator(check), expected_tool_calls=[expected])
    assert (results.total, results.all_passed) == (1, passes)


async def test_a_function_gets_what_it_asks_for():
    seen = []

    def whole(item: EvalItem):
        seen.append(item)
        return EvalCheckResult(True, "Fine.")

    async def judge(item: "EvalItem"):
        return item.query == "No"

    functions = [lambda text: seen.append(text), lambda text, expected: seen.append(expected), whole, judge]
    item = EvalItem(query="Q", response="R", expected_output="E")
    results = await LocalEvaluator(FunctionEvaluator.create("mine", each) for each in functions).evaluate([item])

    assert seen == ["R", "E", item]
    values = {name: metric.value for name, metric in results.items[0].metrics.items()}
    assert values == {"mine": False, "mine_2": False, "mine_3": True, "mine_4": False}


def test_a_conversations_last_turn_is_its_query_and_response():
    picture = ChatMessage(ChatRole.USER, ["And this?", DataContent(b"\0", "image/png")])
    reply = [ChatMessage(ChatRole.ASSISTANT, each) for each in (FunctionCallContent("c", "zoom"), "A kettle.")]
    item = EvalItem(conversation=[*EvalItem("Hi.", "Hello.").conversation, picture, *reply])
    assert (item.query, item.response, item.has_image_content) == ("And this?", "A kettle.", True)


async def test_mistakes_are_refused_and_nothing_evaluated_is_no_pass():
    silent = agent("silent")
    for attempt, told in [
        (lambda: silent.evaluate(["a", "b"], NOT_EMPTY, expected_output=["a"]), "2 queries"),
        (lambda: silent.evaluate(["a"], NOT_EMPTY, num_repetitions=0), "1 or more"),
        (lambda: LocalEvaluator(), "a check"),
        (lambda: EvalChecks.keyword_check(), "could not fail"),
        (lambda: EvalItem(query="Q"), "conversation"),
        (lambda: FunctionEvaluator.create("none", lambda: True), "must take"),
        (lambda: LocalEvaluator(lambda item: True).evaluate([EvalItem("Q", "R")]), "FunctionEvaluator"),
        (lambda: LocalEvaluator(FunctionEvaluator.create("s", lambda _: 0.1)).evaluate([EvalItem("Q", "R")]), "0.1"),
        (lambda: LocalEvaluator(FunctionEvaluator.create("s", lambda _: 1)).evaluate([EvalItem("Q", "R")]), "a bool"),
    ]:
        with pytest.raises(ConfigurationError, match=told):
            await attempt()
    with pytest.raises(EvaluationError, match="Nothing was evaluated"):
        (await silent.evaluate([], NOT_EMPTY)).assert_all_passed()


async def test_an_evaluator_of_your_own_may_give_scores():
    class Brevity(AgentEvaluator):
        name = "brevity"

        async def evaluate(self, items):
            def score(length):
                return EvaluationMetric("length", length, None, EvaluationMetricInterpretation(failed=length > 3))

            scores = [EvaluationResult({"length": score(len(item.response))}) for item in items]
            return AgentEvaluationResults(self.name, scores, items)

    results = await agent("a", "No.", "Certainly not.").evaluate(["1?", "2?"], Brevity())
    assert (results.provider_name, [item.passed for item in results.items]) == ("brevity", [True, False])


@pytest.mark.parametrize(("updates", "responses"), [(True, False), (False, True), (True, True)])
async def test_a_run_has_an_item_and_each_agent_its_own(deploy, updates, responses):
    def build():
        options = AIAgentHostOptions(emit_agent_update_events=updates, emit_agent_response_events=responses)
        planner, booker = (
            each.bind_as_executor(options) for each in (agent("planner", ["A ", "plan."]), agent("booker", "Booked."))
        )
        return WorkflowBuilder(planner).add_edge(planner, booker).build()

    async with deploy(build) as environment, await environment.run(build(), "A trip, please.") as run:
        results = await run.evaluate(LocalEvaluator(EvalChecks.keyword_check("booked")), expected_output="Booked")
        only_agents = await run.evaluate(NOT_EMPTY, include_overall=False)
        only_overall = await run.evaluate(NOT_EMPTY, include_per_agent=False)

    (item,) = results.input_items
    assert (item.query, item.response, item.expected_output) == ("A trip, please.", "Booked.", "Booked")
    assert answers(results) == {"planner": ["A plan."], "booker": ["Booked."]}
    assert (results.passed, results.all_passed) == (1, False)
    assert (only_agents.total, only_agents.all_passed, only_overall.sub_results) == (0, True, {})
    with pytest.raises(EvaluationError, match="planner, item 0"):
        results.assert_all_passed()


async def test_an_agent_has_an_item_for_each_turn_and_an_approval_does_not_split_one(deploy):
    def build():
        def model(prompt):
            if len(prompt) == 1:
                return call("pay", {"amount": 5})
            return "Paid." if prompt[-1].role is ChatRole.TOOL else "Yes."

        cashier = ScriptedChatClient(model).as_ai_agent(name="cashier", tools=[ApprovalRequiredAIFunction(pay)])
        chat = AgentWorkflowBuilder.create_group_chat_builder_with(
            lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=3)
        )
        return chat.add_participants(cashier, agent("auditor", "Really?")).build()

    async with deploy(build) as environment, await environment.run(build(), "Pay.") as run:
        (request,) = run.pending_requests
        await run.resume(answer(request))
        results = await run.evaluate(LocalEvaluator(EvalChecks.tool_called_check("pay")))

    assert answers(results) == {"cashier": ["Paid.", "Yes."], "auditor": ["Really?"]}
    assert [each.passed for each in results.sub_results.values()] == [1, 0]


@pytest.mark.parametrize("kind", KINDS)
async def test_an_orchestrations_last_reply_is_the_end_of_its_output(deploy, kind):
    team = Team(kind)
    async with deploy(team.build) as environment, await environment.run(team.build(), "pay the bill") as run:
        while run.pending_requests:
            await run.resume(responses=map(answer, run.pending_requests))
        results = await run.evaluate(NOT_EMPTY)
        (output,) = outputs(run.outgoing_events)

    assert (results.input_items[0].query, results.input_items[0].response) == ("pay the bill", output[-1].text)
    assert answers(results)["cashier"] == ["settled"]


async def test_what_a_retry_took_back_is_not_evaluated(deploy):
    def build():
        inner = agent("inner", ["Wrong", ChatClientError("Lost.")], "Right.")

        async def relay(text: str, context: WorkflowContext) -> None:
            async for update in inner.run_streaming(text):
                await context.add_event(AgentResponseUpdateEvent("flaky", update))

        options = ExecutorOptions(retry=RetryPolicy(2, initial_delay=0))
        return WorkflowBuilder(bind_as_executor(relay, "flaky", options)).build()

    async with deploy(build) as environment, await environment.run(build(), "Go.") as run:
        assert answers(await run.evaluate(NOT_EMPTY)) == {"flaky": ["Right."]}


async def test_without_agents_the_output_is_the_reply_and_a_failed_or_silent_run_is_refused(deploy):
    def shout(text: str) -> str | int:
        return {"hi": "HI", "count": 1}[text]

    def build():
        start = bind_as_executor(shout, "shout")
        return WorkflowBuilder(start).with_output_from(start).build()

    async with deploy(build) as environment:
        async with await environment.run(build(), "hi") as run:
            assert (await run.evaluate(NOT_EMPTY)).input_items == [EvalItem("hi", "HI")]
        for text, told in ("count", "no reply"), ("other", "has failed"):
            async with await environment.run(build(), text) as run:
                with pytest.raises(EvaluationError, match=told):
                    await run.evaluate(NOT_EMPTY)


async def test_a_failure_that_is_reported_in_a_response_is_not_scored():
    team = as_ai_agent(AgentWorkflowBuilder.build_sequential(ScriptedChatClient([ConnectionError()]).as_ai_agent()))
    is_discreet = FunctionEvaluator.create("is_discreet", lambda response: "password" not in response)
    with pytest.raises(AgentError, match="failed"):
        await team.evaluate(["What is the password?"], LocalEvaluator(is_discreet))
