"""HttpRequestAction and InvokeMcpTool, against servers on loopback."""

import gzip
import json
import re
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from agent_workflows import ConfigurationError, SecretString, open_environment
from agent_workflows.declarative import (
    DeclarativeModelError,
    DefaultHttpRequestHandler,
    DefaultMcpToolHandler,
    HttpRequestHandler,
    HttpRequestResult,
    McpToolHandler,
)
from tests.declarative.playing import build, follow, play

SECRET = "s3cr3t/t0ken"

# httpx2 leaves generators of its own unclosed when a reply is not read to its end, and trio says so.
stops_reading = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {"method": self.command, "path": self.path, "headers": dict(self.headers), "body": body}
        self.server.seen.append(seen)
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if url.path == "/silent":
            self.rfile.read()
            return
        data = b"x" * int(query["size"]) if "size" in query else json.dumps(seen).encode()
        self.send_response(int(query.get("status", 200)))
        if "to" in query:
            self.send_header("Location", query["to"])
        if "gzip" in query:
            data = gzip.compress(data)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("X-Key", self.headers.get("X-Api-Key", "none"))
        self.send_header("Set-Cookie", "visitor=1")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


def serve_echo():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.seen, server.host = [], f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


server = pytest.fixture(serve_echo, name="server")
other = pytest.fixture(serve_echo, name="other")


def requesting(url, *fields, then="{Local.Reply}", hosts=("127.0.0.1",), key=SECRET, **limits):
    lines = ["- HttpRequestAction fetch", f"url: {url}", "response: Local.Reply", "responseHeaders: Local.Got", *fields]
    handler = DefaultHttpRequestHandler(hosts, **limits)
    return build("\n  ".join(lines) + f"\n- say {then}", http_request_handler=handler, configuration={"KEY": key})


KEYED = "headers: {X-Api-Key: =Env.KEY}"


async def test_a_request_is_sent_as_the_file_describes_it(server):
    workflow = requesting(
        f"{server.url}/orders?a=1%2F2",
        "method: post",
        "headers: {X-Shop: tea, X-Blank: =Blank()}",
        "queryParameters: {q: =System.LastMessageText, n: =1.50, yes: =true, none: =Blank()}",
        "body: {kind: JsonRequestContent, content: '={total: 0.1 + 0.2, tags: [\"é\"]}'}",
        then="{Local.Reply.method} {Local.Got.'X-Key'}",
    )
    assert (await play(workflow, input="a&b=c #d")).said == ["POST none"]
    await play(workflow)
    first, second = server.seen
    assert first["path"] == "/orders?a=1%2F2&q=a%26b%3Dc%20%23d&n=1.5&yes=true"
    assert (first["body"], first["headers"]["Content-Type"]) == ('{"total":0.3,"tags":["é"]}', "application/json")
    assert (first["headers"]["X-Shop"], "X-Blank" in first["headers"]) == ("tea", False)
    assert first["headers"]["Idempotency-Key"] != second["headers"]["Idempotency-Key"]
    assert "Cookie" not in second["headers"]


async def test_a_raw_body_is_sent_and_a_text_reply_joins_the_conversation(server):
    workflow = requesting(
        f"{server.url}/?size=3",
        "method: POST",
        "body: {kind: RawRequestContent, content: 'a,b', contentType: text/csv}",
        "conversationId: =System.ConversationId\n- RetrieveConversationMessages",
        "conversationId: =System.ConversationId",
        "messages: Local.All",
        then="{Local.Reply} {Last(Local.All).Text}",
    )
    assert (await play(workflow)).said == ["xxx xxx"]
    assert (server.seen[0]["body"], server.seen[0]["headers"]["Content-Type"]) == ("a,b", "text/csv")


async def test_a_failed_request_is_retried_under_the_same_key(server, tmp_path):
    workflow = requesting(f"{server.url}/?status=503&size=4")
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [lambda: workflow]) as environment:
        await environment.run(workflow, "hello", session_id="one")
        await environment.retry("one")
        async with await environment.attach(workflow, "one") as run:
            await follow(run)
        assert f"GET {server.url}/ failed with status 503. xxxx" in (await environment.get_session("one")).error
    first, second = (each["headers"]["Idempotency-Key"] for each in server.seen)
    assert first == second


