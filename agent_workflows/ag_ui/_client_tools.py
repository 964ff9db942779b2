"""A front end's own tools and context: how they reach the agents, and how the tools' results come back."""

from collections.abc import Mapping, Sequence

from ag_ui.core import Message, RunAgentInput, TextPart, ToolMessage

from agent_workflows import ConfigurationError, ExternalRequest, ExternalResponse
from agent_workflows._front_ends.answers import ToolResult, response_with
from agent_workflows.ag_ui._errors import invalid_input
from agent_workflows.ag_ui._marker import Json
from agent_workflows.ag_ui._rights import ClientRights
from agent_workflows.ag_ui._thread import Thread
from agent_workflows.agents import AIFunctionDeclaration

MAX_TOOLS = 128

_NO_RESULT = ToolResult("The call got no result, because the user sent another message.", is_error=True)


def turn_options(body: RunAgentInput, rights: ClientRights, thread: Thread) -> Json | None:
    """Properties for a user's message. It passes through every orchestration and checkpoint, and they with it.

    Agents keep the last that they got. So a thread that may have had some gets empty ones once the options are off.
    """
    may_have_some = thread.pruned or any("client_tools" in each.accepted for each in thread.turns)
    if not (rights.use_client_tools or rights.use_client_context or may_have_some):
        return None
    entries = [f"{each.description}:\n{each.value}" for each in body.context or () if rights.use_client_context]
    instructions = "\n\n".join(["The user's application gives this context.", *entries]) if entries else None
    return {
        "_turn_options": {"instructions": instructions, "tools": _declared(body) if rights.use_client_tools else []}
    }


def _declared(body: RunAgentInput) -> list[Json]:
    if len(body.tools or ()) > MAX_TOOLS:
        raise invalid_input(f"A run may bring {MAX_TOOLS} tools at most.")
    declared: dict[str, Json] = {}
    for index, tool in enumerate(body.tools or ()):
        if tool.name in declared:
            raise invalid_input(f"tools[{index}]: Two tools are named {tool.name!r}.")
        if not isinstance(tool.parameters, dict | None):
            raise invalid_input(f"tools[{index}].parameters: Expected a JSON Schema, as an object.")
        try:
            schema = AIFunctionDeclaration(tool.name, tool.description, tool.parameters).json_schema
        except ConfigurationError as error:
            raise invalid_input(f"tools[{index}].name: {error}") from None
        declared[tool.name] = {"name": tool.name, "description": tool.description, "json_schema": schema}
    return list(declared.values())


def results_in(
    history: Sequence[Message], calls: Mapping[str, ExternalRequest], *, give_up: bool = False
) -> tuple[list[ExternalResponse], list[Json]]:
    """The responses to the open `calls`, which are by tool call id, and the messages that show them.

    With `give_up`, a call that has no result is answered too, or the agent would wait for it for ever.
    """
    given = {each.tool_call_id: each for each in history if isinstance(each, ToolMessage)}
    responses, shown = [], []
    for call_id, request in calls.items():
        if (message := given.get(call_id)) is None and not give_up:
            continue
        result = _NO_RESULT if message is None else _result(message)
        responses.append(response_with(request, result))
        own_id = {} if message is None else {"id": message.id}
        shown.append({**own_id, "role": "tool", "toolCallId": call_id, "content": result.result})
    return responses, shown


def _result(message: ToolMessage) -> ToolResult:
    text = message.content
    if not isinstance(text, str):
        if not all(isinstance(part, TextPart) for part in text):
            raise invalid_input(f"A tool's result is text, and message {message.id!r} has other parts.")
        text = "".join(part.text for part in text if isinstance(part, TextPart))
    return ToolResult("\n".join(filter(None, [text, message.error])), is_error=bool(message.error))
