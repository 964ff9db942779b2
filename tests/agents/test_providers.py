"""`OpenAIChatClient` against what OpenAI-compatible services really send and refuse."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

import openai
import pytest

from agent_workflows import CheckpointManager, InProcessExecution, WorkflowErrorEvent, WorkflowOutputEvent
from agent_workflows.agents import (
    AgentRunOptions,
    AgentSession,
    AgentWorkflowBuilder,
    AIFunctionFactory,
    ApprovalRequiredAIFunction,
    ChatClientError,
    ChatClientMetadata,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    ReasoningEffort,
    ReasoningOptions,
    TextReasoningContent,
    UriContent,
    UsageDetails,
)
from agent_workflows.agents.openai import OpenAIChatClient
from agent_workflows.stores import FileSystemCheckpointStore
from tests.agents.model_server import ModelServer, Refusal, Reply, Verbatim, ask, calls, parts_of, says

whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

SIGNATURE = {"google": {"thought_signature": "c2lnbmVk"}}


@dataclass
class Review:
    stars: int
    summary: str


def stock(item: str) -> int:
    """Count what is in the warehouse."""
    return 3


def calls_in(request):
    return [call for message in request["messages"] for call in message.get("tool_calls") or ()]


@whole_and_streamed
async def test_a_thought_signature_is_sent_back_with_its_call(streamed):
    """Gemini's `extra_content` on a tool call goes back unchanged in the next request."""
    with ModelServer(calls("stock", {"item": "A1"}, extra_content=SIGNATURE), says("Three.")) as server:
        await ask(server.client("gemini-3-pro").as_ai_agent(tools=[stock]), "Any A1 left?", streamed=streamed)

    [call] = calls_in(server.requests[-1])
    assert call.get("extra_content") == SIGNATURE


async def test_a_thought_signature_outlives_an_approval_and_a_checkpoint(tmp_path):
    """The signature goes back too when a rebuilt workflow takes the approval from a checkpoint."""

    def environment():
        manager = CheckpointManager.create(FileSystemCheckpointStore(tmp_path))
        return InProcessExecution.default.with_checkpointing(manager)

    def build():
        clerk = server.client("gemini-3-pro").as_ai_agent(name="clerk", tools=[ApprovalRequiredAIFunction(stock)])
        return AgentWorkflowBuilder.build_sequential(clerk)

    with ModelServer(calls("stock", {"item": "A1"}, extra_content=SIGNATURE), says("Three.")) as server:
        async with await environment().run(build(), "Any A1 left?", "order-7") as run:
            assert len(run.pending_requests) == 1
        async with await environment().attach(build(), "order-7") as run:
            [request] = run.pending_requests
            await run.send_response(request.create_response(request.data.create_response(True)))
            await run.run_to_completion()

    [call] = calls_in(server.requests[-1])
    assert call.get("extra_content") == SIGNATURE


@whole_and_streamed
async def test_content_may_be_a_list_of_parts(streamed):
    """Of Mistral's list of thinking and text parts, the text parts are the answer."""
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "This one is easy."}]}
    reply = says(
        [thinking, {"type": "text", "text": "It is Paris."}],
        deltas=[{"content": [thinking]}, {"content": [{"type": "text", "text": "It is "}]}, {"content": "Paris."}],
    )
    with ModelServer(reply) as server:
        response = await ask(server.client().as_ai_agent(), "The capital of France?", streamed=streamed)

    assert response.text == "It is Paris."


async def test_a_whole_reply_needs_no_finish_reason():
    """An unstreamed reply that arrives complete is an answer, even if its `finish_reason` is null."""
    with ModelServer(says("Paris.", finish_reason=None)) as server:
        response = await server.client().as_ai_agent().run("The capital of France?")

    assert response.text == "Paris."


async def test_streamed_arguments_replace_an_empty_placeholder():
    """When a stream opens a call with `{}` and then sends its arguments, the tool gets those."""
    counted = []

    def count(item: str) -> None:
        counted.append(item)

    opening = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "count", "arguments": "{}"}}
    rest = {"index": 0, "function": {"arguments": '{"item": "A1"}'}}
    reply = Reply(deltas=[{"tool_calls": [opening]}, {"tool_calls": [rest]}], finish_reason="tool_calls")
    with ModelServer(reply, says("Done.")) as server:
        await ask(server.client().as_ai_agent(tools=[count]), "Count A1.", streamed=True)

    assert counted == ["A1"]


