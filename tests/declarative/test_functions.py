"""InvokeFunctionTool."""

import attrs
import pytest

from agent_workflows import InProcessExecution, WorkflowErrorEvent, WorkflowWarningEvent, open_environment
from agent_workflows.agents import FunctionCallContent, FunctionResultContent, ToolContext
from agent_workflows.declarative import ExternalInputResponse, LocalAgentProvider
from agent_workflows.testing import ScriptedChatClient
from tests.declarative.playing import build, contents, follow, play

REFUND = """
    - InvokeFunctionTool refund
      functionName: refund
      requireApproval: %s
      conversationId: =System.ConversationId
      arguments:
        amount: =2 * 10
      output:
        result: Local.Result
        messages: Local.Messages
    - RetrieveConversationMessages
      conversationId: =System.ConversationId
      messages: Local.All
    - say {JSON(Local.Result)} / {Last(Local.All).Text}
"""


class Bank:
    def __init__(self, outages=0):
        self.calls, self.outages = [], outages

    async def refund(self, amount: int, context: ToolContext) -> dict[str, int]:
        self.calls.append((amount, context.idempotency_key))
        if len(self.calls) <= self.outages:
            raise ConnectionError("The bank is down.")
        return {"sent": amount}

    def build(self, approval="true"):
        return build(REFUND % approval, LocalAgentProvider(functions=[self.refund]))

    @property
    def amounts(self):
        return [amount for amount, _ in self.calls]


def deciding(approved, arguments=None, **changes):
    return lambda request: ExternalInputResponse(
        attrs.evolve(contents(request)[1].create_response(approved, arguments=arguments), **changes)
    )


def result(value, **options):
    return lambda request: ExternalInputResponse(FunctionResultContent(contents(request)[0].call_id, value, **options))


@pytest.mark.parametrize(
    ("approval", "answer", "said"),
    [
        ("false", result('{"ok": true}'), '{"ok":true} / [Function refund result]: {"ok": true}'),
        ("true", result("sent"), '"sent" / [Function refund result]: sent'),
        ("false", result("closed", is_error=True), '"Error: closed" / [Function refund result]: Error: closed'),
        ("false", 7, "7 / [Function refund result]: 7"),
        ("true", False, '"Error: Function invocation was not approved by user." / hello'),
    ],
)
async def test_the_callers_result_or_refusal_is_stored_and_nothing_runs(approval, answer, said):
    bank = Bank()
    played = await play(bank.build(approval), answer)
    assert (played.said, bank.calls) == ([said], [])
    assert (contents(played.asked[0])[0].name, contents(played.asked[0])[0].arguments) == ("refund", {"amount": 20})


@pytest.mark.parametrize(
    ("answer", "amount"),
    [
        (True, 20),
        (deciding(True, tool_call=FunctionCallContent("x", "refund", {"amount": 999})), 20),
        (deciding(True, {"amount": 5}), 5),
    ],
    ids=["short", "another call on display", "edited"],
)
async def test_an_approval_runs_the_call_that_was_approved(answer, amount):
    bank = Bank()
    played = await play(bank.build(), answer)
    assert (bank.amounts, played.said[0].partition(" /")[0]) == ([amount], f'{{"sent":{amount}}}')


@pytest.mark.parametrize(
    "answer", [deciding(True, request_id="other"), deciding(True, {"amount": "all"}), ExternalInputResponse("yes")]
)
async def test_an_answer_that_cannot_be_used_is_asked_for_again(answer):
    bank = Bank()
    played = await play(bank.build(), answer)
    assert (bank.calls, len(played.asked), len(played.of(WorkflowWarningEvent))) == ([], 2, 1)


async def test_approving_a_function_that_the_provider_lacks_fails():
    assert "the provider has no function 'refund'" in str((await play(build(REFUND % "true"), True)).error)


async def test_a_function_that_failed_is_retried_under_the_same_key(tmp_path):
    bank = Bank(outages=1)
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [bank.build]) as environment:
        async with await environment.run_streaming(bank.build(), "hello", session_id="one") as run:
            assert "The bank is down" in str((await follow(run, [True])).of(WorkflowErrorEvent)[0].exception)
            await environment.retry("one")
        async with await environment.attach(bank.build(), "one") as run:
            await follow(run)
        await play(bank.build(), True, environment=environment)
    first, retried, other = bank.calls
    assert first == retried != other


async def test_a_function_and_an_agents_tool_get_the_environments_services():
    bank, seen = Bank(), []

    def refund(context: ToolContext) -> None:
        seen.append(context.get_service(Bank))

    agent = ScriptedChatClient([ScriptedChatClient.call("refund"), "Done."]).as_ai_agent(tools=[refund])
    actions = """
        - InvokeFunctionTool
          functionName: refund
          requireApproval: true
        - InvokeAzureAgent
          agent: {name: Clerk}
    """
    workflow = build(actions, LocalAgentProvider({"Clerk": agent}, functions=[refund]))
    await play(workflow, True, environment=InProcessExecution.lockstep.with_services({Bank: bank}))
    assert seen == [bank, bank]


async def test_what_a_function_returns_never_fails_the_action():
    def refund(amount: int) -> dict[str, float]:
        return {"sent": amount, "fee": float("nan")}

    played = await play(build(REFUND % "true", LocalAgentProvider(functions=[refund])), True)
    assert played.said[0].startswith('{"fee":"nan","sent":20}')
