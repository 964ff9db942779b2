"""Instructions and tools that a remote caller brings for a turn, as AG-UI's clients do.

They ride on the user's message, so that they reach every agent of an orchestration on any worker. A stored format.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from agent_workflows.agents._agent.options import ChatClientAgentRunOptions, options_for_run
from agent_workflows.agents._chat.options import ChatOptions
from agent_workflows.agents._messages.messages import ChatMessage
from agent_workflows.agents._tools.functions import CallersDeclaration

_KEY = "_turn_options"

# {"instructions": text or None, "tools": [{"name": ..., "description": ..., "json_schema": ...}]}
TurnOptions: TypeAlias = dict[str, Any]


def latest_turn_options(messages: Sequence[ChatMessage], earlier: TurnOptions | None) -> TurnOptions | None:
    """The earlier ones hold until others come, as not every turn of a group chat brings a user's message."""
    for message in reversed(messages):
        if _KEY in (properties := message.additional_properties):
            return properties[_KEY] or None
    return earlier


def without_turn_options(message: ChatMessage) -> ChatMessage:
    properties = message.additional_properties
    if _KEY not in properties:
        return message
    return attrs.evolve(message, additional_properties={key: each for key, each in properties.items() if key != _KEY})


def with_turn_options(
    options: ChatClientAgentRunOptions | None, added: TurnOptions | None
) -> ChatClientAgentRunOptions | None:
    if added is None:
        return options
    tools = [
        CallersDeclaration(t["name"], t.get("description"), t.get("json_schema")) for t in added.get("tools") or ()
    ]
    callers = ChatClientAgentRunOptions(ChatOptions(instructions=added.get("instructions"), tools=tools))
    if options is None:
        return callers
    return attrs.evolve(options, chat_options=options_for_run(options.chat_options, callers))
