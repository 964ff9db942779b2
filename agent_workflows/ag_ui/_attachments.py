"""The parts of a client's message, as contents for a model and as the thread keeps them."""

import base64
from typing import Any
from urllib.parse import unquote_to_bytes

from ag_ui.core import DataSource, Message, TextPart, UrlSource, UserMessage

from agent_workflows.ag_ui._errors import invalid_input
from agent_workflows.ag_ui._marker import Json
from agent_workflows.agents import DataContent, TextContent


def contents_of(message: UserMessage) -> list[TextContent | DataContent]:
    """Raises `RefusedError` for a part that cannot reach the model whole."""
    if isinstance(message.content, str):
        return [TextContent(message.content)]
    return [
        TextContent(part.text)
        if isinstance(part, TextPart)
        else _attachment(part, f"Part {index} of message {message.id!r}")
        for index, part in enumerate(message.content)
    ]


def _attachment(part: Any, where: str) -> DataContent:
    source, about = part.source, part.metadata if isinstance(part.metadata, dict) else {}
    name = next((about[key] for key in ("filename", "fileName", "name") if isinstance(about.get(key), str)), None)
    try:
        # A browser's FileReader gives a data URL, which front ends send as either kind of source.
        if isinstance(source, DataSource | UrlSource) and source.value[:5].lower() == "data:":
            heading, data = source.value[5:].split(",", 1)
            media_type, *parameters = heading.split(";")
            decoded = _from_base64(data) if "base64" in parameters else unquote_to_bytes(data)
            return DataContent(decoded, source.mime_type or media_type or "text/plain", name)
        if isinstance(source, DataSource):
            return DataContent(_from_base64(source.value), source.mime_type, name)
    except ValueError:
        raise invalid_input(f"{where} is not valid Base64.") from None
    # The model's service would fetch an address from inside its own network, and open a file under the server's key.
    raise invalid_input(f"{where} points to its data, and the server fetches nothing. Send the data itself.")


def _from_base64(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)


def recorded(message: Message) -> Json | None:
    """A client's message as the thread keeps it. The client warns of fields that it does not know."""
    content = getattr(message, "content", None)
    if message.role not in ("user", "assistant", "system", "developer") or content is None:
        return None
    if isinstance(content, list):
        content = [_known_fields(part) for part in content]
    name = getattr(message, "name", None)
    return {"id": message.id, "role": message.role, "content": content, **({"name": name} if name else {})}


def _known_fields(part: Any) -> Json:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    source = part.source.model_dump(by_alias=True, exclude=set(part.source.model_extra or ()))
    return {"type": part.type, "source": source, **({} if part.metadata is None else {"metadata": part.metadata})}
