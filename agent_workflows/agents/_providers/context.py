"""Providers that add instructions, messages and tools to a run."""

from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import attrs

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.messages import AgentRequestMessageSourceType, ChatMessage, Messages
from agent_workflows.agents._providers.base import (
    InvokedContext,
    MessageFilter,
    MessagesInvokingContext,
    Provider,
    message_list,
    only_external,
)
from agent_workflows.agents._tools.functions import AITool, as_tools

if TYPE_CHECKING:
    from agent_workflows.agents._agent.base import AIAgent


@attrs.define(kw_only=True)
class AIContext:
    """What a model is given. `tools` takes bare functions too. Raises `ConfigurationError` if two have one name."""

    instructions: str | None = None
    messages: list[ChatMessage] = attrs.field(factory=list, converter=message_list)
    tools: tuple[AITool, ...] = attrs.field(default=(), converter=as_tools)


@attrs.define
class InvokingContext:
    """A run that is about to begin, with what the model would be given so far."""

    agent: "AIAgent"
    session: AgentSession | None
    ai_context: AIContext


class AIContextProvider(Provider):
    """Adds to each run, and may learn from it: memory, retrieval, tools that depend on the session.

    Override `provide_ai_context` and `store_ai_context`. One provider serves many sessions, so it keeps its state in
    the session: see `ProviderSessionState`. Each filter is a function of a list of messages. By default the two
    methods see only the caller's new messages, and the whole response.
    """

    InvokingContext: TypeAlias = InvokingContext

    _provide_input_message_filter: MessageFilter | None = None
    # Whether the messages that it drops or makes up are to have no effect on the history.
    _changes_only_the_prompt: ClassVar[bool] = False

    def __init__(
        self,
        provide_input_message_filter: MessageFilter | None = None,
        store_input_request_message_filter: MessageFilter | None = None,
        store_input_response_message_filter: MessageFilter | None = None,
    ) -> None:
        self._provide_input_message_filter = provide_input_message_filter
        self._store_input_request_message_filter = store_input_request_message_filter
        self._store_input_response_message_filter = store_input_response_message_filter

    async def provide_ai_context(self, context: InvokingContext) -> AIContext:
        """Return what to add. Its messages enter the history; its instructions and tools last one run."""
        return AIContext()

    async def store_ai_context(self, context: InvokedContext) -> None:
        """Learn from a run that has succeeded."""

    async def invoking(self, context: InvokingContext) -> AIContext:
        """Return the context with this provider's part. Raises `ConfigurationError` if that is no `AIContext`."""
        return self._checked(await self.invoking_core(context))

    async def invoking_core(self, context: InvokingContext) -> AIContext:
        """Filter, ask `provide_ai_context`, and append. Override it to change or remove what is already there."""
        given = context.ai_context
        shown = attrs.evolve(
            given, messages=(self._provide_input_message_filter or only_external)(list(given.messages))
        )
        added = self._checked(await self.provide_ai_context(InvokingContext(context.agent, context.session, shown)))
        return AIContext(
            instructions="\n".join(filter(None, [given.instructions, added.instructions])) or None,
            messages=given.messages + self._marked(added.messages, AgentRequestMessageSourceType.AI_CONTEXT_PROVIDER),
            tools=given.tools + added.tools,
        )

    async def invoked_core(self, context: InvokedContext) -> None:
        """Filter, and call `store_ai_context` unless the run failed. Override it to hear of failures."""
        if context.invoke_exception is None:
            await self.store_ai_context(self._to_store(context, only_external))

    def _checked(self, result: object) -> AIContext:
        if not isinstance(result, AIContext):
            raise ConfigurationError(f"{type(self).__name__} returned a {type(result).__name__}. Return an AIContext.")
        return result


class MessageAIContextProvider(AIContextProvider):
    """A provider that adds only messages, and can therefore stand before any agent. Override `provide_messages`."""

    InvokingContext: TypeAlias = MessagesInvokingContext

    async def provide_messages(self, context: MessagesInvokingContext) -> Messages:
        """Return the messages to add."""
        return []

    async def provide_ai_context(self, context: AIContextProvider.InvokingContext) -> AIContext:
        """What `provide_messages` returns."""
        request = MessagesInvokingContext(context.agent, context.session, context.ai_context.messages)
        return AIContext(messages=await self.provide_messages(request))

    async def invoking(self, context: AIContextProvider.InvokingContext | MessagesInvokingContext) -> Any:
        """Given this class's own `InvokingContext`, return all the messages instead of an `AIContext`.

        Raises `ConfigurationError` if the provider then gives instructions or tools.
        """
        if not isinstance(context, MessagesInvokingContext):
            return await super().invoking(context)
        given = AIContext(messages=context.request_messages)
        result = await super().invoking(InvokingContext(context.agent, context.session, given))
        if result.instructions or result.tools:
            raise ConfigurationError(
                f"{type(self).__name__} gives instructions or tools, and only messages can be added here. "
                "Put it in ChatClientAgentOptions(ai_context_providers=...)."
            )
        return result.messages
