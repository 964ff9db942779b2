"""Regenerating, editing, stopping, and going on after a model has failed."""

import anyio
import pytest

from agent_workflows import Executor, WorkflowBuilder, WorkflowContext, sends_message
from agent_workflows.agents import (
    AgentWorkflowBuilder,
    ApprovalRequiredAIFunction,
    ChatClientError,
    ChatMessage,
    ChatRole,
    RoundRobinGroupChatManager,
    TurnToken,
)
from agent_workflows.durable import SessionStatus
from agent_workflows.testing import ScriptedChatClient
from tests.ag_ui import flows
from tests.ag_ui.chat_page import FrontEnd, assistant, last_prompt
from tests.ag_ui.runs import CANCEL, YES, said
from tests.agents.model_server import ModelServer, Refusal, says, text_of

PAY = ScriptedChatClient.call("pay")


def cashier(client, paid):
    def pay() -> str:
        paid.append(1)
        return "paid"

    return assistant(client, [ApprovalRequiredAIFunction(pay)])


@pytest.mark.parametrize("question", ["And of Spain?", "And of Peru?"], ids=["regenerate", "edit"])
async def test_a_thread_cut_back_to_an_earlier_message_is_answered_from_there(serve, question):
    client = ScriptedChatClient(["Paris.", "Madrid.", "Rome.", "A new answer."])
    async with serve(assistant(client), allow_rewind=True) as site:
        page = FrontEnd(site)
        for text in ("The capital of France?", "And of Spain?", "And of Italy?"):
            await page.say(text)
        first, answer, second, *_ = page.messages
        cut = [first, answer, {**second, "content": question}]
        for _ in range(2):
            page.messages = list(cut)
            await page.run(runId="once")
            assert page.shown() == ["The capital of France?", "Paris.", question, "A new answer."]
    assert (len(client.prompts), last_prompt(client)) == (4, ["The capital of France?", "Paris.", question])


async def test_without_the_option_a_cut_history_only_loads_the_thread(serve):
    async with serve(assistant(ScriptedChatClient("Paris."))) as site:
        page = FrontEnd(site)
        await page.say("France?")
        page.messages = [{**page.messages[0], "content": "Peru?"}]
        await page.run()
    assert page.shown() == ["France?", "Paris."]


@pytest.mark.parametrize("by", ["client", "operator"])
async def test_a_rewind_never_crosses_an_answered_interrupt(serve, by):
    paid, client = [], ScriptedChatClient([PAY, "Paid.", "Bye.", "Farewell."])
    async with serve(build := cashier(client, paid), allow_rewind=True) as site:
        page = FrontEnd(site)
        pause = await page.say("Pay.")
        if by == "client":
            await page.run(**pause.answer(YES))
        else:
            async with await site.environment.attach(build(), "chat") as run:
                (request,) = run.pending_requests
                await run.send_response(request.create_response(request.data.create_response(True)))
                await run.run_to_completion()
            await page.run()
        await page.say("Thanks.")
        whole, page.messages = page.messages, page.messages[:1]
        assert (await page.run()).ending == "REWIND_REFUSED"
        page.messages = whole[:-1]
        assert (await page.run()).text == "Farewell."
    assert paid == [1]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_rewind_drops_an_interrupt_that_was_never_answered(serve, cancelled):
    paid, client = [], ScriptedChatClient([PAY, "Hello."])
    async with serve(cashier(client, paid), allow_rewind=True) as site:
        page = FrontEnd(site)
        pause = await page.say("Pay.")
        if cancelled:
            await page.run(**pause.answer(CANCEL))
        page.messages = [{**page.messages[0], "content": "Hi."}]
        assert (await page.run()).text == "Hello."
        assert (await page.run(**pause.answer(YES))).ending.startswith("WORKFLOW_RESUME_")
    assert (paid, last_prompt(client)) == ([], ["Hi."])


async def test_a_thread_goes_on_after_the_model_refused_a_prompt_as_too_long(serve):
    too_long = Refusal("This model's maximum context length is 8192 tokens.", "messages", "context_length_exceeded")
    with ModelServer(says("Hello."), says("Paris.")) as server:
        async with serve(assistant(server.client())) as site:
            page = FrontEnd(site)
            await page.say("Hello?")
            server.refuse = lambda request: too_long
            assert (await page.say("Sum up this very long book.")).ending == "WORKFLOW_FAILED"
        server.refuse = None
        async with serve(assistant(server.client())) as site:  # Another worker has only the error's name.
            page.http = site.http
            assert (await page.say("The capital of France?")).text == "Paris."
    assert list(map(text_of, server.requests[-1]["messages"])) == ["Hello?", "Hello.", "The capital of France?"]


