"""An agent inside spans that follow OpenTelemetry's conventions for generative AI."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from agent_workflows._tracing.spans import Span, SpanKind, Spans, ambient, using, within
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import AgentRunOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.metadata import ChatClientMetadata
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._errors import AgentError
from agent_workflows.agents._messages.contents import FunctionCallContent, FunctionResultContent
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate, ChatMessage, ChatResponse
from agent_workflows.agents._messages.streams import Stream, setting
from agent_workflows.agents._middleware.agent import DelegatingAIAgent
from agent_workflows.agents._tools.functions import AIFunction
from agent_workflows.agents._tracing.attributes import model_attributes, note_input, note_response, request_attributes
from agent_workflows.agents._tracing.hooks import Updates, model_call_observer
from agent_workflows.agents._tracing.tool_span import traced_invoker


class TracedAgent(DelegatingAIAgent):
    def __init__(self, inner: AIAgent, spans: Spans) -> None:
        super().__init__(inner.inner_agent if isinstance(inner, TracedAgent) else inner)
        self._spans = spans

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        with self._invocation(messages) as span, using(within(span)), _calls_traced_by(self):
            response = await self.inner_agent.run(messages, session, options)
            note_response(self._spans, span, response)
        return response

    async def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        with self._invocation(messages) as span:
            context = within(span)
            async with self.inner_agent.run_streaming(messages, session, options) as stream:
                while True:
                    # Only while the agent works: between updates, the reader's own span must be current.
                    with using(context), _calls_traced_by(self):
                        update = await anext(stream, None)
                        context = ambient()
                    if update is None:
                        break
                    yield update
                if span.is_recording():
                    note_response(self._spans, span, await stream.to_agent_response())

    @contextmanager
    def _invocation(self, messages: Sequence[ChatMessage]) -> Iterator[Span]:
        chat = self.inner_agent.get_service(ChatClientAgent)
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.id": self.id,
            "gen_ai.agent.name": self.name,
            "gen_ai.agent.description": self.description,
            **(model_attributes(_metadata(chat.chat_client), chat._chat_options) if chat else {}),
        }
        who = f"{self.name}({self.id})" if self.name and self.id else self.name or self.id or ""
        with self._client_span(f"invoke_agent {who}", attributes) as span:
            note_input(self._spans, span, messages, chat.instructions if chat else None)
            yield span

    async def _observe_model_call(
        self, client: ChatClient, prompt: Sequence[ChatMessage], options: ChatOptions, updates: Updates
    ) -> Updates:
        attributes = {"gen_ai.operation.name": "chat", **request_attributes(_metadata(client), options)}
        with self._client_span(f"chat {attributes['gen_ai.request.model'] or ''}", attributes) as span:
            note_input(self._spans, span, prompt, options.instructions)
            context, seen = within(span), []
            async with Stream(updates) as stream:
                while True:
                    with using(context):
                        update = await anext(stream, None)
                        context = ambient()
                    if update is None:
                        break
                    seen.append(update)
                    yield update
            if span.is_recording():
                note_response(self._spans, span, ChatResponse.from_updates(seen))

    async def _invoke_tool(self, tool: AIFunction, call: FunctionCallContent) -> object:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.type": "function",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.description": tool.description or None,
            "gen_ai.tool.call.id": call.call_id,
        }
        # An agent that the tool runs has not asked to be traced.
        with self._spans.current(f"execute_tool {tool.name}", attributes) as span, _calls_traced_by(None):
            self._spans.payload(span, "gen_ai.tool.call.arguments", call.arguments)
            result = await tool.invoke(call.arguments)
            self._spans.payload(span, "gen_ai.tool.call.result", result)
            if isinstance(result, FunctionResultContent) and result.is_error:
                self._spans.fail(span, AgentError(result.result))
        return result

    @contextmanager
    def _client_span(self, name: str, attributes: dict[str, Any]) -> Iterator[Span]:
        """The span is not made current, so it may be held across a `yield`."""
        span = self._spans.start(name.rstrip(), attributes, kind=SpanKind.CLIENT)
        try:
            yield span
        except Exception as error:
            self._spans.fail(span, error)
            raise
        finally:
            span.end()


@contextmanager
def _calls_traced_by(agent: TracedAgent | None) -> Iterator[None]:
    with (
        setting(traced_invoker, agent._invoke_tool if agent else None),
        setting(model_call_observer, agent._observe_model_call if agent else None),
    ):
        yield


def _metadata(client: ChatClient) -> ChatClientMetadata:
    """The conventions require a provider's name, so a client that gives none goes by its class."""
    return client.get_service(ChatClientMetadata) or ChatClientMetadata(type(client).__name__)
