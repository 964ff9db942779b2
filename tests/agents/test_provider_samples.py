"""The samples with the Responses API, MCP and evaluation, on a scripted model or a local server."""

import runpy
import socket
import threading
from pathlib import Path

import pytest
import uvicorn

from agent_workflows.agents import ChatRole
from agent_workflows.agents.openai import OpenAIResponsesChatClient
from agent_workflows.testing import ScriptedChatClient
from tests.agents.model_server import ModelServer, message_item, reasoning_item, responds

SAMPLES = Path(__file__).parents[2] / "samples"
call = ScriptedChatClient.call


@pytest.fixture
def run(capsys):
    async def run(name, *arguments):
        await runpy.run_path(str(SAMPLES / name))["main"](*arguments)
        return [line for line in capsys.readouterr().out.splitlines() if line]

    return run


@pytest.fixture(scope="module")
def library():
    app = runpy.run_path(str(SAMPLES / "mcp_tools/library.py"))["server"].streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


def librarian(*calls):
    """Makes one call for each question, and answers with its result."""
    calls = iter(calls)
    return ScriptedChatClient(lambda p: p[-1].contents[0].result if p[-1].role is ChatRole.TOOL else next(calls))


async def test_responses(run):
    with ModelServer(responds(message_item("What winks all night?"))) as server:
        assert await run("models/responses.py", server.client(kind=OpenAIResponsesChatClient)) == [
            "What winks all night?"
        ]
    assert "riddle" in server.requests[0]["instructions"]


async def test_reasoning(run):
    usage = {"input_tokens": 9, "output_tokens": 5, "output_tokens_details": {"reasoning_tokens": 4}}
    first = responds(reasoning_item("Divide."), message_item("25 minutes."), usage=usage)
    with ModelServer(first, responds(reasoning_item("Rivers, mostly."), message_item("Rocks wear down."))) as server:
        assert await run("models/reasoning.py", server.client(kind=OpenAIResponsesChatClient)) == [
            "25 minutes.",
            "Tokens: 9 in, 5 out, {'output.reasoning_tokens': 4}",
            "Thinking: Rivers, mostly.",
            "Answer: Rocks wear down.",
        ]
    assert [request["reasoning"] for request in server.requests] == [{"effort": "medium", "summary": "detailed"}] * 2


async def test_the_checker_of_three_models_searches_the_web(run, monkeypatch):
    monkeypatch.syspath_prepend(SAMPLES / "agents")
    writer, editor = ScriptedChatClient("A draft."), ScriptedChatClient("The rest.")
    with ModelServer(responds({"type": "web_search_call"}, message_item("One is false."))) as server:
        lines = await run("agents/multi_model.py", writer, server.client(kind=OpenAIResponsesChatClient), editor, True)
    assert lines == ["writer: A draft.", "checker: One is false.", "editor: The rest."]
    assert server.requests[0]["tools"] == [{"type": "web_search"}]


async def test_mcp_over_stdio(run):
    model = librarian(call("find_books", {"word": "tides"}))
    assert await run("mcp_tools/stdio_server.py", model) == ["Reading the Tides, shelf 4"]


async def test_wrapped_mcp_tools(run, library):
    model = librarian(call("find_books", {"word": "tides"}), call("find_books", {"word": "bees"}))
    assert await run("mcp_tools/wrapped_tools.py", model, library) == [
        "Tools: find_books, my_loans",
        "Calling find_books",
        "Librarian: Reading the Tides, shelf 4",
        "Calling find_books",
        "Librarian: A Year with Bees, shelf 9",
    ]


async def test_each_run_has_its_own_token(run, library):
    lines = await run("mcp_tools/per_run_headers.py", librarian(call("my_loans"), call("my_loans")), library)
    assert lines == ["reader-a: Knots for Sailors", "reader-b: Bread at Home"]


def failures(lines):
    return [line.strip() for line in lines if "FAIL" in line]


async def test_custom_checks(run):
    lines = await run("evaluation/custom_checks.py", ScriptedChatClient(["1. Measure it. 2. Replace it.", "Patch it."]))
    assert (lines[0], failures(lines)) == ("1 of 2 passed", ["FAIL has_steps", "FAIL fits_a_screen"])


async def test_expected_outputs(run):
    lines = await run("evaluation/expected_outputs.py", ScriptedChatClient(["180", "36"]))
    assert lines[0] == "LocalEvaluator: 1 of 2 passed, all: False"
    assert failures(lines) == ["FAIL contains_expected: The response lacks '42'."]


async def test_multimodal(run):
    lines = await run("evaluation/multimodal.py")
    assert lines[:3] == ["1 of 2 passed", "Images: True, False", "What is in this photo?"]
    assert failures(lines) == ["FAIL has_image_content"]


async def test_a_workflows_run(run):
    lines = await run("evaluation/workflow_run.py", ScriptedChatClient(["Menu: leek soup.", "Leeks and bread."]))
    assert [line for line in lines if "passed" in line] == [
        "The run: 0 of 1 passed",
        "cook: 1 of 1 passed",
        "shopper: 0 of 1 passed",
    ]