async def test_a_schema_that_can_be_strict_is_sent_as_strict():
    """OpenAI holds the model to a schema only under `strict`, so a schema that qualifies asks for it."""
    options = AgentRunOptions(response_format=ChatResponseFormat.for_json_schema(Review))
    with ModelServer(says('{"stars": 4, "summary": "Good."}')) as server:
        await server.client("gpt-4o").as_ai_agent().run("Review this kettle.", None, options)

    sent = server.requests[-1]["response_format"]["json_schema"]
    assert sent["schema"]["additionalProperties"] is False
    assert set(sent["schema"]["required"]) == {"stars", "summary"}
    assert sent.get("strict") is True


async def test_a_list_can_be_the_structured_answer():
    """A list can be asked for and parsed, though a schema's root must be an object. (OpenAI's Structured Outputs)"""

    def schema_in(request):
        return request["response_format"]["json_schema"]["schema"]

    def refuse_other_roots(request):
        if schema_in(request).get("type") != "object":
            return Refusal("Invalid schema for response_format: its root must be of type object.", "response_format")
        return None

    def fill_the_only_field(request):
        [field] = schema_in(request)["properties"]
        return says(json.dumps({field: [{"stars": 4, "summary": "Good."}]}))

    options = AgentRunOptions(response_format=ChatResponseFormat.for_json_schema(list[Review]))
    with ModelServer(fill_the_only_field, refuse=refuse_other_roots) as server:
        response = await server.client("gpt-4o").as_ai_agent().run("Review these kettles.", None, options)

    assert response.parse(list[Review]) == [Review(4, "Good.")]


async def test_a_tuple_parameter_is_offered_with_items():
    """A tuple's schema has `items`, as OpenAI refuses any array without it."""
    points = []

    def mark(point: tuple[float, float]) -> None:
        points.append(point)

    with ModelServer(calls("mark", {"point": [48.9, 2.4]}), says("Marked.")) as server:
        await server.client("gpt-4o").as_ai_agent(tools=[mark]).run("Mark Paris.")

    [tool] = server.requests[0]["tools"]
    assert points == [(48.9, 2.4)]
    assert "items" in tool["function"]["parameters"]["properties"]["point"]


async def test_a_handoff_works_on_a_model_that_refuses_parallel_tool_calls():
    """A handoff does not fail over a `parallel_tool_calls` setting that its author never made."""

    def refuse_the_setting(request):
        if "parallel_tool_calls" in request:
            message = "Unsupported parameter: 'parallel_tool_calls' is not supported with this model."
            return Refusal(message, "parallel_tool_calls", "unsupported_parameter")
        return None

    with ModelServer(calls("handoff_to_1", {}), says("Refunded."), refuse=refuse_the_setting) as server:
        desk, billing = (server.client("o3-mini").as_ai_agent(name=name) for name in ("desk", "billing"))
        workflow = AgentWorkflowBuilder.create_handoff_builder_with(desk).with_handoffs(desk, [billing]).build()
        async with await InProcessExecution.run(workflow, "I want my money back.") as run:
            events = list(run.new_events)

    assert [str(event.exception) for event in events if isinstance(event, WorkflowErrorEvent)] == []
    [output] = [event for event in events if type(event) is WorkflowOutputEvent]
    assert output.data[-1].text == "Refunded."


@whole_and_streamed
async def test_the_model_calls_of_a_run_share_a_connection(streamed):
    """Model calls in a row reuse one connection, and pay for one TCP and TLS handshake. (RFC 9112, section 9.3)"""
    script = calls("stock", {"item": "A1"}), calls("stock", {"item": "B2"}, id="call_2"), says("Three of each.")
    with ModelServer(*script) as server:
        await ask(server.client().as_ai_agent(tools=[stock]), "Any A1 or B2 left?", streamed=streamed)

    assert len(server.requests) == 3
    assert len(server.connections) == 1


async def test_clients_share_a_connection_but_no_cookie():
    with ModelServer(says("Yes.")) as server:
        for _ in range(3):
            await server.client().get_response("Ready?")
        assert (len(server.connections), server.cookies) == (1, [])
        for _ in range(3):
            await server.client(reuse_connections=False).get_response("Ready?")
        assert len(server.connections) == 3


def test_connections_close_with_each_event_loop():
    program = """
import asyncio, gc, sys, anyio
from agent_workflows.agents.openai import OpenAIChatClient
client = OpenAIChatClient("small", base_url=sys.argv[1])
async def main():
    await anyio.to_thread.run_sync(gc.collect)
    print(await client.get_response("Ready?"), await client.get_response("Still?"))
for _ in range(2):
    anyio.run(main, backend="trio")
    anyio.run(main)
    asyncio.run(main())
"""
    with ModelServer(says("Yes.")) as server:
        done = subprocess.run([sys.executable, "-W", "error", "-c", program, server.base_url], capture_output=True)
    assert (done.stderr, done.stdout.split(), len(server.connections)) == (b"", [b"Yes."] * 12, 6)


