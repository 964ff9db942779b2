"""Spans, as OpenTelemetry's in-memory exporter receives them."""

import gc
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import anyio
import attrs
import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_workflows import (
    CheckpointManager,
    ConfigurationError,
    InProcessExecution,
    RequestInfoEvent,
    RequestPort,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowOutputEvent,
    WorkflowValidationError,
    bind_as_executor,
)
from agent_workflows.agents import AgentWorkflowBuilder, ApprovalRequiredAIFunction, ChatClientError
from agent_workflows.testing import ScriptedChatClient

call = ScriptedChatClient.call


class Recorder:
    def __init__(self):
        self._exporter = InMemorySpanExporter()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("tests")

    def all(self, prefix=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]

    def one(self, prefix):
        (span,) = self.all(prefix)
        return span

    def by_id(self, span_context):
        return next(span for span in self.all() if span.context.span_id == span_context.span_id)

    def ancestry(self, span):
        return [span.name, *(self.ancestry(self.by_id(span.parent)) if span.parent else ())]

    def linked(self, span):
        return [self.by_id(link.context) for link in span.links]

    def text(self):
        return "".join(span.to_json() for span in self.all())


@pytest.fixture
def spans():
    return Recorder()


def shout(text: str) -> str:
    return text.upper()


def reverse(text: str) -> str:
    return text[::-1]


def chain(last=reverse):
    first, second = bind_as_executor(shout, "shout"), bind_as_executor(last, "last")
    return WorkflowBuilder(first).add_edge(first, second).with_output_from(second)


def approval():
    def pay(approved: bool) -> str:
        return f"paid: {approved}"

    first, port, last = (
        bind_as_executor(shout, "shout"),
        RequestPort.create(str, bool, "ask"),
        bind_as_executor(pay, "pay"),
    )
    return WorkflowBuilder(first).add_chain(first, [port, last]).with_output_from(last)


async def outputs(run):
    return [event.data async for event in run.watch_stream(False) if type(event) is WorkflowOutputEvent]


async def finish(deploy, build, input="hello"):
    async with deploy(build) as environment, await environment.run_streaming(build(), input) as run:
        return await outputs(run)


async def in_process(workflow, input="hello"):
    async with await InProcessExecution.run_streaming(workflow, input) as run:
        return await outputs(run)


async def test_a_run_nests_under_its_caller_and_links_receiver_to_sender(deploy, spans):
    def last(text: str) -> str:
        with spans.tracer.start_as_current_span("own"):
            return text

    def build():
        return chain(last).with_open_telemetry(spans.tracer).build()

    with spans.tracer.start_as_current_span("host"):
        async with deploy(build) as environment:
            with spans.tracer.start_as_current_span("caller"):
                async with await environment.run_streaming(build(), "hello") as run:
                    assert await outputs(run) == ["HELLO"]

    above = ["workflow_invoke", "workflow.session", "caller", "host"]
    assert spans.ancestry(spans.one("own")) == ["own", "executor.process last", *above]
    receiver, session = spans.one("executor.process last"), spans.one("workflow.session")
    (send,) = spans.linked(receiver)
    assert spans.ancestry(send) == ["message.send", "executor.process shout", *above]
    assert (send.kind, dict(send.attributes)) == (trace.SpanKind.PRODUCER, {"message.source_id": "shout"})
    assert (receiver.attributes["executor.id"], receiver.attributes["message.type"]) == ("last", "str")
    assert dict(session.attributes) == {"workflow.id": "shout", "session.id": run.session_id}
    assert [event.name for event in session.events] == ["session.started", "session.completed"]
    assert [event.name for event in spans.one("workflow_invoke").events] == ["workflow.started", "workflow.completed"]
    assert "hello" not in spans.text().lower()


