"""A reducer that keeps the last few messages."""

from collections.abc import Sequence

from agent_workflows._errors import ConfigurationError
from agent_workflows.agents._compaction.groups import CompactionMessageIndex, GroupKind
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._providers.history import ChatReducer


class MessageCountingChatReducer(ChatReducer):
    """Keeps the system messages and the last `target_count` others, without tool calls and their results.

    Calls stay until the model has answered to their results, or it would make them again.
    Raises `ConfigurationError` if the count is below 1.
    """

    def __init__(self, target_count: int) -> None:
        if target_count < 1:
            raise ConfigurationError(f"target_count must be 1 or more, not {target_count}.")
        self.target_count = target_count

    async def reduce(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """Return the messages to keep."""
        groups = CompactionMessageIndex(messages).included_groups()
        spoken = [group for group in groups if group.kind not in (GroupKind.SYSTEM, GroupKind.TOOL_CALL)]
        answers = [at for at, group in enumerate(groups) if group.kind is GroupKind.ASSISTANT_TEXT]
        unfinished = groups[answers[-1] + 1 :] if answers else groups
        kept = {*spoken[-self.target_count :], *(group for group in unfinished if group.kind is GroupKind.TOOL_CALL)}
        kept |= {group for group in groups if group.kind is GroupKind.SYSTEM or group.open_call_ids}
        return [message for group in groups if group in kept for message in group.messages]
