"""A workflow's tracing settings, and the span of its build."""

import contextlib
import json
from collections.abc import Iterator

import attrs

from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.instrument import Instrument
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._tracing.payloads import clipped, full_name
from agent_workflows._tracing.session import SessionTracing
from agent_workflows._tracing.spans import Spans


@attrs.frozen
class Telemetry:
    spans: Spans
    disable_workflow_build: bool
    disable_workflow_run: bool
    disable_executor_process: bool
    disable_edge_group_process: bool
    disable_message_send: bool

    def instrument(self, runtime: Runtime) -> Instrument:
        return SessionTracing(self, runtime)

    @contextlib.contextmanager
    def building(self, workflow: Workflow) -> Iterator[None]:
        """Wrap the graph's validation."""
        if self.disable_workflow_build:
            yield
            return
        attributes = {
            "workflow.id": workflow.start_executor_id,
            "workflow.name": workflow.name,
            "workflow.description": workflow.description,
            "workflow.definition": clipped(_definition(workflow)),
        }
        with self.spans.current("workflow.build", attributes) as span:
            span.add_event("build.started")
            try:
                yield
            except Exception as error:
                details = {"build.error.message": clipped(str(error)), "build.error.type": full_name(type(error))}
                span.add_event("build.error", details)
                raise
            span.add_event("build.validation_completed")
            span.add_event("build.completed")


def _definition(workflow: Workflow) -> str:
    edges = [
        {"kind": edge.kind.value, "source_ids": edge.source_ids, "sink_ids": edge.sink_ids} for edge in workflow._edges
    ]
    return json.dumps(
        {
            "start_executor_id": workflow.start_executor_id,
            "executors": list(workflow._bindings),
            "edges": edges,
            "output_executor_ids": list(workflow._outputs),
        }
    )
