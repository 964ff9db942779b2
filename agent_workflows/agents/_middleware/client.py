"""Chat clients that wrap a chat client, and the builder that stacks them. They run for each model call."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.builder import flatten
from agent_workflows.agents._agent.options import ChatClientAgentOptions
from agent_workflows.agents._agent.run import run_that_calls_the_model
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import (
    ChatMessage,
    ChatResponse,
    ChatResponseUpdate,
    Messages,
    as_messages,
)
from agent_workflows.agents._messages.streams import Stream
from agent_workflows.agents._middleware.checks import one_kind, returned
from agent_workflows.agents._providers.base import first_service, require_distinct_state_keys, require_kind
from agent_workflows.agents._providers.chain import ProviderChain
from agent_workflows.agents._providers.context import AIContext, AIContextProvider
from agent_workflows.agents._tools.functions import Tools

if TYPE_CHECKING:
    from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent

T = TypeVar("T")

_Call: TypeAlias = Callable[[Sequence[ChatMessage], ChatOptions | None, ChatClient], T]


class DelegatingChatClient(ChatClient):
    """Forwards everything to `inner_client`. Raises `ConfigurationError` if that is not a `ChatClient`.

    A subclass that changes calls overrides both `get_response` and `get_streaming_response`.
    """

    def __init__(self, inner_client: ChatClient) -> None:
        require_kind([inner_client], ChatClient)
        self.inner_client = inner_client

    def get_service(self, service_type: type[T]) -> T | None:
        """This client if it is of that type, or else what the inner client finds."""
        return self if isinstance(self, service_type) else self.inner_client.get_service(service_type)

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        return await self.inner_client.get_response(messages, options)

    def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        return self.inner_client.get_streaming_response(messages, options)


class ChatClientBuilder:
    """Stacks middleware around a chat client. The first `use` is outermost."""

    def __init__(self, inner_client: ChatClient) -> None:
        require_kind([inner_client], ChatClient)
        self._inner_client = inner_client
        self._factories: list[Callable[[ChatClient], ChatClient]] = []

    def use(
        self,
        *,
        get_response_func: _Call[Awaitable[ChatResponse]] | None = None,
        get_streaming_response_func: _Call[AsyncIterable[ChatResponseUpdate]] | None = None,
        client_factory: Callable[[ChatClient], ChatClient] | None = None,
    ) -> Self:
        """Add one kind of middleware. Raises `ConfigurationError` for none or both.

        A function takes `(messages, options, inner_client)`; one given alone serves both kinds of call.
        `client_factory(inner_client)` returns a wrapper.
        """
        whole, streaming = get_response_func, get_streaming_response_func
        one_kind(get_response_func=whole or streaming, client_factory=client_factory)
        self._factories.append(client_factory or (lambda inner: _WithFunctions(inner, whole, streaming)))
        return self

    def configure_options(self, configure: Callable[[ChatOptions], object]) -> Self:
        """Let `configure(options)` change a copy of each call's options."""

        def configured(options: ChatOptions | None) -> ChatOptions:
            copy = attrs.evolve(options or ChatOptions())
            copy.additional_properties = copy.additional_properties and dict(copy.additional_properties)
            copy.stop_sequences = copy.stop_sequences and list(copy.stop_sequences)
            configure(copy)
            _offer_tools(copy)
            return copy

        return self.use(
            get_response_func=lambda messages, options, inner: inner.get_response(messages, configured(options)),
            get_streaming_response_func=lambda messages, options, inner: inner.get_streaming_response(
                messages, configured(options)
            ),
        )

    def use_ai_context_providers(self, *providers: AIContextProvider | Iterable[AIContextProvider]) -> Self:
        """Ask the providers for each model call. What they add lasts for that call, and enters no history.

        Raises `ConfigurationError` for a bad provider, and so does a call that no agent makes.
        """
        listed = flatten(*providers)
        require_kind(listed, AIContextProvider)
        require_distinct_state_keys(listed)
        return self.use(client_factory=lambda inner: _WithProviders(inner, listed))

    def build(self) -> ChatClient:
        """Make the client. Raises `ConfigurationError` if a factory returns something else."""
        client = self._inner_client
        for factory in reversed(self._factories):
            client = returned(factory(client), ChatClient, factory)
        return client

    def build_ai_agent(
        self,
        instructions: str | ChatClientAgentOptions | None = None,
        name: str | None = None,
        description: str | None = None,
        tools: Tools = None,
        *,
        id: str | None = None,
        model: str | None = None,
        options: ChatClientAgentOptions | None = None,
    ) -> "ChatClientAgent":
        """Make the client, and an agent on it as `ChatClient.as_ai_agent` does."""
        return self.build().as_ai_agent(instructions, name, description, tools, id=id, model=model, options=options)


class _WithFunctions(DelegatingChatClient):
    def __init__(
        self,
        inner_client: ChatClient,
        whole: _Call[Awaitable[ChatResponse]] | None,
        streaming: _Call[AsyncIterable[ChatResponseUpdate]] | None,
    ) -> None:
        super().__init__(inner_client)
        self._whole, self._streaming = whole, streaming

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        if self._whole is None:
            return await ChatClient.get_response(self, messages, options)
        response = await self._whole(list(as_messages(messages)), options, self.inner_client)
        return returned(response, ChatResponse, self._whole)

    def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        if self._streaming is None:
            return Stream(self._whole_as_updates(messages, options))
        return Stream(self._streaming(list(as_messages(messages)), options, self.inner_client))


class _WithProviders(DelegatingChatClient):
    def __init__(self, inner_client: ChatClient, providers: Sequence[AIContextProvider]) -> None:
        super().__init__(inner_client)
        self._providers = providers

    def get_service(self, service_type: type[T]) -> T | None:
        return first_service([*self._providers, super()], service_type)

    async def get_response(self, messages: Messages, options: ChatOptions | None = None) -> ChatResponse:
        chain = self._chain(messages)
        try:
            response = await self.inner_client.get_response(*await _provide(chain, options))
        except Exception as error:
            await chain.report_failure(error)
            raise
        await chain.report(response.messages)
        return response

    async def get_streaming_response(
        self, messages: Messages, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        chain, seen = self._chain(messages), []
        try:
            async with Stream(self.inner_client.get_streaming_response(*await _provide(chain, options))) as stream:
                async for update in stream:
                    seen.append(update)
                    yield update
        except Exception as error:
            await chain.report_failure(error)
            raise
        await chain.report(ChatResponse.from_updates(seen).messages)

    def _chain(self, messages: Messages) -> ProviderChain:
        run = run_that_calls_the_model.get()
        if run is None:
            raise ConfigurationError(
                "A client with context providers needs an agent's session. Call it through as_ai_agent(), "
                "and wrap it only in a DelegatingChatClient."
            )
        return ProviderChain(run.agent, run.session, self._providers, list(as_messages(messages)))


async def _provide(chain: ProviderChain, options: ChatOptions | None) -> tuple[list[ChatMessage], ChatOptions]:
    options = options or ChatOptions()
    context = await chain.ask(AIContext(instructions=options.instructions, messages=chain.request, tools=options.tools))
    options = attrs.evolve(options, instructions=context.instructions, tools=context.tools)
    _offer_tools(options)
    return context.messages, options


def _offer_tools(options: ChatOptions) -> None:
    """Let the agent run a tool that only the model was told of."""
    if run := run_that_calls_the_model.get():
        run.loop.tool_calls.offered_to_model |= {tool.name: tool for tool in options.tools}
