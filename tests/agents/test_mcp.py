"""`McpClient` against a real server, in a process of its own."""

import contextlib
import contextvars
import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import httpx2
import pytest
from mcp import types
from mcp.client._memory import InMemoryTransport
from mcp.server import Server

from agent_workflows import ConfigurationError
from agent_workflows.agents import AgentWorkflowBuilder, ChatRole, DataContent, FunctionResultContent
from agent_workflows.agents.mcp import HttpClientTransport, McpClient, McpClientError, StdioClientTransport
from agent_workflows.testing import ScriptedChatClient
from tests.agents.teams import outputs

SERVER = Path(__file__).with_name("mcp_server.py")
call = ScriptedChatClient.call

# The SDK leaves httpx2's generators unclosed when it reads an event stream, and trio says so.
reads_event_streams = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")


def stdio(**settings):
    return StdioClientTransport(command=sys.executable, arguments=[SERVER], name="bank", **settings)


@contextlib.contextmanager
def http_server(port=0):
    with subprocess.Popen([sys.executable, SERVER, str(port)], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield int(child.stdout.readline())
        finally:
            child.kill()


@pytest.fixture(scope="module")
def endpoint():
    with http_server() as port:
        yield f"http://127.0.0.1:{port}/mcp"


async def results_of(tools, *calls):
    model = ScriptedChatClient([list(calls), "Done."])
    response = await model.as_ai_agent(tools=tools).run("Go.")
    assert response.text == "Done."
    results = [c for message in response.messages for c in message.contents if isinstance(c, FunctionResultContent)]
    return results, model.prompts[-1]


async def test_an_agent_gets_text_structure_images_and_errors(endpoint):
    async with await McpClient.create(HttpClientTransport(endpoint=endpoint)) as client:
        tools = await client.list_tools()
        calls = call("add", {"a": 1, "b": 2}), call("balance"), call("receipt"), call("refuse"), call("add", {"a": "x"})
        (added, balance, receipt, refused, invalid), prompt = await results_of(tools, *calls)

    assert (tools[0].description, tools[0].json_schema["required"]) == ("Add two numbers.", ["a", "b"])
    assert [each.result for each in (added, balance, receipt)] == ["3", '{"balance": 12}', "Here it is."]
    assert [each.is_error for each in (added, balance, receipt, refused, invalid)] == [False] * 3 + [True] * 2
    assert "The account is frozen." in refused.result
    assert (prompt[-1].role, prompt[-1].contents[-1]) == (ChatRole.USER, DataContent(b"pixels", "image/png"))


@pytest.mark.either_loop
async def test_a_child_that_dies_is_a_tool_error_and_is_started_again(monkeypatch):
    monkeypatch.setenv("NOT_FOR_THE_SERVER", "secret")
    async with await McpClient.create(stdio(environment_variables={"BANK_KEY": "k"})) as client:
        (before, died, after), _ = await results_of(await client.list_tools(), *map(call, ["about", "die", "about"]))

    assert died.is_error
    assert "may or may not have taken effect" in died.result
    (first, *variables), (second, *_) = before.result.split(), after.result.split()
    assert variables == ["k", "None"]
    assert first != second
    with pytest.raises(ProcessLookupError):
        os.kill(int(second), 0)


@pytest.mark.slow
async def test_a_child_that_died_between_calls_costs_no_call():
    async with await McpClient.create(stdio()) as client:
        pid = int((await client.call_tool("about")).content[0].text.split()[0])
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):  # asyncio may have collected it already.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        await anyio.sleep(0.1)  # For the end of its output to be read, which nothing public shows.
        assert (await client.call_tool("add", {"a": 1, "b": 2})).content[0].text == "3"


@pytest.mark.slow
async def test_a_worker_outlives_a_server_that_its_sessions_share(deploy):
    def model(prompt):
        last = prompt[-1]
        return last.contents[0].result if last.role is ChatRole.TOOL else call(last.text)

    def build():
        return AgentWorkflowBuilder.build_sequential(ScriptedChatClient(model).as_ai_agent(name="teller", tools=tools))

    async with await McpClient.create(stdio()) as client:
        tools = await client.list_tools()
        async with deploy(build) as environment:
            for tool, told in ("die", "may or may not have taken effect"), ("balance", "12"):
                async with await environment.run(build(), tool) as run:
                    assert told in outputs(run.outgoing_events)[0][-1].text


async def answer_with_pin(request):
    assert request.message == "Your PIN?"
    return types.ElicitResult(action="accept", content={"pin": 1234})


@pytest.mark.slow
@reads_event_streams
@pytest.mark.parametrize("handler", [None, answer_with_pin], ids=["stateless", "with a session"])
async def test_an_http_server_that_dies_is_a_tool_error_until_it_is_back(handler):
    add = call("add", {"a": 1, "b": 2})
    with http_server() as port:
        transport = HttpClientTransport(endpoint=f"http://127.0.0.1:{port}/mcp")
        async with await McpClient.create(transport, elicitation_handler=handler) as client:
            tools = await client.list_tools()
            while_down, _ = await results_of(tools, call("die"), add)
            with http_server(port):
                (*_, when_back), _ = await results_of(tools, add, add)

    assert [result.is_error for result in while_down] == [True, True]
    assert when_back.result == "3"


@reads_event_streams
async def test_a_server_may_ask_during_a_call(endpoint):
    transport = HttpClientTransport(endpoint=endpoint)
    async with await McpClient.create(transport, elicitation_handler=answer_with_pin) as client:
        (answered,), _ = await results_of(await client.list_tools(), call("unlock"))
    async with await McpClient.create(transport) as client:
        (unanswered,), _ = await results_of(await client.list_tools(), call("unlock"))

    assert answered.result == "unlocked with 1234"
    assert unanswered.is_error


