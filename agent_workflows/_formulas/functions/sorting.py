"""Putting rows in order, and in groups."""

import unicodedata
from collections.abc import Iterable

import regex

from agent_workflows._formulas.code import Code, Evaluate, Run, constant, converted
from agent_workflows._formulas.compiler import RowScope
from agent_workflows._formulas.conversions import mismatch
from agent_workflows._formulas.enumerations import enumeration_type
from agent_workflows._formulas.errors import FormulaCompileError, FormulaRunError, FormulaTypeError, quoted, unknown
from agent_workflows._formulas.functions.calls import Call, form
from agent_workflows._formulas.moments import as_datetime
from agent_workflows._formulas.types import (
    CONTAINER_KINDS,
    MOMENTS,
    TABLE,
    TEXT,
    UNKNOWN,
    Table,
    Type,
    Value,
    container,
    type_of,
)

_SORT_ORDER = enumeration_type("SortOrder")
_ASCENDING = constant("ascending", _SORT_ORDER)
_ACCENTS = regex.compile(r"\p{M}+")


def _single(type: Type) -> Type:
    if type.kind in CONTAINER_KINDS:
        raise FormulaTypeError(f"Expected a single value to compare, but found {type.name}.")
    return type


def _identity(value: Value) -> Value:
    """What two values share if they are the same. Python alone would take `true` for 1."""
    return _single(type_of(value)).kind, value


def _sort_key(value: Value, run: Run) -> Value:
    """Text goes as in a dictionary: by letters, then by accents, then with small letters first."""
    if type(value) is str:
        run.spend(5 + len(value) // 4)
        decomposed = unicodedata.normalize("NFD", value) if len(value) < 1000 else value
        return _ACCENTS.sub("", decomposed).lower(), decomposed.lower(), decomposed.swapcase()
    return as_datetime(value) if type_of(value) in MOMENTS else value


def _sorted(rows: Table, values: Iterable[Value], order: Value, run: Run) -> Table:
    """A stable sort, with blanks last in either order."""
    if order.lower() not in ("ascending", "descending"):
        raise FormulaRunError(f"{quoted(order)} is not a SortOrder.")
    run.spend(8 * len(rows))
    pairs = list(zip(values, rows, strict=True))
    present = [pair for pair in pairs if pair[0] is not None]
    kinds = {"DateTime" if (type := type_of(value)) in MOMENTS else _single(type).kind for value, _ in present}
    if len(kinds) > 1:
        raise FormulaTypeError(f"Values of different types cannot be sorted: {', '.join(sorted(kinds))}.")
    present.sort(key=lambda pair: _sort_key(pair[0], run), reverse=order.lower() == "descending")
    return [row for _, row in present] + [row for value, row in pairs if value is None]


@form("Sort", 2, 3)
def sort(call: Call) -> Code:
    table, scope = call.source()
    key = call.per_row(scope, call.arguments[1])
    _single(key.type)
    order = call.code(2, _SORT_ORDER, keep_blank=False) if len(call) == 3 else _ASCENDING

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run)
        return rows and _sorted(rows, key.each(run, rows), order.evaluate(run), run)

    return Code(evaluate, table.type)


@form("SortByColumns", 2, None)
def sort_by_columns(call: Call) -> Code:
    """Columns, as names or as text, each with a SortOrder; or one column, with a table of its values in order."""
    table = call.code(0, TABLE)
    fields = table.type.fields
    keys: list[tuple[Evaluate, Evaluate]] = []
    for index in range(1, len(call), 2):
        is_name = call.arguments[index].rule == "name"
        name = constant(call.column_name(index), TEXT) if is_name else call.code(index, TEXT, keep_blank=False)
        if fields is not None and name.literal is not None:
            if name.literal not in fields:
                raise FormulaTypeError(unknown("column", name.literal, fields))
            _single(fields[name.literal])
        order = call.code(index + 1) if index + 1 < len(call) else _ASCENDING
        if order.type.kind != "Table" and order.type != UNKNOWN:
            order = converted(order, _SORT_ORDER)
        keys.append((name.evaluate, order.evaluate))

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run)
        for name, order in reversed([(name(run), order(run)) for name, order in keys]):
            if not rows:
                break
            if name not in rows[0]:
                raise FormulaRunError(unknown("column", name, ()))
            values = [run.read(row, name) for row in rows]
            if type(order) is list:
                places = {_identity(value): float(place) for place, value in enumerate(run.column(order))}
                if len(places) < len(order):
                    raise FormulaRunError("The table that gives the order has a value twice.")
                values, order = [None if value is None else places.get(_identity(value)) for value in values], None
            elif order is not None and type(order) is not str:
                raise mismatch("SortOrder", order)
            rows = _sorted(rows, values, order or "ascending", run)
        return rows

    return Code(evaluate, table.type)


@form("Distinct", 2, 2)
def distinct(call: Call) -> Code:
    table, scope = call.source()
    key = call.per_row(scope, call.arguments[1])

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run)
        run.spend(5 * len(rows or ()))
        return rows and [{"Value": value} for _, value in dict.fromkeys(map(_identity, key.each(run, rows)))]

    return Code(evaluate, container("Table", {"Value": _single(key.type)}))


@form("Summarize", 2, None)
def summarize(call: Call) -> Code:
    """Columns to group by, and formulas over `ThisGroup`, each named with `As`."""
    table = call.code(0, TABLE)
    fields = table.type.fields
    names = [call.column_name(index) for index in range(1, len(call)) if call.arguments[index].rule != "alias"]
    for name in names:
        if fields is not None and name not in fields:
            raise FormulaTypeError(unknown("column", name, fields))
    columns = {name: _single(fields[name]) if fields else UNKNOWN for name in names}
    scope = RowScope(container("Record", columns | {"ThisGroup": table.type}), name=None)
    formulas = [node for node in call.arguments[1:] if node.rule == "alias"]
    totals = {node.name: call.per_row(scope, node.children[0]).keeping_errors() for node in formulas}
    if not names or len(columns | totals) < len(call) - 1:
        raise FormulaCompileError("Summarize needs a column to group by, and a different name for each column.")

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run)
        run.spend(5 * len(rows or ()) * len(names))
        members: dict[tuple[Value, ...], Table] = {}
        for row in rows or ():
            members.setdefault(tuple(_identity(run.read(row, name)) for name in names), []).append(row)
        result = [{name: group[0][name] for name in names} for group in members.values()]
        groups = [row | {"ThisGroup": group} for row, group in zip(result, members.values(), strict=True)]
        for name, total in totals.items():
            for row, value in zip(result, total.each(run, groups), strict=True):
                row[name] = value
        return rows and result

    return Code(evaluate, container("Table", columns | {name: total.type for name, total in totals.items()}))
