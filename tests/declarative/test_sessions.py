"""Sessions of one file: side by side, with more input, and over AG-UI."""

import json

import anyio
import httpx

from agent_workflows import CheckpointManager, InProcessExecution
from agent_workflows.ag_ui import create_app
from tests.declarative.playing import build, follow, play

COUNTING = """
    - Foreach
      items: =[1, 2]
      value: Local.Turn
      actions:
        - Question
          variable: Local.Word
          prompt: Word {Local.Turn}?
          autoSend: false
          alwaysPrompt: true
        - SetTextVariable
          variable: Global.Words
          value: {Global.Words}{Local.Word}
    - RetrieveConversationMessages
      conversationId: =System.ConversationId
      messages: Local.All
    - say {Concat(Local.All, Text)} {Global.Words}
"""


async def test_two_sessions_of_one_built_file_share_nothing(deploy):
    workflow, said = build(COUNTING, conversation_id="the same"), {}

    async def converse(environment, name):
        said[name] = (await play(workflow, f"{name}1", f"{name}2", input=name, environment=environment)).said

    async with deploy(lambda: workflow) as environment, anyio.create_task_group() as group:
        if not deploy.is_durable:
            environment = InProcessExecution.concurrent.with_checkpointing(CheckpointManager.create_in_memory())
        for name in "ab":
            group.start_soon(converse, environment, name)
    assert said == {"a": ["a a1a2"], "b": ["b b1b2"]}


async def test_input_during_a_pass_waits_until_the_pass_ends(deploy):
    workflow = build(COUNTING)
    async with deploy(lambda: workflow) as environment, await environment.run_streaming(workflow, "a") as run:
        assert (await follow(run)).prompts == ["Word 1?"]
        assert await run.try_send_message("b")
        assert (await follow(run, "wxyz")).said == ["a wx", "ab wxyz"]


async def test_a_browser_answers_a_question_with_plain_text():
    workflow = build("- Question\n  variable: Local.Name\n  prompt: Name?\n- say Hello {Local.Name}")
    app = create_app(lambda: workflow, environment="sqlite:///:memory:", owner=None)

    async def post(client, **body):
        reply = await client.post("/", json={"threadId": "t", "messages": [], "tools": [], "context": [], **body})
        return [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]

    async with app.lifespan(), httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
        asked = await post(client, runId="1", messages=[{"id": "m", "role": "user", "content": "Hi"}])
        (interrupt,) = asked[-1]["outcome"]["interrupts"]
        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": "Ada"}
        events = await post(client, runId="2", resume=[answer])
    assert [each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT"] == ["Hello Ada"]