async def test_sessions_share_a_client_and_each_sends_its_own_token(endpoint):
    token, seen = contextvars.ContextVar("token", default="none"), {}

    async def sign(request):
        request.headers["Authorization"] = token.get()

    async def session(owner):
        token.set(owner)
        (result,), _ = await results_of(tools, call("who"))
        seen[owner] = result.result

    async with (
        httpx2.AsyncClient(event_hooks={"request": [sign]}) as http,
        await McpClient.create(HttpClientTransport(endpoint=endpoint, http_client=http)) as client,
    ):
        tools = await client.list_tools()
        async with anyio.create_task_group() as tasks:
            for owner in "abcde":
                tasks.start_soon(session, owner)

    assert seen == {owner: owner for owner in "abcde"}


async def test_a_call_that_is_cancelled_leaves_the_client_usable(endpoint):
    async with await McpClient.create(HttpClientTransport(endpoint=endpoint)) as client:
        with anyio.move_on_after(0.05) as scope:
            await client.call_tool("hang")
        assert scope.cancelled_caught
        assert (await client.call_tool("add", {"a": 1, "b": 2})).structured_content == {"result": 3}


async def test_leaving_raises_the_blocks_own_error_and_fails_open_calls(endpoint):
    failures = []

    async def wait(client):
        with pytest.raises(McpClientError) as caught:
            await client.call_tool("hang")
        failures.append(caught.value)

    async def fail_with_a_call_open():
        async with client:
            tasks.start_soon(wait, client)
            await client.list_tools()
            raise KeyError("mine")

    client = await McpClient.create(HttpClientTransport(endpoint=endpoint))
    async with anyio.create_task_group() as tasks:
        with pytest.raises(KeyError, match="mine"):
            await fail_with_a_call_open()
    assert len(failures) == 1
    with pytest.raises(McpClientError, match="is not open"):
        await client.list_tools()


async def test_a_server_that_cannot_be_reached_is_named(endpoint, tmp_path):
    for transport, told in [
        (StdioClientTransport(command=tmp_path / "missing"), "'missing': FileNotFoundError"),
        (StdioClientTransport(command=sys.executable, arguments=["-c", ""], name="mute"), "'mute': Connection closed"),
        (HttpClientTransport(endpoint=f"{endpoint}/wrong?key=secret", name="lost"), "'lost': Not Found"),
    ]:
        with pytest.raises(McpClientError, match=told) as caught:
            async with await McpClient.create(transport):
                pass
        assert "secret" not in str(caught.value)


async def test_mistakes_in_a_transport_are_explained():
    with pytest.raises(ConfigurationError, match="list"):
        StdioClientTransport(command="npx", arguments="-y server")
    with pytest.raises(ConfigurationError, match="http://"):
        HttpClientTransport(endpoint="localhost:8000/mcp")
    with pytest.raises(ConfigurationError, match="HttpClientTransport"):
        await McpClient.create("http://localhost:8000/mcp")


class InThisProcess(StdioClientTransport):
    """For what the SDK's ordinary server cannot be made to do."""

    def __init__(self, **handlers):
        super().__init__(command="odd")
        self.server = Server("odd", **handlers)

    def _open(self):
        return InMemoryTransport(self.server)


async def test_every_page_is_listed_under_names_that_a_model_can_use():
    names = ["files.read", "a.b", "a_b", "a/b", "x" * 70 + "1", "x" * 70 + "2"]

    async def list_tools(context, params):
        page = int(params.cursor or 0) if params else 0
        tool = types.Tool(name=names[page], input_schema={"type": "object"})
        return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page + 1 < len(names) else None)

    async def call_tool(context, params):
        return types.CallToolResult(content=[types.TextContent(text=params.name)])

    async with await McpClient.create(InThisProcess(on_list_tools=list_tools, on_call_tool=call_tool)) as client:
        tools = await client.list_tools()
        results, _ = await results_of(tools, *(call(tool.name) for tool in tools))
        assert [result.result for result in results] == names
        assert (tools[0].name, tools[2].name) == ("files_read", "a_b")
        assert await tools[0].with_name("read").invoke() == "files.read"
        names.reverse()
        assert [tool.name for tool in await client.list_tools()] == [tool.name for tool in reversed(tools)]


async def test_a_call_that_takes_too_long_fails():
    async def call_tool(context, params):
        await anyio.sleep_forever()

    async with await McpClient.create(InThisProcess(on_call_tool=call_tool), timeout=0.05) as client:
        with pytest.raises(McpClientError, match=r"timed out.*may or may not"):
            await client.call_tool("any")


@pytest.mark.parametrize("over", [pytest.param("stdio", marks=pytest.mark.slow), "http"])
def test_another_process_approves_an_mcp_call_after_a_kill(anyio_backend, endpoint, tmp_path, over):
    ledger = tmp_path / "ledger"
    ledger.touch()
    server = endpoint if over == "http" else over
    database = f"sqlite:///{tmp_path}/runs.db"
    command = [sys.executable, "-m", "tests.agents.mcp_approval_child", anyio_backend, database, server, ledger]
    settings = {"stdout": subprocess.PIPE, "text": True, "cwd": SERVER.parents[2]}
    with subprocess.Popen([*command, "ask"], **settings) as child:
        try:
            assert child.stdout.readline() == "bank_pay\n"
        finally:
            child.kill()
    assert ledger.read_text() == ""

    assert subprocess.run([*command, "approve"], check=True, **settings).stdout == "paid 5\n"
    assert ledger.read_text() == "5\n"
