"""When a conversation is compacted, and how."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from agent_workflows._errors import ConfigurationError
from agent_workflows._graph.builder import flatten
from agent_workflows.agents._chat.client import ChatClient
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._compaction.groups import CompactionMessageIndex, GroupKind, MessageGroup
from agent_workflows.agents._errors import IncompleteResponseError
from agent_workflows.agents._messages.contents import FunctionCallContent, FunctionResultContent, Media
from agent_workflows.agents._messages.messages import ChatMessage, require_whole
from agent_workflows.agents._providers.base import require_kind
from agent_workflows.agents._providers.history import ChatReducer

Trigger: TypeAlias = Callable[[CompactionMessageIndex], bool]

_logger = logging.getLogger("agent_workflows.agents")
_SUMMARIZATION_PROMPT = (
    "The next message is the older part of a conversation. Write a short summary that can stand in its place. "
    "Keep what later turns may need: facts, decisions, the user's wishes, and what each tool call did."
)


class CompactionTriggers:
    """Conditions on what the model would be shown. A token is 4 bytes.

    Any function will do that reads the index's `included_message_count`, `included_token_count`,
    `included_turn_count` or `included_group_count`.
    """

    @staticmethod
    def always(index: CompactionMessageIndex) -> bool:
        """Pass this function itself."""
        return True

    @staticmethod
    def messages_exceed(max_messages: int) -> Trigger:
        """There are more messages than this."""
        return lambda index: index.included_message_count > max_messages

    @staticmethod
    def tokens_exceed(max_tokens: int) -> Trigger:
        """There are more tokens than this."""
        return lambda index: index.included_token_count > max_tokens

    @staticmethod
    def turns_exceed(max_turns: int) -> Trigger:
        """There are more turns than this. Each message from the user begins one."""
        return lambda index: index.included_turn_count > max_turns

    @staticmethod
    def groups_exceed(max_groups: int) -> Trigger:
        """There are more groups than this. A message is a group, but calls form one with their results."""
        return lambda index: index.included_group_count > max_groups


class CompactionStrategy(ABC):
    """Begins when `trigger` is true, and stops when `target` is: by default, when the trigger is false.

    Whole groups go, oldest first. System messages, calls that await a result and the newest group always stay.
    Raises `ConfigurationError` if a trigger is not a function.
    """

    def __init__(self, trigger: Trigger, target: Trigger | None = None) -> None:
        if not callable(trigger) or not (target is None or callable(target)):
            raise ConfigurationError("A trigger is a function, such as CompactionTriggers.tokens_exceed(8000).")
        self.trigger = trigger
        self.target: Trigger = target or (lambda index: not trigger(index))

    def as_chat_reducer(self) -> ChatReducer:
        """A reducer that shortens the history itself, where a `CompactionProvider` shortens only the prompt."""
        return _StrategyReducer(self)

    async def _compact(self, index: CompactionMessageIndex) -> None:
        if self.trigger(index):
            await self._remove(index)

    @abstractmethod
    async def _remove(self, index: CompactionMessageIndex) -> None: ...

    def _exclude_to_target(self, index: CompactionMessageIndex, groups: Iterable[MessageGroup]) -> list[MessageGroup]:
        excluded = []
        for group in groups:
            index.exclude(group)
            excluded.append(group)
            if self.target(index):
                break
        return excluded


class TruncationCompactionStrategy(CompactionStrategy):
    """Drops the oldest groups."""

    def __init__(self, trigger: Trigger, minimum_preserved_groups: int = 32, target: Trigger | None = None) -> None:
        super().__init__(trigger, target)
        self.minimum_preserved_groups = minimum_preserved_groups

    async def _remove(self, index: CompactionMessageIndex) -> None:
        self._exclude_to_target(index, index.removable(self.minimum_preserved_groups))


class SlidingWindowCompactionStrategy(CompactionStrategy):
    """Drops the oldest turns. What comes before the first message from the user stays, such as a summary."""

    def __init__(self, trigger: Trigger, minimum_preserved_turns: int = 1, target: Trigger | None = None) -> None:
        super().__init__(trigger, target)
        self.minimum_preserved_turns = minimum_preserved_turns

    async def _remove(self, index: CompactionMessageIndex) -> None:
        turns = sorted({group.turn_index for group in index.included_groups() if group.kind is not GroupKind.SYSTEM})
        old = set(turns[: -max(self.minimum_preserved_turns, 1)]) - {0}
        removable = [group for group in index.removable(1) if group.turn_index in old]
        for _, groups in itertools.groupby(removable, lambda group: group.turn_index):
            for group in groups:
                index.exclude(group)
            if self.target(index):
                break


class ToolResultCompactionStrategy(CompactionStrategy):
    """Replaces the oldest calls and their results by one message that lists each tool's results."""

    def __init__(self, trigger: Trigger, minimum_preserved_groups: int = 16, target: Trigger | None = None) -> None:
        super().__init__(trigger, target)
        self.minimum_preserved_groups = minimum_preserved_groups

    async def _remove(self, index: CompactionMessageIndex) -> None:
        for group in index.removable(self.minimum_preserved_groups):
            if group.kind is GroupKind.TOOL_CALL:
                contents = [content for message in group.messages for content in message.contents]
                names = {each.call_id: each.name for each in contents if isinstance(each, FunctionCallContent)}
                results = [each for each in contents if isinstance(each, FunctionResultContent)]
                lines = [f"{names.get(each.call_id, 'A tool')}: {each.result}" for each in results]
                index.exclude(group)
                index.summarize(group, "\n".join(["[Tool Calls]", *lines]), group.turn_index)
                if self.target(index):
                    break


