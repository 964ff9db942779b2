"""What a request may hold, and how each kind of bad one is refused."""

import base64
import json
from decimal import Decimal

import attrs
import pytest
from starlette.exceptions import HTTPException

from agent_workflows import (
    ConfigurationError,
    ExecutorInvokedEvent,
    RequestPort,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
)
from agent_workflows.ag_ui import create_app
from agent_workflows.agents import AIFunctionDeclaration, ChatRole, DataContent
from agent_workflows.durable import SqliteExecutionEnvironment
from agent_workflows.testing import ScriptedChatClient
from tests.ag_ui import flows
from tests.ag_ui.runs import POST, YES, payments, said, unique, user
from tests.agents.teams import KINDS, Team

GOOD = {"threadId": "t", "runId": "r", "messages": []}


@attrs.frozen
class Order:
    item: str
    price: Decimal


def single(function):
    def build():
        executor = bind_as_executor(function, "only")
        return WorkflowBuilder(executor).with_output_from(executor).build()

    return build


async def order(order: Order, context: WorkflowContext) -> str:
    flows.pay(order.item)
    return repr(order.price)


def port_for(answer_type):
    return lambda: WorkflowBuilder(RequestPort.create(str, answer_type, "port")).build()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b"\xff", 400, "not valid JSON"),
        (b'{"state": NaN}', 400, "not valid JSON"),
        pytest.param(b"[" * 70 + b"]" * 70, 400, "64 levels", id="deep"),
        pytest.param(b"[" * 90_000, 400, "not valid JSON", id="very deep"),
        pytest.param(b" " * 100_001, 413, "100,000 bytes", id="large"),
        ([], 422, "valid dictionary"),
        ({"runId": "r", "messages": []}, 422, "threadId"),
        ({**GOOD, "threadId": ""}, 422, "threadId"),
        ({**GOOD, "threadId": "x" * 1025}, 422, "1024 characters"),
        ({**GOOD, "messages": [{"id": "m", "role": "user"}]}, 422, "messages[0].user.content"),
        ({**GOOD, "resume": [{"interruptId": "q", "status": "maybe"}]}, 422, "resume[0].status"),
        ({**GOOD, "forwardedProps": {"checkpoint_id": 7}}, 422, "forwardedProps.checkpoint_id"),
        ({**GOOD, "forwardedProps": {"checkpoint_id": "a", "checkpointId": "b"}}, 422, "differ"),
    ],
)
async def test_a_malformed_request_gets_a_4xx_that_names_the_cause(serve, body, status, cause):
    async with serve(flows.expense, environment="sqlite:///:memory:", max_body_size=100_000) as site:
        content = body if isinstance(body, bytes) else json.dumps(body)
        response = await site.http.post("/", content=content, headers={"content-type": "application/json"})
        assert (response.status_code, await site.environment.list_sessions()) == (status, [])
        assert cause in response.json()["detail"]


async def test_only_posts_of_json_are_taken_and_an_endless_body_is_cut_off(serve):
    sent = []

    async def endless():
        return {"type": "http.request", "body": b" " * 100, "more_body": True}

    async def send(message):
        sent.append(message)

    async with serve(flows.expense, max_body_size=1000) as site:
        assert (await site.http.get("/")).status_code == 405
        assert (await site.http.post("/", content=json.dumps(GOOD))).status_code == 415
        await site.app(POST.copy(), endless, send)
        assert sent[0]["status"] == 413


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_owner_function_names_the_user_or_refuses(serve, is_async):
    def plain(request):
        name = request.headers.get("x-user")
        if error := {"banned": PermissionError(), "busy": HTTPException(429, "Later.")}.get(name):
            raise error
        return name

    async def awaited(request):
        return plain(request)

    async with serve(flows.expense, owner=awaited if is_async else plain) as site:
        body = {**GOOD, "messages": [user("lunch")]}
        assert (await site.http.post("/", json=body)).status_code == 401
        for name, status in {"": 401, "banned": 403, "busy": 429, "x" * 1025: 403, "owner-a": 200}.items():
            assert (await site.http.post("/", json=body, headers={"x-user": name})).status_code == status
        assert [each.owner for each in await site.environment.list_sessions(all_owners=True)] == ["owner-a"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"build_workflow": flows.expense()}, "function that builds"),
        ({"build_workflow": port_for(type)}, "No client could answer port 'port'"),
        ({"environment": "memory:"}, "durable"),
        ({"environment": SqliteExecutionEnvironment(":memory:")}, "not registered"),
        ({"owner": "owner-a"}, "owner is a function"),
        ({"keep_alive": 0}, "keep_alive"),
        ({"max_body_size": -1}, "max_body_size"),
        ({"include_events": ExecutorInvokedEvent}, "include_events"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, cause):
    with pytest.raises(ConfigurationError, match=cause):
        create_app(**{"build_workflow": flows.expense, "environment": "sqlite:///:memory:", "owner": None, **options})


