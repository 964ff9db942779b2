"""ParseValue, and the types that it can be asked for."""

import attrs

from agent_workflows._formulas import FormulaCompileError, FormulaRunError, Value, convert, parse_json, template_text
from agent_workflows.declarative._actions.base import Action
from agent_workflows.declarative._errors import DeclarativeActionError
from agent_workflows.declarative._expressions import kind_of
from agent_workflows.declarative._fields import Fields
from agent_workflows.declarative._messages import unwrapped, without_fence
from agent_workflows.declarative._visit import Visit

_CONVERSIONS = {"Number": "Decimal", "Boolean": "Boolean", "Date": "Date", "DateTime": "DateTime", "Time": "Time"}
_KINDS = ("String", *_CONVERSIONS, "Record", "Table", "Any")


@attrs.frozen
class _Type:
    kind: str
    properties: dict[str, "_Type"]


def _read_type(fields: Fields, name: str) -> _Type:
    kind, section = fields.variant(name, _KINDS, required=True)
    listed = section.section("properties")
    properties = {}
    for key in listed.names():
        if listed.has_inside(key, "type"):  # `age: {type: Number}` is the long form of `age: Number`.
            inner = listed.section(key)
            inner.take("description")
            properties[key] = _read_type(inner, "type")
        else:
            properties[key] = _read_type(listed, key)
    return _Type(kind or "Any", properties)


class ParseValue(Action):
    def read(self, fields: Fields) -> None:
        self.variable = fields.variable("variable")
        self.value = fields.value("value", required=True)
        self.type = _read_type(fields, "valueType")

    async def run(self, visit: Visit) -> None:
        value = await visit.get(self.value)
        if isinstance(value, str) and self.type.kind in ("Record", "Table", "Any"):
            value = parse_json(without_fence(value))
        await visit.assign(self.variable, None if value is None else _fitted(value, self.type, "The value"))


def _fitted(value: Value, wanted: _Type, where: str) -> Value:
    if value is None and wanted.kind in ("Number", "Boolean"):
        raise DeclarativeActionError(f"{where} is missing, and a {wanted.kind} cannot be blank.")
    if value is None or wanted.kind == "Any":
        return value
    if wanted.kind == "String":
        return template_text(value)
    if wanted.kind == "Record" and isinstance(value, dict):
        return _record(value, wanted)
    if wanted.kind == "Table" and isinstance(value, list | dict):
        rows = value if isinstance(value, list) else [value]
        _refuse_mixed(rows, where)
        return [_record(row, wanted) for row in rows]
    if wanted.kind in _CONVERSIONS:
        try:
            return convert(value, _CONVERSIONS[wanted.kind])
        except (FormulaCompileError, FormulaRunError) as error:
            raise DeclarativeActionError(f"{where} is no {wanted.kind}. {error.message}") from None
    raise DeclarativeActionError(f"{where} must be a {wanted.kind}, not {kind_of(value)}.")


def _record(record: dict[str, Value], wanted: _Type) -> dict[str, Value]:
    if not wanted.properties:
        return record
    return {name: _fitted(record.get(name), each, f"The field {name!r}") for name, each in wanted.properties.items()}


def _refuse_mixed(rows: list[dict[str, Value]], where: str) -> None:
    kinds = {kind_of(item) for item in map(unwrapped, rows) if item is not None}
    if len(kinds) > 1:
        raise DeclarativeActionError(f"{where} is a list that mixes {' and '.join(sorted(kinds))}.")