class SummarizationCompactionStrategy(CompactionStrategy):
    """Replaces the oldest groups by a summary that `chat_client` writes. One that fails is logged, and changes nothing.

    Give a `target` well below the trigger, or nearly every later turn pays for a new summary.
    """

    def __init__(
        self,
        chat_client: ChatClient,
        trigger: Trigger,
        minimum_preserved_groups: int = 8,
        summarization_prompt: str | None = None,
        target: Trigger | None = None,
    ) -> None:
        super().__init__(trigger, target)
        require_kind([chat_client], ChatClient)
        self.chat_client, self.minimum_preserved_groups = chat_client, minimum_preserved_groups
        self.summarization_prompt = summarization_prompt or _SUMMARIZATION_PROMPT

    async def _remove(self, index: CompactionMessageIndex) -> None:
        groups = self._exclude_to_target(index, index.removable(self.minimum_preserved_groups))
        is_only_a_summary = len(groups) == 1 and groups[0].kind is GroupKind.SUMMARY
        if groups and not is_only_a_summary and (summary := await self._write_summary(groups)):
            index.summarize(groups[0], f"[Summary]\n{summary}", turn_index=0)
        else:
            for group in groups:
                index.include(group)

    async def _write_summary(self, groups: Sequence[MessageGroup]) -> str | None:
        # As one text: given the messages themselves, a model tends to carry on the conversation.
        transcript = "\n".join(line for group in groups for message in group.messages for line in _lines(message))
        options = ChatOptions(instructions=self.summarization_prompt)
        try:
            response = await self.chat_client.get_response([ChatMessage("user", transcript)], options)
            require_whole(response.finish_reason, response.text)
            if not response.text.strip():
                raise IncompleteResponseError("The summary is empty.")
        except Exception:
            _logger.warning("The conversation could not be summarised, and stays as it is.", exc_info=True)
            return None
        return response.text


def _lines(message: ChatMessage) -> Iterator[str]:
    speaker = message.author_name or message.role.value
    if message.text:
        yield f"{speaker}: {message.text}"
    for content in message.contents:
        if isinstance(content, FunctionCallContent):
            yield f"{speaker} calls {content.name} ({content.call_id}) with {content.arguments_json}"
        elif isinstance(content, FunctionResultContent):
            yield f"Result of {content.call_id}: {content.result}"
        elif isinstance(content, Media):
            yield f"{speaker} attaches a file of type {content.media_type}."


class PipelineCompactionStrategy(CompactionStrategy):
    """Applies the strategies in order, each if its own trigger is true."""

    def __init__(self, *strategies: CompactionStrategy | Iterable[CompactionStrategy]) -> None:
        super().__init__(CompactionTriggers.always)
        self.strategies: Sequence[CompactionStrategy] = flatten(*strategies)
        require_kind(self.strategies, CompactionStrategy)

    async def _remove(self, index: CompactionMessageIndex) -> None:
        for strategy in self.strategies:
            await strategy._compact(index)


class _StrategyReducer(ChatReducer):
    def __init__(self, strategy: CompactionStrategy) -> None:
        self._strategy = strategy

    async def reduce(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        index = CompactionMessageIndex(messages)
        await self._strategy._compact(index)
        return index.get_included_messages()
