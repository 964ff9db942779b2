"""Changing the columns of a table, or the fields of a record."""

from collections.abc import Callable, Collection, Iterable, Mapping

from agent_workflows._formulas.code import Code, Run
from agent_workflows._formulas.conversions import mismatch
from agent_workflows._formulas.errors import FormulaCompileError, FormulaTypeError, unknown
from agent_workflows._formulas.functions.calls import Call, form
from agent_workflows._formulas.types import CONTAINER_KINDS, RECORD, UNKNOWN, Table, Type, Value, container


def _check_columns(columns: Collection[str], *, present: Iterable[str] = (), absent: Iterable[str] = ()) -> None:
    for name in present:
        if name not in columns:
            raise FormulaTypeError(unknown("column", name, columns))
    for name in absent:
        if name in columns:
            raise FormulaTypeError(f"There is already a column {name!r}.")


def _names(call: Call, indexes: range) -> list[str]:
    names = [call.column_name(index) for index in indexes]
    if len(set(names)) < len(names):
        raise FormulaCompileError(f"{call.name} is given a column twice.")
    return names


def _reshaped(source: Code, change: Callable[[Run, Table], Table], fields: Mapping[str, Type] | None) -> Code:
    """Change a table's rows, or a record as if it were the only row."""
    if source.type.kind not in (*CONTAINER_KINDS, "Unknown", "Dynamic"):
        raise FormulaTypeError(f"Expected Record or Table, but found {source.type.name}.")

    def evaluate(run: Run) -> Value:
        value = source.evaluate(run)
        rows = [value] if type(value) is dict else value
        if rows is not None and type(rows) is not list:
            raise mismatch("Record or Table", value)
        if not rows:
            return value
        run.spend(len(rows) * (3 + len(rows[0]) // 2))
        return change(run, rows)[0] if type(value) is dict else change(run, rows)

    return Code(evaluate, container(source.type.kind, fields) if source.type.kind in CONTAINER_KINDS else UNKNOWN)


@form("AddColumns", 3, None)
def add_columns(call: Call) -> Code:
    if len(call) % 2 == 0:
        raise FormulaCompileError("AddColumns takes a formula after each name.")
    source, scope = call.source(UNKNOWN)
    formulas = [call.per_row(scope, argument).keeping_errors() for argument in call.arguments[2::2]]
    added = dict(zip(_names(call, range(1, len(call), 2)), formulas, strict=True))
    if (fields := source.type.fields) is not None:
        _check_columns(fields, absent=added)
        fields = {**fields, **{name: formula.type for name, formula in added.items()}}

    def change(run: Run, rows: Table) -> Table:
        _check_columns(rows[0], absent=added)
        result = [row.copy() for row in rows]
        for name, formula in added.items():
            for row, value in zip(result, formula.each(run, rows), strict=True):
                row[name] = value
        return result

    return _reshaped(source, change, fields)


@form("ShowColumns DropColumns RenameColumns", 2, None)
def select_columns(call: Call) -> Code:
    source, step = call.code(0), 2 if call.name == "RenameColumns" else 1
    named = _names(call, range(1, len(call), step))
    new = _names(call, range(2, len(call), 2)) if step == 2 else named
    if len(new) != len(named):
        raise FormulaCompileError("RenameColumns takes a new name after each old one.")
    renamed = dict(zip(named, new, strict=True))

    def kept(columns: Collection[str]) -> list[tuple[str, str]]:
        """The old and new name of each column of the result."""
        _check_columns(columns, present=named, absent=new if step == 2 else ())
        if call.name == "DropColumns":
            return [(name, name) for name in columns if name not in renamed]
        return [(name, renamed.get(name, name)) for name in (columns if step == 2 else named)]

    def change(run: Run, rows: Table) -> Table:
        names = kept(rows[0])
        return [{new: row[old] for old, new in names} for row in rows]

    fields = source.type.fields
    return _reshaped(source, change, None if fields is None else {new: fields[old] for old, new in kept(fields)})


@form("Patch", 2, None)
def patch(call: Call) -> Code:
    """Merge records. A later one's fields win."""
    records = [call.code(index, RECORD) for index in range(len(call))]
    known = [record.type.fields for record in records if record.type.fields is not None]
    fields = {name: type for fields in known for name, type in fields.items()} if len(known) == len(records) else None

    def evaluate(run: Run) -> Value:
        present = [value for record in records if (value := record.evaluate(run)) is not None]
        run.spend(sum(map(len, present)) // 2)
        merged = dict.fromkeys(fields or ())
        for record in present:
            merged |= record
        return merged if present else None

    # A blank record leaves an earlier field, of another type, in place.
    agreed = fields and {
        name: type if all(other.get(name, type) == type for other in known) else UNKNOWN
        for name, type in fields.items()
    }
    return Code(evaluate, container("Record", agreed))