async def test_a_session_that_is_answered_elsewhere_stays_in_one_trace(deploy, spans):
    def build():
        return approval().with_open_telemetry(spans.tracer, disable_workflow_build=True).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), "hello") as run:
        assert await outputs(run) == []
    with spans.tracer.start_as_current_span("another host"):
        async with deploy(build) as environment, await environment.attach(build(), run.session_id) as run:
            with spans.tracer.start_as_current_span("approver"):
                await run.send_response(run.pending_requests[0].create_response(True))
            assert await outputs(run) == ["paid: True"]

    ours = [span for span in spans.all() if span.name not in ("another host", "approver")]
    assert {span.context.trace_id for span in ours} == {spans.one("workflow.session").context.trace_id}
    assert spans.ancestry(spans.one("executor.process pay"))[1:] == ["workflow_invoke", "workflow.session"]
    assert len(spans.all("workflow_invoke")) == 2
    assert spans.linked(spans.all("executor.process ask")[1]) == [spans.one("approver")]


@pytest.mark.parametrize("traced_first", [False, True])
async def test_tracing_can_be_switched_while_an_agent_waits(deploy, spans, traced_first):
    paid = []

    def pay() -> None:
        paid.append(1)

    def factory(traced):
        def build():
            client = ScriptedChatClient(lambda prompt: call("pay") if len(prompt) == 1 else "done")
            agent = client.as_ai_agent(name="clerk", tools=[ApprovalRequiredAIFunction(pay)])
            workflow = AgentWorkflowBuilder.build_sequential(
                agent.with_open_telemetry(spans.tracer) if traced else agent
            )
            return workflow.with_open_telemetry(spans.tracer) if traced else workflow

        return build

    before, after = factory(traced_first), factory(not traced_first)
    async with deploy(before) as environment, await environment.run(before(), "go") as run:
        session_id = run.session_id
    async with deploy(after) as environment, await environment.attach(after(), session_id) as run:
        (request,) = run.pending_requests
        await run.send_response(request.create_response(request.data.create_response(True)))
        assert (await outputs(run))[-1][-1].text == "done"
    assert paid == [1]
    assert len(spans.all("execute_tool pay")) == (0 if traced_first else 1)
    assert len({span.context.trace_id for span in spans.all()}) == 1


async def test_siblings_share_the_trace_and_a_collecting_barrier_links_to_all(deploy, spans):
    def join(texts: list[str]) -> str:
        return "+".join(texts)

    def build():
        first, last = bind_as_executor(shout, "shout"), bind_as_executor(join, "join")
        middle = [bind_as_executor(reverse, id) for id in "abc"]
        builder = WorkflowBuilder(first).add_fan_out_edge(first, middle).with_output_from(last)
        return builder.add_fan_in_barrier_edge(middle, last, collect=True).build().with_open_telemetry(spans.tracer)

    assert await finish(deploy, build, "hi") == ["IH+IH+IH"]
    assert [send.attributes["message.source_id"] for send in spans.linked(spans.one("executor.process join"))] == [
        *"abc"
    ]
    assert {spans.ancestry(span)[-1] for span in spans.all()} == {"workflow.session"}
    assert len(spans.all("workflow.session")) == 1
    edges = [(e.attributes["edge_group.type"], e.attributes["edge_group.delivery_status"]) for e in spans.all("edge")]
    assert edges == [("FanOutEdgeRunner", "delivered"), *[("FanInEdgeRunner", "buffered")] * 3]


@pytest.mark.parametrize("sensitive", [False, True])
async def test_a_failure_is_marked_and_its_text_is_sensitive(deploy, spans, sensitive):
    def refuse(text: str) -> str:
        raise ValueError(f"bad card {len(text) * 111}x")

    await finish(deploy, lambda: chain(refuse).with_open_telemetry(spans.tracer, sensitive).build())
    for span in (spans.one("executor.process last"), spans.one("workflow_invoke")):
        assert (span.status.status_code, span.attributes["error.type"]) == (trace.StatusCode.ERROR, "ValueError")
    assert "workflow.error" in [event.name for event in spans.one("workflow_invoke").events]
    assert spans.one("executor.process shout").status.is_ok
    assert ("bad card 555x" in spans.text()) is sensitive


