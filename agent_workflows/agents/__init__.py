"""Agents: a model, its instructions and its tools. Needs the `agents` extra."""

from agent_workflows._json_values import JsonTypeError, JsonValueError
from agent_workflows.agents._agent import AIAgent
from agent_workflows.agents._chat_client import ChatClient, ChatClientAgent
from agent_workflows.agents._contents import (
    AIContent,
    DataContent,
    ErrorContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    ToolApprovalRequestContent,
    ToolApprovalResponseContent,
    UsageContent,
    UsageDetails,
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
from agent_workflows.agents._messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatFinishReason,
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
)
from agent_workflows.agents._options import (
    AgentRunOptions,
    ChatClientAgentOptions,
    ChatClientAgentRunOptions,
    ChatOptions,
    ChatResponseFormat,
    ChatToolMode,
)
from agent_workflows.agents._session import AgentSession
from agent_workflows.agents._streams import AgentResponseStream
from agent_workflows.agents._tool_context import ToolContext
from agent_workflows.agents._tools import (
    AIFunction,
    AIFunctionDeclaration,
    AIFunctionFactory,
    AITool,
    ApprovalRequiredAIFunction,
)

__all__ = [
    "AIAgent",
    "AIContent",
    "AIFunction",
    "AIFunctionDeclaration",
    "AIFunctionFactory",
    "AITool",
    "AgentError",
    "AgentResponse",
    "AgentResponseStream",
    "AgentResponseUpdate",
    "AgentRunOptions",
    "AgentSession",
    "AgentSessionError",
    "ApprovalRequiredAIFunction",
    "ChatClient",
    "ChatClientAgent",
    "ChatClientAgentOptions",
    "ChatClientAgentRunOptions",
    "ChatClientError",
    "ChatFinishReason",
    "ChatMessage",
    "ChatOptions",
    "ChatResponse",
    "ChatResponseFormat",
    "ChatResponseUpdate",
    "ChatRole",
    "ChatToolMode",
    "DataContent",
    "ErrorContent",
    "FunctionCallContent",
    "FunctionResultContent",
    "IncompleteResponseError",
    "JsonTypeError",
    "JsonValueError",
    "StructuredOutputError",
    "TextContent",
    "ToolApprovalRequestContent",
    "ToolApprovalResponseContent",
    "ToolArgumentsError",
    "ToolContext",
    "ToolLoopError",
    "UsageContent",
    "UsageDetails",
]
