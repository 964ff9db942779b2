"""Agents, their models and tools, and workflows made of them. Needs the `agents` extra."""

from agent_workflows._json_values import JsonTypeError, JsonValueError
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import AgentRunOptions, ChatClientAgentOptions, ChatClientAgentRunOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.metadata import ChatClientMetadata
from agent_workflows.agents._chat.options import (
    ChatOptions,
    ChatResponseFormat,
    ChatToolMode,
    ReasoningEffort,
    ReasoningOptions,
    ReasoningOutput,
)
from agent_workflows.agents._errors import (
    AgentError,
    AgentSessionError,
    ChatClientError,
    IncompleteResponseError,
    StructuredOutputError,
    ToolArgumentsError,
    ToolLoopError,
)
from agent_workflows.agents._hosting.binding import AIAgentBinding
from agent_workflows.agents._hosting.chat_protocol import (
    ChatForwardingExecutor,
    ChatForwardingExecutorOptions,
    ChatProtocolExecutor,
    ChatProtocolExecutorOptions,
    ResetChatSignal,
    TurnToken,
)
from agent_workflows.agents._hosting.host import AIAgentHostOptions
from agent_workflows.agents._messages.contents import (
    AIContent,
    DataContent,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    TextReasoningContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
    UriContent,
    UsageContent,
    UsageDetails,
)
from agent_workflows.agents._messages.events import AgentResponseEvent, AgentResponseUpdateEvent
from agent_workflows.agents._messages.messages import (
    AgentRequestMessageSourceType,
    AgentResponse,
    AgentResponseUpdate,
    ChatFinishReason,
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
)
from agent_workflows.agents._messages.streams import AgentResponseStream
from agent_workflows.agents._orchestrations.agent_workflow_builder import AgentWorkflowBuilder
from agent_workflows.agents._orchestrations.base import OrchestrationBuilderBase
from agent_workflows.agents._orchestrations.concurrent import ConcurrentWorkflowBuilder
from agent_workflows.agents._orchestrations.group_chat import (
    GroupChatManager,
    GroupChatWorkflowBuilder,
    RoundRobinGroupChatManager,
)
from agent_workflows.agents._orchestrations.handoff import HandoffWorkflowBuilder
from agent_workflows.agents._orchestrations.handoff_executors import HandoffToolCallFilteringBehavior
from agent_workflows.agents._orchestrations.magentic import MagenticWorkflowBuilder
from agent_workflows.agents._orchestrations.magentic_ledger import (
    MagenticOrchestratorEvent,
    MagenticPlanCreatedEvent,
    MagenticPlanReviewRequest,
    MagenticPlanReviewResponse,
    MagenticProgressLedger,
    MagenticProgressLedgerUpdatedEvent,
    MagenticReplannedEvent,
)
from agent_workflows.agents._orchestrations.magentic_prompts import MagenticDefaultPrompts, MagenticPromptOverrides
from agent_workflows.agents._orchestrations.sequential import SequentialWorkflowBuilder
from agent_workflows.agents._tools.context import ToolContext
from agent_workflows.agents._tools.functions import (
    AIFunction,
    AIFunctionDeclaration,
    AIFunctionFactory,
    AITool,
    ApprovalRequiredAIFunction,
)
from agent_workflows.agents._tools.hosted import HostedWebSearchTool
from agent_workflows.agents._workflow_agent.agent import as_ai_agent

__all__ = [
    "AIAgent",
    "AIAgentBinding",
    "AIAgentHostOptions",
    "AIContent",
    "AIFunction",
    "AIFunctionDeclaration",
    "AIFunctionFactory",
    "AITool",
    "AgentError",
    "AgentRequestMessageSourceType",
    "AgentResponse",
    "AgentResponseEvent",
    "AgentResponseStream",
    "AgentResponseUpdate",
    "AgentResponseUpdateEvent",
    "AgentRunOptions",
    "AgentSession",
    "AgentSessionError",
    "AgentWorkflowBuilder",
    "ApprovalRequiredAIFunction",
    "ChatClient",
    "ChatClientAgent",
    "ChatClientAgentOptions",
    "ChatClientAgentRunOptions",
    "ChatClientError",
    "ChatClientMetadata",
    "ChatFinishReason",
    "ChatForwardingExecutor",
    "ChatForwardingExecutorOptions",
    "ChatMessage",
    "ChatOptions",
    "ChatProtocolExecutor",
    "ChatProtocolExecutorOptions",
    "ChatResponse",
    "ChatResponseFormat",
    "ChatResponseUpdate",
    "ChatRole",
    "ChatToolMode",
    "ConcurrentWorkflowBuilder",
    "DataContent",
    "ErrorContent",
    "FunctionCallContent",
    "FunctionResultContent",
    "GroupChatManager",
    "GroupChatWorkflowBuilder",
    "HandoffToolCallFilteringBehavior",
    "HandoffWorkflowBuilder",
    "HostedWebSearchTool",
    "IncompleteResponseError",
    "JsonTypeError",
    "JsonValueError",
    "MagenticDefaultPrompts",
    "MagenticOrchestratorEvent",
    "MagenticPlanCreatedEvent",
    "MagenticPlanReviewRequest",
    "MagenticPlanReviewResponse",
    "MagenticProgressLedger",
    "MagenticProgressLedgerUpdatedEvent",
    "MagenticPromptOverrides",
    "MagenticReplannedEvent",
    "MagenticWorkflowBuilder",
    "OrchestrationBuilderBase",
    "ReasoningEffort",
    "ReasoningOptions",
    "ReasoningOutput",
    "ResetChatSignal",
    "RoundRobinGroupChatManager",
    "SequentialWorkflowBuilder",
    "StructuredOutputError",
    "TextContent",
    "TextReasoningContent",
    "ToolApprovalRequestContent",
    "ToolApprovalResponseContent",
    "ToolArgumentsError",
    "ToolContext",
    "ToolLoopError",
    "TurnToken",
    "UriContent",
    "UsageContent",
    "UsageDetails",
    "as_ai_agent",
]
