"""Agents that wrap an agent, and the builder that stacks them."""

import functools
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.builder import flatten
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import AgentRunOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate, ChatMessage
from agent_workflows.agents._messages.streams import setting, stream_with
from agent_workflows.agents._middleware.checks import one_kind, returned
from agent_workflows.agents._providers.base import (
    MessagesInvokingContext,
    first_service,
    require_distinct_state_keys,
    require_kind,
)
from agent_workflows.agents._providers.chain import ProviderChain
from agent_workflows.agents._providers.context import MessageAIContextProvider
from agent_workflows.agents._providers.state import Rollback
from agent_workflows.agents._tools.invocation import FunctionInvocationContext, Next, ToolCallback, tool_callbacks

T = TypeVar("T")

_Run: TypeAlias = Callable[[Sequence[ChatMessage], AgentSession | None, AgentRunOptions | None, AIAgent], T]
_Callback: TypeAlias = Callable[[AIAgent, FunctionInvocationContext, Next], Awaitable[object]]


class DelegatingAIAgent(AIAgent):
    """Forwards everything to `inner_agent`. A workflow cannot tell the two apart, nor can its checkpoints.

    A subclass that changes runs overrides both `run_core` and `run_core_streaming`, as each is forwarded by itself.
    Raises `ConfigurationError` if `inner_agent` is not an agent.
    """

    def __init__(self, inner_agent: AIAgent) -> None:
        require_kind([inner_agent], AIAgent)
        self.inner_agent = inner_agent

    @property
    def id_core(self) -> str | None:
        """The inner agent's id."""
        return self.inner_agent.id

    @functools.cached_property
    def name(self) -> str | None:  # type: ignore[override]
        """The inner agent's name."""
        return self.inner_agent.name

    @functools.cached_property
    def description(self) -> str | None:  # type: ignore[override]
        """The inner agent's description."""
        return self.inner_agent.description

    def get_service(self, service_type: type[T]) -> T | None:
        """This agent if it is of that type, or else what the inner agent finds."""
        return self if isinstance(self, service_type) else self.inner_agent.get_service(service_type)

    async def create_session_core(self) -> AgentSession:
        return await self.inner_agent.create_session()

    async def serialize_session_core(self, session: AgentSession) -> dict[str, Any]:
        return await self.inner_agent.serialize_session(session)

    async def deserialize_session_core(self, serialized_state: object) -> AgentSession:
        return await self.inner_agent.deserialize_session(serialized_state)

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        return await self.inner_agent.run(messages, session, options)

    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        return self.inner_agent.run_streaming(messages, session, options)

    def _has_own_session_format(self) -> bool:
        return self._serializes_unlike(DelegatingAIAgent) or self.inner_agent._has_own_session_format()

    def _own_class(self) -> type:
        return self.inner_agent._own_class()


class AIAgentBuilder:
    """Stacks middleware around an agent. The first `use` is outermost, except among callbacks, where the last is."""

    def __init__(self, inner_agent: AIAgent) -> None:
        require_kind([inner_agent], AIAgent)
        self._inner_agent = inner_agent
        self._factories: list[Callable[[AIAgent], AIAgent]] = []

    def use(
        self,
        *,
        run_func: _Run[Awaitable[AgentResponse]] | None = None,
        run_streaming_func: _Run[AsyncIterable[AgentResponseUpdate]] | None = None,
        agent_factory: Callable[[AIAgent], AIAgent] | None = None,
        callback: _Callback | None = None,
    ) -> Self:
        """Add one kind of middleware. Raises `ConfigurationError` for none or several.

        A run function takes `(messages, session, options, inner_agent)`; one given alone serves both kinds of run.
        `agent_factory(inner_agent)` returns a wrapper. `async callback(agent, context, next)` wraps each tool call and
        returns its result; the tool runs in `await next(context)`.
        """
        one_kind(run_func=run_func or run_streaming_func, agent_factory=agent_factory, callback=callback)
        if callback is not None:
            self._factories.append(lambda inner: _WithToolCallback(inner, callback))
        else:
            self._factories.append(agent_factory or (lambda inner: _WithFunctions(inner, run_func, run_streaming_func)))
        return self

    def use_ai_context_providers(
        self, *providers: MessageAIContextProvider | Iterable[MessageAIContextProvider]
    ) -> Self:
        """Add the providers' messages to each run. Raises `ConfigurationError` for another kind of provider."""
        listed = flatten(*providers)
        require_kind(listed, MessageAIContextProvider)
        require_distinct_state_keys(listed)
        return self.use(agent_factory=lambda inner: _WithProviders(inner, listed))

    def build(self) -> AIAgent:
        """Make the agent. Raises `ConfigurationError` if there is a callback and no `ChatClientAgent` beneath it."""
        agent = self._inner_agent
        for factory in reversed(self._factories):
            agent = returned(factory(agent), AIAgent, factory)
        return agent


