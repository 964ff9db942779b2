"""How a workflow is named, and set going."""

from agent_workflows import ProtocolDescriptor, Workflow
from agent_workflows.agents import TurnToken


def registered_name(workflow: Workflow) -> str:
    """The name by which a durable environment knows it."""
    return workflow.name or workflow.start_executor_id


def with_turn_token(protocol: ProtocolDescriptor, message: object) -> list[object]:
    """The messages to submit. A chat workflow only gathers its input until it is given the word."""
    return [message, TurnToken(emit_events=True)] if protocol.is_chat_protocol() else [message]
