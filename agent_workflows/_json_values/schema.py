"""Writes the JSON Schema of an annotation."""

import functools
from typing import Any, get_args, get_origin

import msgspec

from agent_workflows._json_values import msgspec_notes, pydantic_types
from agent_workflows._json_values.annotations import (
    ARRAYS,
    MAPPINGS,
    SCALARS,
    UNIONS,
    choices_of,
    description_in,
    is_fixed_tuple,
    unwrap,
)
from agent_workflows._json_values.fields import fields_of
from agent_workflows._json_values.writing import to_json
from agent_workflows._secret import SecretString


def json_schema(annotation: Any) -> dict[str, Any]:
    """Describe what `from_json` accepts. Raises `JsonTypeError`."""
    definitions: dict[str, Any] = {}
    schema = _schema(annotation, {}, definitions)
    return {**schema, "$defs": definitions} if definitions else schema


def _schema(annotation: Any, enclosing: dict[Any, list[str]], definitions: dict[str, Any]) -> dict[str, Any]:
    annotation, notes = unwrap(annotation)
    if pydantic_types.owns(annotation, notes):
        schema_of_ours = functools.partial(_schema, enclosing=enclosing, definitions=definitions)
        schema = pydantic_types.schema(annotation, notes, schema_of_ours, definitions)
    else:
        schema = _schema_or_reference(annotation, enclosing, definitions)
    schema = schema | msgspec_notes.keywords(annotation, notes)
    description = [description_in(notes) or schema.get("description"), *pydantic_types.limits_in_words(notes)]
    return schema | {"description": " ".join(filter(None, description))} if any(description) else schema


def _schema_or_reference(
    annotation: Any, enclosing: dict[Any, list[str]], definitions: dict[str, Any]
) -> dict[str, Any]:
    """Types are written in place, which small models follow better. Only one that holds itself gets a `$ref`."""
    key = (id(get_origin(annotation) or annotation), repr(annotation))
    if key in enclosing:
        names = enclosing[key]
        if not names:
            names.append(f"{getattr(annotation, '__name__', 'Type')}{len(definitions) + 1}")
            definitions[names[0]] = {}
        schema = {"$ref": f"#/$defs/{names[0]}"}
    else:
        names = []
        schema = _bare_schema(annotation, {**enclosing, key: names}, definitions)
        if names:
            definitions[names[0]] = schema
    return schema


def _bare_schema(annotation: Any, enclosing: dict[Any, list[str]], definitions: dict[str, Any]) -> dict[str, Any]:
    inner = functools.partial(_schema, enclosing=enclosing, definitions=definitions)
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Any:
        return {}
    if kind is SecretString:
        return {"type": "string", "format": "password"}
    if kind in SCALARS:
        return msgspec.json.schema(kind)
    if (choices := choices_of(annotation)) is not None:
        values = to_json(choices)
        kinds = {type(value) for value in values}
        return {**(inner(kinds.pop()) if len(kinds) == 1 else {}), "enum": values}
    if kind in UNIONS:
        return {"anyOf": [inner(member) for member in arguments]}
    if is_fixed_tuple(kind, arguments):
        size = len(arguments)
        return {"type": "array", "prefixItems": [inner(a) for a in arguments], "minItems": size, "maxItems": size}
    if kind in ARRAYS:
        return {"type": "array", "items": inner(arguments[0] if arguments else Any)}
    if kind in MAPPINGS:
        return {"type": "object", "additionalProperties": inner(arguments[1]) if arguments else True}
    fields = {name: field for name, field in fields_of(annotation).items() if field.init}
    return {
        "type": "object",
        "properties": {name: inner(field.annotation) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required],
        "additionalProperties": False,
    }