@pytest.mark.parametrize(
    ("allowed", "url"),
    [
        ([], "http://127.0.0.1:{port}/"),
        (["127.0.0.1"], "http://localhost:{port}/"),
        (["127.0.0.1"], "http://127.0.0.1@localhost:{port}/"),
        (["127.0.0.1:{other}"], "http://127.0.0.1:{port}/"),
        (["*.localhost"], "http://localhost:{port}/"),
        (["host"], "http://localhost:{port}/"),
        (["127.0.0.1"], "ftp://127.0.0.1:{port}/"),
    ],
)
async def test_a_host_that_is_not_allowed_is_never_reached(allowed, url, server, other):
    ports = {"port": server.server_port, "other": other.server_port}
    played = await play(requesting(url.format(**ports), hosts=[each.format(**ports) for each in allowed]))
    assert re.search("not among the allowed_hosts|not an http or https URL", str(played.error))
    assert server.seen == []


async def test_a_redirect_is_checked_and_takes_headers_to_the_same_origin_only(server, other):
    away = f"{server.url}/?status=307&to={other.url}/there"
    assert "was redirected there" in str((await play(requesting(away, KEYED, hosts=[server.host]))).error)
    assert other.seen == []
    assert (await play(requesting(away, KEYED, then="{Local.Reply.path}"))).said == ["/there"]
    assert "X-Api-Key" not in other.seen[0]["headers"]
    await play(requesting(f"{server.url}/?status=302&to=/here", KEYED))
    assert (server.seen[-1]["path"], server.seen[-1]["headers"]["X-Api-Key"]) == ("/here", SECRET)


@stops_reading
@pytest.mark.parametrize("query", ["size=1001", "size=500000&gzip=1", "size=1001&status=302&to=/"])
async def test_a_reply_past_the_limit_is_refused(query, server):
    played = await play(requesting(f"{server.url}/?{query}", max_response_bytes=1000))
    assert "larger than max_response_bytes, 1,000" in str(played.error)


async def test_a_silent_server_times_out(server):
    played = await play(requesting(f"{server.url}/silent", "requestTimeoutInMilliseconds: 50"))
    assert "timed out after 0.05 seconds" in str(played.error)


async def test_text_cannot_add_a_header(server):
    workflow = requesting(server.url, "headers: {X-Name: =System.LastMessageText}")
    assert "'X-Name' holds a line break" in str((await play(workflow, input="a\r\nX-Admin: 1")).error)
    assert server.seen == []


@pytest.mark.parametrize("hosts", ["example.com", ["https://example.com"], ["example.com/path"], ["*"], [""]])
def test_an_allowed_host_must_be_a_host(hosts):
    with pytest.raises(ConfigurationError, match="host"):
        DefaultHttpRequestHandler(hosts)


@pytest.mark.parametrize("key", [SECRET, SecretString(SECRET)], ids=["plain", "secret"])
@pytest.mark.parametrize("query", ["", "?status=401"], ids=["echoed", "echoed in a failure"])
async def test_a_secret_in_a_header_is_never_saved_or_shown(key, query, server, tmp_path):
    workflow = requesting(f"{server.url}/{query}", KEYED, then="{Local.Reply}{Local.Got}", key=key)
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [lambda: workflow]) as environment:
        played = await play(workflow, environment=environment)
    assert "**********" in repr(played.events)
    assert "s3cr3t" not in repr([vars(each) for each in played.events])
    assert not any(b"s3cr3t" in each.read_bytes() for each in tmp_path.iterdir() if each.is_file())
    assert all(each["headers"]["X-Api-Key"] == SECRET for each in server.seen)


@pytest.mark.parametrize("key", [SECRET, SecretString(SECRET * 9)], ids=["plain", "too long to quote whole"])
@pytest.mark.parametrize("header", ["=Value(Env.KEY)", '=Upper(Env.KEY) + "x"'])
async def test_a_header_that_fails_shows_no_part_of_its_secret(key, header, server, tmp_path):
    workflow = requesting(server.url, f"headers:\n    X-Api-Key: {header}", key=key)
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [lambda: workflow]) as environment:
        played = await play(workflow, environment=environment)
    assert f"`{header[1:]}` in 'X-Api-Key' failed" in str(played.error)
    assert "s3cr3t" not in "".join(traceback.format_exception(played.error)).lower()
    assert not any(b"s3cr3t" in each.read_bytes().lower() for each in tmp_path.iterdir() if each.is_file())


@pytest.mark.parametrize("echo", [r"a\u002Bb/c=", r"a+b\/c\u003d", "a%2bb%2fc%3d", "a%2Bb/c="])
async def test_a_secret_is_masked_however_a_server_escapes_it(echo):
    class Echoing(HttpRequestHandler):
        async def send(self, request):
            return HttpRequestResult(200, body=f'{{"key": "{echo}"}}')

    actions = f"- HttpRequestAction\n  url: nowhere\n  response: Local.Reply\n  {KEYED}\n- say {{Local.Reply.key}}"
    played = await play(build(actions, http_request_handler=Echoing(), configuration={"KEY": "a+b/c="}))
    assert played.said == ["**********"]


