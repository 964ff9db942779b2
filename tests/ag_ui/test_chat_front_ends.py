"""An agent behind AG-UI, used as chat front ends use one: their tools, context and attachments, and typed input."""

import base64
import json
from typing import Annotated

import attrs
import pytest
from pydantic import Field

from agent_workflows import RequestPort, WorkflowBuilder
from agent_workflows.agents import AgentWorkflowBuilder, ApprovalRequiredAIFunction, DataContent
from agent_workflows.testing import ScriptedChatClient
from tests.ag_ui import flows
from tests.ag_ui.chat_page import FrontEnd, assistant, last_prompt
from tests.ag_ui.flows import SET_THEME
from tests.ag_ui.runs import YES
from tests.agents.model_server import ModelServer, calls, says, text_of

ORDER = {"description": "The open order", "value": "A-1047"}
DARK = ScriptedChatClient.call("set_theme", {"theme": "dark"})


async def test_a_front_end_tool_ends_the_run_and_its_result_continues_it(serve):
    with ModelServer(calls("set_theme", {"theme": "dark"}), says("It is dark now.")) as server:
        async with serve(assistant(server.client()), use_client_tools=True) as site:
            page = FrontEnd(site)
            called = await page.say("Make the page dark.", tools=[SET_THEME])
            assert (called.ending, called.all("TOOL_CALL_RESULT")) == ("success", [])
            [call] = page.tool_calls()
            assert json.loads(call["function"]["arguments"]) == {"theme": "dark"}
            page.add_result(call["id"], "Theme changed.")
            assert (await page.run(tools=[SET_THEME])).ending == "success"

    for request in server.requests:
        [offered] = [tool["function"] for tool in request["tools"]]
        assert {key: offered[key] for key in SET_THEME} == SET_THEME
    assert [text_of(each) for each in server.requests[-1]["messages"] if each["role"] == "tool"] == ["Theme changed."]
    assert page.shown() == ["Make the page dark.", "Theme changed.", "It is dark now."]


@pytest.mark.parametrize("tools", [False, True])
@pytest.mark.parametrize("context", [False, True])
async def test_tools_and_context_reach_every_agent_only_if_allowed_and_for_their_own_turn(serve, tools, context):
    client = ScriptedChatClient(lambda prompt: "Today.")

    def build():
        return AgentWorkflowBuilder.build_sequential(*(client.as_ai_agent(name=name) for name in ("first", "second")))

    async with serve(build, use_client_tools=tools, use_client_context=context) as site:
        page = FrontEnd(site)
        await page.say("When does this ship?", tools=[SET_THEME], context=[ORDER])
        await page.say("Thanks.")
    got = [(bool(each.tools), "The open order:\nA-1047" in (each.instructions or "")) for each in client.options]
    assert got == [(tools, context)] * 2 + [(False, False)] * 2


@pytest.mark.parametrize("option", ["use_client_tools", "use_client_context"])
async def test_a_thread_loses_its_tools_and_context_once_the_option_is_turned_off(serve, option):
    client = ScriptedChatClient(lambda prompt: "Today.")
    for allowed in (True, False):
        async with serve(assistant(client), **{option: allowed}) as site:
            await site.run("When does this ship?", tools=[SET_THEME], context=[ORDER])
    assert [bool(each.tools or each.instructions) for each in client.options] == [True, False]


async def test_a_front_end_tool_cannot_replace_the_servers_or_skip_its_approval(serve):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "paid"

    client = ScriptedChatClient([[ScriptedChatClient.call("pay"), DARK], "Both done."])
    async with serve(assistant(client, [ApprovalRequiredAIFunction(pay)]), use_client_tools=True) as site:
        page = FrontEnd(site)
        pause = await page.say("Go.", tools=[SET_THEME, {"name": "pay", "description": "Mine."}])
        assert [each["message"] for each in pause.interrupts] == ["Allow the call to pay?"]
        for call in page.tool_calls():
            page.add_result(call["id"], "from the page")
        assert (await page.run(**pause.answer(YES))).text == "Both done."
    results = [each.result for message in client.prompts[-1] for each in message.contents if hasattr(each, "result")]
    assert (paid, sorted(results)) == ([1], ["from the page", "paid"])


