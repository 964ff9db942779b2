"""The parts of a message.

Class and field names are a stored format. Every field is deeply immutable, which is why arguments, results and
properties are kept as text: a checkpoint need not look at a message twice, and nobody can alter a recorded call.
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


def properties_text(properties: Mapping[str, object] | str | None) -> str | None:
    """Text is what `attrs.evolve` and a stored session pass back."""
    if properties is None:
        return None
    if isinstance(properties, Mapping):
        return json.dumps(to_json(properties), sort_keys=True) if properties else None
    if isinstance(properties, str) and properties.startswith("{") and json.loads(properties):
        return properties
    raise TypeError(f"Additional properties and counts are a mapping, not a {type(properties).__name__}.")


def parse_properties(text: str | None) -> dict[str, Any]:
    return dict(json.loads(text)) if text else {}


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
class TextReasoningContent(AIContent):
    """What a model thought before it answered. It is no part of `text`, and other agents do not get it.

    `protected_data` is the service's encrypted form, and `additional_properties` what else the service wants back.
    """

    text: str = attrs.field(validator=instance_of(str))
    protected_data: str | None = attrs.field(default=None, repr=False)
    additional_properties_json: str | None = attrs.field(
        alias="additional_properties", default=None, converter=properties_text, kw_only=True, eq=False, repr=False
    )

    @property
    def additional_properties(self) -> dict[str, Any]:
        """A copy of the properties."""
        return parse_properties(self.additional_properties_json)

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
class UriContent(AIContent):
    """The address of an image or a file, which the model's service fetches."""

    uri: str = attrs.field(validator=instance_of(str))
    media_type: str = attrs.field(validator=instance_of(str))


Media: TypeAlias = DataContent | UriContent


@attrs.frozen
class FunctionCallContent(AIContent):
    """A model's call to a tool. `arguments` is given as a mapping or as JSON text.

    `additional_properties` is JSON that the service wants back with the call. Equality leaves it out.
    """

    call_id: str
    name: str
    arguments_json: str = attrs.field(alias="arguments", default="{}", converter=_arguments_text)
    additional_properties_json: str | None = attrs.field(
        alias="additional_properties", default=None, converter=properties_text, kw_only=True, eq=False, repr=False
    )

    @property
    def additional_properties(self) -> dict[str, Any]:
        """A copy of the properties."""
        return parse_properties(self.additional_properties_json)

    @property
    def arguments(self) -> dict[str, Any]:
        """A copy of the arguments. Raises `ToolArgumentsError` if the model did not write a JSON object."""
        return _parse_arguments(self.arguments_json)


@attrs.frozen(init=False)
class FunctionResultContent(AIContent):
    """A tool's result, as the text that the model reads. Any other value is written as JSON.

    A `DataContent` or `UriContent`, alone or in a list, goes to `attachments`, which the model is shown as they are.
    """

    call_id: str
    result: str
    is_error: bool = attrs.field(default=False, kw_only=True)
    attachments: tuple[Media, ...] = attrs.field(default=(), kw_only=True)

    def __init__(
        self, call_id: str, result: object, *, is_error: bool = False, attachments: Iterable[Media] = ()
    ) -> None:
        if isinstance(result, FunctionResultContent):  # From a tool, which does not know its call's id.
            is_error, attachments, result = result.is_error, result.attachments, result.result
        parts = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(part, TextContent | Media) for part in parts):
            attachments = [*(part for part in parts if isinstance(part, Media)), *attachments]
            rest = (part for part in parts if not isinstance(part, Media))
            result = "\n".join(part.text if isinstance(part, TextContent) else _as_text(part) for part in rest)
        self.__attrs_init__(call_id, _as_text(result), is_error=is_error, attachments=tuple(attachments))


@attrs.frozen
class ErrorContent(AIContent):
    """A failure that is reported in a response. It is never sent to a model."""

    message: str
    error_code: str | None = None
    details: str | None = None


@attrs.frozen
class UsageDetails:
    """Token counts, which add with `+`. `None` is a count that the service did not give.

    `additional_counts` has the service's other counts by name, such as reasoning and cached tokens.
    """

    input_token_count: int | None = None
    output_token_count: int | None = None
    total_token_count: int | None = None
    additional_counts_json: str | None = attrs.field(
        alias="additional_counts", default=None, converter=properties_text, kw_only=True
    )

    @property
    def additional_counts(self) -> dict[str, int]:
        """A copy of the other counts."""
        return parse_properties(self.additional_counts_json)

    def __add__(self, other: "UsageDetails") -> "UsageDetails":
        def add(a: int | None, b: int | None) -> int | None:
            return None if a is None and b is None else (a or 0) + (b or 0)

        ours, theirs = self.additional_counts, other.additional_counts
        return UsageDetails(
            add(self.input_token_count, other.input_token_count),
            add(self.output_token_count, other.output_token_count),
            add(self.total_token_count, other.total_token_count),
            additional_counts={name: add(ours.get(name), theirs.get(name)) for name in ours | theirs},
        )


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
    | TextReasoningContent
    | DataContent
    | UriContent
    | FunctionCallContent
    | FunctionResultContent
    | ErrorContent
    | UsageContent
    | ToolApprovalRequestContent
    | ToolApprovalResponseContent
)
CONTENT_TYPES: dict[str, type] = {kind.__name__: kind for kind in get_args(Content)}


def as_contents(contents: str | AIContent | Iterable[str | AIContent] | None) -> tuple[Content, ...]:
    if type(contents) is list and len(contents) == 1 and type(contents[0]) is TextContent:  # every streamed token
        return (contents[0],)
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
