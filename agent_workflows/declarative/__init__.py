"""Workflows from YAML files with Power Fx formulas, in .NET's dialect. Needs the `declarative` extra."""

from agent_workflows._extras import needs_extra

with needs_extra("declarative"):
    # First, because a later import would name the smaller extra that it belongs to.
    import msgspec  # noqa: F401

    from agent_workflows.declarative._builder import DeclarativeWorkflowBuilder
    from agent_workflows.declarative._errors import (
        DeclarativeActionError,
        DeclarativeModelError,
        DeclarativeWorkflowError,
    )
    from agent_workflows.declarative._events import (
        ConversationUpdateEvent,
        DeclarativeActionCompletedEvent,
        DeclarativeActionInvokedEvent,
        ExternalInputRequest,
        ExternalInputResponse,
        MessageActivityEvent,
    )
    from agent_workflows.declarative._expressions import evaluate_formula
    from agent_workflows.declarative._http import (
        DefaultHttpRequestHandler,
        HttpRequestHandler,
        HttpRequestInfo,
        HttpRequestResult,
    )
    from agent_workflows.declarative._local_provider import LocalAgentProvider
    from agent_workflows.declarative._mcp import DefaultMcpToolHandler, McpToolHandler
    from agent_workflows.declarative._options import DeclarativeWorkflowOptions
    from agent_workflows.declarative._provider import ResponseAgentProvider, current_workflow_context

__all__ = [
    "ConversationUpdateEvent",
    "DeclarativeActionCompletedEvent",
    "DeclarativeActionError",
    "DeclarativeActionInvokedEvent",
    "DeclarativeModelError",
    "DeclarativeWorkflowBuilder",
    "DeclarativeWorkflowError",
    "DeclarativeWorkflowOptions",
    "DefaultHttpRequestHandler",
    "DefaultMcpToolHandler",
    "ExternalInputRequest",
    "ExternalInputResponse",
    "HttpRequestHandler",
    "HttpRequestInfo",
    "HttpRequestResult",
    "LocalAgentProvider",
    "McpToolHandler",
    "MessageActivityEvent",
    "ResponseAgentProvider",
    "current_workflow_context",
    "evaluate_formula",
]
