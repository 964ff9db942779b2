"""Turns values into plain JSON data."""

import collections
import collections.abc as abc
import enum
import json
import os
from typing import Any

import msgspec

from agent_workflows._json_values.annotations import PRIMITIVES, SCALARS, is_instance, is_pydantic_type
from agent_workflows._json_values.errors import JsonTypeError, JsonValueError, check_finite, construct
from agent_workflows._json_values.fields import class_fields
from agent_workflows._json_values.pydantic_types import adapter_for
from agent_workflows._secret import MASK

MAX_DEPTH = 64

# Writes a part of a value, given its path.
_WritePart = abc.Callable[[Any, str], Any]


def to_json(value: object) -> Any:
    """Return plain JSON data, with secrets masked. Raises `JsonValueError`."""
    return _exactly(0, value, "$")


def to_readable_json(value: object) -> Any:
    """Like `to_json`, for a reader who needs no way back. It never raises: a part with no JSON form becomes text."""
    enclosing: list[int] = []

    def write(part: Any, path: str) -> Any:
        if len(enclosing) >= MAX_DEPTH or id(part) in enclosing:
            return "..."
        enclosing.append(id(part))
        try:
            data = _write(_as_builtin(part), path, write)
            if isinstance(data, int):
                str(data)  # Python refuses one of thousands of digits.
            return _valid_unicode(data) if isinstance(data, str) else data
        except Exception:
            return _valid_unicode(_as_text(part))
        finally:
            enclosing.pop()

    return write(value, "$")


def _as_builtin(value: Any) -> Any:
    if hasattr(type(value), "__array__"):  # NumPy's arrays and scalars, and pandas' tables with their labels.
        value = value.to_dict() if hasattr(value, "to_dict") else value.tolist()
    if isinstance(value, abc.Mapping):
        return {_as_text(key) if isinstance(key, tuple) else key: item for key, item in value.items()}
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    return list(value) if isinstance(value, abc.ValuesView) else value


def _as_text(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _valid_unicode(text: str) -> str:
    return text.encode(errors="replace").decode()


def _exactly(depth: int, value: Any, path: str) -> Any:
    if depth > MAX_DEPTH:
        raise JsonValueError(f"Nested more than {MAX_DEPTH} levels deep, or holds itself", path)
    return _write(value, path, lambda part, at: _exactly(depth + 1, part, at))


def _write(value: Any, path: str, write_part: _WritePart) -> Any:
    check_finite(value, path)
    if type(value) in PRIMITIVES:
        return value
    if isinstance(value, enum.Enum):
        return _write(value.value, path, write_part)
    if hasattr(type(value), "get_secret_value"):
        return MASK
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, SCALARS):
        return construct(lambda: msgspec.to_builtins(value), path)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if is_instance(value, "pydantic.main", "BaseModel"):
        return _write(construct(lambda: value.model_dump(mode="json", by_alias=True), path), path, write_part)
    if is_pydantic_type(type(value)):
        adapter = adapter_for(value.__class__)
        return _write(construct(lambda: adapter.dump_python(value, mode="json", by_alias=True), path), path, write_part)
    if isinstance(value, abc.Mapping):
        result = {_key(k, path, write_part): write_part(v, f"{path}.{k}") for k, v in value.items()}
        if len(result) != len(value):
            raise JsonValueError("Two keys are the same as text", path)
        return result
    if isinstance(value, list | tuple | abc.Set | collections.deque) and not hasattr(value, "_fields"):
        items = [write_part(item, f"{path}[{index}]") for index, item in enumerate(value)]
        return sorted(items, key=json.dumps) if isinstance(value, abc.Set) else items
    return {name: write_part(item, f"{path}.{name}") for name, item in _attributes(value, path)}


def _key(key: object, path: str, write_part: _WritePart) -> str:
    data = write_part(key, path)
    if isinstance(data, list | dict):
        raise JsonValueError(f"A {type(key).__name__} cannot be a JSON key", path)
    return data if isinstance(data, str) else json.dumps(data)


def _attributes(value: Any, path: str) -> abc.Iterator[tuple[str, Any]]:
    kind: Any = type(value)
    try:
        fields = class_fields(kind)
    except JsonTypeError as error:
        raise JsonValueError(str(error), path) from None
    for name, field in fields.items():
        # Only public attributes of a plain class: what it keeps private may be a key.
        if hasattr(value, field.attribute):
            yield name, getattr(value, field.attribute)
        elif field.init:
            raise JsonValueError(f"{kind.__name__} has no attribute for its parameter {name!r}", path)