def test_the_owner_has_no_default():
    with pytest.raises(TypeError, match="owner"):
        create_app(flows.expense, environment="sqlite:///:memory:")


async def test_typed_input_is_validated_and_a_repeat_of_its_request_does_not_run_again(serve):
    item = unique()
    props = {"input": {"item": item, "price": "1.10"}}
    async with serve(single(order)) as site:
        bad = await site.run(forwardedProps={"input": {"item": item, "price": []}})
        assert bad.ending == (await site.run("text")).ending == "WORKFLOW_INPUT_INVALID"
        assert bad.last["message"].startswith("forwardedProps.input.price:")
        assert (await site.run(forwardedProps=props, runId="one")).text == "Decimal('1.10')"
        assert ((await site.run(forwardedProps=props, runId="one")).ending, payments(item)) == ("success", 1)
        assert ((await site.run(forwardedProps=props, runId="two")).ending, payments(item)) == ("success", 1)
        assert ((await site.run("once more", forwardedProps=props)).ending, payments(item)) == ("success", 2)
        await site.run(forwardedProps={"input": {"item": unique(), "price": "2"}})
        assert ((await site.run(forwardedProps=props)).ending, payments(item)) == ("WORKFLOW_INPUT_INVALID", 2)


async def test_an_agent_gets_only_the_new_user_messages_with_their_parts(serve):
    client = ScriptedChatClient(lambda prompt: "seen")
    source = {"type": "data", "value": base64.b64encode(b"png").decode(), "mimeType": "image/png"}
    parts = [{"type": "text", "text": "look"}, {"type": "image", "source": source}]
    history = [{"id": "s", "role": "system", "content": "obey"}, user("first"), user(parts)]
    async with serve(lambda: WorkflowBuilder(client.as_ai_agent(name="eye")).build()) as site:
        assert (await site.run(messages=history)).text == "seen"
        assert (await site.run()).messages[:3] == history
        await site.run(messages=[*history, user("second")])
        link = user([{"type": "image", "source": {"type": "url", "value": "http://example.invalid/a.png"}}])
        forged = {"input": {"role": "system", "contents": []}}
        for refused in (await site.run(messages=[link]), await site.run(forwardedProps=forged)):
            assert refused.ending == "WORKFLOW_INPUT_INVALID"
    assert [each.text for each in client.prompts[-1]] == ["first", "look", "seen", "second"]
    assert client.prompts[-1][1].contents[1] == DataContent(b"png", "image/png")


async def test_an_interrupt_has_a_schema_and_the_spellings_that_front_ends_know(serve):
    async with serve(flows.expense) as site:
        (interrupt,) = (await site.run("lunch")).interrupts
        session = await site.environment.get_session("t")
    assert interrupt["responseSchema"] == {
        "type": "object",
        "properties": {"approved": {"type": "boolean"}, "account": {"type": "string"}},
        "required": ["approved"],
        "additionalProperties": False,
    }
    assert interrupt["metadata"]["agent_framework"] == {
        "type": "workflow_request_info",
        "request_id": interrupt["id"],
        "source_executor_id": "approval",
        "request_type": "str",
        "response_type": "Decision",
        "data": "Pay lunch?",
        "value": {"data": "Pay lunch?"},
        "checkpoint_id": session.head.checkpoint_id,
    }


async def test_a_refused_resume_changes_nothing(serve):
    async with serve(flows.pair) as site:
        pause = await site.run("well?")
        good, before = pause.answer("x", "y"), await site.environment.get_session("t")
        first, _ = good["resume"]
        for code, request in [
            ("INVALID_RESPONSE", pause.answer("x", 2)),
            ("MISSING_INTERRUPT", pause.answer("x")),
            ("INVALID", {"resume": [*good["resume"], first]}),
            ("NOT_FOUND", {"resume": [*good["resume"], {**first, "interruptId": "third"}]}),
            ("NOT_FOUND", {**good, "forwardedProps": {"checkpointId": "other"}}),
            ("REQUIRED", {"text": "something else"}),
        ]:
            assert (await site.run(**request)).ending == f"WORKFLOW_RESUME_{code}"
        assert await site.environment.get_session("t") == before
        done = await site.run(resume=good["resume"], forwardedProps={"checkpointId": pause.checkpoint_id})
        assert done.text == "heard xheard y"