async def test_leaving_a_stream_early_logs_nothing_and_keeps_the_current_span(deploy, spans, caplog):
    def build():
        return approval().with_open_telemetry(spans.tracer).build()

    async with deploy(build) as environment:
        with spans.tracer.start_as_current_span("caller") as caller:
            async with await environment.run_streaming(build(), "hello") as run:
                async for event in run.watch_stream():
                    assert trace.get_current_span() is caller
                    if isinstance(event, RequestInfoEvent):
                        break
                gc.collect()
                assert trace.get_current_span() is caller
            assert trace.get_current_span() is caller
    gc.collect()
    assert [record for record in caplog.records if record.name.startswith(("opentelemetry", "agent_workflows"))] == []
    assert spans.ancestry(spans.one("executor.process shout"))[1:] == ["workflow_invoke", "workflow.session", "caller"]


async def test_closing_a_run_in_mid_delivery_ends_its_spans(spans, caplog):
    began = anyio.Event()

    async def stall(text: str) -> str:
        began.set()
        await anyio.sleep_forever()

    async with await InProcessExecution.run_streaming(chain(stall).with_open_telemetry(spans.tracer).build(), "hi"):
        await began.wait()
    assert spans.ancestry(spans.one("executor.process last"))[1:] == ["workflow_invoke", "workflow.session"]
    assert caplog.records == []


async def test_a_finished_run_exports_its_session_without_being_closed(spans):
    async with await InProcessExecution.run(chain().with_open_telemetry(spans.tracer).build(), "hello"):
        assert spans.ancestry(spans.one("workflow_invoke")) == ["workflow_invoke", "workflow.session"]


async def test_an_edge_says_why_it_dropped_a_message(spans):
    def count(number: int) -> int:
        return number

    async def aim(text: str, context: WorkflowContext) -> str:
        await context.send_message(text, "taken")
        return text

    first, taken = bind_as_executor(aim, "aim"), bind_as_executor(shout, "taken")
    builder = WorkflowBuilder(first).add_edge(first, taken).with_output_from(taken)
    builder.add_edge(first, bind_as_executor(reverse, "unwanted"), lambda message: False)
    builder.add_edge(first, bind_as_executor(reverse, "broken"), lambda message: 1 / 0)
    await in_process(builder.with_open_telemetry(spans.tracer).build())
    assert [span.attributes["edge_group.delivery_status"] for span in spans.all("edge")] == [
        *["delivered", "dropped target mismatch", "dropped target mismatch"],
        *["delivered", "dropped condition false", "exception"],
    ]

    def anything(text: str) -> object:
        return text

    first = bind_as_executor(anything, "anything")
    workflow = WorkflowBuilder(first).add_edge(first, bind_as_executor(count, "count")).build()
    async with await InProcessExecution.run(workflow.with_open_telemetry(spans.tracer), "hello") as run:
        assert "no handler for it in 'count'" in run.explain()[0]
    assert spans.all("edge")[-1].attributes["edge_group.delivery_status"] == "dropped type mismatch"


class Connection:
    def __init__(self):
        self.password = "hunter3"


@attrs.frozen
class Login:
    user: str
    key: SecretString
    connection: Connection
    pin: str = attrs.field(repr=False)


async def test_payloads_are_recorded_on_request_but_never_secrets(spans):
    def greet(login: Login) -> str:
        return login.user * 20_000

    workflow = WorkflowBuilder(bind_as_executor(greet, "greet")).with_open_telemetry(spans.tracer, True).build()
    await in_process(workflow, Login("owner-a", SecretString("hunter2"), Connection(), "hunter4"))
    attributes = spans.one("executor.process").attributes
    assert json.loads(attributes["executor.input"])["user"] == "owner-a"
    assert attributes["executor.output"] == spans.one("message.send").attributes["message.content"]
    assert attributes["executor.output"] == ('"' + "owner-a" * 20_000)[:32_768] + "[cut]"
    assert "hunter" not in spans.text()


async def test_a_payload_that_has_no_json_form_does_not_fail_the_run(spans):
    def size(items: list) -> int:
        return len(items)

    circle, start = [], bind_as_executor(size, "size")
    circle.append(circle)
    workflow = WorkflowBuilder(start).with_output_from(start).with_open_telemetry(spans.tracer, True).build()
    assert await in_process(workflow, circle) == [1]
    assert spans.one("executor.process").attributes["executor.input"] == "[Unserializable: list]"


