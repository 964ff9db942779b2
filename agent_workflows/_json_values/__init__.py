"""JSON Schema for annotations, and checked conversion between JSON data and the declared types.

The walk over containers and classes is ours, because msgspec cannot refuse the unknown fields of an attrs class or
dataclass, and takes neither plain classes nor a union of several classes. msgspec handles the scalars and its own
constraints. pydantic handles its own types and constraints, and those of `annotated_types`.
"""

from agent_workflows._extras import needs_extra

with needs_extra("agents"):
    from agent_workflows._json_values.errors import JsonTypeError, JsonValueError
    from agent_workflows._json_values.fields import parameter_annotation
    from agent_workflows._json_values.reading import from_json, parse_json
    from agent_workflows._json_values.schema import json_schema
    from agent_workflows._json_values.writing import MAX_DEPTH, to_json, to_readable_json

__all__ = [
    "MAX_DEPTH",
    "JsonTypeError",
    "JsonValueError",
    "from_json",
    "json_schema",
    "parameter_annotation",
    "parse_json",
    "to_json",
    "to_readable_json",
]
