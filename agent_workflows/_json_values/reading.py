"""Builds values of declared types from JSON."""

import json
from typing import Any, get_args, get_origin

import msgspec

from agent_workflows._json_values import msgspec_notes, pydantic_types
from agent_workflows._json_values.annotations import (
    ARRAYS,
    MAPPINGS,
    PRIMITIVES,
    SCALARS,
    UNIONS,
    choices_of,
    is_fixed_tuple,
    is_whole_float,
    unwrap,
)
from agent_workflows._json_values.errors import JsonValueError, check_finite, construct
from agent_workflows._json_values.fields import fields_of
from agent_workflows._json_values.writing import MAX_DEPTH, to_json
from agent_workflows._secret import SecretString


def from_json(annotation: Any, data: object) -> Any:
    """Build the declared type from parsed JSON. Raises `JsonValueError` or `JsonTypeError`."""
    # to_json refuses NaN and deep nesting, also under `Any`, and the copy keeps `data` from being shared.
    return _build(annotation, to_json(data), "$")


def parse_json(text: str | bytes) -> Any:
    """Parse standard JSON: no NaN, and at most `MAX_DEPTH` levels. Raises `JsonValueError`."""
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise JsonValueError(f"not valid JSON ({error})") from None
    # Only the depth is left to check, which a text with few brackets cannot pass.
    brackets = text.count("[") + text.count("{") if isinstance(text, str) else text.count(b"[") + text.count(b"{")
    return data if brackets < MAX_DEPTH else to_json(data)


def _expect(kind: type, data: object, path: str) -> None:
    if not isinstance(data, kind):
        names = {dict: "object", list: "array", type(None): "null"}
        expected, got = (names.get(each, each.__name__) for each in (kind, type(data)))
        raise JsonValueError(f"Expected `{expected}`, got `{got}`", path)


def _build(annotation: Any, data: Any, path: str) -> Any:
    annotation, notes = unwrap(annotation)
    if not notes and annotation in PRIMITIVES:  # The commonest case.
        return _build_bare(annotation, data, path)
    if pydantic_types.owns(annotation, notes):
        value = pydantic_types.build(annotation, notes, data, path, from_json)
    else:
        value = _build_bare(annotation, data, path)
    msgspec_notes.check(annotation, notes, value, path)
    return value


def _build_bare(annotation: Any, data: Any, path: str) -> Any:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Any:
        return data
    if kind is SecretString:
        return SecretString(_build(str, data, path))
    if kind in SCALARS:
        try:
            value = msgspec.convert(int(data) if kind is int and is_whole_float(data) else data, kind)
        except msgspec.ValidationError as error:
            raise JsonValueError(str(error), path) from None
        check_finite(value, path)
        return value
    if (choices := choices_of(annotation)) is not None:
        for choice, value in zip(choices, to_json(choices), strict=True):
            if value == data and isinstance(value, bool) == isinstance(data, bool):
                return choice
        raise JsonValueError(f"Expected one of {json.dumps(to_json(choices))}", path)
    if kind in UNIONS:
        return _build_union(arguments, data, path)
    if kind in ARRAYS:
        _expect(list, data, path)
        if not is_fixed_tuple(kind, arguments):
            arguments = (arguments[0] if arguments else Any,) * len(data)
        elif len(data) != len(arguments):
            raise JsonValueError(f"Expected {len(arguments)} items, got {len(data)}", path)
        items = [_build(arguments[index], item, f"{path}[{index}]") for index, item in enumerate(data)]
        return construct(lambda: ARRAYS[kind](items), path)
    if kind in MAPPINGS:
        _expect(dict, data, path)
        keys, values = arguments or (Any, Any)
        return {_build_key(keys, k, f"{path}.{k}"): _build(values, v, f"{path}.{k}") for k, v in data.items()}
    return _build_object(annotation, data, path)


def _build_union(members: tuple[Any, ...], data: Any, path: str) -> Any:
    errors = []
    # The member that takes the data as it is comes first, so that "1.10" is a str rather than a Decimal.
    for member in sorted(members, key=lambda each: type(data) not in PRIMITIVES or unwrap(each)[0] is not type(data)):
        try:
            return _build(member, data, path)
        except JsonValueError as error:
            errors.append(error)
    # The member that got furthest is most likely the one that was meant.
    deepest = max(errors, key=lambda error: error.path.count(".") + error.path.count("["))
    if deepest.path != path:
        raise deepest
    raise JsonValueError("; or ".join(dict.fromkeys(error.problem for error in errors)), path)


def _build_key(annotation: Any, key: str, path: str) -> Any:
    try:
        return _build(annotation, key, path)
    except JsonValueError as error:
        try:  # JSON writes a numeric key as text.
            return _build(annotation, parse_json(key), path)
        except JsonValueError:
            raise error from None


def _build_object(annotation: Any, data: Any, path: str) -> Any:
    fields = fields_of(annotation)
    _expect(dict, data, path)
    for name in data:
        if name not in fields:
            raise JsonValueError(f"Unknown field. The fields are: {', '.join(fields) or 'none'}", f"{path}.{name}")
    values = {}
    for name, field in fields.items():
        if field.init and name in data:
            values[field.keyword] = _build(field.annotation, data[name], f"{path}.{name}")
        elif field.init and field.make_default:
            values[field.keyword] = field.make_default(values)
        elif field.init and field.required:
            raise JsonValueError("Missing required field", f"{path}.{name}")
    return construct(lambda: (get_origin(annotation) or annotation)(**values), path)
