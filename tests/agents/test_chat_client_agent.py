import dataclasses
import functools
import gc
import json
import threading
from pathlib import Path
from typing import Annotated

import anyio
import attrs
import pydantic
import pytest

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents import (
    AgentResponse,
    AgentResponseUpdate,
    AgentSession,
    AgentSessionError,
    AIAgent,
    AIFunctionFactory,
    ChatClient,
    ChatClientAgentOptions,
    ChatClientAgentRunOptions,
    ChatClientError,
    ChatFinishReason,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatResponseUpdate,
    ChatRole,
    DataContent,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    IncompleteResponseError,
    StructuredOutputError,
    ToolApprovalRequestContent,
    ToolContext,
    ToolLoopError,
    UsageContent,
    UsageDetails,
)
from agent_workflows.testing import ScriptedChatClient

call = ScriptedChatClient.call
USER, ASSISTANT, TOOL = ChatRole.USER, ChatRole.ASSISTANT, ChatRole.TOOL


def add(left: Annotated[int, "The first term"], right: int = 1) -> int:
    """Add two numbers."""
    return left + right


def results(prompt):
    return [c.result for message in prompt for c in message.contents if isinstance(c, FunctionResultContent)]


async def test_a_session_shows_the_model_each_message_once_across_serialisation():
    client = ScriptedChatClient([["Hel", "lo"], "Again"])
    agent = client.as_ai_agent("Be brief.", "greeter")
    session = await agent.create_session()
    assert [str(update) async for update in agent.run_streaming("Hi", session) if update.text] == ["Hel", "lo"]
    session = await agent.deserialize_session(json.loads(json.dumps(await agent.serialize_session(session))))
    assert str(await agent.run("More", session)) == "Again"
    greeting = ChatMessage(ASSISTANT, "Hello", author_name="greeter")
    assert client.prompts[1] == [ChatMessage(USER, "Hi"), greeting, ChatMessage(USER, "More")]
    assert client.options[1].instructions == "Be brief."
    assert agent.id is None


async def test_concurrent_sessions_of_one_agent_stay_apart():
    agent = ScriptedChatClient(lambda prompt: prompt[0].text).as_ai_agent()
    sessions = [await agent.create_session() for _ in range(50)]
    async with anyio.create_task_group() as group:
        for number, session in enumerate(sessions):
            group.start_soon(agent.run, str(number), session)
    assert [[m.text for m in session.history] for session in sessions] == [[str(n)] * 2 for n in range(50)]


async def test_plain_and_async_tools_run_and_usage_adds_up():
    async def where() -> dict:
        return {"thread": threading.get_ident()}

    usage = UsageContent(UsageDetails(2, 1))
    client = ScriptedChatClient([[call("add", {"left": 2}), call("where"), usage], ["Three", usage]])
    response = await client.as_ai_agent(tools=[AIFunctionFactory.create(add), where]).run("Go")
    assert results(client.prompts[1]) == ["3", json.dumps(await where())]
    assert (response.text, response.usage, response.finish_reason) == ("Three", UsageDetails(4, 2), "stop")
    assert AgentResponse.from_updates(response.to_agent_response_updates()) == response


def test_a_schema_comes_from_the_annotations():
    tool = AIFunctionFactory.create(functools.partial(add, right=5))
    assert (tool.name, tool.description) == ("add", "Add two numbers.")
    assert tool.json_schema["properties"] == {"left": {"type": "integer", "description": "The first term"}}
    assert AIFunctionFactory.create(add).json_schema["required"] == ["left"]


