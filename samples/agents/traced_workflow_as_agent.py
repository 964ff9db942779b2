"""The chat of workflow_as_agent.py, with a span for each agent's run. Needs the `otel` extra and opentelemetry-sdk."""

import sys

import anyio
from endpoint import chat_client
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from workflow_as_agent import build_workflow, chat_with, speaker_of

from agent_workflows.agents import ChatClient, as_ai_agent


def one_line(span: ReadableSpan) -> str:
    return f"span {span.name} in trace {span.context.trace_id:032x}\n"


async def main(client: ChatClient) -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "WorkflowSample"}))
    # An OTLP exporter in this place sends the same spans to a dashboard.
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=sys.stdout, formatter=one_line)))
    tracer = provider.get_tracer("Workflow.Sample")

    with tracer.start_as_current_span("main"):
        # With sensitive data on, the spans hold what was said.
        french = speaker_of("French", client).with_open_telemetry(tracer, enable_sensitive_data=True)
        english = speaker_of("English", client).with_open_telemetry(tracer, enable_sensitive_data=True)
        agent = as_ai_agent(build_workflow(french, english), "bilingual", "Bilingual", include_exception_details=True)
        await chat_with(agent.with_open_telemetry(tracer, enable_sensitive_data=True))


if __name__ == "__main__":
    anyio.run(main, chat_client(), backend="trio" if "--trio" in sys.argv else "asyncio")
