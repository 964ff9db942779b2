"""The errors that agents and chat clients raise."""

from agent_workflows._errors import WorkflowError


class AgentError(WorkflowError):
    """The base of every error about agents, models and tools."""


class ChatClientError(AgentError):
    """The model's service failed or refused the request. `status_code` is the HTTP status, if there was one."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class IncompleteResponseError(ChatClientError):
    """The answer stopped before its end. `partial_text` is what had arrived."""

    def __init__(self, message: str, partial_text: str = "") -> None:
        super().__init__(message)
        self.partial_text = partial_text


class StructuredOutputError(AgentError, ValueError):
    """The answer is not JSON of the type that was asked for."""


class ToolArgumentsError(AgentError, ValueError):
    """A call's arguments are not a JSON object, or do not fit the tool."""


class ToolLoopError(AgentError):
    """The model kept calling tools, or its calls kept failing."""


class AgentSessionError(AgentError, ValueError):
    """A serialised session is damaged or too new, or two runs used one session at once."""
