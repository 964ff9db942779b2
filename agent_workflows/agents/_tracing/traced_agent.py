"""An agent inside spans that follow OpenTelemetry's conventions for generative AI."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from agent_workflows._tracing.spans import Span, SpanKind, Spans, ambient, using, within
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._agent.chat_client_agent import ChatClientAgent
from agent_workflows.agents._agent.options import AgentRunOptions
from agent_workflows.agents._agent.session import AgentSession
from agent_workflows.agents._messages.contents import AIContent, FunctionCallContent, FunctionResultContent, TextContent
from agent_workflows.agents._messages.messages import AgentResponse, AgentResponseUpdate, ChatMessage
from agent_workflows.agents._tools.functions import AIFunction
from agent_workflows.agents._tracing.tool_span import traced_invoker


class TracedAgent(AIAgent):
    def __init__(self, inner: AIAgent, spans: Spans) -> None:
        super().__init__(id=inner.id, name=inner.name, description=inner.description)
        self._inner: AIAgent = inner._inner if isinstance(inner, TracedAgent) else inner
        self._spans = spans

    async def create_session(self) -> AgentSession:
        return await self._inner.create_session()

    async def serialize_session(self, session: AgentSession) -> dict[str, Any]:
        return await self._inner.serialize_session(session)

    async def deserialize_session(self, serialized_state: object) -> AgentSession:
        return await self._inner.deserialize_session(serialized_state)

    def _has_own_session_format(self) -> bool:
        # So that a checkpoint opens whether or not tracing was on when it was written.
        return self._inner._has_own_session_format()

    def _own_class(self) -> type:
        return self._inner._own_class()

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        with self._invocation(messages) as span, using(within(span)), _tools_through(self._invoke_tool):
            response = await self._inner.run(messages, session, options)
            self._note_response(span, response)
        return response

    async def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        with self._invocation(messages) as span:
            context = within(span)
            async with self._inner.run_streaming(messages, session, options) as stream:
                while True:
                    # Only while the agent works: between updates, the reader's own span must be current.
                    with using(context), _tools_through(self._invoke_tool):
                        update = await anext(stream, None)
                        context = ambient()
                    if update is None:
                        break
                    yield update
                if span.is_recording():
                    self._note_response(span, await stream.to_agent_response())

    @contextmanager
    def _invocation(self, messages: Sequence[ChatMessage]) -> Iterator[Span]:
        chat = self._inner if isinstance(self._inner, ChatClientAgent) else None
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.id": self.id,
            "gen_ai.agent.name": self.name,
            "gen_ai.agent.description": self.description,
            "gen_ai.request.model": chat and chat._chat_options.model_id,
        }
        who = f"{self.name}({self.id})" if self.name and self.id else self.name or self.id or ""
        span = self._spans.start(f"invoke_agent {who}".rstrip(), attributes, kind=SpanKind.CLIENT)
        try:
            if self._spans.wants_payloads(span):
                self._spans.payload(span, "gen_ai.input.messages", [_message(each) for each in messages])
                if chat and chat.instructions:
                    self._spans.payload(span, "gen_ai.system_instructions", [_part(TextContent(chat.instructions))])
            yield span
        except Exception as error:
            self._spans.fail(span, error)
            raise
        finally:
            span.end()

    def _note_response(self, span: Span, response: AgentResponse) -> None:
        usage, reason = response.usage, response.finish_reason and str(response.finish_reason)
        attributes: dict[str, Any] = {
            "gen_ai.response.id": response.response_id,
            "gen_ai.response.finish_reasons": reason and [reason],
            "gen_ai.usage.input_tokens": usage and usage.input_token_count,
            "gen_ai.usage.output_tokens": usage and usage.output_token_count,
        }
        span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if self._spans.wants_payloads(span):
            messages = [_message(each) | {"finish_reason": reason or "stop"} for each in response.messages]
            self._spans.payload(span, "gen_ai.output.messages", messages)

    async def _invoke_tool(self, tool: AIFunction, call: FunctionCallContent) -> object:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.type": "function",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.description": tool.description or None,
            "gen_ai.tool.call.id": call.call_id,
        }
        # An agent that the tool runs has not asked to be traced.
        with self._spans.current(f"execute_tool {tool.name}", attributes) as span, _tools_through(None):
            self._spans.payload(span, "gen_ai.tool.call.arguments", call.arguments)
            result = await tool.invoke(call.arguments)
            self._spans.payload(span, "gen_ai.tool.call.result", result)
        return result


@contextmanager
def _tools_through(invoker: Callable[[AIFunction, FunctionCallContent], Awaitable[object]] | None) -> Iterator[None]:
    token = traced_invoker.set(invoker)
    try:
        yield
    finally:
        traced_invoker.reset(token)


def _message(message: ChatMessage) -> dict[str, object]:
    return {"role": message.role.value, "parts": [_part(content) for content in message.contents]}


def _part(content: AIContent) -> dict[str, object]:
    match content:
        case TextContent():
            return {"type": "text", "content": content.text}
        case FunctionCallContent():
            return {
                "type": "tool_call",
                "id": content.call_id,
                "name": content.name,
                "arguments": content.arguments_json,
            }
        case FunctionResultContent():
            return {"type": "tool_call_response", "id": content.call_id, "response": content.result}
    return {"type": type(content).__name__}
