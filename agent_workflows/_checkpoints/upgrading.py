"""Gives the saved fields that no longer fit their class to its `upgrade` function."""

from typing import Any

from agent_workflows._checkpoints.shapes import CustomShape, EnumShape, Shape, Values
from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.saved_types import Upgrade

# As a field's former type, this equals no present one, so the field's value is checked.
_UNKNOWN = ""


def load_or_upgrade(shape: Shape, values: Values, stored: dict[str, str] | None, upgrade: Upgrade) -> Any:
    """`stored` has the types that the fields had. It is None for an event or a queued input, which keep none."""
    if isinstance(shape, CustomShape) and "$value" not in values:
        shape = shape.by_attributes or shape
    fields = {name: each for name, each in values.items() if not name.startswith("$")}
    known = {name: _UNKNOWN for name in fields if name in shape.fields} if stored is None else stored
    try:
        return shape.load(values, known)
    except CheckpointMismatchError:
        if isinstance(shape, EnumShape | CustomShape) or "$value" in values:
            raise

    try:
        upgraded = upgrade(dict(fields))
    except Exception as error:
        raise shape.mismatch(f"could not be upgraded from what was saved: {error!r}") from error
    if not isinstance(upgraded, dict) or not all(isinstance(name, str) and name[:1] != "$" for name in upgraded):
        raise shape.mismatch(f"has an upgrade that returned a {type(upgraded).__name__}, not a dict of fields by name")

    def former_type(name: str) -> str:
        is_untouched = name in fields and upgraded[name] is fields[name]
        return known.get(name, _UNKNOWN) if is_untouched else _UNKNOWN

    others = {name: each for name, each in values.items() if name in ("$more", "$private", "$defaulted")}
    if "$more" in others:
        others["$more"] = {name: each for name, each in others["$more"].items() if name not in upgraded}
    try:
        return shape.load(upgraded | others, {name: former_type(name) for name in upgraded if name in shape.fields})
    except CheckpointMismatchError as error:
        raise CheckpointMismatchError(f"{str(error).removesuffix('.')}, even after its upgrade.") from None
