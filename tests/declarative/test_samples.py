"""Each sample gives its result with scripted agents, however it is interrupted."""

import json
import runpy
import subprocess
import sys

import attrs
import pytest

from agent_workflows import CheckpointManager, InProcessExecution, SuperStepCompletedEvent
from agent_workflows.agents import FunctionResultContent
from agent_workflows.declarative import (
    DeclarativeWorkflowBuilder,
    HttpRequestHandler,
    HttpRequestResult,
    McpToolHandler,
)
from agent_workflows.testing import ScriptedChatClient
from tests.declarative.playing import SAMPLES, Played, follow, play

CAST = runpy.run_path(str(SAMPLES / "cast.py"))


def model(prompt, options):
    """Keeps no state, so it answers the same after a resume."""
    names = {text: name for name, text in CAST["INSTRUCTIONS"].items()}
    instructions, last = options.instructions.split("\n"), prompt[-1]
    match names.get(instructions[0], "Librarian"):
        case "Judge":
            return "Solved!" if len(prompt) > 2 else "It ticks."
        case "Receptionist":
            return json.dumps({"room": last.text if len(prompt) > 1 else None, "fault": "a leak", "urgent": True})
        case "Dispatcher":
            return "; ".join(instructions[2:])
        case "Manager":
            expert = "Treasurer" if "Navigator heard" in last.text else "Navigator"
            return json.dumps({"done": "Treasurer heard" in last.text, "expert": expert, "task": "Go."})
        case "Librarian" if isinstance(last.contents[0], FunctionResultContent):
            return last.contents[0].result
        case "Librarian":
            return ScriptedChatClient.call("reserve" if "Hold" in last.text else "shelf_of", {"title": "Emma"})
        case name:
            return f"{name} heard {len(prompt)}."


class Services(HttpRequestHandler, McpToolHandler):
    async def send(self, request):
        return HttpRequestResult(200, body=json.dumps({"status": f"{request.query_parameters['number']} is out"}))

    async def invoke_tool(self, server_url, server_label, tool_name, arguments, headers, connection_name):
        return ['{"tools": [{"name": "search"}]}' if tool_name == "tools/list" else "Ten days."]


def build(name):
    options = attrs.evolve(
        CAST["options"](ScriptedChatClient(model)),
        http_request_handler=Services(),
        mcp_tool_handler=Services(),
        configuration={"PARCEL_URL": "parcels", "HANDBOOK_URL": "handbook"},
    )
    return DeclarativeWorkflowBuilder.build(str, SAMPLES / f"{name}.yaml", options)


SHOP = ["We have tea at 2.50 each.", "Please answer with a number."]
SHOP += ["1. subtotal: 7.50", "2. delivery: 4.00", "Total for 3 x tea: 11.50"]
REPORT = '{"room": %s, "fault": "a leak", "urgent": true}'
# The input, the answers, and what is said.
STORIES = {
    "shop": ("tea", ["a few", "3"], SHOP),
    "confirm": ("a@b.c", ["x@b.c", "A@b.c"], ["That is not a@b.c.", "We will write to a@b.c."]),
    "refund": ("A-1", [True], ["Order A-1 is refunded."]),
    "release_notes": ("a fix", [], ["Sorter heard 1.", "Writer heard 2.", "Editor heard 3."]),
    "riddle": ("What?", [], ["Guesser heard 1.", "It ticks.", "Guesser heard 3.", "Solved!", "Solved in round 2."]),
    "repairs": ("Water", ["attic"], [REPORT % "null", REPORT % '"attic"', '{{room}} = "attic"; {{fault}} = "a leak"']),
    "trip_planner": (
        "Oslo",
        [],
        ["Navigator heard 1.", "Treasurer heard 1.", "The plan: Navigator heard 1. Treasurer heard 1."],
    ),
    "library": ("Where is Emma?", ["Hold it.", True, "bye"], ["Shelf E", "", "Emma is held for a week."]),
    "parcel": ("P7", [], ["Status: P7 is out", "Explainer heard 3."]),
    "handbook": ("Leave?", [True], ["The server offers search.", "Explainer heard 3."]),
}


def test_every_sample_has_a_story():
    assert {each.stem for each in SAMPLES.glob("*.yaml")} == set(STORIES)


@pytest.mark.parametrize("name", STORIES)
async def test_a_sample_gives_its_result(name, deploy):
    input, answers, said = STORIES[name]
    workflow = build(name)
    async with deploy(lambda: workflow) as environment:
        assert (await play(workflow, *answers, input=input, environment=environment)).responses == said


@pytest.mark.parametrize("name", STORIES)
async def test_resuming_from_any_checkpoint_equals_the_uninterrupted_run(name):
    input, answers, said = STORIES[name]
    environment = InProcessExecution.lockstep.with_checkpointing(CheckpointManager.create_in_memory())
    whole, rebuilt = await play(build(name), *answers, input=input, environment=environment), build(name)
    assert whole.responses == said
    for index, event in enumerate(whole.events):
        if isinstance(event, SuperStepCompletedEvent):
            rest = Played(whole.events[index + 1 :])
            still_asked = len(rest.asked) + event.completion_info.has_pending_requests
            async with await environment.resume_streaming(rebuilt, event.completion_info.checkpoint) as run:
                again = await follow(run, answers[len(answers) - still_asked :])
            assert (again.responses, again.invoked) == (rest.responses, rest.invoked)


@pytest.mark.parametrize("loop", [[], ["--trio"]], ids=["asyncio", "trio"])
def test_the_runner_resumes_from_disk_at_each_question(loop, tmp_path):
    command = [sys.executable, "-W", "error", SAMPLES / "run.py", SAMPLES / "shop.yaml", "tea", *loop]
    done = subprocess.run(command, input="a few\n3\n", cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace("How many would you like?\n> ", "").splitlines() == SHOP