@pytest.mark.parametrize("tools", [[lambda: 1], [add, add], ["add"]])
def test_unusable_tools_are_refused(tools):
    with pytest.raises(ConfigurationError):
        ChatOptions(tools=tools)


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (call("add", {"left": "2"}), "$.left"),
        (call("add", {"left": 2, "extra": 1}), "$.extra"),
        (call("add", '{"left": '), "not valid JSON"),
        (call("add", "[1]"), "JSON object"),
        (call("sum"), "no tool 'sum'"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(bad, told):
    client = ScriptedChatClient([bad, "Sorry"])
    await client.as_ai_agent(tools=[add]).run("Go")
    assert told in results(client.prompts[1])[0]


async def test_the_tool_loop_is_bounded():
    client = ScriptedChatClient(lambda prompt: call("add", {"left": 1}))
    with pytest.raises(ToolLoopError, match="after 5 model calls"):
        await client.as_ai_agent(ChatClientAgentOptions(maximum_iterations_per_request=5), tools=[add]).run("Go")
    assert len(client.prompts) == 5


async def test_a_failing_tool_keeps_its_details_from_the_model_and_ends_the_run():
    def broken():
        raise OSError("private detail")

    client = ScriptedChatClient(lambda prompt: call("broken"))
    with pytest.raises(ToolLoopError) as caught:
        await client.as_ai_agent(tools=[broken]).run("Go")
    assert isinstance(caught.value.__cause__, OSError)
    assert results(client.prompts[-1]) == ["Error: The tool failed."] * 3


@pytest.mark.parametrize("answered", [True, False])
async def test_a_declared_tool_is_left_to_the_caller(answered):
    client = ScriptedChatClient([call("hand_off"), "Back"])
    agent, session = client.as_ai_agent("Own.", tools=[add]), AgentSession()
    extra = ChatOptions(instructions="Extra.", tools=[AIFunctionFactory.create_declaration("hand_off")])
    response = await agent.run("Go", session, ChatClientAgentRunOptions(extra))
    assert response.messages == (ChatMessage(ASSISTANT, FunctionCallContent("call_1", "hand_off")),)
    await agent.run([ChatMessage(TOOL, FunctionResultContent("call_1", "Moved"))] if answered else "Next", session)
    assert results(client.prompts[1]) == ["Moved" if answered else "No result was returned."]
    offered = [(options.instructions, [tool.name for tool in options.tools]) for options in client.options]
    assert offered == [("Own.\nExtra.", ["add", "hand_off"]), ("Own.", ["add"])]


BAD_PROMPTS = [
    [ChatMessage(USER, "a"), ChatMessage(ASSISTANT, " ")],
    [ChatMessage(USER, ["a", ErrorContent("b")])],
    [ChatMessage(ASSISTANT, call("f", call_id="1"))],
    [ChatMessage(USER, ["a", call("f", call_id="1")])],
    [ChatMessage(USER, "a"), ChatMessage(TOOL, FunctionResultContent("1", "r"))],
    [ChatMessage(ASSISTANT, call("f", call_id="1")), "a", ChatMessage(TOOL, FunctionResultContent("1", "r"))],
    [ChatMessage(ASSISTANT, call("f", call_id="1")), ChatMessage(TOOL, FunctionResultContent("1", "r"))] * 2,
]


@pytest.mark.parametrize("prompt", [[], *BAD_PROMPTS])
async def test_the_scripted_client_refuses_what_services_refuse(prompt):
    with pytest.raises(ChatClientError) as caught:
        await ScriptedChatClient(["Fine"]).get_response(prompt)
    assert caught.value.status_code == 400


@pytest.mark.parametrize("prompt", BAD_PROMPTS)
async def test_an_agent_sends_a_valid_prompt_whatever_it_is_given(prompt):
    assert (await ScriptedChatClient(["Fine"]).as_ai_agent().run(prompt)).text == "Fine"


async def test_the_key_survives_a_retry_under_new_call_ids():
    async def keys(base, call_id):
        seen = []

        def pay(amount: int, context: ToolContext):
            assert context is ToolContext.current()
            seen.append(context.idempotency_key)

        client = ScriptedChatClient([[call("pay", {"amount": n}, call_id=call_id) for n in (1, 1, 2)], "Paid"])
        with ToolContext.keyed_by(base):
            await client.as_ai_agent(tools=[pay]).run("Go")
        assert list(client.options[0].tools[0].json_schema["properties"]) == ["amount"]
        return seen

    first = await keys("delivery-1", "a")
    assert first == await keys("delivery-1", "b")
    assert len({*first, *await keys("delivery-2", "a")}) == 6


@pytest.mark.parametrize(
    ("ending", "error"),
    [(OSError(), OSError), (ChatResponseUpdate(finish_reason=ChatFinishReason.LENGTH), IncompleteResponseError)],
)
async def test_a_failed_run_leaves_the_session_as_it_was(ending, error):
    session = AgentSession()
    agent = ScriptedChatClient([call("add", {"left": 1}), ["Half", ending]]).as_ai_agent(tools=[add])
    stream = agent.run_streaming("Go", session)
    with pytest.raises(error):
        await stream.to_agent_response()
    with pytest.raises(IncompleteResponseError):
        await stream.to_agent_response()
    assert session == AgentSession()


@pytest.mark.parametrize("how", ["break", "cancel in the body", "cancel in the stream"])
async def test_leaving_a_stream_closes_it_and_leaves_the_session(how):
    closed = anyio.Event()

    class Endless(ChatClient):
        async def get_streaming_response(self, messages, options=None):
            try:
                yield ChatResponseUpdate(ASSISTANT, "a")
                await anyio.sleep_forever()
            finally:
                closed.set()

    session = AgentSession()
    with anyio.CancelScope() as scope:
        async for _ in Endless().as_ai_agent().run_streaming("Go", session):
            if how == "break":
                break
            scope.cancel()
            if how == "cancel in the body":
                await anyio.sleep_forever()
    gc.collect()
    await closed.wait()
    assert session == AgentSession()


@attrs.define
class Attrs:
    spam: bool


@dataclasses.dataclass
class Data:
    spam: bool


class Model(pydantic.BaseModel):
    spam: bool


@pytest.mark.parametrize("kind", [Attrs, Data, Model])
async def test_structured_output_is_asked_for_and_checked(kind):
    client = ScriptedChatClient(['```json\n{"spam": true}\n```', '{"spam": "yes"}'])
    options = ChatOptions(response_format=ChatResponseFormat.for_json_schema(kind))
    agent = client.as_ai_agent(ChatClientAgentOptions(chat_options=options))
    assert (await agent.run("Go")).parse(kind) == kind(spam=True)
    assert client.options[0].response_format.schema["required"] == ["spam"]
    with pytest.raises(StructuredOutputError, match=r"\$\.spam"):
        (await agent.run("Go")).parse(kind)


class Echo(AIAgent):
    name = "echo"

    async def run_core_streaming(self, messages, session, options):
        for message in messages:
            yield AgentResponseUpdate(ASSISTANT, message.text, message_id=message.text[0])


async def test_a_custom_agent_needs_one_method():
    assert (await Echo().run(["a1", "a2", "b1"])).text == "a1a2\nb1"


async def test_a_session_of_the_first_format_loads():
    stored = json.loads((Path(__file__).parent / "session_v1.json").read_text())
    pay = FunctionCallContent("c", "pay", {"amount": 1})
    request = ToolApprovalRequestContent("r", pay)
    answer = request.create_response(True, arguments={"amount": 2})
    contents = ["a", DataContent(b"\0", "image/png"), pay, FunctionResultContent("c", 1), ErrorContent("e")]
    contents += [UsageContent(UsageDetails(1)), request, answer]
    expected = AgentSession([ChatMessage(USER, contents, author_name="owner-a")], [request], [answer], {"k": [1]})
    assert await Echo().deserialize_session(stored) == expected
    assert await Echo().serialize_session(expected) == stored
    for bad, told in [({**stored, "version": 2}, "Upgrade"), ({**stored, "history": [1]}, "history"), ("x", "object")]:
        with pytest.raises(AgentSessionError, match=told):
            await Echo().deserialize_session(bad)