async def test_azures_client_can_be_passed():
    with ModelServer(says("Yes.")) as server:
        async with openai.AsyncAzureOpenAI(
            azure_endpoint=server.base_url, api_key="k", api_version="2024-10-21"
        ) as sdk:
            client = OpenAIChatClient("my-deployment", client=sdk)
            assert (await ask(client.as_ai_agent(), "Ready?", streamed=True)).text == "Yes."
    assert client.get_service(ChatClientMetadata).provider_name == "azure.ai.openai"


THOUGHT = {"type": "reasoning.text", "index": 0}
ENCRYPTED = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


@whole_and_streamed
@pytest.mark.parametrize(
    ("fields", "pieces", "reasoning"),
    [
        ({"reasoning_content": "Let me see."}, [{"reasoning_content": x} for x in ("Let me ", "see.", None)], True),
        ({"reasoning_content": ""}, [{"reasoning_content": ""}], False),
        ({"reasoning": "Let me see."}, [{"reasoning": "Let me "}, {"reasoning": "see."}], True),
        ({"content": [thinking("Let me see.")]}, [{"content": [thinking(x)]} for x in ("Let me ", "see.")], True),
        ({"extra_content": SIGNATURE}, [{"extra_content": SIGNATURE}] * 2, False),
        (
            {"reasoning_details": [{**THOUGHT, "text": "ab", "signature": "s"}, ENCRYPTED]},
            [
                {"reasoning_details": [piece]}
                for piece in ({**THOUGHT, "text": "a"}, {**THOUGHT, "text": "b", "signature": "s"}, ENCRYPTED)
            ],
            False,
        ),
    ],
    ids=["DeepSeek", "DeepSeek, empty", "Ollama and vLLM", "Mistral", "Gemini", "OpenRouter"],
)
async def test_a_messages_own_fields_go_back_to_their_service_alone(streamed, fields, pieces, reasoning):
    call = calls("stock", {"item": "A1"}, extra_content=SIGNATURE)
    noise = {"annotations": [{"type": "url_citation"}], "refusal": None, "prefix": False}
    reply = Reply({**call.message, **fields, **noise}, [*pieces, noise, *call.deltas], "tool_calls")
    with ModelServer(reply, says("Three.")) as server, ModelServer(says("Yes.")) as other:
        agent, session = server.client().as_ai_agent(tools=[stock]), AgentSession()
        response = await ask(agent, "Any A1 left?", session, streamed=streamed)
        session = await agent.deserialize_session(json.loads(json.dumps(await agent.serialize_session(session))))
        await agent.run("Sure?", session)
        await other.client().as_ai_agent().run("Sure?", session)

    assert response.text == "Three."
    thoughts = [content.text for content in response.messages[0].contents if isinstance(content, TextReasoningContent)]
    assert thoughts == ["Let me see."] * reasoning
    for request in server.requests[1:]:
        assert request["messages"][1] == {"role": "assistant", **call.message, **fields}
    assert other.requests[0]["messages"][1] == {"role": "assistant", **calls("stock", {"item": "A1"}).message}


def piece(arguments=None, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"item": "A"}', '{"item": "B"}'


@pytest.mark.parametrize(
    ("pieces", "items"),
    [
        pytest.param([piece(A, "stock", id=""), piece(B, "stock", id="")], "AB", id="no index or id"),
        pytest.param([piece(x, "stock", index=0, id="same") for x in (A, B)], "AB", id="one index and id"),
        pytest.param([piece(A, "stock", index=0, id=id) for id in "12"], "AA", id="two equal calls"),
        pytest.param([piece(A, "stock", index=0, id="1")] * 2, "A", id="one call, repeated"),
        pytest.param([piece(x, "stock", index=0, id="1") for x in (A[:4], A[4:], "")], "A", id="name in each piece"),
        pytest.param([piece(A[:4], "stock", index=0, id="1"), piece(A[4:], index=0, id="2")], "A", id="id changes"),
        pytest.param([piece(A, "stock", id="1"), piece(B[:4], "stock", id="2"), piece(B[4:])], "AB", id="no index"),
        pytest.param([piece(A, "stock", index=0, id="1"), piece("{}", index=0)], "A", id="placeholder at the end"),
        pytest.param([piece(x, "stock", index=0, id="1") for x in ("{}", A)], "A", id="named placeholder"),
        pytest.param([piece({"item": "A"}, "stock", index=0, id=7)], "A", id="arguments as an object"),
        pytest.param([piece(A, "stock", id="1"), {"extra_content": SIGNATURE}, {"index": 5}], "A", id="bare pieces"),
    ],
)
async def test_streamed_calls_are_put_together(pieces, items):
    with ModelServer(Reply(deltas=[{"tool_calls": [each]} for each in pieces], finish_reason="stop")) as server:
        updates = [update async for update in server.client().get_streaming_response("Count.")]

    assert [(call.name, call.arguments) for call in updates[-1].contents] == [("stock", {"item": x}) for x in items]
    assert updates[-1].finish_reason == "tool_calls"


