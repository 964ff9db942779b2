"""A model for tests, which says what it is told to and is as strict as a real service."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import anyio.lowlevel
import attrs

from agent_workflows.agents import (
    AIContent,
    ChatClient,
    ChatClientError,
    ChatFinishReason,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    ChatResponseUpdate,
    ChatRole,
    DataContent,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
    TextReasoningContent,
    UriContent,
)

_Piece: TypeAlias = str | AIContent | ChatResponseUpdate | Exception
_Reply: TypeAlias = _Piece | Iterable[_Piece]
_Prompt: TypeAlias = str | AIContent | ChatMessage | Iterable[str | AIContent | ChatMessage] | None


class ScriptedChatClient(ChatClient):
    """Gives scripted replies, and records `prompts` and `options`, one of each per call.

    `replies` is a list, used in order, or a plain or async function of the prompt (and of the options, if it takes
    two arguments). A function needs no state, so it also works after a resume in another process.

    A reply is a piece, or a list of pieces that stream one by one: text, `ScriptedChatClient.call(...)`,
    any other content or update, or an exception to raise at that point.

    A call raises `ChatClientError` when the replies have run out, and with status 400 for what services refuse:
    no input, an empty message, a call without its result or the reverse, and a call id that is used twice.
    """

    def __init__(self, replies: str | Iterable[_Reply] | Callable[..., _Reply | Awaitable[_Reply]]) -> None:
        self._replies = replies if callable(replies) else [replies] if isinstance(replies, str) else list(replies)
        self.prompts: list[list[ChatMessage]] = []
        self.options: list[ChatOptions] = []

    @staticmethod
    def call(
        name: str, arguments: Mapping[str, object] | str | None = None, *, call_id: str = ""
    ) -> FunctionCallContent:
        """A tool call for a reply. Without `call_id` it is numbered after the calls in the prompt."""
        return FunctionCallContent(call_id, name, arguments)

    async def get_streaming_response(
        self, messages: _Prompt, options: ChatOptions | None = None
    ) -> AsyncIterator[ChatResponseUpdate]:
        prompt, options = list(ChatResponse(messages).messages), options or ChatOptions()
        self.prompts.append(prompt)
        self.options.append(options)
        used = _check(prompt)
        reply = await self._reply(prompt, options)
        finish_reason: ChatFinishReason | None = ChatFinishReason.STOP
        for piece in [reply] if isinstance(reply, _Piece) else reply:
            await anyio.lowlevel.checkpoint()
            if isinstance(piece, Exception):
                raise piece
            if isinstance(piece, FunctionCallContent):
                piece = attrs.evolve(piece, call_id=piece.call_id or f"call_{len(used) + 1}")
                used.add(piece.call_id)
                finish_reason = ChatFinishReason.TOOL_CALLS
            update = piece if isinstance(piece, ChatResponseUpdate) else ChatResponseUpdate(ChatRole.ASSISTANT, piece)
            if update.finish_reason is not None:
                finish_reason = None
            yield update
        if finish_reason is not None:
            yield ChatResponseUpdate(ChatRole.ASSISTANT, finish_reason=finish_reason)

    async def _reply(self, prompt: list[ChatMessage], options: ChatOptions) -> _Reply:
        if isinstance(self._replies, list):
            if len(self.prompts) > len(self._replies):
                raise ChatClientError(f"Call {len(self.prompts)} has no reply: the script has {len(self._replies)}.")
            return self._replies[len(self.prompts) - 1]
        parameters = inspect.signature(self._replies).parameters.values()
        wants_options = sum(parameter.default is parameter.empty for parameter in parameters) > 1
        reply = self._replies(prompt, options) if wants_options else self._replies(prompt)
        return await reply if inspect.isawaitable(reply) else reply


def _refuse(problem: str) -> ChatClientError:
    return ChatClientError(f"A real service would refuse this prompt: {problem}.", 400)


def _check(prompt: Sequence[ChatMessage]) -> set[str]:
    """Return the prompt's call ids."""
    if all(message.role is ChatRole.SYSTEM for message in prompt):
        raise _refuse("it has no input")
    used: set[str] = set()
    unanswered: set[str] = set()
    for index, message in enumerate(prompt):
        if all(isinstance(content, TextContent) and not content.text.strip() for content in message.contents):
            raise _refuse(f"message {index} is empty")
        if unanswered and message.role is not ChatRole.TOOL:
            raise _refuse(f"call {min(unanswered)!r} has no result before message {index}")
        for content in message.contents:
            if isinstance(content, FunctionCallContent) and message.role is ChatRole.ASSISTANT:
                if content.call_id in used:
                    raise _refuse(f"call id {content.call_id!r} is used twice")
                used.add(content.call_id)
                unanswered.add(content.call_id)
            elif isinstance(content, FunctionResultContent) and message.role is ChatRole.TOOL:
                if content.call_id not in unanswered:
                    raise _refuse(f"the result for {content.call_id!r} in message {index} follows no open call")
                unanswered.remove(content.call_id)
            elif isinstance(content, TextReasoningContent) and message.role is ChatRole.ASSISTANT:
                continue
            elif message.role is ChatRole.TOOL or not isinstance(content, TextContent | DataContent | UriContent):
                raise _refuse(f"message {index}, from the {message.role}, holds a {type(content).__name__}")
    if unanswered:
        raise _refuse(f"call {min(unanswered)!r} has no result")
    return used