async def test_a_handler_gets_its_senders_headers_without_baggage(spans):
    async def last(text: str, context: WorkflowContext) -> dict:
        return dict(context.trace_context)

    token = context.attach(baggage.set_baggage("key", "hunter2"))
    (headers,) = await in_process(chain(last).with_open_telemetry(spans.tracer).build())
    context.detach(token)
    assert list(headers) == ["traceparent"]
    assert int(headers["traceparent"].split("-")[2], 16) == spans.all("message.send")[0].context.span_id


async def test_each_message_of_a_delivery_keeps_its_own_span_and_idempotency_key(spans):
    async def twice(text: str, context: WorkflowContext) -> str:
        await context.send_message(text)
        return text

    async def key(text: str, context: WorkflowContext) -> str:
        return context.idempotency_key

    first, last = bind_as_executor(twice, "twice"), bind_as_executor(key, "key")
    workflow = WorkflowBuilder(first).add_edge(first, last).with_output_from(last).build()
    assert len(set(await in_process(workflow.with_open_telemetry(spans.tracer)))) == 2
    assert [spans.linked(span) for span in spans.all("executor.process key")] == [
        [send] for send in spans.all("message.send")[:2]
    ]


KINDS = {
    "disable_workflow_build": {"workflow.build"},
    "disable_workflow_run": {"workflow.session", "workflow_invoke"},
    "disable_executor_process": {"executor.process"},
    "disable_edge_group_process": {"edge_group.process"},
    "disable_message_send": {"message.send"},
}


@pytest.mark.parametrize("option", KINDS)
async def test_each_option_drops_only_its_kind(spans, option):
    with spans.tracer.start_as_current_span("caller"):
        assert await in_process(chain().with_open_telemetry(spans.tracer, **{option: True}).build()) == ["OLLEH"]
    assert {span.name.split()[0] for span in spans.all()} == {"caller"}.union(*KINDS.values()) - KINDS[option]
    assert {spans.ancestry(span)[-1] for span in spans.all()} == {"caller"}


async def test_the_default_tracer_needs_no_provider():
    workflow, manager = chain().with_open_telemetry().build(), CheckpointManager.create_in_memory()
    async with await InProcessExecution.run_streaming(workflow, "hello", manager) as run:
        assert await outputs(run) == ["OLLEH"]


def test_a_build_is_described_and_a_refused_one_is_marked(spans):
    chain().with_name("greeter").with_open_telemetry(spans.tracer).build()
    with pytest.raises(WorkflowValidationError):
        chain().add_edge("last", "missing").with_open_telemetry(spans.tracer).build()
    good, bad = spans.all()
    assert [event.name for event in good.events] == ["build.started", "build.validation_completed", "build.completed"]
    assert good.attributes["workflow.name"] == "greeter"
    assert json.loads(good.attributes["workflow.definition"])["executors"] == ["shout", "last"]
    assert bad.status.status_code is trace.StatusCode.ERROR
    assert "missing" in bad.events[1].attributes["build.error.message"]


def test_wrong_arguments_are_refused():
    with pytest.raises(ConfigurationError, match="get_tracer"):
        chain().with_open_telemetry(TracerProvider(shutdown_on_exit=False))
    with pytest.raises(ConfigurationError, match="True or False"):
        chain().with_open_telemetry(enable_sensitive_data="false")


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
async def test_an_agent_and_its_tools_have_gen_ai_spans(spans, streaming, sensitive):
    def weather(city: str) -> str:
        with spans.tracer.start_as_current_span("own"):
            return "drizzle"

    client = ScriptedChatClient([call("weather", {"city": "Oslo"}), "Take a coat."])
    plain = client.as_ai_agent("Be curt.", "guide", tools=[weather], model="small")
    agent = plain.with_open_telemetry(spans.tracer, sensitive)
    response = await (agent.run_streaming("Outside?").to_agent_response() if streaming else agent.run("Outside?"))

    assert response.text == "Take a coat."
    assert spans.ancestry(spans.one("own")) == ["own", "execute_tool weather", "invoke_agent guide"]
    run, tool = spans.one("invoke_agent").attributes, spans.one("execute_tool").attributes
    assert (run["gen_ai.agent.name"], run["gen_ai.request.model"]) == ("guide", "small")
    assert run["gen_ai.response.finish_reasons"] == ("stop",)
    assert (tool["gen_ai.operation.name"], tool["gen_ai.tool.call.id"]) == ("execute_tool", "call_1")
    assert {word in spans.text() for word in ("Oslo", "drizzle", "Outside", "coat", "curt")} == {sensitive}


