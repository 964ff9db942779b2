"""Compacts what a model is shown, and leaves the history whole. Class and field names are a stored format."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import ClassVar

import attrs

from agent_workflows.agents._compaction.groups import CompactionMessageIndex, as_bytes, parts_of, summary_message
from agent_workflows.agents._compaction.strategies import CompactionStrategy
from agent_workflows.agents._messages.messages import AgentRequestMessageSourceType, ChatMessage
from agent_workflows.agents._providers.base import require_kind
from agent_workflows.agents._providers.context import AIContext, AIContextProvider, InvokingContext
from agent_workflows.agents._providers.state import ProviderSessionState


@attrs.frozen
class Compacted:
    """What stands for the first `covered` messages: each item of `shown` is the position of one, or a summary."""

    covered: int = 0
    shown: tuple[int | str, ...] = ()
    # Of the covered messages. If something else has changed them, compaction starts over.
    digest: str = ""


class CompactionProvider(AIContextProvider):
    """Shortens the prompt, and keeps its summaries in the session under `state_key`: by default the strategy's name.

    Among an agent's providers it acts once a run. Around the chat client it acts before each model call.
    Raises `ConfigurationError` if the strategy is not a `CompactionStrategy`.
    """

    _changes_only_the_prompt: ClassVar[bool] = True

    def __init__(self, strategy: CompactionStrategy, state_key: str | None = None) -> None:
        require_kind([strategy], CompactionStrategy)
        self._strategy = strategy
        self._state = ProviderSessionState(Compacted, lambda _: Compacted(), state_key or type(strategy).__name__)
        self.state_keys = [self._state.state_key]

    async def invoking_core(self, context: InvokingContext) -> AIContext:
        """Return the context with its messages compacted."""
        messages = _distinct(context.ai_context.messages)
        earlier = self._state.get_or_initialize_state(context.session)
        if earlier.covered > len(messages) or earlier.digest != _digest(messages[: earlier.covered]):
            earlier = Compacted()
        standing_in = [summary_message(each) if isinstance(each, str) else messages[each] for each in earlier.shown]
        index = CompactionMessageIndex([*standing_in, *messages[earlier.covered :]])
        await self._strategy._compact(index)

        positions = {id(message): at for at, message in enumerate(messages)}
        shown = [positions.get(id(message), message.text) for message in index.get_included_messages()]
        self._state.save_state(context.session, _as_state(shown, messages))
        return attrs.evolve(context.ai_context, messages=[self._message(each, messages) for each in shown])

    async def invoked_core(self, context: AIContextProvider.InvokedContext) -> None:
        """There is nothing to store."""

    def _message(self, item: int | str, messages: Sequence[ChatMessage]) -> ChatMessage:
        if isinstance(item, int):
            return messages[item]
        return self._marked(summary_message(item), AgentRequestMessageSourceType.CHAT_HISTORY)[0]


def _as_state(shown: list[int | str], messages: Sequence[ChatMessage]) -> Compacted:
    """Leave out the untouched end, which may hold messages that another provider adds for one call."""
    covered, length = len(messages), len(shown)
    while length and shown[length - 1] == covered - 1:
        covered, length = covered - 1, length - 1
    return Compacted(covered, tuple(shown[:length]), _digest(messages[:covered]))


def _distinct(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """A message is known by its identity here, so one that was sent twice needs a copy."""
    last = {id(message): at for at, message in enumerate(messages)}
    return [message if last[id(message)] == at else attrs.evolve(message) for at, message in enumerate(messages)]


def _digest(messages: Iterable[ChatMessage]) -> str:
    digest = hashlib.sha256()
    for message in messages:
        digest.update(b"\0")
        for content in message.contents:
            for part in parts_of(content):
                digest.update(part if isinstance(part, bytes) else as_bytes(part))
    return digest.hexdigest()[:32]