async def test_an_empty_object_inside_streamed_arguments_is_kept():
    pieces = [piece('{"a": ', "f", id="1"), piece("{}"), piece(', "b": {"c": 1}'), piece("}")]
    with ModelServer(Reply(deltas=[{"tool_calls": [each]} for each in pieces])) as server:
        updates = [update async for update in server.client().get_streaming_response("Go.")]

    assert updates[-1].contents[0].arguments == {"a": {}, "b": {"c": 1}}


@whole_and_streamed
@pytest.mark.parametrize(
    ("created", "year"), [(1_750_000_000_000, 2025), ("1750000000", 2025), ("today", None), (1e30, None), (None, None)]
)
async def test_an_odd_timestamp_does_not_spoil_an_answer(streamed, created, year):
    with ModelServer(says("Paris.", created=created, finish_reason="STOP")) as server:
        response = await ask(server.client().as_ai_agent(), "The capital of France?", streamed=streamed)

    assert (response.text, response.created_at and response.created_at.year) == ("Paris.", year)


async def test_a_stream_may_have_chunks_without_text_and_end_with_the_whole_message():
    details = {"completion_tokens_details": {"reasoning_tokens": 2, "audio_tokens": 0}, "prompt_tokens_details": None}
    events = [
        {"id": "", "created": 0, "model": "", "choices": [], "prompt_filter_results": []},
        {"id": "c", "model": "gpt-4o-2024", "choices": [{"delta": {"content": "Paris."}}]},
        {"id": "", "choices": [{"delta": None, "content_filter_results": {}}]},
        {"choices": [{"delta": {}, "message": {"content": "Paris."}, "finish_reason": "stop"}]},
        {"choices": None, "usage": {"prompt_tokens": 5, "completion_tokens": 3, **details}},
    ]
    with ModelServer(Verbatim(events=events)) as server:
        response = await ask(server.client().as_ai_agent(), "The capital of France?", streamed=True)

    assert response.text == "Paris."
    assert response.usage == UsageDetails(5, 3, additional_counts={"output.reasoning_tokens": 2})


@pytest.mark.parametrize("body", [{}, {"choices": []}, {"choices": ["text"]}, ["a", "list"]])
async def test_what_is_not_a_completion_is_no_empty_answer(body):
    with ModelServer(Verbatim(body)) as server, pytest.raises(ChatClientError, match="Check base_url"):
        await server.client().get_response("Hello?")


async def test_options_fit_a_request_to_mistral():
    history = [
        ChatMessage(ChatRole.USER, "Count.", author_name="owner"),
        ChatMessage(
            ChatRole.ASSISTANT, [FunctionCallContent(id, "stock", A) for id in ("call_from_openai", "abcDEF123")]
        ),
        ChatMessage(ChatRole.TOOL, [FunctionResultContent(id, 3) for id in ("call_from_openai", "abcDEF123")]),
    ]
    options = ChatOptions(max_output_tokens=9, reasoning=ReasoningOptions(effort=ReasoningEffort.HIGH))
    mistral = {"send_author_names": False, "send_stream_options": False, "use_max_tokens": True}
    with ModelServer(says("Three.")) as server:
        for client in server.client(), server.client(**mistral, use_short_call_ids=True):
            assert (
                "".join([update.text async for update in client.get_streaming_response(history, options)]) == "Three."
            )

    plain, fitted = server.requests
    assert (plain.keys() - fitted.keys(), plain["messages"][0]["name"]) == (
        {"max_completion_tokens", "stream_options"},
        "owner",
    )
    assert (fitted["max_tokens"], fitted["reasoning_effort"]) == (9, "high")
    assert fitted["messages"][0] == {"role": "user", "content": "Count."}
    ids = [call["id"] for call in calls_in(fitted)]
    assert re.fullmatch("[A-Za-z0-9]{9} abcDEF123", " ".join(ids))
    assert [message["tool_call_id"] for message in fitted["messages"][2:]] == ids