@pytest.mark.parametrize(("error", "heard"), [("No such theme.", "No such theme."), (None, "got no result")])
async def test_a_call_that_failed_or_was_ignored_does_not_block_the_next_message(serve, error, heard):
    client = ScriptedChatClient([DARK, "Oh.", "Hello."])
    async with serve(assistant(client), use_client_tools=True) as site:
        page = FrontEnd(site)
        await page.say("Dark.", tools=[SET_THEME])
        if error:
            page.add_result(page.tool_calls()[0]["id"], "", error=error)
        assert (await page.say("Never mind.")).ending == "success"
    (result,) = client.prompts[1][-1].contents
    assert (heard in result.result, result.is_error, last_prompt(client)[-1]) == (True, True, "Never mind.")


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"tools": [{**SET_THEME, "name": "set theme"}]}, "tools[0].name"),
        ({"tools": [SET_THEME, SET_THEME]}, "Two tools"),
        ({"tools": [{**SET_THEME, "parameters": "none"}]}, "tools[0].parameters"),
        ({"tools": [SET_THEME] * 129}, "128 tools"),
        ({"state": [1]}, "state: Expected an object"),
        ({"state": {"": 1}}, "state: A key has 1 to"),
        ({"state": {"k" * 1025: 1}}, "state: A key has 1 to"),
    ],
)
async def test_bad_tools_or_state_are_refused_by_name(serve, fields, problem):
    async with serve(flows.chat, use_client_tools=True, state_scope="page") as site:
        refused = await site.run("Hello.", **fields)
        assert (refused.ending, await site.environment.get_session("t")) == ("WORKFLOW_INPUT_INVALID", None)
        assert problem in refused.last["message"]


async def test_state_is_neither_read_nor_shown_without_a_scope(serve):
    async with serve(flows.cart) as site:
        run = await site.run("tea", state={"currency": "EUR"})
    assert (run.text, run.all("STATE_SNAPSHOT")) == ("1 in None", [])


PDF = b"%PDF" + bytes(range(256))
ENCODED = base64.b64encode(PDF).decode()


@pytest.mark.parametrize(
    "source",
    [
        {"type": "data", "value": ENCODED, "mimeType": "application/pdf"},
        {"type": "data", "value": base64.encodebytes(PDF).decode(), "mimeType": "application/pdf"},
        {"type": "data", "value": f"data:application/pdf;base64,{ENCODED}", "mimeType": "application/pdf"},
        {"type": "url", "value": f"data:application/pdf;base64,{ENCODED}"},
    ],
    ids=["plain", "in lines", "data URL as data", "data URL"],
)
async def test_an_attachment_reaches_the_model_and_a_reload_with_its_name(serve, source):
    client, part = (
        ScriptedChatClient("Read."),
        {"type": "document", "source": source, "metadata": {"filename": "a.pdf"}},
    )
    async with serve(assistant(client)) as site:
        await site.run([part])
        assert (await site.run()).messages[0]["content"] == [part]
    assert client.prompts[0][0].contents == (DataContent(PDF, "application/pdf", "a.pdf"),)


Amount = Annotated[int, Field(gt=0, le=500)]


@attrs.frozen
class Refund:
    amount: Amount


@pytest.mark.parametrize(("kind", "wrap"), [(Refund, lambda n: {"amount": n}), (Amount, int)], ids=["field", "bare"])
async def test_constraints_hold_for_input_and_answers(serve, kind, wrap):
    async with serve(lambda: WorkflowBuilder(RequestPort.create(kind, kind, "refund")).build()) as site:
        assert (await site.run(forwardedProps={"input": wrap(-5)})).ending == "WORKFLOW_INPUT_INVALID"
        pause = await site.run(forwardedProps={"input": wrap(5)})
        assert '"maximum": 500' in json.dumps(pause.interrupts[0]["responseSchema"])
        assert (await site.run(**pause.answer(wrap(900_000)))).ending == "WORKFLOW_RESUME_INVALID_RESPONSE"
        assert (await site.run(**pause.answer(wrap(500)))).ending == "success"


async def test_a_constraint_on_text_holds_for_a_user_message(serve):
    port = RequestPort.create(Annotated[str, Field(max_length=5)], bool, "title")
    async with serve(lambda: WorkflowBuilder(port).build()) as site:
        assert (await site.run("Much too long")).ending == "WORKFLOW_INPUT_INVALID"
        assert (await site.run("Short")).ending == "interrupt"
