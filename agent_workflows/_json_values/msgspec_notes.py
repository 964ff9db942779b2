"""Has msgspec describe and enforce `msgspec.Meta`."""

from collections.abc import Sequence
from typing import Any, get_origin

import msgspec

from agent_workflows._json_values.annotations import ARRAYS, MAPPINGS, SCALARS, annotated
from agent_workflows._json_values.errors import JsonTypeError, JsonValueError


def keywords(annotation: Any, notes: Sequence[Any]) -> dict[str, Any]:
    """What the notes add to the schema. Raises `JsonTypeError` if one does not apply to the type."""
    if not (metas := _metas(notes)):
        return {}
    outline = _outline(annotation)
    try:
        plain, limited = msgspec.json.schema(outline), msgspec.json.schema(annotated(outline, metas))
    except TypeError as error:
        raise _refusal(annotation, metas, error) from None
    return {name: value for name, value in limited.items() if plain.get(name) != value}


def check(annotation: Any, notes: Sequence[Any], value: Any, path: str) -> None:
    if not (metas := _metas(notes)):
        return
    outline = _outline(annotation)
    try:
        msgspec.convert(list(value) if outline is list else value, annotated(outline, metas))
    except msgspec.ValidationError as error:
        raise JsonValueError(str(error), path) from None
    except TypeError as error:
        raise _refusal(annotation, metas, error) from None


def _metas(notes: Sequence[Any]) -> list[msgspec.Meta]:
    return [note for note in notes if isinstance(note, msgspec.Meta)]


def _outline(annotation: Any) -> Any:
    """The type without its parts, which msgspec may not know."""
    kind = get_origin(annotation) or annotation
    return kind if kind in SCALARS else list if kind in ARRAYS else dict if kind in MAPPINGS else Any


def _refusal(annotation: Any, metas: list[msgspec.Meta], error: TypeError) -> JsonTypeError:
    return JsonTypeError(f"{', '.join(map(repr, metas))} cannot be enforced on {annotation!r}: {error}.")
