"""How a workflow is named, and set going."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

from agent_workflows import ProtocolDescriptor, Workflow
from agent_workflows.agents import TurnToken


def registered_name(workflow: Workflow) -> str:
    """The name by which a durable environment knows it."""
    return workflow.name or workflow.start_executor_id


def input_types(workflow: Workflow, protocol: ProtocolDescriptor) -> list[Any]:
    """The types that JSON input may have. A protocol leaves out the constraints that a port's own type carries."""
    if port := workflow.reflect_ports().get(workflow.start_executor_id):
        declared: Any = port.request_type
        return list(get_args(declared)) if get_origin(declared) in (Union, UnionType) else [declared]
    return list(protocol.accepts)


def with_turn_token(protocol: ProtocolDescriptor, message: object) -> list[object]:
    """The messages to submit. A chat workflow only gathers its input until it is given the word."""
    return [message, TurnToken(emit_events=True)] if protocol.is_chat_protocol() else [message]
