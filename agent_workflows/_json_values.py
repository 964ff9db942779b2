"""JSON Schema for annotations, and checked conversion between JSON data and the declared types.

msgspec handles the scalars. The walk over classes is ours, because msgspec cannot refuse the unknown fields
of an attrs class or dataclass, and takes neither plain classes nor a union of several classes.
"""

import collections
import collections.abc as abc
import dataclasses
import datetime
import enum
import functools
import inspect
import json
import math
import sys
import types
import typing
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin
from uuid import UUID

import attrs
from typing_extensions import get_type_hints, is_typeddict

from agent_workflows._errors import WorkflowError
from agent_workflows._extras import needs_extra
from agent_workflows._secret import MASK, SecretString

with needs_extra("agents"):
    import msgspec

MAX_DEPTH = 64

_PRIMITIVES = (type(None), bool, int, float, str)
_SCALARS = (*_PRIMITIVES, bytes, Decimal, UUID, datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
_ARRAYS: dict[Any, Any] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **{kind: kind for kind in (tuple, frozenset, collections.deque)},
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_UNIONS = (typing.Union, types.UnionType)


class JsonValueError(WorkflowError, ValueError):
    """A value does not fit its declared type, or has no JSON form. `path` says where, as in `$.items[0]`."""

    def __init__(self, problem: str, path: str = "$") -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class JsonTypeError(WorkflowError, TypeError):
    """An annotation has no JSON form."""


def json_schema(annotation: Any) -> dict[str, Any]:
    """Describe what `from_json` accepts. Raises `JsonTypeError`."""
    definitions: dict[str, Any] = {}
    schema = _schema(annotation, {}, definitions)
    return {**schema, "$defs": definitions} if definitions else schema


def from_json(annotation: Any, data: object) -> Any:
    """Build the declared type from parsed JSON. Raises `JsonValueError` or `JsonTypeError`."""
    # to_json refuses NaN and deep nesting, also under `Any`, and the copy keeps `data` from being shared.
    return _build(annotation, to_json(data), "$")


def to_json(value: object) -> Any:
    """Return plain JSON data, with secrets masked. Raises `JsonValueError`."""
    return _dump(value, "$", 0)


def parse_json(text: str | bytes) -> Any:
    """Parse standard JSON: no NaN, and at most `MAX_DEPTH` levels. Raises `JsonValueError`."""
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise JsonValueError(f"not valid JSON ({error})") from None
    return to_json(data)


class _Field(NamedTuple):
    attribute: str
    annotation: Any
    required: bool
    init: bool = True


def _unwrap(annotation: Any) -> tuple[Any, str | None]:
    """Strip what does not change the JSON form, and find the description."""
    description = None
    while True:
        origin = get_origin(annotation)
        if origin is Annotated:
            annotation, *notes = get_args(annotation)
            description = description or next((note for note in reversed(notes) if isinstance(note, str)), None)
        elif getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
            annotation = get_args(annotation)[0]
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif annotation is object or isinstance(annotation, TypeVar):
            return Any, description
        else:
            return type(None) if annotation is None else annotation, description


def _is_pydantic(kind: Any) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def _choices(annotation: Any) -> list[Any] | None:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return list(annotation) if isinstance(annotation, enum.EnumMeta) else None


@functools.lru_cache(maxsize=1024)
def _class_fields(kind: Any) -> dict[str, _Field]:
    """A class's fields, by the name that its constructor and its JSON use."""
    if not isinstance(kind, type):
        raise JsonTypeError(f"{kind!r} has no JSON form. Declare a class, a container or a scalar type.")
    is_record = attrs.has(kind) or dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields")
    cls: Any = kind
    try:
        hints = get_type_hints(cls if is_record else cls.__init__, include_extras=True)
    except NameError as error:
        try:
            hints = get_type_hints(cls if is_record else cls.__init__, None, {cls.__name__: cls}, True)
        except NameError:
            raise JsonTypeError(f"In the annotations of {cls.__name__}, {error}. Define it at module level.") from None
    if attrs.has(kind):
        return {
            f.alias: _Field(f.name, hints.get(f.name, f.type or Any), f.default is attrs.NOTHING, f.init)
            for f in attrs.fields(cls)
        }
    if dataclasses.is_dataclass(kind):
        return {
            f.name: _Field(f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING, f.init)
            for f in dataclasses.fields(cls)
        }
    if is_typeddict(kind):
        # __required_keys__ cannot see a marker inside a postponed annotation.
        markers = {name: getattr(get_origin(hint), "_name", None) for name, hint in hints.items()}
        required = {*cls.__required_keys__, *(name for name in hints if markers[name] == "Required")}
        return {name: _Field(name, hints[name], name in required and markers[name] != "NotRequired") for name in hints}
    if is_record:
        return {name: _Field(name, hints.get(name, Any), name not in cls._field_defaults) for name in cls._fields}
    if inspect.isfunction(cls.__init__):
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        if all(p.name in hints and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
            return {p.name: _Field(p.name, hints[p.name], p.default is p.empty) for p in parameters}
    raise JsonTypeError(f"{cls.__name__} has no JSON form. Make it a data class, or annotate its __init__.")


def _fields(annotation: Any) -> dict[str, _Field]:
    kind = get_origin(annotation) or annotation
    fields = _class_fields(kind)
    bound = dict(zip(getattr(kind, "__parameters__", ()), get_args(annotation), strict=False))

    def bind(hint: Any) -> Any:
        if isinstance(hint, TypeVar):
            return bound.get(hint, Any)
        variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
        return hint[tuple(map(bind, variables))] if variables else hint

    return {name: f._replace(annotation=bind(f.annotation)) for name, f in fields.items()} if bound else fields


def _is_fixed_tuple(kind: Any, arguments: tuple[Any, ...]) -> bool:
    return kind is tuple and bool(arguments) and arguments[-1] is not ...


def _schema(annotation: Any, enclosing: dict[Any, list[str]], definitions: dict[str, Any]) -> dict[str, Any]:
    """Types are written in place, which small models follow better. Only one that holds itself gets a `$ref`."""
    annotation, description = _unwrap(annotation)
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
    return {**schema, "description": description} if description else schema


def _bare_schema(annotation: Any, enclosing: dict[Any, list[str]], definitions: dict[str, Any]) -> dict[str, Any]:
    inner = functools.partial(_schema, enclosing=enclosing, definitions=definitions)
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Any:
        return {}
    if kind is SecretString:
        return {"type": "string", "format": "password"}
    if kind in _SCALARS:
        return msgspec.json.schema(kind)
    if (choices := _choices(annotation)) is not None:
        values = to_json(choices)
        kinds = {type(value) for value in values}
        return {**(inner(kinds.pop()) if len(kinds) == 1 else {}), "enum": values}
    if kind in _UNIONS:
        return {"anyOf": [inner(member) for member in arguments]}
    if _is_fixed_tuple(kind, arguments):
        size = len(arguments)
        return {"type": "array", "prefixItems": [inner(a) for a in arguments], "minItems": size, "maxItems": size}
    if kind in _ARRAYS:
        return {"type": "array", "items": inner(arguments[0] if arguments else Any)}
    if kind in _MAPPINGS:
        return {"type": "object", "additionalProperties": inner(arguments[1]) if arguments else True}
    if _is_pydantic(kind):
        prefix = f"{kind.__name__}."
        schema: dict[str, Any] = kind.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
        definitions.update({prefix + name: value for name, value in schema.pop("$defs", {}).items()})
        return dict(definitions[schema["$ref"].removeprefix("#/$defs/")]) if "$ref" in schema else schema
    fields = {name: field for name, field in _fields(annotation).items() if field.init}
    return {
        "type": "object",
        "properties": {name: inner(field.annotation) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.required],
        "additionalProperties": False,
    }


def _expect(kind: type, data: object, path: str) -> None:
    if not isinstance(data, kind):
        names = {dict: "object", list: "array", type(None): "null"}
        expected, got = (names.get(each, each.__name__) for each in (kind, type(data)))
        raise JsonValueError(f"Expected `{expected}`, got `{got}`", path)


def _build(annotation: Any, data: Any, path: str) -> Any:
    annotation, _ = _unwrap(annotation)
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Any:
        return data
    if kind is SecretString:
        return SecretString(_build(str, data, path))
    if kind in _SCALARS:
        try:
            value = msgspec.convert(data, kind)
        except msgspec.ValidationError as error:
            raise JsonValueError(str(error), path) from None
        _check_finite(value, path)
        return value
    if (choices := _choices(annotation)) is not None:
        for choice, value in zip(choices, to_json(choices), strict=True):
            if value == data and (type(value) is type(data) or (type(value), type(data)) == (float, int)):
                return choice
        raise JsonValueError(f"Expected one of {json.dumps(to_json(choices))}", path)
    if kind in _UNIONS:
        return _build_union(arguments, data, path)
    if kind in _ARRAYS:
        _expect(list, data, path)
        if not _is_fixed_tuple(kind, arguments):
            arguments = (arguments[0] if arguments else Any,) * len(data)
        elif len(data) != len(arguments):
            raise JsonValueError(f"Expected {len(arguments)} items, got {len(data)}", path)
        items = [_build(arguments[index], item, f"{path}[{index}]") for index, item in enumerate(data)]
        return _construct(lambda: _ARRAYS[kind](items), path)
    if kind in _MAPPINGS:
        _expect(dict, data, path)
        keys, values = arguments or (Any, Any)
        return {_build_key(keys, k, f"{path}.{k}"): _build(values, v, f"{path}.{k}") for k, v in data.items()}
    if _is_pydantic(kind):
        return _build_pydantic(kind, data, path)
    return _build_object(annotation, data, path)


def _build_union(members: tuple[Any, ...], data: Any, path: str) -> Any:
    if type(data) in _PRIMITIVES and any(_unwrap(member)[0] is type(data) for member in members):
        return data
    errors = []
    for member in members:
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
    fields = _fields(annotation)
    _expect(dict, data, path)
    for name in data:
        if name not in fields:
            raise JsonValueError(f"Unknown field. The fields are: {', '.join(fields) or 'none'}", f"{path}.{name}")
    values = {}
    for name, field in fields.items():
        if field.init and name in data:
            values[name] = _build(field.annotation, data[name], f"{path}.{name}")
        elif field.init and field.required:
            raise JsonValueError("Missing required field", f"{path}.{name}")
    return _construct(lambda: (get_origin(annotation) or annotation)(**values), path)


def _construct(make: abc.Callable[[], Any], path: str) -> Any:
    try:
        return make()
    except (ValueError, TypeError) as error:
        raise JsonValueError(str(error.args[0] if error.args else error), path) from error


def _build_pydantic(kind: Any, data: Any, path: str) -> Any:
    can_forbid = "extra" in inspect.signature(kind.model_validate_json).parameters  # From pydantic 2.12.
    options = {"extra": "forbid"} if can_forbid and "extra" not in kind.model_config else {}
    try:
        return kind.model_validate_json(json.dumps(data), strict=True, **options)
    except sys.modules["pydantic"].ValidationError as error:
        first = error.errors()[0]
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        # Not chained: pydantic's own message quotes the input, which may be a secret.
        raise JsonValueError(first["msg"], path + steps) from None


def _check_finite(value: object, path: str) -> None:
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        raise JsonValueError("JSON has no NaN or infinity", path)


def _dump(value: Any, path: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise JsonValueError(f"Nested more than {MAX_DEPTH} levels deep, or holds itself", path)
    _check_finite(value, path)
    if type(value) in _PRIMITIVES:
        return value
    if isinstance(value, enum.Enum):
        return _dump(value.value, path, depth)
    if hasattr(type(value), "get_secret_value"):
        return MASK
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, _SCALARS):
        return _construct(lambda: msgspec.to_builtins(value), path)
    if _is_pydantic(type(value)):
        return _dump(_construct(lambda: value.model_dump(mode="json", by_alias=True), path), path, depth)
    if isinstance(value, abc.Mapping):
        result = {_dump_key(k, path): _dump(v, f"{path}.{k}", depth + 1) for k, v in value.items()}
        if len(result) != len(value):
            raise JsonValueError("Two keys are the same as text", path)
        return result
    if isinstance(value, list | tuple | abc.Set | collections.deque) and not hasattr(value, "_fields"):
        items = [_dump(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
        return sorted(items, key=json.dumps) if isinstance(value, abc.Set) else items
    return {name: _dump(item, f"{path}.{name}", depth + 1) for name, item in _attributes(value, path)}


def _dump_key(key: object, path: str) -> str:
    data = _dump(key, path, 0)
    if isinstance(data, list | dict):
        raise JsonValueError(f"A {type(key).__name__} cannot be a JSON key", path)
    return data if isinstance(data, str) else json.dumps(data)


def _attributes(value: Any, path: str) -> abc.Iterator[tuple[str, Any]]:
    kind: Any = type(value)
    try:
        fields = _class_fields(kind)
    except JsonTypeError as error:
        raise JsonValueError(str(error), path) from None
    for name, field in fields.items():
        # Only public attributes of a plain class: what it keeps private may be a key.
        if hasattr(value, field.attribute):
            yield name, getattr(value, field.attribute)
        elif field.init:
            raise JsonValueError(f"{kind.__name__} has no attribute for its parameter {name!r}", path)
