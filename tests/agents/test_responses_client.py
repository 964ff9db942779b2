import pytest

from agent_workflows import WorkflowOutputEvent
from agent_workflows.agents import (
    AgentSession,
    AgentWorkflowBuilder,
    ApprovalRequiredAIFunction,
    ChatClientError,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
    DataContent,
    HostedWebSearchTool,
    IncompleteResponseError,
    ReasoningOptions,
    ReasoningOutput,
    TextReasoningContent,
    UriContent,
    UsageDetails,
)
from agent_workflows.agents.openai import OpenAIResponsesChatClient
from tests.agents.model_server import ModelServer, Verbatim, ask, call_item, message_item, reasoning_item, responds
from tests.agents.teams import finish, say, until_approval

whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

THINKS_AND_CALLS = responds(
    reasoning_item("First look.", "Then count.", encrypted="sealed-1"),
    reasoning_item(encrypted="sealed-2"),
    message_item("One moment.", phase="commentary"),
    call_item("stock", {"item": "A1"}),
)
SENT_BACK = [
    {"type": "reasoning", "summary": THINKS_AND_CALLS.whole["output"][0]["summary"], "encrypted_content": "sealed-1"},
    {"type": "reasoning", "summary": [], "encrypted_content": "sealed-2"},
    {"type": "message", "role": "assistant", "content": "One moment.", "phase": "commentary"},
    {"type": "function_call", "call_id": "call_1", "name": "stock", "arguments": '{"item": "A1"}'},
    {"type": "function_call_output", "call_id": "call_1", "output": "3"},
]


def stock(item: str, shelf: int = 0) -> int:
    return 3


def client_of(server, **options):
    return server.client(kind=OpenAIResponsesChatClient, **options)


@whole_and_streamed
async def test_each_request_holds_the_conversation_with_its_encrypted_reasoning(streamed):
    usage = {
        "input_tokens": 9,
        "output_tokens": 5,
        "total_tokens": 14,
        "output_tokens_details": {"reasoning_tokens": 4},
    }
    with ModelServer(THINKS_AND_CALLS, responds(message_item("Three are left."), usage=usage)) as server:
        response = await ask(client_of(server).as_ai_agent("Be brief.", tools=[stock]), "Any A1?", streamed=streamed)

    assert response.text == "One moment.\nThree are left."
    assert response.messages[0].contents[:2] == (
        TextReasoningContent("First look.\n\nThen count.", "sealed-1"),
        TextReasoningContent("", "sealed-2"),
    )
    assert response.usage == UsageDetails(9, 5, 14, additional_counts={"output.reasoning_tokens": 4})
    request = server.requests[-1]
    assert request["input"] == [{"type": "message", "role": "user", "content": "Any A1?"}, *SENT_BACK]
    assert (request["store"], request["include"]) == (False, ["reasoning.encrypted_content"])
    assert (request["instructions"], len(server.connections)) == ("Be brief.", 1)
    assert [(tool["name"], tool["strict"], tool["parameters"]["required"]) for tool in request["tools"]] == [
        ("stock", False, ["item"])
    ]


async def test_reasoning_outlives_a_checkpoint_and_is_not_sent_on_to_another_agent(deploy):
    def build():
        clerk = client_of(server).as_ai_agent(name="clerk", tools=[ApprovalRequiredAIFunction(stock)])
        return AgentWorkflowBuilder.build_sequential(clerk, client_of(server).as_ai_agent(name="auditor"))

    script = THINKS_AND_CALLS, responds(reasoning_item("Easy.", encrypted="sealed-3"), message_item("Three."))
    with ModelServer(*script, responds(message_item("Checked."))) as server:
        async with deploy(build) as environment:
            async with await environment.open_streaming(build(), "order-7") as run:
                await say(run, "Any A1?")
                await until_approval(run)
            async with await environment.attach(build(), "order-7") as run:
                request = await until_approval(run)
                await run.send_response(request.create_response(request.data.create_response(True)))
                (output,) = [event.data for event in await finish(run) if type(event) is WorkflowOutputEvent]

    _, resumed, audited = server.requests
    assert resumed["input"][1:] == SENT_BACK
    assert "sealed" not in str(audited)
    assert audited["input"][-1] == {"type": "message", "role": "user", "content": "Three."}
    assert output[-1].text == "Checked."


