"""Traces a run with OpenTelemetry, and prints each span as it ends. Needs the `otel` extra and opentelemetry-sdk."""

import sys

import anyio
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from agent_workflows import (
    Executor,
    ExecutorCompletedEvent,
    InProcessExecution,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
)


class Uppercase(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("UppercaseExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message.upper()


class Reverse(Executor[str, str]):
    def __init__(self) -> None:
        super().__init__("ReverseTextExecutor")

    async def handle(self, message: str, context: WorkflowContext) -> str:
        return message[::-1]


def one_line(span: ReadableSpan) -> str:
    return f"span {span.name} {dict(span.attributes or {})}\n"


async def main() -> None:
    provider = TracerProvider(resource=Resource.create({"service.name": "WorkflowSample"}))
    # An OTLP exporter in this place sends the same spans to a dashboard.
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=one_line)))
    tracer = provider.get_tracer("Workflow.Sample")

    with tracer.start_as_current_span("main") as span:
        print(f"Trace id: {span.get_span_context().trace_id:032x}")
        uppercase, reverse = Uppercase(), Reverse()
        workflow = (
            WorkflowBuilder(uppercase)
            .add_edge(uppercase, reverse)
            .with_output_from(reverse)
            .with_open_telemetry(tracer, enable_sensitive_data=True)
            .build()
        )

        async with await InProcessExecution.run(workflow, "Hello, World!") as run:
            for event in run.new_events:
                match event:
                    case ExecutorCompletedEvent():
                        print(f"{event.executor_id}: {event.data}")
                    case WorkflowErrorEvent(data=error):
                        sys.exit(f"The run failed: {error!r}")


if __name__ == "__main__":
    anyio.run(main, backend="trio" if "--trio" in sys.argv else "asyncio")
