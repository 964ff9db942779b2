"""What is evaluated."""

from collections.abc import Iterable, Mapping

import attrs

from agent_workflows import ConfigurationError
from agent_workflows.agents import ChatMessage, ChatResponse, ChatRole, DataContent, UriContent


@attrs.frozen
class ExpectedToolCall:
    """A call that the agent should make. It may pass more arguments than these."""

    name: str
    arguments: Mapping[str, object] | None = None


@attrs.define(init=False)
class EvalItem:
    """One query and its response. Give those two, or a `conversation`, whose last turn then supplies them.

    Raises:
        ConfigurationError: neither is given.
    """

    query: str
    response: str
    conversation: list[ChatMessage]
    expected_output: str | None
    expected_tool_calls: list[ExpectedToolCall]

    def __init__(
        self,
        query: str | None = None,
        response: str | None = None,
        conversation: Iterable[ChatMessage] | None = None,
        *,
        expected_output: str | None = None,
        expected_tool_calls: Iterable[ExpectedToolCall] | None = None,
    ) -> None:
        if conversation is None:
            if not isinstance(query, str) or not isinstance(response, str):
                raise ConfigurationError("Give an EvalItem its query and response as text, or conversation=.")
            conversation = [ChatMessage(ChatRole.USER, query), ChatMessage(ChatRole.ASSISTANT, response)]
        messages = list(conversation)
        asked_at = max((at for at, message in enumerate(messages) if message.role is ChatRole.USER), default=-1)
        if query is None:
            query = messages[asked_at].text if asked_at >= 0 else ""
        if response is None:
            response = ChatResponse([each for each in messages[asked_at + 1 :] if each.role is ChatRole.ASSISTANT]).text
        self.__attrs_init__(query, response, messages, expected_output, list(expected_tool_calls or ()))

    @property
    def has_image_content(self) -> bool:
        """Whether a message of the conversation holds an image, or a link to one."""
        contents = (content for message in self.conversation for content in message.contents)
        return any(isinstance(c, DataContent | UriContent) and c.media_type.startswith("image/") for c in contents)
