"""The parts of a message.

Class and field names are a stored format. Every field is deeply immutable, which is why arguments and results
are kept as text: a checkpoint then need not look at a message twice, and nobody can alter a recorded call.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, get_args

import attrs
from attrs.validators import instance_of

from agent_workflows._json_values import JsonValueError, parse_json, to_json
from agent_workflows.agents._errors import ToolArgumentsError


def _as_text(value: object) -> str:
    data = to_json(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _arguments_text(arguments: Mapping[str, object] | str | None) -> str:
    return _as_text(arguments or {})


def _edited_arguments_text(arguments: Mapping[str, object] | str | None) -> str | None:
    return None if arguments is None else _arguments_text(arguments)


def _parse_arguments(text: str) -> dict[str, Any]:
    try:
        arguments = parse_json(text)
    except JsonValueError as error:
        raise ToolArgumentsError(f"The arguments cannot be read: {error.problem}.") from None
    if not isinstance(arguments, dict):
        raise ToolArgumentsError("The arguments must be a JSON object.")
    return arguments


@attrs.frozen
class AIContent:
    """The base of the parts of a message."""


@attrs.frozen
class TextContent(AIContent):
    """Text."""

    text: str = attrs.field(validator=instance_of(str))

    def __str__(self) -> str:
        return self.text


@attrs.frozen
class DataContent(AIContent):
    """Bytes with a media type, such as an image."""

    data: bytes = attrs.field(validator=instance_of(bytes), repr=lambda data: f"<{len(data)} bytes>")
    media_type: str
    name: str | None = None

    @property
    def base64_data(self) -> str:
        """The bytes in Base64."""
        return base64.b64encode(self.data).decode()

    @property
    def uri(self) -> str:
        """The bytes as a `data:` URI."""
        return f"data:{self.media_type};base64,{self.base64_data}"


@attrs.frozen
class FunctionCallContent(AIContent):
    """A model's call to a tool. `arguments` is given as a mapping or as JSON text."""

    call_id: str
    name: str
    arguments_json: str = attrs.field(alias="arguments", default="{}", converter=_arguments_text)

    @property
    def arguments(self) -> dict[str, Any]:
        """A copy of the arguments. Raises `ToolArgumentsError` if the model did not write a JSON object."""
        return _parse_arguments(self.arguments_json)


@attrs.frozen
class FunctionResultContent(AIContent):
    """A tool's result, as the text that the model reads. Any other value is written as JSON."""

    call_id: str
    result: str = attrs.field(converter=_as_text)
    is_error: bool = attrs.field(default=False, kw_only=True)


@attrs.frozen
class ErrorContent(AIContent):
    """A failure that is reported in a response. It is never sent to a model."""

    message: str
    error_code: str | None = None
    details: str | None = None


@attrs.frozen
class UsageDetails:
    """Token counts, which add with `+`. `None` is a count that the service did not give."""

    input_token_count: int | None = None
    output_token_count: int | None = None
    total_token_count: int | None = None

    def __add__(self, other: "UsageDetails") -> "UsageDetails":
        pairs = zip(attrs.astuple(self), attrs.astuple(other), strict=True)
        return UsageDetails(*(None if a is None and b is None else (a or 0) + (b or 0) for a, b in pairs))


@attrs.frozen
class UsageContent(AIContent):
    """Token counts in a stream. Merging moves them to the response's `usage`."""

    details: UsageDetails


@attrs.frozen
class ToolApprovalResponseContent(AIContent):
    """The answer to a `ToolApprovalRequestContent`; make it with the request's `create_response`.

    `tool_call` is for display. What runs is the call that the session recorded, with `arguments` if they are given.
    """

    request_id: str
    approved: bool = attrs.field(validator=instance_of(bool))
    tool_call: FunctionCallContent
    reason: str | None = None
    arguments_json: str | None = attrs.field(
        alias="arguments", default=None, converter=_edited_arguments_text, kw_only=True
    )

    @property
    def arguments(self) -> dict[str, Any] | None:
        """A copy of the edited arguments, if any. Raises `ToolArgumentsError` if they are not a JSON object."""
        return None if self.arguments_json is None else _parse_arguments(self.arguments_json)


@attrs.frozen
class ToolApprovalRequestContent(AIContent):
    """A call that waits for approval. Send the answer in the next run on the same session."""

    request_id: str
    tool_call: FunctionCallContent

    def create_response(
        self, approved: bool, reason: str | None = None, *, arguments: Mapping[str, object] | None = None
    ) -> ToolApprovalResponseContent:
        """Approve or deny. `arguments` replaces all of the model's. Raises `TypeError` unless `approved` is a bool."""
        if not isinstance(approved, bool):
            raise TypeError(f"approved must be True or False, not {approved!r}.")
        return ToolApprovalResponseContent(self.request_id, approved, self.tool_call, reason, arguments=arguments)


# Fields are annotated with this union, not with the base, so that checkpoints find every class from ChatMessage.
Content: TypeAlias = (
    TextContent
    | DataContent
    | FunctionCallContent
    | FunctionResultContent
    | ErrorContent
    | UsageContent
    | ToolApprovalRequestContent
    | ToolApprovalResponseContent
)
CONTENT_TYPES: dict[str, type] = {kind.__name__: kind for kind in get_args(Content)}


def as_contents(contents: str | AIContent | Iterable[str | AIContent] | None) -> tuple[Content, ...]:
    result: list[Content] = []
    for item in [contents] if isinstance(contents, str | AIContent | Mapping) else contents or ():
        if isinstance(item, str):
            result.append(TextContent(item))
        elif isinstance(item, Content):
            result.append(item)
        elif isinstance(item, Mapping):
            raise TypeError(f"A message cannot hold a {type(item).__name__}. Write ChatMessage(role, text).")
        else:
            raise TypeError(f"A message cannot hold a {type(item).__name__}. Use str or {', '.join(CONTENT_TYPES)}.")
    return tuple(result)


def text_of(contents: Iterable[AIContent]) -> str:
    return "".join(content.text for content in contents if isinstance(content, TextContent))