class _WithFunctions(DelegatingAIAgent):
    def __init__(
        self,
        inner_agent: AIAgent,
        run: _Run[Awaitable[AgentResponse]] | None,
        run_streaming: _Run[AsyncIterable[AgentResponseUpdate]] | None,
    ) -> None:
        super().__init__(inner_agent)
        self._run, self._run_streaming = run, run_streaming

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        if self._run is None:
            return await AIAgent.run_core(self, messages, session, options)
        return returned(await self._run(messages, session, options, self.inner_agent), AgentResponse, self._run)

    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        if self._run_streaming is not None:
            return aiter(self._run_streaming(messages, session, options, self.inner_agent))

        async def whole_then_in_pieces() -> AsyncIterator[AgentResponseUpdate]:
            for update in (await self.run_core(messages, session, options)).to_agent_response_updates():
                yield update

        return whole_then_in_pieces()


class _WithToolCallback(DelegatingAIAgent):
    def __init__(self, inner_agent: AIAgent, callback: _Callback) -> None:
        super().__init__(inner_agent)
        if (caller := inner_agent.get_service(ChatClientAgent)) is None:
            raise ConfigurationError(
                f"{inner_agent!r} is no ChatClientAgent, so a callback would never see its tool calls. "
                "Put the callback on the agent that has the tools."
            )
        self._callback = ToolCallback(caller, functools.partial(callback, inner_agent))

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        with setting(tool_callbacks, (*tool_callbacks.get(), self._callback)):
            return await self.inner_agent.run(messages, session, options)

    async def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        # In a generator, so that the callbacks further out have been set by now.
        callbacks = (*tool_callbacks.get(), self._callback)
        start = functools.partial(self.inner_agent.run_streaming, messages, session, options)
        async with stream_with(tool_callbacks, callbacks, start) as stream:
            async for update in stream:
                yield update


class _WithProviders(DelegatingAIAgent):
    def __init__(self, inner_agent: AIAgent, providers: Sequence[MessageAIContextProvider]) -> None:
        super().__init__(inner_agent)
        self._providers = providers

    def get_service(self, service_type: type[T]) -> T | None:
        return first_service([*self._providers, super()], service_type)

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        chain = ProviderChain(self, session or await self.create_session(), self._providers, list(messages))
        with self._rollback(chain) as rollback:
            try:
                await self._provide(chain, rollback)
                response = await self.inner_agent.run(chain.request, chain.session, options)
            except Exception as error:
                await chain.report_failure(error)
                raise
            await chain.report(response.messages)
            rollback.keep()
        return response

    async def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        chain = ProviderChain(self, session or await self.create_session(), self._providers, list(messages))
        with self._rollback(chain) as rollback:
            try:
                await self._provide(chain, rollback)
                async with self.inner_agent.run_streaming(chain.request, chain.session, options) as stream:
                    async for update in stream:
                        yield update
                    response = await stream.to_agent_response()
            except Exception as error:
                await chain.report_failure(error)
                raise
            await chain.report(response.messages)
            rollback.keep()

    def _rollback(self, chain: ProviderChain) -> Rollback:
        # Only the providers' own state. The inner agent decides on its own.
        return Rollback(chain.session, self, (key for provider in self._providers for key in provider.state_keys))

    async def _provide(self, chain: ProviderChain, rollback: Rollback) -> None:
        try:
            for provider in self._providers:
                chain.request = await provider.invoking(MessagesInvokingContext(self, chain.session, chain.request))
        finally:
            rollback.cover_changes_so_far()
