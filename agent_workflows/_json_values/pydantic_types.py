"""Has pydantic describe and build its own types, and whatever carries a note of pydantic's or `annotated_types`'.

A part that pydantic does not know, such as the attrs class in a list of bounded length, is handed back to our walk.
pydantic is imported only when such an annotation is met.
"""

import datetime
import functools
import json
import numbers
import sys
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Annotated, Any, Union, get_args, get_origin

from agent_workflows._json_values.annotations import (
    ARRAYS,
    MAPPINGS,
    PRIMITIVES,
    UNIONS,
    annotated,
    choices_of,
    description_in,
    is_instance,
    is_pydantic_field,
    is_pydantic_type,
    is_whole_float,
    unwrap,
)
from agent_workflows._json_values.errors import JsonTypeError, JsonValueError
from agent_workflows._json_values.fields import class_fields
from agent_workflows._secret import SecretString

_BOUNDS = {"Gt": "greater than", "Ge": "at least", "Lt": "less than", "Le": "at most"}
_LENGTHS = ("MinLen", "MaxLen")
_ENFORCED = (*_BOUNDS, *_LENGTHS, "MultipleOf", "Predicate", "Not")
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_FIELD_SETTINGS = ("discriminator", "title", "examples", "json_schema_extra")
# The errors of a value that is not of the kind that JSON itself would give it.
_JSON_KIND_ERRORS = ("int_type", "float_type", "bool_type", "string_type", "none_required")


def owns(annotation: Any, notes: Sequence[Any]) -> bool:
    return is_pydantic_type(get_origin(annotation) or annotation) or (
        bool(notes) and any(True for _ in _own_notes(notes))
    )


def schema(
    annotation: Any, notes: Sequence[Any], schema_of_ours: Callable[[Any], dict[str, Any]], definitions: dict[str, Any]
) -> dict[str, Any]:
    """Adds what the schema refers to to `definitions`. Raises `JsonTypeError`."""
    pydantic = _import_pydantic(annotation, notes)
    ours: list[dict[str, Any]] = []

    def placeholder(part: Any) -> Any:
        # Put in afterwards, as pydantic would try to follow its references.
        ours.append(schema_of_ours(part))
        return Annotated[Any, pydantic.WithJsonSchema({"$ours": len(ours) - 1})]

    def fill_in(node: dict[str, Any]) -> dict[str, Any]:
        return ours[node.pop("$ours")] | node if "$ours" in node else node

    prefix = f"{getattr(annotation, '__name__', 'Union')}."
    adapter = _new_adapter(_translate(annotation, notes, placeholder))
    try:
        written = adapter.json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
    except (pydantic.PydanticUserError, TypeError) as error:
        raise _refusal(annotated(annotation, notes), error) from None
    result: dict[str, Any] = json.loads(json.dumps(written, default=str), object_hook=fill_in)
    definitions.update({prefix + name: value for name, value in result.pop("$defs", {}).items()})
    return definitions[result.pop("$ref").removeprefix("#/$defs/")] | result if "$ref" in result else result


def limits_in_words(notes: Sequence[Any]) -> Iterator[str]:
    """JSON Schema has no keywords for the bounds of a date or a time."""
    for note in _own_notes(notes):
        name = type(note).__name__
        if name in _BOUNDS and isinstance(bound := getattr(note, name.lower()), _TIMES):
            yield f"Must be {_BOUNDS[name]} {bound}."


def build(annotation: Any, notes: Sequence[Any], data: Any, path: str, build_ours: Callable[[Any, Any], Any]) -> Any:
    """Raises `JsonValueError` or `JsonTypeError`."""
    pydantic = _import_pydantic(annotation, notes)
    try:
        adapter = _validator(annotation, tuple(notes), build_ours)
    except TypeError as error:
        if isinstance(error, JsonTypeError):
            raise
        adapter = _validator.__wrapped__(annotation, tuple(notes), build_ours)  # A note that cannot be hashed.
    extra = None if _decides_on_unknown_fields(annotation) else "forbid"
    validate = functools.partial(adapter.validate_json, json.dumps(data), extra=extra)
    try:
        try:
            return validate(strict=True)
        except pydantic.ValidationError as error:
            if not _is_only_json_notation(error.errors()):
                raise
            return validate()
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        path += "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        # Not chained: pydantic's own message quotes the input, which may be a secret.
        if isinstance(inner := first.get("ctx", {}).get("error"), JsonValueError):
            raise JsonValueError(inner.problem, path + inner.path[1:]) from None
        raise JsonValueError(first["msg"], path) from None
    except (AttributeError, LookupError, TypeError) as error:
        if isinstance(error, JsonTypeError):
            raise
        # A "before" validator is given the data unchecked, and few expect a wrong kind.
        raise JsonValueError(f"A validator could not read it ({type(error).__name__})", path) from error


@functools.lru_cache(maxsize=256)
def adapter_for(kind: Any) -> Any:
    return _new_adapter(kind)


def _is_only_json_notation(errors: list[dict[str, Any]]) -> bool:
    """Whether strict mode refused only what JSON has no other way to write, and nothing like "5" for a number.

    It refuses 2.0 for an int. Behind a "before" validator it forgets that the input was JSON, and so refuses text
    for a date or an enum, and an array for a tuple.
    """

    def is_notation(error: dict[str, Any]) -> bool:
        kind, given = error["type"], error["input"]
        if kind in _JSON_KIND_ERRORS:
            return kind == "int_type" and is_whole_float(given)
        return kind == "is_instance_of" or (kind.endswith("_type") and isinstance(given, str | list | dict))

    # Each member of a union has an error for the same input, and one member is enough.
    excused = [(error["loc"][:-1], error["input"]) for error in errors if is_notation(error)]
    wrong_kind = [(error["loc"][:-1], error["input"]) for error in errors if error["type"].endswith("_type")]
    return bool(excused) and all(each in excused for each in wrong_kind)


