"""Asks several providers in order, and tells them how it ended."""

import logging
from collections.abc import Sequence

import attrs

from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._providers.base import InvokedContext, MessagesInvokingContext, Provider
from agent_workflows.agents._providers.context import AIContext, AIContextProvider, InvokingContext
from agent_workflows.agents._providers.history import ChatHistoryProvider

_logger = logging.getLogger("agent_workflows.agents")


@attrs.define
class ProviderChain:
    """The providers of one run or one model call."""

    agent: AIAgent
    session: AgentSession
    providers: Sequence[Provider]
    # As the providers are told of it afterwards: with what they added, and with what compaction hid from the model.
    request: list[ChatMessage]

    async def ask(self, context: AIContext) -> AIContext:
        request_is_prompt = True
        for provider in self.providers:
            earlier = context.messages
            if isinstance(provider, ChatHistoryProvider):
                loaded = await provider.invoking(MessagesInvokingContext(self.agent, self.session, context.messages))
                context = attrs.evolve(context, messages=loaded)
            elif isinstance(provider, AIContextProvider):
                context = await provider.invoking(InvokingContext(self.agent, self.session, attrs.evolve(context)))
                if provider._changes_only_the_prompt:
                    request_is_prompt = False
                    continue
            if request_is_prompt:
                self.request = list(context.messages)
            else:
                known = set(map(id, earlier))
                self.request += [message for message in context.messages if id(message) not in known]
        return context

    async def report(self, response: Sequence[ChatMessage]) -> None:
        for provider in self.providers:
            await provider.invoked(InvokedContext(self.agent, self.session, self.request, response))

    async def report_failure(self, error: Exception) -> None:
        for provider in self.providers:
            try:
                await provider.invoked(InvokedContext(self.agent, self.session, self.request, [], error))
            except Exception:  # The run's own failure is the one to raise.
                _logger.exception("%s failed when it was told that a run had failed.", type(provider).__name__)
