"""The interface to whatever keeps a declarative workflow's agents and conversations."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from agent_workflows import RunStateError, WorkflowContext
from agent_workflows.agents import AgentResponseUpdate, AIFunction, AIFunctionFactory, ChatMessage

_current: ContextVar[WorkflowContext | None] = ContextVar("declarative_action_context", default=None)


def current_workflow_context() -> WorkflowContext:
    """The context of the action that is calling a provider or a handler, with its owner and idempotency key.

    Raises:
        RunStateError: no action is running in this task.
    """
    if (context := _current.get()) is None:
        raise RunStateError("No action of a declarative workflow is running here.")
    return context


def current_idempotency_key() -> str | None:
    context = _current.get()
    return None if context is None else context.idempotency_key


@contextmanager
def serving(context: WorkflowContext) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


class ResponseAgentProvider(ABC):
    """Runs agents by name and keeps their conversations. Subclass it for a service that hosts them.

    `InvokeFunctionTool` runs one of `functions` when its request is approved without a result. The two `allow_`
    settings are for a subclass to pass on to its service.
    """

    functions: Sequence[AIFunction] = ()
    allow_concurrent_invocation = False
    allow_multiple_tool_calls = False

    def __init__(
        self,
        *,
        functions: Iterable[AIFunction | Callable[..., object]] | None = None,
        allow_concurrent_invocation: bool = False,
        allow_multiple_tool_calls: bool = False,
    ) -> None:
        self.functions = [
            each if isinstance(each, AIFunction) else AIFunctionFactory.create(each) for each in functions or ()
        ]
        self.allow_concurrent_invocation = allow_concurrent_invocation
        self.allow_multiple_tool_calls = allow_multiple_tool_calls

    @abstractmethod
    async def create_conversation(self) -> str:
        """Begin a conversation, and return its id."""

    @abstractmethod
    async def create_message(self, conversation_id: str, conversation_message: ChatMessage) -> ChatMessage:
        """Add a message to a conversation, and return it with its `message_id`."""

    @abstractmethod
    async def get_message(self, conversation_id: str, message_id: str) -> ChatMessage:
        """Return one message of a conversation."""

    @abstractmethod
    def get_messages(
        self,
        conversation_id: str,
        limit: int | None = None,
        after: str | None = None,
        before: str | None = None,
        newest_first: bool = False,
    ) -> AsyncIterator[ChatMessage]:
        """Yield a conversation's messages. `after` and `before` are message ids, and count in the order asked for."""

    @abstractmethod
    def invoke_agent(
        self,
        agent_id: str,
        agent_version: str | None,
        conversation_id: str | None,
        messages: Sequence[ChatMessage] | None,
        input_arguments: Mapping[str, Any] | None,
    ) -> AsyncIterator[AgentResponseUpdate]:
        """Run an agent on a conversation, which `messages` and then its reply join, and yield the reply in pieces."""
