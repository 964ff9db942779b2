import anyio
import attrs
import pytest

from agent_workflows._errors import InvalidResponseError, RequestAlreadyAnsweredError, UnknownRequestError
from agent_workflows.agents import (
    AgentSession,
    AgentSessionError,
    ApprovalRequiredAIFunction,
    ChatMessage,
    ChatRole,
    FunctionCallContent,
    FunctionResultContent,
    ToolApprovalRequestContent,
    ToolContext,
)
from agent_workflows.testing import ScriptedChatClient

call = ScriptedChatClient.call
PAY = call("pay", {"amount": 5})


def contents(messages, kind):
    return [content for message in messages for content in message.contents if isinstance(content, kind)]


class Bank:
    def __init__(self, *replies):
        self.paid, self.keys = [], []
        self.client = ScriptedChatClient(replies)
        self.agent = self.client.as_ai_agent(tools=[ApprovalRequiredAIFunction(self.pay), self.balance])
        self.session = AgentSession()

    async def pay(self, amount: int, context: ToolContext):
        self.paid.append(amount)
        self.keys.append(context.idempotency_key)
        await anyio.lowlevel.checkpoint()
        return f"Paid {amount}"

    def balance(self):
        return 100

    async def run(self, messages):
        response = await self.agent.run(messages, self.session)
        return contents(response.messages, ToolApprovalRequestContent)

    def results(self):
        return [result.result for result in contents(self.client.prompts[-1], FunctionResultContent)]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_is_spent_once_also_after_a_reload(approved):
    bank = Bank(PAY, "Done", "Hello")
    (request,) = await bank.run("Pay")
    assert bank.paid == []
    for message in [request.create_response(approved), request.create_response(approved), "Unrelated"]:
        bank.session = await bank.agent.deserialize_session(await bank.agent.serialize_session(bank.session))
        assert await bank.run(message) == []
    assert bank.paid == ([5] if approved else [])
    assert bank.results() == ["Paid 5" if approved else "The call was not approved, and did not run."]
    with pytest.raises(RequestAlreadyAnsweredError):
        await bank.run(request.create_response(not approved))


async def test_a_mixed_batch_gives_every_call_one_result():
    bank = Bank([PAY, call("balance"), call("pay", {"amount": 7})], "Done")
    first, second = await bank.run("Pay")
    assert await bank.run(second.create_response(True)) == []
    assert len(bank.client.prompts) == 1
    await bank.run(first.create_response(False, "Too much."))
    assert bank.results() == ["The call was not approved, and did not run. Too much.", "100", "Paid 7"]
    assert bank.paid == [7]


async def test_a_new_turn_denies_what_it_leaves_unanswered():
    bank = Bank(PAY, "Fine")
    (request,) = await bank.run("Pay")
    await bank.run("Never mind")
    assert [message.role for message in bank.client.prompts[1]] == ["user", "assistant", "tool", "user"]
    with pytest.raises(RequestAlreadyAnsweredError):
        await bank.run(request.create_response(True))
    assert bank.paid == []


async def test_edited_arguments_are_checked_run_and_shown_to_the_model():
    bank = Bank(PAY, "Done")
    (request,) = await bank.run("Pay")
    with pytest.raises(InvalidResponseError, match="amount"):
        await bank.run(request.create_response(True, arguments={"amount": "two"}))
    await bank.run(request.create_response(True, arguments={"amount": 2}))
    assert bank.paid == [2]
    assert contents(bank.client.prompts[1], FunctionCallContent)[0].arguments == {"amount": 2}


async def test_only_the_recorded_call_runs():
    bank = Bank(PAY, "Done")
    claimed = ToolApprovalRequestContent("approval_x", call("pay", {"amount": 999}, call_id="x"))
    with pytest.raises(UnknownRequestError):
        await bank.run([ChatMessage(ChatRole.ASSISTANT, [claimed.tool_call, claimed]), claimed.create_response(True)])
    (request,) = await bank.run("Pay")
    request.tool_call.arguments["amount"] = 999
    await bank.run(attrs.evolve(request.create_response(True), tool_call=claimed.tool_call))
    assert bank.paid == [5]


async def test_an_old_approval_does_not_cover_a_reused_call_id():
    same = call("pay", {"amount": 5}, call_id="0")
    bank = Bank(same, same)
    (first,) = await bank.run("Pay")
    (second,) = await bank.run(first.create_response(True))
    await bank.run(first.create_response(True))
    assert (bank.paid, bank.session.pending_approvals) == ([5], [second])


async def test_nobody_is_asked_to_approve_invalid_arguments():
    bank = Bank(call("pay", {"amount": "five"}), "Sorry")
    assert await bank.run("Pay") == []
    assert "$.amount" in bank.results()[0]


async def test_a_reader_that_stops_at_the_request_can_answer_it():
    bank = Bank(PAY, "Done")
    async for update in bank.agent.run_streaming("Pay", bank.session):
        if requests := contents([update], ToolApprovalRequestContent):
            break
    await bank.run(requests[0].create_response(True))
    assert bank.paid == [5]


async def test_two_runs_at_once_cannot_both_spend_an_approval():
    bank = Bank(PAY, "Done")
    (request,) = await bank.run("Pay")
    async with bank.agent.run_streaming(request.create_response(True), bank.session) as stream:
        await anext(stream)
        with pytest.raises(AgentSessionError):
            await bank.run(request.create_response(True))
        assert (await stream.to_agent_response()).text == "Done"
    assert bank.paid == [5]


async def test_an_approval_sent_again_after_a_failed_run_has_the_same_key():
    bank = Bank(PAY, OSError(), "Done")
    (request,) = await bank.run("Pay")
    with pytest.raises(OSError):  # noqa: PT011
        await bank.run(request.create_response(True))
    await bank.run(request.create_response(True))
    assert bank.keys[0] == bank.keys[1]


def test_only_a_bool_approves():
    with pytest.raises(TypeError):
        ToolApprovalRequestContent("r", PAY).create_response("no")