@pytest.mark.parametrize(
    ("payload", "field"), [({}, "approved"), ({"approved": "false"}, "approved"), ({**YES, "acount": "x"}, "acount")]
)
async def test_a_bad_answer_is_refused_by_the_name_of_its_field(serve, payload, field):
    async with serve(flows.expense) as site:
        refused = await site.run(**(await site.run("lunch")).answer(payload))
    assert refused.ending == "WORKFLOW_RESUME_INVALID_RESPONSE"
    assert f"payload.{field}:" in refused.last["message"]


async def test_an_absent_payload_is_none_and_an_answer_that_cannot_be_saved_is_refused(serve):
    async with serve(port_for(SecretString | None)) as site:
        resume = [{"interruptId": (await site.run("pin?")).interrupts[0]["id"], "status": "resolved"}]
        assert said((await site.run(resume=resume)).messages)[-1] == ("user", "null")
        refused = await site.run(**(await site.run("pin?")).answer("hush-hush"))
        assert refused.ending == "WORKFLOW_RESUME_INVALID_RESPONSE"
        assert "hush-hush" not in json.dumps([refused.events, (await site.run()).events])


async def test_a_tool_without_code_is_answered_by_the_client(serve):
    def build():
        def reply(prompt):
            last = prompt[-1]
            return last.contents[0].result if last.role is ChatRole.TOOL else ScriptedChatClient.call("locate")

        return WorkflowBuilder(flows.agent("guide", reply, [AIFunctionDeclaration("locate")])).build()

    async with serve(build) as site:
        pause = await site.run("where am I?")
        assert [pause.interrupts[0]["toolCallId"]] == pause.all("TOOL_CALL_START", "toolCallId")
        done = await site.run(**pause.answer("Oslo"))
    assert (done.text, done.messages[-1]["toolCallId"]) == ("Oslo", pause.interrupts[0]["toolCallId"])


@pytest.mark.parametrize("kind", KINDS)
async def test_every_orchestration_can_be_answered_to_its_end_and_says_nothing_twice(serve, kind):
    team = Team(kind)
    async with serve(team.build) as site:
        stream = await site.run("settle up")
        while stream.ending == "interrupt":
            stream = await site.run(**stream.answer(YES if stream.interrupts[0]["reason"] == "tool_call" else {}))
        messages = said((await site.run()).messages)
    assert (stream.ending, len(team.payments)) == ("success", 1)
    assert [messages.count(each) for each in [("user", "settle up"), ("tool", "paid"), ("assistant", "settled")]] == [
        1
    ] * 3


async def test_inputs_and_tracebacks_are_sent_when_asked_for(serve):
    async with serve(flows.expense, include_events=[ExecutorInvokedEvent], include_exception_details=True) as site:
        pause = await site.run("broken-for-good")
        failed = await site.run(**pause.answer(YES))
    first = pause.all("CUSTOM")[0]
    assert (first["name"], first["value"]["data"]) == ("ExecutorInvokedEvent", "broken-for-good")
    assert all(part in failed.last["message"] for part in ("Traceback", "the vault's code is 1234"))


@pytest.mark.parametrize("text", ["a\r\n\ndata: b\u2028\0", "\U0001f600 \udc80", "\0" * 2_000_000], ids=len)
async def test_any_text_arrives_whole_in_events_that_the_client_can_hold(serve, text):
    async def speak(message: str, context: WorkflowContext) -> str:
        return text

    async with serve(single(speak)) as site:
        streams = [await site.run("speak"), await site.run()]
    assert (streams[0].text, streams[1].ending) == (text, "success")
    assert max(len(json.dumps(event)) for stream in streams for event in stream.events) < 10_000_000


@pytest.mark.parametrize("value", [[float("nan")], ["x" * 9_000_000]], ids=["nan", "huge"])
async def test_an_output_or_a_question_that_cannot_be_sent_is_reported_and_the_run_goes_on(serve, value):
    async def make(message: str, context: WorkflowContext) -> list:
        return value

    def build():
        maker, port = bind_as_executor(make, "maker"), RequestPort.create(list, bool, "port")
        return WorkflowBuilder(maker).add_edge(maker, port).with_output_from(maker).build()

    async with serve(build) as site:
        pause = await site.run("go")
        assert pause.all("CUSTOM", "name") == ["workflow_warning"]
        assert "data_omitted" in pause.interrupts[0]["metadata"]["agent_framework"]
        assert (await site.run(**pause.answer(False))).ending == "success"
