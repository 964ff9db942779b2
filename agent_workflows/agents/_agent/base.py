"""The base of all agents."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._agent.options import AgentRunOptions
from agent_workflows.agents._agent.session import AgentSession, session_from_json, session_to_json
from agent_workflows.agents._messages.messages import (
    AgentResponse,
    AgentResponseUpdate,
    ChatMessage,
    Messages,
    as_messages,
)
from agent_workflows.agents._messages.streams import AgentResponseStream

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_workflows.agents._hosting.binding import AIAgentBinding, UnnamedAgentBinding
    from agent_workflows.agents._hosting.host import AIAgentHostOptions


class AIAgent(ABC):
    """Answers messages. A subclass writes `run_core_streaming`, and keeps what it remembers in the session.

    `id` is `None` unless one is given, so that it is the same in every process.
    """

    id: str | None = None
    name: str | None = None
    description: str | None = None

    def __init__(self, *, id: str | None = None, name: str | None = None, description: str | None = None) -> None:
        # A subclass may have set these as class attributes or properties.
        for attribute, value in (("id", id), ("name", name), ("description", description)):
            if value is not None:
                setattr(self, attribute, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or self.id or 'without a name'}>"

    def bind_as_executor(
        self, options: "AIAgentHostOptions | None" = None, *, emit_events: bool | None = None, id: str | None = None
    ) -> "AIAgentBinding | UnnamedAgentBinding":
        """Use this agent in a graph, with options. See `AIAgentBinding`.

        An agent without a name or id gets its executor id later, from its position in the graph.
        """
        from agent_workflows.agents._hosting.binding import AIAgentBinding, UnnamedAgentBinding

        if id or self.name or self.id:
            return AIAgentBinding(self, options, emit_events=emit_events, id=id)
        return UnnamedAgentBinding(self, options, emit_events)

    def __workflow_binding__(self, position: int) -> "AIAgentBinding":
        from agent_workflows.agents._hosting.binding import AIAgentBinding, executor_id

        return AIAgentBinding(self, id=executor_id(self, position))

    def with_open_telemetry(self, tracer: "Tracer | None" = None, enable_sensitive_data: bool = False) -> "AIAgent":
        """A new agent that runs this one inside `invoke_agent` and `execute_tool` spans.

        Messages, instructions, and tools' arguments and results are recorded only with `enable_sensitive_data`.
        Raises `ConfigurationError` if `tracer` is not a tracer, or the `otel` extra is missing.
        """
        from agent_workflows._tracing.spans import Spans
        from agent_workflows.agents._tracing.traced_agent import TracedAgent

        return TracedAgent(self, Spans(tracer, enable_sensitive_data))

    async def create_session(self) -> AgentSession:
        """Start a conversation."""
        return AgentSession()

    async def serialize_session(self, session: AgentSession) -> dict[str, Any]:
        """Return the session as JSON data. Raises `AgentSessionError` or `JsonValueError` for a bad `state_bag`."""
        return session_to_json(session)

    async def deserialize_session(self, serialized_state: object) -> AgentSession:
        """Load what `serialize_session` returned. Raises `AgentSessionError` if it is damaged or too new."""
        return session_from_json(serialized_state)

    def _has_own_session_format(self) -> bool:
        return type(self).serialize_session is not AIAgent.serialize_session

    def _own_class(self) -> type:
        return type(self)

    async def run(
        self, messages: Messages = None, session: AgentSession | None = None, options: AgentRunOptions | None = None
    ) -> AgentResponse:
        """Answer a string, a message or several. Without a session nothing is remembered.

        Raises:
            ConfigurationError: the session or the options are of another type.
            AgentError: the model or the tools failed.
            UnknownRequestError, RequestAlreadyAnsweredError, InvalidResponseError: an approval does not fit.
        """
        _check(session, options)
        return await self.run_core(as_messages(messages), session, options)

    def run_streaming(
        self, messages: Messages = None, session: AgentSession | None = None, options: AgentRunOptions | None = None
    ) -> AgentResponseStream:
        """Like `run`, in pieces as they are made. Reading the stream does the work, and raises what `run` does."""
        _check(session, options)
        return AgentResponseStream(self.run_core_streaming(as_messages(messages), session, options))

    async def run_core(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AgentResponse:
        """Do the work of `run`. By default it merges `run_core_streaming`."""
        async with AgentResponseStream(self.run_core_streaming(messages, session, options)) as stream:
            return await stream.to_agent_response()

    @abstractmethod
    def run_core_streaming(
        self, messages: Sequence[ChatMessage], session: AgentSession | None, options: AgentRunOptions | None
    ) -> AsyncIterator[AgentResponseUpdate]:
        """Do the work of `run_streaming`, usually as an async generator. Hold no cancel scope across a `yield`."""


def _check(session: object, options: object) -> None:
    if not isinstance(session, AgentSession | None):
        raise ConfigurationError(
            f"The session is a {type(session).__name__}. Pass what `await agent.create_session()` gives."
        )
    if not isinstance(options, AgentRunOptions | None):
        raise ConfigurationError(
            f"The options are a {type(options).__name__}. Pass ChatClientAgentRunOptions(ChatOptions(...))."
        )
