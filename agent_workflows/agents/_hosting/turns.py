"""Turns that last several supersteps, taken one at a time. Class and field names are a stored format."""

from abc import abstractmethod
from typing import ClassVar, cast

import attrs

from agent_workflows._graph.context import WorkflowContext
from agent_workflows._graph.options import ExecutorOptions
from agent_workflows._kernel.context import DeliveryContext
from agent_workflows.agents._hosting.chat_protocol import (
    ChatProtocolExecutor,
    ChatProtocolExecutorOptions,
    KeyedTurn,
    TurnToken,
)
from agent_workflows.agents._messages.messages import ChatMessage, ChatRole

TAKES_STRINGS = ChatProtocolExecutorOptions(string_message_chat_role=ChatRole.USER, auto_send_turn_token=False)


@attrs.frozen
class TurnContinuation(TurnToken):
    """What an executor sends itself, to go on after the work so far has been committed."""


@attrs.frozen
class SpeakerDone(TurnToken):
    """A participant's token, which follows the `message_count` messages of its reply."""

    message_count: int = 0


@attrs.frozen
class WaitingTurn:
    messages: tuple[ChatMessage, ...]
    emit_events: bool | None


def continue_next_step(context: WorkflowContext) -> None:
    context._send_to_self(TurnContinuation())


def tool_key_base(context: WorkflowContext) -> str:
    """What tools' keys derive from. Input that is sent again starts a new branch, so its token stands in for that."""
    message = cast(DeliveryContext, context).message
    return context._key_on(message.key) if isinstance(message, KeyedTurn) else context.idempotency_key


class SerialTurnExecutor(ChatProtocolExecutor):
    """A turn that is given while another is open, say for an approval, waits until that one is over."""

    saved_fields: ClassVar[tuple[str, ...]] = ("_waiting",)

    def __init__(self, id: str, options: ExecutorOptions | None) -> None:
        super().__init__(id, attrs.evolve(TAKES_STRINGS, executor_options=options))
        self._waiting: list[WaitingTurn] = []

    @abstractmethod
    def _is_busy(self) -> bool: ...

    @abstractmethod
    async def _begin(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None: ...

    async def _continue(self, context: WorkflowContext) -> None:
        """Go on with the open turn, if it asked for that."""

    async def _hear(self, reply: list[ChatMessage], context: WorkflowContext) -> None:
        """Take the reply of the participant that was given the word."""

    async def take_turn(self, messages: list[ChatMessage], context: WorkflowContext, emit_events: bool | None) -> None:
        self._waiting.append(WaitingTurn(tuple(messages), emit_events))
        await self._begin_next(context)

    async def _on_token(self, token: TurnToken, context: WorkflowContext) -> None:
        if isinstance(token, SpeakerDone):
            # Whatever came before the reply is from the user, and stays for the user's next turn.
            messages = await self.read_state(context)
            start = len(messages) - token.message_count
            await self.queue_state_update(messages[:start], context)
            await self._hear(messages[start:], context)
        elif not isinstance(token, TurnContinuation):
            await super()._on_token(token, context)
        elif self._is_busy():
            await self._continue(context)
        else:
            await self._begin_next(context)

    async def _begin_next(self, context: WorkflowContext) -> None:
        if self._waiting and not self._is_busy():
            turn = self._waiting.pop(0)
            await self._begin(list(turn.messages), context, turn.emit_events)

    def _let_next_begin(self, context: WorkflowContext) -> None:
        if self._waiting:
            continue_next_step(context)
