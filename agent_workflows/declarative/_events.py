"""What a declarative workflow tells and asks its caller. Class and field names are a stored format."""

from collections.abc import Iterable

import attrs

from agent_workflows import WorkflowEvent
from agent_workflows.agents import (
    AgentResponse,
    AIContent,
    ChatMessage,
    FunctionCallContent,
    ToolApprovalRequestContent,
)


class MessageActivityEvent(WorkflowEvent):
    """Text for the user, from `SendActivity` or from a `Question` that got a bad answer."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class ConversationUpdateEvent(WorkflowEvent):
    """A conversation has begun. `is_workflow` marks the main one."""

    def __init__(self, conversation_id: str, is_workflow: bool = False) -> None:
        super().__init__(conversation_id)
        self.conversation_id = conversation_id
        self.is_workflow = is_workflow


class _ActionEvent(WorkflowEvent):
    def __init__(
        self, action_id: str, action_type: str, parent_action_id: str | None, prior_action_id: str | None = None
    ) -> None:
        super().__init__()
        self.action_id = action_id
        self.action_type = action_type
        self.parent_action_id = parent_action_id
        self.prior_action_id = prior_action_id


class DeclarativeActionInvokedEvent(_ActionEvent):
    """An action begins. `prior_action_id` is the one that led to it."""


class DeclarativeActionCompletedEvent(_ActionEvent):
    """An action is done. A loop or a condition group is done when its own actions are, unless one jumps out of it."""


@attrs.frozen
class ExternalInputRequest:
    """What a paused action asks. `agent_response` has a prompt, tool calls, approval requests, or nothing."""

    agent_response: AgentResponse

    @property
    def prompt(self) -> str:
        """What to show to a person: the text, or the call that a short answer would settle."""
        said = [(message, content) for message in self.agent_response.messages for content in message.contents]
        for message, content in said:
            if isinstance(content, ToolApprovalRequestContent):
                whose = f" ({message.author_name})" if message.author_name else ""
                return f"Allow {content.tool_call.name} with {content.tool_call.arguments_json}{whose}?"
        for _, content in said:
            if isinstance(content, FunctionCallContent):
                return f"What is the result of {content.name} with {content.arguments_json}?"
        return self.agent_response.text


def _as_messages(
    messages: str | AIContent | ChatMessage | Iterable[str | AIContent | ChatMessage],
) -> tuple[ChatMessage, ...]:
    return AgentResponse(messages).messages


@attrs.frozen
class ExternalInputResponse:
    """The answer to an `ExternalInputRequest`: one message or several. Bare text or content is from the user."""

    messages: tuple[ChatMessage, ...] = attrs.field(converter=_as_messages)