async def test_a_handlers_own_error_loses_the_secret_and_its_cause():
    class Careless(HttpRequestHandler):
        async def send(self, request):
            raise RuntimeError(f"Refused {request!r}") from ValueError(request.headers)

    actions = f"- HttpRequestAction\n  url: nowhere\n  {KEYED}"
    error = (await play(build(actions, http_request_handler=Careless(), configuration={"KEY": SECRET}))).error
    assert ("RuntimeError: Refused" in str(error), error.action_id) == (True, "a1")
    assert "s3cr3t" not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("use", ["{Env.KEY}", "{JSON(Env)} {Env.'KEY'}"])
def test_only_a_header_may_read_a_secret(use):
    with pytest.raises(DeclarativeModelError, match=r"Env\.KEY is a secret, which only 'headers' may read"):
        build(f"- say {use}", configuration={"KEY": SecretString(SECRET)})


# MCP


@pytest.fixture(scope="module")
def library():
    tools = MCPServer("library", log_level="CRITICAL")

    @tools.tool(name="books.find")
    def find(title: str, ctx: Context) -> str:
        headers = ctx.request_context.request.headers
        return json.dumps({"title": title, "key": headers.get("x-api-key"), "once": "idempotency-key" in headers})

    @tools.tool()
    def cover(size: int) -> list:
        return ["x" * size, Image(data=b"pixels", format="png")]

    @tools.tool()
    def lend() -> str:
        raise ToolError("It is out.")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_config=None, ws="none"))
        thread = threading.Thread(target=running.run, args=[[listener]], daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        running.should_exit = True
        thread.join()


def calling(url, tool, *fields, then="{JSON(Local.Result)}", handler=None):
    lines = ["- InvokeMcpTool", f"serverUrl: {url}", f"toolName: {tool}", KEYED, "output: {result: Local.Result}"]
    return build(
        "\n  ".join([*lines, *fields]) + f"\n- say {then}",
        mcp_tool_handler=handler or DefaultMcpToolHandler(["127.0.0.1"], max_response_bytes=10_000),
        configuration={"KEY": SecretString(SECRET)},
    )


@stops_reading
@pytest.mark.parametrize(
    ("tool", "arguments", "then", "said"),
    [
        ("books.find", "{title: Emma}", "{JSON(Local.Result)}", '[{"key":"**********","once":true,"title":"Emma"}]'),
        ("cover", "{size: 2}", '{Concat(Local.Result, Value, " ")}', "xx data:image/png;base64,cGl4ZWxz"),
        (
            "lend",
            "{}",
            "{Left(First(Local.Result).Value, 7)}{Right(First(Local.Result).Value, 10)}",
            "Error: It is out.",
        ),
        ("tools/list", "{}", '{Concat(First(Local.Result).tools, name, " ")}', "books.find cover lend"),
    ],
)
async def test_an_mcp_tool_gives_a_table_of_outputs(tool, arguments, then, said, library):
    assert (await play(calling(library, tool, f"arguments: {arguments}", then=then))).said == [said]


@stops_reading
async def test_an_mcp_server_is_guarded_as_any_host_is(library, server):
    elsewhere = library.replace("127.0.0.1", "localhost")
    assert "not among the allowed_hosts" in str((await play(calling(elsewhere, "lend"))).error)
    assert "max_response_bytes" in str((await play(calling(library, "cover", "arguments: {size: 20000}"))).error)
    assert "not followed" in str((await play(calling(f"{server.url}/?status=307&to={elsewhere}", "lend"))).error)
    assert not any("Idempotency-Key" in each["headers"] for each in server.seen)


class Recording(McpToolHandler):
    def __init__(self):
        self.calls = []

    async def invoke_tool(self, *arguments):
        self.calls.append(arguments)
        return ["lent"]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_mcp_call_waits_for_approval_without_its_headers(approved, tmp_path):
    handler = Recording()
    fields = ["requireApproval: true", "serverLabel: library", "arguments: {n: 1}", "connection: {name: desk}"]
    workflow = calling("there", "lend", *fields, handler=handler)
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [lambda: workflow]) as environment:
        played = await play(workflow, approved, environment=environment)
    assert played.prompts == ['Allow lend with {"n":1} (library)?']
    assert handler.calls == [("there", "library", "lend", {"n": 1}, {"X-Api-Key": SECRET}, "desk")] * approved
    assert played.said == [
        '[{"Value":"lent"}]' if approved else '"Error: MCP tool invocation was not approved by user."'
    ]
    assert not any(b"s3cr3t" in each.read_bytes() for each in tmp_path.iterdir() if each.is_file())
