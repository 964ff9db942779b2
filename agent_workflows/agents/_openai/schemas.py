"""JSON Schemas in the forms that OpenAI accepts."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from agent_workflows.agents._chat.options import ChatResponseFormat

Schema: TypeAlias = dict[str, Any]

_WRAPPER_FIELD = "data"
_DEFINITIONS = ("$defs", "definitions")
_SCHEMAS_BY_NAME = ("properties", *_DEFINITIONS)
_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")

# The subset and the limits in OpenAI's guide to structured outputs. It refuses `strict` for a schema outside them.
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", *_DEFINITIONS),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_STRICT_FORMATS = {None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_STRICT_DEPTH, _STRICT_PROPERTIES, _STRICT_CHOICES = 10, 5000, 1000


def tool_parameters(schema: Mapping[str, Any]) -> Schema:
    return {"type": "object", "properties": {}, **_rewrite(schema, _with_items)}


def named_schema(format: ChatResponseFormat) -> dict[str, Any]:
    """The `json_schema` of a response format."""
    assert format.schema is not None
    schema = _rewrite(_wrap(format.schema) if is_wrapped(format) else format.schema, _with_items)
    described = {"description": format.schema_description} if format.schema_description else {}
    strict = {"strict": True} if _can_be_strict(schema) else {}
    return {"name": format.schema_name or "response", "schema": schema, **described, **strict}


def is_wrapped(format: ChatResponseFormat | None) -> bool:
    """The root must be an object, so any other value is asked for as an object's only field."""
    if format is None or format.schema is None:
        return False
    return format.schema.get("type") != "object" and "properties" not in format.schema


def unwrap(text: str) -> str:
    """The JSON of the wrapped value, as the model wrote it. Any other text stays as it is."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if not isinstance(data, dict) or list(data) != [_WRAPPER_FIELD]:
        return text
    return text[text.index(":") + 1 : text.rindex("}")].strip()


def _wrap(schema: Mapping[str, Any]) -> Schema:
    def follow_the_root(node: Schema) -> Schema:
        target = node.get("$ref", "")
        if not target.startswith("#") or target.startswith(("#/$defs/", "#/definitions/")):
            return node
        return {**node, "$ref": f"#/properties/{_WRAPPER_FIELD}{target[1:]}"}

    value = _rewrite(schema, follow_the_root)
    definitions = {keyword: value.pop(keyword) for keyword in _DEFINITIONS if keyword in value}
    return {
        "type": "object",
        "properties": {_WRAPPER_FIELD: value},
        "required": [_WRAPPER_FIELD],
        "additionalProperties": False,
        **definitions,
    }


def _with_items(node: Schema) -> Schema:
    """OpenAI refuses an array without `items`, even a tuple whose `prefixItems` say it all."""
    kind = node.get("type")
    if "array" not in (kind if isinstance(kind, list) else [kind]) or isinstance(node.get("items"), Mapping):
        return node
    positions = node.get("items") if isinstance(node.get("items"), list) else node.get("prefixItems")
    if not positions:
        return {**node, "items": {}}
    kinds = [each for place, each in enumerate(positions) if each not in positions[:place]]
    return {**node, "prefixItems": positions, "items": kinds[0] if len(kinds) == 1 else {"anyOf": kinds}}


def _rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to each schema inside, and never to data such as a default."""
    if isinstance(schema, list):
        return [_rewrite(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMAS:
            node[keyword] = _rewrite(value, change)
        elif keyword in _SCHEMAS_BY_NAME and isinstance(value, Mapping):
            node[keyword] = {name: _rewrite(each, change) for name, each in value.items()}
    return change(node)


def _can_be_strict(schema: Schema) -> bool:
    properties = choices = 0
    waiting: list[tuple[Any, int]] = [(schema, 1)]
    while waiting:
        node, depth = waiting.pop()
        if depth > _STRICT_DEPTH or not _is_strict_node(node):
            return False
        properties, choices = properties + len(node.get("properties", ())), choices + len(node.get("enum", ()))
        inner = [each for keyword in _SCHEMAS_BY_NAME for each in node.get(keyword, {}).values()]
        inner += [node["items"]] if "items" in node else []
        waiting += [(each, depth + 1) for each in inner] + [(each, depth) for each in node.get("anyOf", ())]
    return "anyOf" not in schema and properties <= _STRICT_PROPERTIES and choices <= _STRICT_CHOICES


def _is_strict_node(node: Any) -> bool:
    if not isinstance(node, Mapping) or node.keys() - _STRICT_KEYWORDS or node.get("format") not in _STRICT_FORMATS:
        return False
    if "$ref" in node:
        return len(node) == 1 and node["$ref"].count("/") in (0, 2)
    if "(?" in node.get("pattern", "").replace("(?:", ""):  # No looking ahead or behind.
        return False
    kind = node.get("type")
    if "object" in (kind if isinstance(kind, list) else [kind]):
        closed = node.get("additionalProperties") is False and "properties" in node
        return closed and set(node.get("required", ())) == set(node["properties"])
    return kind is not None or "anyOf" in node
