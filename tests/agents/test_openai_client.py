import gc
import json
import logging
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import openai
import pytest

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents import (
    AgentSession,
    ChatClientError,
    ChatMessage,
    ChatOptions,
    ChatResponseFormat,
    ChatRole,
    DataContent,
    IncompleteResponseError,
    UsageDetails,
)
from agent_workflows.agents.openai import OpenAIChatClient

KEY = "sk-made-up-for-tests"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.authorization = self.headers["Authorization"]
        self.server.script.pop(0)(self)

    def log_message(self, *args):
        pass

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())


def whole(status, body):
    return lambda handler: handler.reply(status, json.dumps(body), Content_Type="application/json", retry_after_ms="1")


def stream(*events, **headers):
    body = "".join(f"data: {e if isinstance(e, str) else json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in events)
    return lambda handler: handler.reply(200, f": ping\n\n{body}", Content_Type="text/event-stream", **headers)


def chunk(finish_reason=None, **delta):
    return {"id": "c", "created": 1, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def call(arguments, index=0, id=None):
    function = {"arguments": arguments, **({"name": "double"} if id else {})}
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def says(text):
    return stream(chunk(content=text), chunk("stop"), "[DONE]")


def endless(handler):
    stream(chunk(content="a"))(handler)
    try:
        handler.rfile.read()
    finally:
        handler.server.hung_up.set()


def double(number: int) -> int:
    return 2 * number


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.hung_up = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.client = OpenAIChatClient("small", base_url=server.url, api_key=KEY)
        server.agent = server.client.as_ai_agent("Be brief.", "The agent", tools=[double])
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def test_interleaved_tool_calls_complete(server):
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}}
    pieces = [call('{"num', 0, "a"), call('{"number": 2}', 1, "b"), call('ber": 1}')]
    server.script = [stream(*pieces, chunk("tool_calls"), usage, "[DONE]"), says("two\u2028four")]
    response = await server.agent.run_streaming("Go").to_agent_response()
    assert (response.text, response.usage) == ("two\u2028four", UsageDetails(3, 2, 5))
    system, _, calls, *results = server.requests[1]["messages"]
    assert (system, calls["name"]) == ({"role": "system", "content": "Be brief."}, "The_agent")
    assert [(result["tool_call_id"], result["content"]) for result in results] == [("a", "2"), ("b", "4")]


async def test_a_given_sdk_client_sends_options_and_images(server):
    server.script = [whole(200, {"choices": [{"message": {"content": "[1]"}, "finish_reason": "stop"}]})]
    format = ChatResponseFormat.for_json_schema(list[int])
    options = ChatOptions(temperature=0, response_format=format, additional_properties={"top_k": 1})
    async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as sdk:
        message = ChatMessage(ChatRole.USER, ["See", DataContent(b"\0", "image/png")])
        assert (await OpenAIChatClient("small", client=sdk).get_response(message, options)).parse(list[int]) == [1]
    (request,) = server.requests
    assert (request["temperature"], request["top_k"]) == (0, 1)
    (asked_for,) = request["response_format"]["json_schema"]["schema"]["properties"].values()
    assert asked_for == {"type": "array", "items": {"type": "integer"}}
    assert request["messages"][0]["content"][1]["image_url"] == {"url": "data:image/png;base64,AA=="}


async def test_a_429_is_retried_and_then_reported(server):
    busy = whole(429, {"error": {"message": "Slow down"}})
    server.script = [busy, says("Fine"), busy, busy, busy]
    assert (await server.agent.run_streaming("Go").to_agent_response()).text == "Fine"
    with pytest.raises(ChatClientError, match="429: Slow down") as caught:
        await server.agent.run("Go")
    assert (caught.value.status_code, len(server.requests)) == (429, 5)


HALF = [chunk(content="Half"), call('{"number": 1}', id="a")]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (stream(*HALF), "ended before"),
        (stream(*HALF, "[DONE]"), "ended before"),
        (stream(*HALF, Content_Length="9999"), "broke off"),
        (stream(*HALF, '{"choi'), "cannot be read"),
        (stream(*HALF, {"error": {"message": "Overloaded"}}), "Overloaded"),
        (stream(*HALF, chunk("length"), "[DONE]"), "length limit"),
        (stream(*HALF, chunk("content_filter"), "[DONE]"), "filter"),
        (stream(*HALF, chunk("abort"), "[DONE]"), "abort"),
        (whole(200, {"choices": [{"message": {"content": "Half"}, "finish_reason": "length"}]}), "length limit"),
    ],
)
async def test_a_partial_answer_is_an_error(server, answer, told):
    server.script, session = [answer], AgentSession()
    with pytest.raises(IncompleteResponseError, match=told) as caught:
        await server.agent.run_streaming("Go", session).to_agent_response()
    assert (caught.value.partial_text, session, len(server.requests)) == ("Half", AgentSession(), 1)


async def test_malformed_tool_json_is_sent_back_for_another_try(server):
    server.script = [stream(call('{"number": ', id="a"), chunk("tool_calls"), "[DONE]"), says("Sorry")]
    await server.agent.run_streaming("Go").to_agent_response()
    *_, calls, result = server.requests[1]["messages"]
    assert calls["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "not valid JSON" in result["content"]


@pytest.mark.parametrize("answer", [whole(401, {"error": {"message": f"Bad key {KEY}"}}), stream({"error": KEY})])
async def test_the_key_reaches_no_repr_exception_or_log(server, caplog, answer):
    caplog.set_level(logging.DEBUG)
    server.script = [answer]
    with pytest.raises(ChatClientError) as caught:
        await server.agent.run_streaming("Go").to_agent_response()
    assert server.authorization == f"Bearer {KEY}"
    assert caught.value.__context__ is None
    assert KEY not in f"{traceback.format_exception(caught.value)} {server.client} {vars(server.client)} {caplog.text}"


def test_a_malformed_key_is_refused_unquoted(server):
    with pytest.raises(ConfigurationError) as caught:
        OpenAIChatClient("small", base_url=server.url, api_key=f"{KEY}\nmore")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("how", ["break", "cancel in the body", "cancel in the stream"])
async def test_leaving_a_stream_hangs_up(server, how):
    server.script = [endless]
    with anyio.CancelScope() as scope:
        async for _ in server.agent.run_streaming("Go"):
            if how == "break":
                break
            scope.cancel()
            if how == "cancel in the body":
                await anyio.sleep_forever()
    gc.collect()
    assert await anyio.to_thread.run_sync(server.hung_up.wait, 30)


def test_a_program_may_break_and_exit_on_one_loop_after_the_other(server):
    server.script = [endless] * 12
    program = f"""
import anyio
from agent_workflows.agents.openai import OpenAIChatClient
agent = OpenAIChatClient("small", base_url={server.url!r}, api_key={KEY!r}).as_ai_agent()
async def main(ticks):
    async for update in agent.run_streaming("Go"):
        print(update)
        break
    for _ in range(ticks):
        await anyio.sleep(0)
for backend in ("trio", "asyncio"):
    for ticks in range(6):
        anyio.run(main, ticks, backend=backend)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert not done.stderr, done.stderr
    assert done.stdout == "a\n" * 12