async def test_failures_of_tools_and_models_are_marked(spans):
    def divide() -> float:
        return 1 / 0

    agent = ScriptedChatClient([call("divide")]).as_ai_agent(tools=[divide]).with_open_telemetry(spans.tracer)
    with pytest.raises(ChatClientError):
        await agent.run("go")
    assert spans.one("execute_tool").attributes["error.type"] == "ZeroDivisionError"
    assert spans.one("invoke_agent").attributes["error.type"].endswith("ChatClientError")


async def test_leaving_an_agents_stream_early_logs_nothing_and_ends_its_span(spans, caplog):
    agent = ScriptedChatClient([["one", "two"]]).as_ai_agent(name="counter").with_open_telemetry(spans.tracer)
    with spans.tracer.start_as_current_span("caller") as caller:
        async for _ in agent.run_streaming("go"):
            assert trace.get_current_span() is caller
            break
        gc.collect()
        await anyio.wait_all_tasks_blocked()
        assert trace.get_current_span() is caller
    assert spans.ancestry(spans.one("invoke_agent")) == ["invoke_agent counter", "caller"]
    assert caplog.records == []


async def test_traced_agents_hand_off_under_their_executors_spans(deploy, spans):
    def build():
        triage = ScriptedChatClient(lambda prompt, options: call(options.tools[0].name)).as_ai_agent(name="triage")
        expert = ScriptedChatClient(lambda prompt: "solved").as_ai_agent(name="expert", description="Solves.")
        triage, expert = (each.with_open_telemetry(spans.tracer) for each in (triage, expert))
        workflow = AgentWorkflowBuilder.create_handoff_builder_with(triage).with_handoff(triage, expert).build()
        return workflow.with_open_telemetry(spans.tracer)

    async with deploy(build) as environment, await environment.run(build(), "help") as run:
        *_, messages = (event.data for event in run.outgoing_events if type(event) is WorkflowOutputEvent)
    assert messages[-1].text == "solved"
    for name in ("triage", "expert"):
        above = spans.ancestry(spans.one(f"invoke_agent {name}"))[1:]
        assert above == [f"executor.process {name}", "workflow_invoke", "workflow.session"]


def python(*arguments):
    done = subprocess.run([sys.executable, "-W", "error", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


UNTRACED = """
import sys, anyio
from agent_workflows import ConfigurationError, InProcessExecution
from agent_workflows.agents import AgentWorkflowBuilder
from agent_workflows.testing import ScriptedChatClient

workflow = AgentWorkflowBuilder.build_sequential(ScriptedChatClient("hi").as_ai_agent(name="greeter"))

async def main():
    async with await InProcessExecution.run(workflow, "hello"):
        print("opentelemetry" in sys.modules)

anyio.run(main)
sys.modules["opentelemetry"] = None
try:
    workflow.with_open_telemetry()
except ConfigurationError as error:
    print(error)
"""


def test_opentelemetry_is_imported_only_on_request():
    imported, refusal = python("-c", UNTRACED)
    assert imported == "False"
    assert "'otel' extra" in refusal


@pytest.mark.parametrize("arguments", [(), ("--trio",)], ids=["asyncio", "trio"])
def test_the_sample_prints_its_spans(arguments):
    lines = python(str(Path(__file__).parents[1] / "samples" / "observability.py"), *arguments)
    assert "ReverseTextExecutor: !DLROW ,OLLEH" in lines
    assert Counter(line.split()[1] for line in lines if line.startswith("span ")) == {
        **dict.fromkeys(["main", "workflow.build", "workflow.session", "workflow_invoke", "edge_group.process"], 1),
        **dict.fromkeys(["executor.process", "message.send"], 2),
    }
