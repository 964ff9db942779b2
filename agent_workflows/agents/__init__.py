"""Agents, their models and tools, and workflows made of them. Needs the `agents` extra."""

from agent_workflows._json_values import JsonTypeError, JsonValueError
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import (
    AgentRunOptions,
    ChatClientAgentOptions,
    ChatClientAgentRunOptions,
    SettlingRunOptions,
)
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
from agent_workflows.agents._compaction.message_counting import MessageCountingChatReducer
from agent_workflows.agents._compaction.provider import CompactionProvider
from agent_workflows.agents._compaction.strategies import (
    CompactionStrategy,
    CompactionTriggers,
    PipelineCompactionStrategy,
    SlidingWindowCompactionStrategy,
    SummarizationCompactionStrategy,
    ToolResultCompactionStrategy,
    TruncationCompactionStrategy,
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
from agent_workflows.agents._middleware.agent import AIAgentBuilder, DelegatingAIAgent
from agent_workflows.agents._middleware.client import ChatClientBuilder, DelegatingChatClient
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
from agent_workflows.agents._providers.context import AIContext, AIContextProvider, MessageAIContextProvider
from agent_workflows.agents._providers.history import (
    ChatHistoryProvider,
    ChatReducer,
    InMemoryChatHistoryProvider,
    InMemoryChatHistoryProviderOptions,
)
from agent_workflows.agents._providers.state import ProviderSessionState
from agent_workflows.agents._providers.text_search import TextSearchProvider, TextSearchProviderOptions
from agent_workflows.agents._tools.context import ToolContext
from agent_workflows.agents._tools.functions import (
    AIFunction,
    AIFunctionDeclaration,
    AIFunctionFactory,
    AITool,
    ApprovalRequiredAIFunction,
    DelegatingAIFunction,
)
from agent_workflows.agents._tools.hosted import HostedWebSearchTool
from agent_workflows.agents._tools.invocation import FunctionInvocationContext
from agent_workflows.agents._workflow_agent.agent import as_ai_agent

__all__ = [
    "AIAgent",
    "AIAgentBinding",
    "AIAgentBuilder",
    "AIAgentHostOptions",
    "AIContent",
    "AIContext",
    "AIContextProvider",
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
    "ChatClientBuilder",
    "ChatClientError",
    "ChatClientMetadata",
    "ChatFinishReason",
    "ChatForwardingExecutor",
    "ChatForwardingExecutorOptions",
    "ChatHistoryProvider",
    "ChatMessage",
    "ChatOptions",
    "ChatProtocolExecutor",
    "ChatProtocolExecutorOptions",
    "ChatReducer",
    "ChatResponse",
    "ChatResponseFormat",
    "ChatResponseUpdate",
    "ChatRole",
    "ChatToolMode",
    "CompactionProvider",
    "CompactionStrategy",
    "CompactionTriggers",
    "ConcurrentWorkflowBuilder",
    "DataContent",
    "DelegatingAIAgent",
    "DelegatingAIFunction",
    "DelegatingChatClient",
    "ErrorContent",
    "FunctionCallContent",
    "FunctionInvocationContext",
    "FunctionResultContent",
    "GroupChatManager",
    "GroupChatWorkflowBuilder",
    "HandoffToolCallFilteringBehavior",
    "HandoffWorkflowBuilder",
    "HostedWebSearchTool",
    "InMemoryChatHistoryProvider",
    "InMemoryChatHistoryProviderOptions",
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
    "MessageAIContextProvider",
    "MessageCountingChatReducer",
    "OrchestrationBuilderBase",
    "PipelineCompactionStrategy",
    "ProviderSessionState",
    "ReasoningEffort",
    "ReasoningOptions",
    "ReasoningOutput",
    "ResetChatSignal",
    "RoundRobinGroupChatManager",
    "SequentialWorkflowBuilder",
    "SettlingRunOptions",
    "SlidingWindowCompactionStrategy",
    "StructuredOutputError",
    "SummarizationCompactionStrategy",
    "TextContent",
    "TextReasoningContent",
    "TextSearchProvider",
    "TextSearchProviderOptions",
    "ToolApprovalRequestContent",
    "ToolApprovalResponseContent",
    "ToolArgumentsError",
    "ToolContext",
    "ToolLoopError",
    "ToolResultCompactionStrategy",
    "TruncationCompactionStrategy",
    "TurnToken",
    "UriContent",
    "UsageContent",
    "UsageDetails",
    "as_ai_agent",
]