async def test_a_model_that_fails_after_an_approval_is_asked_again_so_that_the_payment_is_not_forgotten(serve):
    down = ChatClientError("Overloaded.", 503)
    paid, client = [], ScriptedChatClient([PAY, down, down, "Paid.", "Yes."])
    async with serve(cashier(client, paid)) as site:
        page = FrontEnd(site)
        pause = await page.say("Pay.")
        assert (await page.run(**pause.answer(YES))).ending == "WORKFLOW_FAILED"
        assert (await page.say("Did it work?")).ending == "WORKFLOW_FAILED"
        assert (await page.run()).ending == "success"
    assert (paid, last_prompt(client)) == ([1], ["Pay.", "Paid.", "Did it work?"])
    assert page.shown() == ["Pay.", "paid", "Paid.", "Did it work?", "Yes."]


@pytest.mark.parametrize(("saves", "heard"), [(True, ["tea 1", "Noted.", "jam 2"]), (False, ["jam 1"])])
async def test_a_failed_turn_is_dropped_only_if_the_applications_executors_saved_nothing_in_it(serve, saves, heard):
    @sends_message(ChatMessage | TurnToken)
    class Till(Executor[str]):
        async def handle(self, item: str, context: WorkflowContext) -> None:
            sold = await context.read_state("sold", default=0) + 1
            if saves:
                await context.queue_state_update("sold", sold)
            await context.send_message(ChatMessage(ChatRole.USER, f"{item} {sold}"))
            await context.send_message(TurnToken(True))

    def build():
        till = Till("till")
        return WorkflowBuilder(till).add_edge(till, client.as_ai_agent(name="clerk")).build()

    client = ScriptedChatClient([ChatClientError("Overloaded.", 503), "Noted.", "Noted."])
    async with serve(build) as site:
        assert (await site.run("tea")).ending == "WORKFLOW_FAILED"
        assert (await site.run("jam")).ending == "success"
    assert last_prompt(client) == heard


async def test_any_other_failure_still_waits_for_an_operator(serve):
    async with serve(assistant(ScriptedChatClient([["Half", OSError("Disk")]])), allow_rewind=True) as site:
        page = FrontEnd(site)
        await page.say("Hello?")
        assert (await page.say("Again?")).ending == "THREAD_FAILED"
        page.messages = page.messages[:1]
        assert (await page.run()).ending == "THREAD_FAILED"


async def test_a_stop_ends_the_stream_that_follows_the_run(serve):
    async with serve(flows.chat) as site, anyio.create_task_group() as group:

        async def ramble():
            assert (await site.run("ramble")).ending == "cancelled"

        group.start_soon(ramble)
        while await site.environment.get_session("t") is None:
            await anyio.lowlevel.checkpoint()
        stopped = await site.run("not sent", forwardedProps={"cancel_run": True})
        assert (stopped.ending, ("user", "not sent") in said(stopped.messages)) == ("cancelled", False)
        assert (await site.environment.get_session("t")).status is SessionStatus.CANCELLED


@pytest.mark.parametrize("orchestration", ["handoff", "group"])
async def test_an_orchestration_drops_a_turn_whose_model_call_failed(serve, orchestration):
    client = ScriptedChatClient(lambda prompt: ChatClientError("Too long.") if "book" in prompt[-1].text else "Fine.")

    def build():
        first, second = (client.as_ai_agent(name=name, description=name) for name in ("first", "second"))
        if orchestration == "handoff":
            return AgentWorkflowBuilder.create_handoff_builder_with(first).with_handoff(first, second).build()
        chat = AgentWorkflowBuilder.create_group_chat_builder_with(
            lambda agents: RoundRobinGroupChatManager(agents, maximum_iteration_count=2)
        )
        return chat.add_participants(first, second).build()

    async with serve(build) as site:
        endings = [(await site.run(text)).ending for text in ("Hello.", "A book.", "A line.")]
    assert (endings, "A book." in last_prompt(client)) == (["success", "WORKFLOW_FAILED", "success"], False)
