"""The agent that is made of a model, instructions and tools."""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import (
    AgentRunOptions,
    ChatClientAgentOptions,
    ChatClientAgentRunOptions,
    SettlingRunOptions,
    options_for_run,
)
from agent_workflows.agents._agent.run import AgentRun
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
)
from agent_workflows.agents._messages.streams import AgentResponseStream
from agent_workflows.agents._middleware.checks import returned
from agent_workflows.agents._middleware.client import DelegatingChatClient
from agent_workflows.agents._providers.base import first_service, require_distinct_state_keys, require_kind
from agent_workflows.agents._providers.context import AIContextProvider
from agent_workflows.agents._providers.history import ChatHistoryProvider, InMemoryChatHistoryProvider
from agent_workflows.agents._tools.functions import Tools, as_tools
from agent_workflows.agents._tracing.hooks import observe_model_call

T = TypeVar("T")


class ChatClientAgent(AIAgent):
    """An agent made of a model, instructions and tools. One instance can serve many sessions at once.

    Options may stand in the place of the instructions. The other arguments are laid over them.

    A run that fails or is abandoned leaves its session as it was, even if a tool has run: see `ToolContext`.
    While approvals are open the model is not called, and a new turn denies those that it does not answer.

    Raises:
        ConfigurationError: an option, tool or provider is not valid, or two providers share a state key.
    """

    def __init__(
        self,
        chat_client: ChatClient,
        instructions: str | ChatClientAgentOptions | None = None,
        name: str | None = None,
        description: str | None = None,
        tools: Tools = None,
        *,
        id: str | None = None,
        model: str | None = None,
        options: ChatClientAgentOptions | None = None,
    ) -> None:
        if not isinstance(chat_client, ChatClient):
            raise ConfigurationError(
                f"A {type(chat_client).__name__} is not a ChatClient. Wrap an SDK client in OpenAIChatClient."
            )
        if isinstance(instructions, ChatClientAgentOptions):
            if options is not None:
                raise ConfigurationError("The agent was given options twice. Pass them once.")
            options, instructions = instructions, None
        options = options or ChatClientAgentOptions()
        if not isinstance(options, ChatClientAgentOptions) or not isinstance(instructions, str | None):
            raise ConfigurationError(
                "Give instructions as a string, and settings as ChatClientAgentOptions(chat_options=...)."
            )
        if options.maximum_iterations_per_request < 1:
            raise ConfigurationError("maximum_iterations_per_request must be 1 or more.")
        super().__init__(id=id or options.id, name=name or options.name, description=description or options.description)
        own = options.chat_options or ChatOptions()
        self.chat_client = chat_client
        self._chat_options = attrs.evolve(
            own,
            instructions=instructions or own.instructions,
            model_id=model or own.model_id,
            tools=(*own.tools, *as_tools(tools)),
        )
        self._settings = attrs.evolve(options)
        if not isinstance(options.ai_context_providers, Iterable | None):
            raise ConfigurationError("Put even one of the ai_context_providers in a list.")
        self.ai_context_providers = tuple(options.ai_context_providers or ())
        self.chat_history_provider = options.chat_history_provider or InMemoryChatHistoryProvider()
        require_kind(self.ai_context_providers, AIContextProvider)
        require_kind([self.chat_history_provider], ChatHistoryProvider)
        require_distinct_state_keys([self.chat_history_provider, *self.ai_context_providers])

    @property
    def instructions(self) -> str | None:
        """What the model is told before every conversation."""
        return self._chat_options.instructions

    def get_service(self, service_type: type[T]) -> T | None:
        """This agent, one of its providers, or its client or a wrapper of that, if it is of that type."""
        holders = [super(), *self.ai_context_providers, self.chat_history_provider, self.chat_client]
        return first_service(holders, service_type)

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        async with AgentResponseStream(self._run(session, options, streaming=False).updates(messages)) as stream:
            return await stream.to_agent_response()

    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        return self._run(session, options, streaming=True).updates(messages)

    def _run(self, session: AgentSession | None, options: AgentRunOptions | None, streaming: bool) -> AgentRun:
        client = self.chat_client
        if isinstance(options, ChatClientAgentRunOptions) and options.chat_client_factory is not None:
            client = returned(options.chat_client_factory(client), ChatClient, options.chat_client_factory)
        ask = client.get_streaming_response if streaming else client._whole_as_updates
        has_providers = self.ai_context_providers or self._settings.chat_history_provider
        is_plain = not has_providers and not isinstance(client, DelegatingChatClient)
        return AgentRun(
            self,
            session or AgentSession(),
            self._settings,
            options_for_run(self._chat_options, options),
            ask_model=lambda prompt, settings: observe_model_call(client, prompt, settings, ask(prompt, settings)),
            providers=() if is_plain else (self.chat_history_provider, *self.ai_context_providers),
            settlement=options.settlement if isinstance(options, SettlingRunOptions) else None,
        )
