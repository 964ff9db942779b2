import attrs
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agent_workflows.agents import AgentResponseUpdate, AgentSession, AgentWorkflowBuilder, AIAgent, as_ai_agent
from agent_workflows.testing import ScriptedChatClient


@pytest.mark.parametrize(
    ("name", "id", "suffix"),
    [("guide", "7", " guide(7)"), ("guide", None, " guide"), (None, "7", " 7"), (None, None, "")],
)
async def test_a_span_is_named_for_the_agents_name_and_id(name, id, suffix):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    await ScriptedChatClient("ok").as_ai_agent(name=name, id=id).with_open_telemetry(provider.get_tracer("t")).run("hi")
    assert [span.name for span in exporter.get_finished_spans()] == [f"invoke_agent{suffix}"]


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
