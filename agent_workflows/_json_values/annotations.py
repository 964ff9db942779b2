"""Takes an annotation apart: the kind of value that it declares, and the notes that `Annotated` puts on it."""

import collections
import collections.abc as abc
import datetime
import enum
import sys
import types
import typing
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin
from uuid import UUID

PRIMITIVES = (type(None), bool, int, float, str)
SCALARS = (*PRIMITIVES, bytes, Decimal, UUID, datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
ARRAYS: dict[Any, Any] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **{kind: kind for kind in (tuple, frozenset, collections.deque)},
}
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
UNIONS = (typing.Union, types.UnionType)


def unwrap(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Strip what does not change the JSON form, and gather the notes, innermost first."""
    notes: tuple[Any, ...] = ()
    while True:
        origin = get_origin(annotation)
        if origin is Annotated:
            annotation, *more = get_args(annotation)
            notes = (*more, *notes)
        elif getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final"):
            annotation = get_args(annotation)[0]
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif annotation is object or isinstance(annotation, TypeVar):
            return Any, notes
        else:
            return type(None) if annotation is None else annotation, notes


def annotated(annotation: Any, notes: abc.Sequence[Any]) -> Any:
    return Annotated[annotation, *notes] if notes else annotation


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether the value is of a class of an optional library, which this does not import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_pydantic_field(value: object) -> bool:
    return is_instance(value, "pydantic.fields", "FieldInfo")


def is_pydantic_type(kind: Any) -> bool:
    hooks = ("__pydantic_validator__", "__get_pydantic_core_schema__")
    return isinstance(kind, type) and "pydantic" in sys.modules and any(hasattr(kind, hook) for hook in hooks)


def description_in(notes: abc.Sequence[Any]) -> str | None:
    """A bare string, or the text of a `Doc`, a pydantic `Field` or a `msgspec.Meta`. The outermost counts."""
    for note in reversed(notes):
        for text in (note, getattr(note, "description", None), getattr(note, "documentation", None)):
            if isinstance(text, str):
                return text
    return None


def choices_of(annotation: Any) -> list[Any] | None:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return list(annotation) if isinstance(annotation, enum.EnumMeta) else None


def is_fixed_tuple(kind: Any, arguments: tuple[Any, ...]) -> bool:
    return kind is tuple and bool(arguments) and arguments[-1] is not ...


def is_whole_float(data: object) -> bool:
    """To JSON Schema 2.0 is an integer. Past 2**53 a float has lost digits."""
    return isinstance(data, float) and data.is_integer() and abs(data) < 2**53
