"""How both APIs are given a file."""

import mimetypes

from agent_workflows.agents._messages.contents import DataContent, TextContent, UriContent


def inline_text(content: TextContent | DataContent | UriContent) -> str | None:
    """A text file goes as text, which every server reads; few take a file part that is not a PDF."""
    if isinstance(content, TextContent):
        return content.text
    if isinstance(content, DataContent) and content.media_type.startswith(("text/", "application/json")):
        try:
            text = content.data.decode("utf-8-sig")
        except UnicodeDecodeError:
            return None
        return f"{content.name}:\n{text}" if content.name else text
    return None


def file_name(content: DataContent) -> str:
    """The Responses API tells a file's kind by its name."""
    return content.name or f"attachment{mimetypes.guess_extension(content.media_type) or ''}"
