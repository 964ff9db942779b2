"""Options for an agent and for one run."""

import attrs

from agent_workflows.agents._chat.options import ChatOptions, ChatResponseFormat


@attrs.define(kw_only=True)
class ChatClientAgentOptions:
    """Settings for a `ChatClientAgent`.

    A run raises `ToolLoopError` after `maximum_iterations_per_request` model calls that all asked for tools, or
    when tools fail in more than `maximum_consecutive_errors_per_request` rounds in a row.
    The model sees the text of a tool's exception only with `include_detailed_errors`.
    """

    id: str | None = None
    name: str | None = None
    description: str | None = None
    chat_options: ChatOptions | None = None
    maximum_iterations_per_request: int = 40
    maximum_consecutive_errors_per_request: int = 3
    include_detailed_errors: bool = False


@attrs.define
class AgentRunOptions:
    """Settings for one run of any agent."""

    response_format: ChatResponseFormat | None = attrs.field(default=None, kw_only=True)


@attrs.define
class ChatClientAgentRunOptions(AgentRunOptions):
    """Settings for one run. Instructions and tools add to the agent's own; other settings replace them."""

    chat_options: ChatOptions | None = None


@attrs.define
class SettlingRunOptions(ChatClientAgentRunOptions):
    """Asks an agent to act on approvals and stop before the model. One that will do so sets `honoured`."""

    honoured: bool = False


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
