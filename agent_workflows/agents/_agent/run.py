"""One run of a `ChatClientAgent`: check the answers, ask the providers, run the tool loop, and store.

A run that fails or is abandoned leaves its session as it was. What it says is written only at its end, and what
providers have written by then is rolled back.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar

import attrs

from agent_workflows.agents._agent.approvals import Approval, Approvals
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.options import ChatClientAgentOptions, Settlement
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._agent.tool_loop import AskModel, ToolLoop
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._errors import AgentSessionError
from agent_workflows.agents._messages.contents import FunctionResultContent
from agent_workflows.agents._messages.messages import (
    AgentRequestMessageSourceType,
    AgentResponseUpdate,
    ChatMessage,
    ChatResponseUpdate,
    ChatRole,
    keep_contents,
)
from agent_workflows.agents._messages.streams import Stream, stream_with
from agent_workflows.agents._providers.base import Provider, without_source
from agent_workflows.agents._providers.chain import ProviderChain
from agent_workflows.agents._providers.context import AIContext
from agent_workflows.agents._providers.history import in_order
from agent_workflows.agents._providers.state import Rollback

_PROVIDED = AgentRequestMessageSourceType.AI_CONTEXT_PROVIDER

# For the providers around a chat client.
run_that_calls_the_model: ContextVar["AgentRun | None"] = ContextVar("run_that_calls_the_model", default=None)


@attrs.define(eq=False)
class AgentRun:
    agent: AIAgent
    session: AgentSession
    settings: ChatClientAgentOptions
    options: ChatOptions
    ask_model: AskModel
    # The history provider first. None at all if nothing could tell: the run then uses `session.history` itself,
    # and is spared marking each message of it.
    providers: Sequence[Provider]
    settlement: Settlement | None
    loop: ToolLoop = attrs.field(init=False)

    async def updates(self, messages: Sequence[ChatMessage]) -> AsyncGenerator[AgentResponseUpdate]:
        # The session is read when the work starts, not when the stream is made: another run may come in between.
        contents = [content for message in messages for content in message.contents]
        incoming = keep_contents(messages, lambda content: not isinstance(content, Approval))
        said = [content for message in without_source(incoming, _PROVIDED) for content in message.contents]
        moves_on = any(not isinstance(content, FunctionResultContent) for content in said)
        approvals = Approvals(self.session, contents, moves_on)
        if not said and not approvals.new_answers and any(isinstance(content, Approval) for content in contents):
            return  # It only repeats answers.
        self.loop = ToolLoop(self.agent, self.settings, self.options, approvals)
        calls_model = not approvals.pending and self.settlement is None
        chain = ProviderChain(self.agent, self.session, self.providers, incoming)

        with ExitStack() as stack:
            stack.enter_context(approvals.spending())
            rollback = stack.enter_context(Rollback(self.session, self.agent)) if self.providers else None
            try:
                shown = await self._prepare(chain)
                history_length = len(self.session.history)
                async with Stream(self.loop.settle()) as updates:
                    async for update in updates:
                        yield update
                if calls_model and not self.loop.tool_calls.terminated:
                    whole = chain.request if self.providers else shown
                    async with Stream(self.loop.converse(self._ask_model, shown, whole)) as updates:
                        async for update in updates:
                            yield update
                else:  # No model has seen them, and the run that calls it is provided its own.
                    chain.request = without_source(chain.request, _PROVIDED)
                if approvals.another_run_has_finished or len(self.session.history) != history_length:
                    raise AgentSessionError("The session changed during this run. Give concurrent runs a session each.")
            except Exception as error:
                await chain.report_failure(error)
                raise
            await self._store(chain, rollback)
            approvals.commit()

        if self.settlement is not None:
            self.settlement.owes_model_call = not self.loop.tool_calls.terminated
        elif calls_model and approvals.pending:
            # Only now: a reader may stop at a request, and must still be able to answer it.
            yield self.loop.update(ChatRole.ASSISTANT, list(approvals.pending.values()))

    async def _prepare(self, chain: ProviderChain) -> list[ChatMessage]:
        """Complete the options, and return the messages that the model is shown."""
        if not self.providers:
            return [*self.session.history, *chain.request]
        options = self.options
        context = await chain.ask(
            AIContext(instructions=options.instructions, messages=chain.request, tools=options.tools)
        )
        options.instructions, options.tools = context.instructions, context.tools
        return context.messages

    def _ask_model(self, prompt: Sequence[ChatMessage], options: ChatOptions) -> AsyncIterator[ChatResponseUpdate]:
        if not self.providers:
            return self.ask_model(prompt, options)
        return stream_with(run_that_calls_the_model, self, lambda: self.ask_model(prompt, options))

    async def _store(self, chain: ProviderChain, rollback: Rollback | None) -> None:
        if rollback is None:
            self.session.history += in_order(chain.request, self.loop.response)
            return
        rollback.require_current()
        await chain.report(self.loop.response)
        rollback.keep()
