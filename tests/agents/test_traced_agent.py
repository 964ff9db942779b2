import attrs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_workflows.agents import (
    AgentResponseUpdate,
    AgentSession,
    AgentWorkflowBuilder,
    AIAgent,
    ChatClientAgentOptions,
    ChatClientError,
    ChatOptions,
    FunctionResultContent,
    as_ai_agent,
)
from agent_workflows.agents.openai import OpenAIResponsesChatClient
from agent_workflows.testing import ScriptedChatClient
from tests.agents.model_server import ModelServer, Refusal, ask, call_item, message_item, reasoning_item, responds


@pytest.mark.parametrize(
    ("name", "id", "suffix"),
    [("guide", "7", " guide(7)"), ("guide", None, " guide"), (None, "7", " 7"), (None, None, "")],
)
async def test_a_span_is_named_for_the_agents_name_and_id(name, id, suffix):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    await ScriptedChatClient("ok").as_ai_agent(name=name, id=id).with_open_telemetry(provider.get_tracer("t")).run("hi")
    assert [span.name for span in exporter.get_finished_spans()] == ["chat", f"invoke_agent{suffix}"]


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("t"), exporter.get_finished_spans


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("sensitive", [False, True])
async def test_each_model_call_has_a_span_with_its_model_provider_and_usage(tracing, streamed, sensitive):
    def stock() -> int:
        return 3

    tracer, finished = tracing
    usage = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}}
    first = responds(reasoning_item("Pondering.", encrypted="sealed"), call_item("stock", {}), usage=usage)
    options = ChatClientAgentOptions(chat_options=ChatOptions(temperature=0, max_output_tokens=50, tools=[stock]))
    with ModelServer(first, responds(message_item("Three."), usage=usage)) as server:
        client = (
            server.client("small", OpenAIResponsesChatClient).as_builder().configure_options(lambda _: None).build()
        )
        await ask(client.as_ai_agent(options).with_open_telemetry(tracer, sensitive), "Kettles?", streamed=streamed)

    *children, run = finished()
    assert [span.name for span in children] == ["chat small", "execute_tool stock", "chat small"]
    assert {span.parent.span_id for span in children} == {run.context.span_id}
    assert {key: value for key, value in children[0].attributes.items() if not key.endswith(".messages")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 0,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.id": "resp_1",
        "gen_ai.response.model": "test-model",
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 2,
        "server.address": "127.0.0.1",
        "server.port": int(server.base_url.split(":")[2].removesuffix("/v1")),
    }
    assert (run.attributes["gen_ai.request.model"], run.attributes["gen_ai.usage.input_tokens"]) == ("small", 18)
    recorded = "".join(span.to_json() for span in children)
    assert [word in recorded for word in ("Kettles", "Pondering", "sealed", "test-key")] == [sensitive] * 2 + [
        False
    ] * 2


async def test_a_failed_model_call_and_a_tools_error_result_are_marked(tracing):
    def refuse() -> FunctionResultContent:
        return FunctionResultContent("", "Frozen.", is_error=True)

    tracer, finished = tracing
    with ModelServer(responds(call_item("refuse", {})), Refusal("Too long.")) as server, pytest.raises(ChatClientError):
        await (
            server.client(kind=OpenAIResponsesChatClient)
            .as_ai_agent(tools=[refuse])
            .with_open_telemetry(tracer)
            .run("Go.")
        )

    assert ["error.type" in span.attributes for span in finished()] == [False, True, True, True]


async def test_a_clients_own_span_is_inside_the_model_calls(tracing):
    def model(prompt):
        with tracer.start_as_current_span("http"):
            return "ok"

    tracer, finished = tracing
    await ask(ScriptedChatClient(model).as_ai_agent().with_open_telemetry(tracer), "Go.", streamed=True)
    http, chat, _ = finished()
    assert (http.parent.span_id, chat.attributes["gen_ai.provider.name"]) == (
        chat.context.span_id,
        "ScriptedChatClient",
    )


@attrs.define
class Tally(AgentSession):
    count: int = 0


class Counter(AIAgent):
    async def create_session(self):
        return Tally()

    async def run_core_streaming(self, messages, session, options):
        session.count += 1
        yield AgentResponseUpdate(contents=str(session.count))


@pytest.mark.parametrize("traced", [False, True])
async def test_a_custom_session_is_checkpointed_with_tracing_as_without(traced):
    counter = Counter().with_open_telemetry() if traced else Counter()
    agent = as_ai_agent(AgentWorkflowBuilder.build_sequential(counter), include_exception_details=True)
    session = await agent.create_session()
    assert [(await agent.run("go", session)).text for _ in range(2)] == ["1", "2"]