def _decides_on_unknown_fields(annotation: Any) -> bool:
    config = getattr(annotation, "model_config", None) or getattr(annotation, "__pydantic_config__", {})
    return "extra" in config or any(map(_decides_on_unknown_fields, get_args(annotation)))


@functools.lru_cache(maxsize=1024)
def _validator(annotation: Any, notes: tuple[Any, ...], build_ours: Callable[[Any, Any], Any]) -> Any:
    def hand_back(part: Any) -> Any:
        return Annotated[Any, sys.modules["pydantic"].PlainValidator(lambda data: build_ours(part, data))]

    return _new_adapter(_translate(annotation, notes, hand_back))


def _new_adapter(annotation: Any) -> Any:
    pydantic = sys.modules["pydantic"]
    try:
        return pydantic.TypeAdapter(annotation)
    except Exception as error:  # Of many kinds, one of them private.
        raise _refusal(annotation, error) from None


def _import_pydantic(annotation: Any, notes: Sequence[Any]) -> Any:
    try:
        import pydantic
    except ImportError:
        pass
    else:
        # Older ones cannot be told to refuse unknown fields.
        if tuple(map(int, pydantic.VERSION.split(".")[:2])) >= (2, 12):
            return pydantic
    raise JsonTypeError(f"{annotated(annotation, notes)!r} needs pydantic 2.12 or later. Install it.")


def _refusal(annotation: Any, error: Exception) -> JsonTypeError:
    return JsonTypeError(f"pydantic cannot read {annotation!r} from JSON: {str(error).splitlines()[0]}")


def _own_notes(notes: Sequence[Any]) -> Iterator[Any]:
    """The notes that say more than a description or a default, with groups of them spread out."""
    for note in notes:
        if is_pydantic_field(note):
            yield from _own_notes(note.metadata)
            if settings := {name: value for name in _FIELD_SETTINGS if (value := getattr(note, name))}:
                yield sys.modules["pydantic"].Field(**settings)
        elif hasattr(note, "__get_pydantic_core_schema__") or hasattr(note, "__get_pydantic_json_schema__"):
            yield note
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from _own_notes(list(note))
        elif is_instance(note, "annotated_types", "Unit"):
            continue  # It constrains nothing.
        elif is_instance(note, "annotated_types", "BaseMetadata") or is_instance(note, "annotated_types", "Not"):
            yield note


def _translate(annotation: Any, notes: Sequence[Any], hand_back: Callable[[Any], Any]) -> Any:
    """The annotation as pydantic is given it."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)

    def part(each: Any) -> Any:
        bare, its_notes = unwrap(each)
        if each is ... or (bare is each and bare in PRIMITIVES):
            return each
        if not owns(bare, its_notes) or any(is_instance(note, "msgspec", "Meta") for note in its_notes):
            return hand_back(each) if bare is not each or _is_ours(bare) else _translate(bare, (), hand_back)
        described = sys.modules["pydantic"].Field(description=description_in(its_notes))
        return annotated(_translate(bare, its_notes, hand_back), [described] if described.description else [])

    own = list(_own_notes(notes))
    for note in own:
        _require_enforceable(note, annotation)
    if kind in UNIONS:
        translated: Any = Union[tuple(map(part, arguments))]  # noqa: UP007
    elif arguments and (kind in ARRAYS or kind in MAPPINGS):
        translated = ARRAYS.get(kind, dict)[tuple(map(part, arguments))]
    else:
        translated = hand_back(annotation) if _is_ours(annotation) else annotation
    return annotated(translated, own)


def _is_ours(annotation: Any) -> bool:
    """Whether our walk reads it, and pydantic would do so differently or not at all."""
    kind = get_origin(annotation) or annotation
    if kind in (bytes, SecretString) or choices_of(annotation) is not None:
        return True
    if is_pydantic_type(kind) or kind in UNIONS or kind in ARRAYS or kind in MAPPINGS:
        return False
    try:
        class_fields(kind)
    except JsonTypeError:
        return False
    return True


def _require_enforceable(note: Any, annotation: Any) -> None:
    """pydantic ignores a constraint that it does not know, and finds a misplaced one only when a value comes."""
    if not is_instance(note, "annotated_types", "BaseMetadata") or hasattr(note, "__get_pydantic_core_schema__"):
        return
    name = type(note).__name__
    fits = name in _ENFORCED or type(note).__module__.startswith("pydantic.")
    for member in get_args(annotation) if get_origin(annotation) in UNIONS else [annotation]:
        bare = unwrap(member)[0]
        kind = get_origin(bare) or bare
        if isinstance(kind, type) and kind not in (Any, type(None)) and not is_pydantic_type(kind):
            if name in _BOUNDS or name == "MultipleOf":
                fits = fits and issubclass(kind, (numbers.Real, Decimal, *_TIMES))
            elif name in _LENGTHS:
                fits = fits and (kind in ARRAYS or hasattr(kind, "__len__"))
            elif hasattr(note, "pattern"):
                fits = fits and issubclass(kind, str)
    if not fits:
        raise JsonTypeError(f"{note!r} cannot be enforced on {annotation!r}. Remove it, or check it in a validator.")