@dataclass
class Node:
    children: "list[Node]"


@dataclass
class WithDefault:
    stars: int = 3


def holding(schema):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"], "additionalProperties": False}


@pytest.mark.parametrize(
    ("kind", "strict"),
    [
        *((kind, True) for kind in (Node, list[Node], int, Review | None)),
        *((kind, False) for kind in (WithDefault, list[WithDefault], dict[str, int], list[Any], tuple[int, str])),
        (holding({"type": "string", "format": "date"}), True),
        (holding({"type": "string", "format": "uri"}), False),
        (holding({"oneOf": [{"type": "string"}, {"type": "integer"}]}), False),
        (holding({"type": "integer", "enum": list(range(1001))}), False),
    ],
)
async def test_strict_is_asked_for_only_where_it_would_be_accepted(kind, strict):
    with ModelServer(says("{}")) as server:
        await server.client().get_response("Go.", ChatOptions(response_format=ChatResponseFormat.for_json_schema(kind)))

    sent = server.requests[0]["response_format"]["json_schema"]
    assert (sent["schema"]["type"], sent.get("strict", False)) == ("object", strict)
    assert set(re.findall(r'"#/\$defs/(\w+)"', json.dumps(sent))) == set(sent["schema"].get("$defs", ()))


@whole_and_streamed
@pytest.mark.parametrize(
    ("kind", "said", "text"),
    [(float, '{ "data" : 1.10 }', "1.10"), (str, '{"data": "a:}"}', '"a:}"'), (list[int], "[1]", "[1]")],
)
async def test_the_text_is_the_value_that_was_asked_for(streamed, kind, said, text):
    options = AgentRunOptions(response_format=ChatResponseFormat.for_json_schema(kind))
    with ModelServer(says(said, deltas=[{"content": letter} for letter in said])) as server:
        agent = server.client().as_ai_agent()
        run = (
            agent.run_streaming("Go.", None, options).to_agent_response()
            if streamed
            else agent.run("Go.", None, options)
        )
        assert (await run).text == text


async def test_a_schema_from_elsewhere_gets_what_openai_requires():
    default = {"type": "array"}
    listed = {"properties": {"items": {"anyOf": [{"type": ["array", "null"]}], "default": default}}}
    tools = [AIFunctionFactory.create_declaration(*each) for each in (("a", "", {"type": "object"}), ("b", "", listed))]
    with ModelServer(says("No.")) as server:
        await server.client().get_response("Go.", ChatOptions(tools=tools))

    bare, fixed = (tool["function"]["parameters"] for tool in server.requests[0]["tools"])
    assert bare == {"type": "object", "properties": {}}
    assert fixed["properties"] == {"items": {"anyOf": [{"type": ["array", "null"], "items": {}}], "default": default}}


async def test_attachments_are_sent_in_the_form_of_their_kind():
    link, pdf = UriContent("https://example.com/a.png", "image/png"), DataContent(b"%PDF", "application/pdf")
    message = ChatMessage(
        ChatRole.USER,
        [link, pdf, DataContent("\ufeffé;1".encode(), "text/csv", "prices.csv"), DataContent(b"\0", "audio/mpeg")],
    )
    with ModelServer(says("Seen.")) as server:
        await server.client().get_response(message)
        with pytest.raises(ChatClientError, match="link only to an image"):
            await server.client().get_response(UriContent("https://example.com/a.pdf", "application/pdf"))

    assert server.requests[0]["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": link.uri}},
        {"type": "file", "file": {"file_data": pdf.uri, "filename": "attachment.pdf"}},
        {"type": "text", "text": "prices.csv:\né;1"},
        {"type": "input_audio", "input_audio": {"data": "AA==", "format": "mp3"}},
    ]


async def test_a_tools_files_follow_all_the_results_and_none_can_spoil_the_request():
    image = DataContent(b"pixels", "image/png")

    def export() -> list:
        return ["Two files.", image, DataContent(b"PK", "application/zip")]

    both = [*calls("export", {}).message["tool_calls"], *calls("stock", A, id="2").message["tool_calls"]]
    with ModelServer(Reply({"tool_calls": both}), says("Done.")) as server:
        await server.client().as_ai_agent(tools=[export, stock]).run("Export.")

    request = server.requests[-1]
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "tool", "tool", "user"]
    assert request["messages"][2]["content"] == "Two files."
    assert [part["image_url"]["url"] for part in parts_of(request, "image_url")] == [image.uri]
    assert "application/zip" in parts_of(request, "text")[-1]["text"]
