"""Options for an agent and for one run."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import attrs

from agent_workflows.agents._chat.options import ChatOptions, ChatResponseFormat

if TYPE_CHECKING:
    from agent_workflows.agents._chat.client import ChatClient
    from agent_workflows.agents._providers.context import AIContextProvider
    from agent_workflows.agents._providers.history import ChatHistoryProvider


@attrs.define(kw_only=True)
class ChatClientAgentOptions:
    """Settings for a `ChatClientAgent`.

    A run raises `ToolLoopError` after `maximum_iterations_per_request` model calls that all asked for tools, or
    when tools fail in more than `maximum_consecutive_errors_per_request` rounds in a row.
    The model sees the text of a tool's exception only with `include_detailed_errors`.
    With `allow_concurrent_invocation` the calls of one reply run at once; their results keep the calls' order.
    """

    id: str | None = None
    name: str | None = None
    description: str | None = None
    chat_options: ChatOptions | None = None
    maximum_iterations_per_request: int = 40
    maximum_consecutive_errors_per_request: int = 3
    include_detailed_errors: bool = False
    allow_concurrent_invocation: bool = False
    ai_context_providers: "Sequence[AIContextProvider] | None" = None
    chat_history_provider: "ChatHistoryProvider | None" = None


@attrs.define
class AgentRunOptions:
    """Settings for one run of any agent."""

    response_format: ChatResponseFormat | None = attrs.field(default=None, kw_only=True)


@attrs.define
class ChatClientAgentRunOptions(AgentRunOptions):
    """Settings for one run. Instructions and tools add to the agent's own; other settings replace them.

    `chat_client_factory(client)` returns the client for this run's model calls.
    """

    chat_options: ChatOptions | None = None
    chat_client_factory: "Callable[[ChatClient], ChatClient] | None" = attrs.field(default=None, kw_only=True)


@attrs.define
class Settlement:
    """An object of its own, so that it is still the host's after middleware has copied the options."""

    owes_model_call: bool = False


@attrs.define
class SettlingRunOptions(ChatClientAgentRunOptions):
    """Asks an agent to act on answers and stop before the model, so that you can save what approved tools have done.

    If `settlement.owes_model_call` is true afterwards, run the agent again without messages.
    """

    settlement: Settlement = attrs.field(factory=Settlement)


def options_for_run(own: ChatOptions | None, run: AgentRunOptions | None) -> ChatOptions:
    own = own or ChatOptions()
    extra = (run.chat_options if isinstance(run, ChatClientAgentRunOptions) else None) or ChatOptions()
    changes = {name: value for name, value in attrs.asdict(extra, recurse=False).items() if value is not None}
    changes["instructions"] = "\n".join(filter(None, [own.instructions, extra.instructions])) or None
    changes["tools"] = (*own.tools, *extra.tools)
    changes["additional_properties"] = {
        **(own.additional_properties or {}),
        **(extra.additional_properties or {}),
    } or None
    if run is not None and run.response_format is not None:
        changes["response_format"] = run.response_format
    return attrs.evolve(own, **changes)
