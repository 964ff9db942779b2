"""Chat messages, in the shape that .NET's declarative workflows give them."""

from functools import partial

from agent_workflows._formulas.code import Run
from agent_workflows._formulas.conversions import to_text
from agent_workflows._formulas.functions.calls import scalar
from agent_workflows._formulas.types import RECORD, TEXT, UNKNOWN, Record, Value


def _message(role: str, text: str) -> Record | None:
    return {"__type__": "ChatMessage", "Role": role, "Content": [{"Type": "Text", "Value": text}]} if text else None


scalar("UserMessage", [TEXT], RECORD)(partial(_message, "user"))
scalar("AgentMessage", [TEXT], RECORD)(partial(_message, "assistant"))


@scalar("MessageText", [UNKNOWN], TEXT)
def message_text(run: Run, value: Value) -> str:
    if type(value) is list:
        run.spend(5 * len(value))
        return run.join([text for message in value if (text := _text_of(run, message))], "\n")
    return _text_of(run, value) if type(value) is dict else to_text(value) or ""


def _text_of(run: Run, message: Record) -> str:
    """Its `Text`. A message from `UserMessage` has none, so there it is the text in its `Content`."""
    if "Text" in message and type(text := run.read(message, "Text")) is str:
        return text.strip()
    content = message.get("Content")
    if type(content) is not list:
        return ""
    run.spend(2 * len(content))
    return run.join(
        [part["Value"] for part in content if part.get("Type") == "Text" and type(part.get("Value")) is str]
    ).strip()
