"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, TypeVar

from agent_workflows.agents._agent.options import ChatClientAgentOptions
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import (
    ChatResponse,
    ChatResponseUpdate,
    Messages,
)
from agent_workflows.agents._messages.streams import Stream
from agent_workflows.agents._tools.functions import Tools

if TYPE_CHECKING:
    from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
    from agent_workflows.agents._middleware.client import ChatClientBuilder

T = TypeVar("T")


class ChatClient(ABC):
    """Makes one call to a model, and runs no tools. A subclass writes `get_streaming_response`."""

    @abstractmethod
    def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        """Yield the answer in pieces, each tool call whole. An agent passes a list of messages.

        Raises:
            ChatClientError: the service failed, or the answer is not whole.
        """

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        """Return the whole answer. Raises `ChatClientError`."""
        async with Stream(self.get_streaming_response(messages, options)) as stream:
            return ChatResponse.from_updates([update async for update in stream])

    async def _whole_as_updates(
        self, messages: Messages, options: ChatOptions | None
    ) -> AsyncIterator[ChatResponseUpdate]:
        for update in (await self.get_response(messages, options)).to_chat_response_updates():
            yield update

    def get_service(self, service_type: type[T]) -> T | None:
        """This client, or a client or provider that it wraps, if it is of that type."""
        return self if isinstance(self, service_type) else None

    def as_builder(self) -> "ChatClientBuilder":
        """Start to wrap this client in middleware."""
        from agent_workflows.agents._middleware.client import ChatClientBuilder

        return ChatClientBuilder(self)

    def as_ai_agent(
        self,
        instructions: str | ChatClientAgentOptions | None = None,
        name: str | None = None,
        description: str | None = None,
        tools: Tools = None,
        *,
        id: str | None = None,
        model: str | None = None,
        options: ChatClientAgentOptions | None = None,
        client_factory: "Callable[[ChatClient], ChatClient] | None" = None,
    ) -> "ChatClientAgent":
        """Make a `ChatClientAgent` on this client, or on `client_factory(this client)`.

        Raises `ConfigurationError` as that class does.
        """
        from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent

        client = self if client_factory is None else client_factory(self)
        return ChatClientAgent(client, instructions, name, description, tools, id=id, model=model, options=options)
