"""The chat protocol: messages gather at an executor until a turn token tells it to act on them."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.executor import Executor
from agent_workflows._graph.message_types import TypeSet
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._graph.protocol import ProtocolBuilder, ProtocolDescriptor
from agent_workflows._graph.stateful import StatefulExecutor, StatefulExecutorOptions
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole

_BUFFERING = StatefulExecutorOptions(
    state_key="PendingMessages",
    auto_send_message_handler_result_object=False,
    auto_yield_output_handler_result_object=False,
)


@attrs.frozen
class TurnToken:
    """Tells an executor to act on the messages that it has gathered. `emit_events` asks for update events."""

    emit_events: bool | None = None

    @staticmethod
    def __after_input__(protocol: ProtocolDescriptor, input: object) -> list["TurnToken"]:
        return [TurnToken(True)] if is_chat_protocol(protocol) and not isinstance(input, TurnToken) else []


@attrs.frozen
class KeyedTurn(TurnToken):
    """The token of `as_ai_agent`. `key` is equal for equal input to one session. A stored format."""

    key: str = ""


@attrs.frozen
class ResetChatSignal:
    """Tells a hosted agent to forget its conversation."""


def is_chat_protocol(descriptor: ProtocolDescriptor) -> bool:
    return TurnToken in descriptor.accepts and TypeSet(descriptor.accepts).accepts([ChatMessage(ChatRole.USER)])


@attrs.define(kw_only=True)
class ChatProtocolExecutorOptions:
    """With `string_message_chat_role`, a string is accepted as a message from that role.

    Of `executor_options`, `retry` and `timeout` apply.
    """

    string_message_chat_role: ChatRole | None = None
    auto_send_turn_token: bool = True
    executor_options: ExecutorOptions | None = None


class ChatProtocolExecutor(StatefulExecutor[list[ChatMessage]], ABC):
    """Gathers messages in its state, and gives them to `take_turn` when a `TurnToken` arrives."""

    def __init__(
        self, id: str, options: ChatProtocolExecutorOptions | None = None, declare_cross_run_shareable: bool = False
    ) -> None:
        options = options or ChatProtocolExecutorOptions()
        given = options.executor_options or ExecutorOptions.default
        buffering = attrs.evolve(_BUFFERING, retry=given.retry, timeout=given.timeout)
        super().__init__(id, list, buffering, declare_cross_run_shareable=declare_cross_run_shareable)
        self.string_message_chat_role = options.string_message_chat_role
        self.auto_send_turn_token = options.auto_send_turn_token

    @property
    def supports_string_message(self) -> bool:
        """Whether a string is accepted as a message."""
        return self.string_message_chat_role is not None

    @abstractmethod
    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        """Act on the messages that have arrived since the last turn."""

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Accept messages and turn tokens, and declare that lists of messages and tokens are sent."""
        routes = super().configure_protocol(protocol_builder).route_builder
        if (role := self.string_message_chat_role) is not None:
            routes.add_handler(str, lambda text, context: self.add_message(ChatMessage(role, text), context))
        routes.add_handler(ChatMessage, self.add_message)
        routes.add_handler(Sequence[ChatMessage], self.add_messages)
        routes.add_handler(TurnToken, self._on_token)
        return protocol_builder.sends_message_types([list[ChatMessage], TurnToken])

    async def add_message(self, message: ChatMessage, context: WorkflowContext) -> None:
        """Keep a message for the next turn."""
        await self.add_messages([message], context)

    async def add_messages(self, messages: Iterable[ChatMessage], context: WorkflowContext) -> None:
        """Keep messages for the next turn."""
        await self.queue_state_update([*await self.read_state(context), *messages], context)

    async def process_turn_messages(
        self,
        process_func: Callable[[list[ChatMessage], WorkflowContext], Awaitable[list[ChatMessage] | None]],
        context: WorkflowContext,
    ) -> None:
        """Replace the gathered messages with `await process_func(messages, context)`. None leaves none."""
        await self.invoke_with_state(process_func, context)

    async def _on_token(self, token: TurnToken, context: WorkflowContext) -> None:
        messages = list(await self.read_state(context))
        await self.queue_state_update([], context)
        await self.take_turn(messages, context, token.emit_events)
        if self.auto_send_turn_token:
            await context.send_message(token)

    def _explain(self, state: Mapping[str, Any]) -> str | None:
        count = len(state.get(self.state_key, ()))
        return f"holds {count} message{'s' * (count > 1)}, and waits for a TurnToken to act." if count else None


@attrs.define(kw_only=True)
class ChatForwardingExecutorOptions:
    """With `string_message_chat_role`, a string is accepted, and sent on as a message from that role."""

    string_message_chat_role: ChatRole | None = None


class ChatForwardingExecutor(Executor):
    """Sends messages and turn tokens on as they come. It lets a fan-out start a chat workflow."""

    def __init__(self, id: str, options: ChatForwardingExecutorOptions | None = None) -> None:
        super().__init__(id, declare_cross_run_shareable=True)
        self._role = options.string_message_chat_role if options else None

    def configure_protocol(self, protocol_builder: ProtocolBuilder) -> ProtocolBuilder:
        """Accept and send messages and turn tokens."""
        routes = protocol_builder.route_builder
        if (role := self._role) is not None:
            routes.add_handler(str, lambda text, context: context.send_message(ChatMessage(role, text)))
        routes.add_handler(ChatMessage | TurnToken, lambda message, context: context.send_message(message))
        routes.add_handler(Sequence[ChatMessage], lambda messages, context: context.send_message(list(messages)))
        return protocol_builder.sends_message_types([ChatMessage, list[ChatMessage], TurnToken])

    async def reset(self) -> None:
        """There is nothing to forget, so the workflow can run again."""
