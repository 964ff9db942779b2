"""The base of all agents."""

import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.options import ExecutorOptions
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
from agent_workflows.agents._providers.state import save_changes_in_place

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

    from agent_workflows.agents._hosting.binding import AIAgentBinding, UnnamedAgentBinding
    from agent_workflows.agents._hosting.host import AIAgentHostOptions
    from agent_workflows.agents._middleware.agent import AIAgentBuilder
    from agent_workflows.agents._tools.functions import AIFunction

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _Evaluator(Protocol[T_co]):
    """`agent_workflows.evaluation.AgentEvaluator`, which this layer does not import."""

    async def evaluate_agent(
        self, agent: "AIAgent", queries: Any, *, expected_output: Any, expected_tool_calls: Any, num_repetitions: int
    ) -> T_co: ...


class AIAgent(ABC):
    """Answers messages. A subclass writes `run_core_streaming`, and keeps what it remembers in the session.

    `id` is `None` unless one is given, so that it is the same in every process.
    """

    name: str | None = None
    description: str | None = None

    def __init__(self, *, id: str | None = None, name: str | None = None, description: str | None = None) -> None:
        # A subclass may have set these as class attributes or properties.
        for attribute, value in (("id", id), ("name", name), ("description", description)):
            if value is not None:
                setattr(self, attribute, value)

    @functools.cached_property
    def id(self) -> str | None:
        """The id that was given, or else `id_core`."""
        return self.id_core

    @property
    def id_core(self) -> str | None:
        """Override it to work out the id."""
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or self.id or 'without a name'}>"

    def bind_as_executor(
        self,
        options: "AIAgentHostOptions | ExecutorOptions | None" = None,
        *,
        emit_events: bool | None = None,
        id: str | None = None,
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

    def get_service(self, service_type: type[T]) -> T | None:
        """Find a wrapper, provider or client of that type in this agent, or return `None`."""
        return self if isinstance(self, service_type) else None

    def as_builder(self) -> "AIAgentBuilder":
        """Start to wrap this agent in middleware."""
        from agent_workflows.agents._middleware.agent import AIAgentBuilder

        return AIAgentBuilder(self)

    def as_ai_function(
        self, *, name: str | None = None, description: str | None = None, session: AgentSession | None = None
    ) -> "AIFunction":
        """A tool that asks this agent a `query` and returns its text. Without `session` each call starts afresh.

        A call fails if the agent asks for an approval. Raises `ConfigurationError` if the name is not valid.
        """
        from agent_workflows.agents._agent.agent_function import agent_as_function

        _check(session, None)
        return agent_as_function(self, name, description, session)

    async def evaluate(
        self,
        queries: Iterable[str],
        evaluator: _Evaluator[T],
        *,
        expected_output: Iterable[str] | None = None,
        expected_tool_calls: Iterable[Iterable[Any]] | None = None,
        num_repetitions: int = 1,
    ) -> T:
        """Run each query, and have the evaluator score the replies. See `agent_workflows.evaluation`."""
        return await evaluator.evaluate_agent(
            self,
            queries,
            expected_output=expected_output,
            expected_tool_calls=expected_tool_calls,
            num_repetitions=num_repetitions,
        )

    async def create_session(self) -> AgentSession:
        """Start a conversation."""
        return await self.create_session_core()

    async def serialize_session(self, session: AgentSession) -> dict[str, Any]:
        """Return the session as JSON data. Raises `AgentSessionError` or `JsonValueError` for a bad `state_bag`."""
        save_changes_in_place(session)
        return await self.serialize_session_core(session)

    async def deserialize_session(self, serialized_state: object) -> AgentSession:
        """Load what `serialize_session` returned. Raises `AgentSessionError` if it is damaged or too new."""
        return await self.deserialize_session_core(serialized_state)

    async def create_session_core(self) -> AgentSession:
        """Do the work of `create_session`."""
        return AgentSession()

    async def serialize_session_core(self, session: AgentSession) -> dict[str, Any]:
        """Do the work of `serialize_session`. Checkpoints then hold what it returns."""
        return session_to_json(session)

    async def deserialize_session_core(self, serialized_state: object) -> AgentSession:
        """Do the work of `deserialize_session`."""
        return session_from_json(serialized_state)

    def _has_own_session_format(self) -> bool:
        return self._serializes_unlike(AIAgent)

    def _serializes_unlike(self, base: type) -> bool:
        names = ("serialize_session", "serialize_session_core")
        return any(getattr(type(self), name) is not getattr(base, name) for name in names)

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
