"""The fields of a class, as JSON sees them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, NotRequired, TypeVar, get_args, get_origin

import attrs
import msgspec
from typing_extensions import get_type_hints, is_typeddict

from agent_workflows._json_values.annotations import annotated, is_pydantic_field, unwrap
from agent_workflows._json_values.errors import JsonTypeError

_ABSENT = inspect.Parameter.empty


class Field(NamedTuple):
    attribute: str
    keyword: str  # Of the constructor.
    annotation: Any
    required: bool
    init: bool
    # From the values so far, for a default that the constructor does not know.
    make_default: Callable[[dict[str, Any]], Any] | None


def parameter_annotation(hint: Any, default: object) -> Any:
    """The annotation of a TypedDict's key that stands for a function's parameter."""
    if is_pydantic_field(default):
        return annotated(hint, [default])
    return hint if default is _ABSENT else NotRequired[hint]


def fields_of(annotation: Any) -> dict[str, Field]:
    kind = get_origin(annotation) or annotation
    fields = class_fields(kind)
    bound = dict(zip(getattr(kind, "__parameters__", ()), get_args(annotation), strict=False))

    def bind(hint: Any) -> Any:
        if isinstance(hint, TypeVar):
            return bound.get(hint, Any)
        variables = getattr(hint, "__parameters__", ()) if get_origin(hint) else ()
        return hint[tuple(map(bind, variables))] if variables else hint

    return {name: f._replace(annotation=bind(f.annotation)) for name, f in fields.items()} if bound else fields


@functools.lru_cache(maxsize=1024)
def class_fields(kind: Any) -> dict[str, Field]:
    """A class's fields, by their names in JSON. Raises `JsonTypeError`."""
    if not isinstance(kind, type):
        raise JsonTypeError(f"{kind!r} has no JSON form. Declare a class, a container or a scalar type.")
    is_record = attrs.has(kind) or dataclasses.is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields")
    cls: Any = kind
    if issubclass(cls, msgspec.Struct) and cls.__struct_config__.tag is None and not cls.__struct_config__.array_like:
        return {f.encode_name: _field(f.name, f.type, f.required, f.default) for f in msgspec.structs.fields(cls)}
    try:
        hints = get_type_hints(cls if is_record else cls.__init__, include_extras=True)
    except NameError as error:
        try:
            hints = get_type_hints(cls if is_record else cls.__init__, None, {cls.__name__: cls}, True)
        except NameError:
            raise JsonTypeError(f"In the annotations of {cls.__name__}, {error}. Define it at module level.") from None
    if attrs.has(kind):
        return {
            f.alias: _field(
                f.name, hints.get(f.name, f.type or Any), f.default is attrs.NOTHING, f.default, f.init
            )._replace(keyword=f.alias)
            for f in attrs.fields(cls)
            if f.metadata.get("agent_workflows.saved", True)
        }
    if dataclasses.is_dataclass(kind):
        return {
            f.name: _field(
                f.name, hints[f.name], f.default is f.default_factory is dataclasses.MISSING, f.default, f.init
            )
            for f in dataclasses.fields(cls)
        }
    if is_typeddict(kind):
        # __required_keys__ cannot see a marker inside a postponed annotation.
        markers = {name: getattr(get_origin(hint), "_name", None) for name, hint in hints.items()}
        required = {*cls.__required_keys__, *(name for name in hints if markers[name] == "Required")}
        return {name: _field(name, hints[name], name in required and markers[name] != "NotRequired") for name in hints}
    if is_record:
        defaults = cls._field_defaults
        return {
            name: _field(name, hints.get(name, Any), name not in defaults, defaults.get(name)) for name in cls._fields
        }
    if inspect.isfunction(cls.__init__):
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        if all(p.name in hints and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
            return {p.name: _field(p.name, hints[p.name], p.default is p.empty, p.default) for p in parameters}
    raise JsonTypeError(f"{cls.__name__} has no JSON form. Make it a data class, or annotate its __init__.")


def _field(name: str, hint: Any, required: bool, default: object = _ABSENT, init: bool = True) -> Field:
    """A pydantic `Field` may stand where the default does, or in the annotation, and then holds the default."""
    if is_pydantic_field(default):
        hint, required = annotated(hint, [default]), True
    given = [note for note in unwrap(hint)[1] if is_pydantic_field(note) and not note.is_required()]
    if not (required and given):
        return Field(name, name, hint, required, init, None)
    return Field(
        name,
        name,
        hint,
        False,
        init,
        lambda values: given[-1].get_default(call_default_factory=True, validated_data=values),
    )