async def test_another_service_is_not_sent_reasoning_that_it_cannot_open():
    session = AgentSession()
    with ModelServer(THINKS_AND_CALLS, responds(message_item("Three."))) as server:
        await client_of(server).as_ai_agent(tools=[stock]).run("Any A1?", session)
        with ModelServer(responds(message_item("Yes."))) as other:
            await client_of(other).as_ai_agent().run("Sure?", session)

    assert "sealed" not in str(other.requests)
    assert SENT_BACK[-1] in other.requests[0]["input"]


async def test_options_and_attachments_take_this_apis_form():
    options = ChatOptions(
        tools=[HostedWebSearchTool()],
        max_output_tokens=50,
        reasoning=ReasoningOptions(effort="minimal", output=ReasoningOutput.FULL),
        response_format=ChatResponseFormat.for_json_schema(list[int]),
        additional_properties={
            "include": ["web_search_call.action.sources"],
            "text": {"verbosity": "low"},
            "user": "u",
        },
    )
    image, link = DataContent(b"\0", "image/png"), UriContent("https://example.com/a.pdf", "application/pdf")
    with ModelServer(responds({"type": "web_search_call", "id": "ws_1"}, message_item('{"data": [1]}'))) as server:
        response = await client_of(server).get_response(ChatMessage(ChatRole.USER, ["See", image, link]), options)
        await client_of(server, include_encrypted_reasoning=False).get_response("Hello.")

    request, plain = server.requests
    assert (response.parse(list[int]), response.model_id) == ([1], "test-model")
    assert request["input"][0]["content"] == [
        {"type": "input_text", "text": "See"},
        {"type": "input_image", "image_url": image.uri, "detail": "auto"},
        {"type": "input_file", "file_url": link.uri},
    ]
    assert (request["tools"], request["max_output_tokens"], request["user"]) == ([{"type": "web_search"}], 50, "u")
    assert request["reasoning"] == {"effort": "minimal", "summary": "detailed"}
    assert request["include"] == ["reasoning.encrypted_content", "web_search_call.action.sources"]
    assert (request["text"]["verbosity"], request["text"]["format"]["strict"]) == ("low", True)
    assert plain.keys() == {"model", "input", "store"}


@pytest.mark.parametrize(
    ("options", "told"),
    [(ChatOptions(seed=0), "no seed"), (ChatOptions(additional_properties={"store": True}), "store")],
)
async def test_an_option_that_cannot_be_honoured_is_refused_by_name(options, told):
    with ModelServer(responds(message_item("Hi."))) as server, pytest.raises(ChatClientError, match=told):
        await client_of(server).get_response("Hello.", options)
    assert server.requests == []


HALF = message_item("Half"), call_item("stock", {"item": "A1"})


@whole_and_streamed
@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (responds(*HALF, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "length limit"),
        (responds(*HALF, status="incomplete", incomplete_details={"reason": "content_filter"}), "filter"),
        (responds(*HALF, status="failed", error={"message": "Overloaded"}), "Overloaded"),
        (Verbatim({"status": "in_progress", "output": HALF}, responds(*HALF).events[:-1]), "in_progress|ended before"),
        (Verbatim({"error": {"message": "Busy"}}, [{"type": "error", "message": "Busy"}]), "Busy"),
    ],
)
async def test_a_partial_answer_is_an_error_and_runs_no_tool(streamed, answer, told):
    with ModelServer(answer) as server, pytest.raises(IncompleteResponseError, match=told):
        await ask(client_of(server).as_ai_agent(tools=[stock]), "Any A1?", streamed=streamed)
    assert len(server.requests) == 1


@whole_and_streamed
async def test_a_refusal_is_an_error(streamed):
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "I will not."}]}
    with ModelServer(responds(refusal)) as server, pytest.raises(ChatClientError, match="refused: I will not"):
        await ask(client_of(server).as_ai_agent(), "Do it.", streamed=streamed)


@pytest.mark.parametrize("missing", ["delta", "output_item.done", "delta output_item.done"])
async def test_a_stream_that_leaves_out_a_kind_of_event_gives_everything_once(missing):
    answer = responds(reasoning_item("Hm.", encrypted="sealed"), message_item("One moment."), call_item("stock", {}))
    answer.events = [event for event in answer.events if not event["type"].endswith(tuple(missing.split()))]
    with ModelServer(answer) as server:
        updates = [update async for update in client_of(server).get_streaming_response("Go.")]

    contents = [content for update in updates for content in update.contents]
    assert "".join(update.text for update in updates) == "One moment."
    assert "".join(each.text for each in contents if isinstance(each, TextReasoningContent)) == "Hm."
    assert [each.name for each in contents if hasattr(each, "call_id")] == ["stock"]
