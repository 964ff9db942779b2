"""Options for a model call."""

import enum
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

from agent_workflows._json_values import json_schema
from agent_workflows.agents._tools.functions import AITool, as_tools


@attrs.frozen
class ChatResponseFormat:
    """The form of the answer: `TEXT`, any `JSON` object, or `for_json_schema(T)`."""

    TEXT: ClassVar["ChatResponseFormat"]
    JSON: ClassVar["ChatResponseFormat"]

    is_json: bool
    schema: Mapping[str, Any] | None = None
    schema_name: str | None = None
    schema_description: str | None = None

    @classmethod
    def for_json_schema(
        cls, schema: object, schema_name: str | None = None, schema_description: str | None = None
    ) -> "ChatResponseFormat":
        """Ask for JSON of a type, or of a schema given as a mapping. Read it with `response.parse(T)`.

        Raises:
            JsonTypeError: the type has no JSON form.
        """
        name = re.sub(r"[^A-Za-z0-9_-]", "_", schema_name or getattr(schema, "__name__", "response"))[:64]
        if schema_description is None and isinstance(schema, type) and schema.__module__ != "builtins":
            text = inspect.cleandoc(schema.__doc__ or "")
            # dataclass and NamedTuple write their signature as a docstring.
            schema_description = text if text and not text.startswith(f"{schema.__name__}(") else None
        return cls(True, dict(schema) if isinstance(schema, Mapping) else json_schema(schema), name, schema_description)


ChatResponseFormat.TEXT = ChatResponseFormat(False)
ChatResponseFormat.JSON = ChatResponseFormat(True)


class ChatToolMode(enum.StrEnum):
    """Whether the model may, must or must not call a tool. "Must" holds for a run's first model call."""

    AUTO = "auto"
    REQUIRE_ANY = "required"
    NONE = "none"


class ReasoningEffort(enum.StrEnum):
    """How long a model thinks before it answers."""

    NONE = "none"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    EXTRA_HIGH = "xhigh"


class ReasoningOutput(enum.StrEnum):
    """How much of its reasoning a model is asked to show."""

    NONE = "none"
    SUMMARY = "summary"
    FULL = "full"


@attrs.define(kw_only=True)
class ReasoningOptions:
    """Settings for a model that reasons. `effort` may also be a word of the service's own, such as "minimal".

    Raises:
        ValueError: `output` is unknown.
    """

    effort: ReasoningEffort | str | None = None
    output: ReasoningOutput | None = attrs.field(default=None, converter=attrs.converters.optional(ReasoningOutput))


@attrs.define(kw_only=True)
class ChatOptions:
    """Settings for a model call; `None` leaves the service's default. `tools` takes bare functions too.

    `additional_properties` are passed to the service as they are.

    Raises:
        ConfigurationError: two tools have one name.
    """

    instructions: str | None = None
    model_id: str | None = None
    tools: tuple[AITool, ...] = attrs.field(default=(), converter=as_tools)
    tool_mode: ChatToolMode | None = None
    allow_multiple_tool_calls: bool | None = None
    response_format: ChatResponseFormat | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    stop_sequences: Sequence[str] | None = None
    reasoning: ReasoningOptions | None = None
    additional_properties: Mapping[str, Any] | None = attrs.field(default=None, repr=False)
