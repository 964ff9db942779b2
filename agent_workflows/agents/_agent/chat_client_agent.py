"""The agent that is made of a model, instructions and tools."""

from collections.abc import AsyncIterator, Sequence

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import (
    AgentRunOptions,
    ChatClientAgentOptions,
    SettlingRunOptions,
    options_for_run,
)
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._agent.tool_loop import AskModel, ToolLoop
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    ChatResponseUpdate,
    to_updates,
)
from agent_workflows.agents._messages.streams import AgentResponseStream
from agent_workflows.agents._tools.functions import Tools, as_tools


class ChatClientAgent(AIAgent):
    """An agent made of a model, instructions and tools. One instance can serve many sessions at once.

    Options may stand in the place of the instructions. The other arguments are laid over them.

    A run that fails or is abandoned leaves its session as it was, even if a tool has run: see `ToolContext`.
    While approvals are open the model is not called, and a new turn denies those that it does not answer.

    Raises:
        ConfigurationError: an option or tool is not valid.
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
        self._limits = attrs.evolve(options)

    @property
    def instructions(self) -> str | None:
        """What the model is told before every conversation."""
        return self._chat_options.instructions

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        async with AgentResponseStream(self._loop(messages, session, options, self._ask_whole)) as stream:
            return await stream.to_agent_response()

    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        return self._loop(messages, session, options, self.chat_client.get_streaming_response)

    def _loop(
        self,
        messages: Sequence[ChatMessage],
        session: AgentSession | None,
        options: AgentRunOptions | None,
        ask_model: AskModel,
    ) -> AsyncIterator[AgentResponseUpdate]:
        chat_options = options_for_run(self._chat_options, options)
        loop = ToolLoop(self, self._limits, chat_options, session or AgentSession(), ask_model)
        if isinstance(options, SettlingRunOptions):
            options.honoured = True
        return loop.run(messages, settle_only=isinstance(options, SettlingRunOptions))

    async def _ask_whole(
        self, prompt: Sequence[ChatMessage], options: ChatOptions
    ) -> AsyncIterator[ChatResponseUpdate]:
        for update in to_updates(await self.chat_client.get_response(prompt, options)):
            yield update
