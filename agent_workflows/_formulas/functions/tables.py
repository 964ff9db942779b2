"""Making tables, going through their rows, and picking among them. A blank table mostly gives blank."""

import random
from decimal import Decimal
from itertools import compress

import attrs

from agent_workflows._formulas import operators
from agent_workflows._formulas.code import (
    Code,
    Run,
    common_type,
    conformed,
    converted,
    only_column,
    table_type,
    tabulate,
)
from agent_workflows._formulas.conversions import mismatch, to_decimal, to_text
from agent_workflows._formulas.errors import FormulaRunError, FormulaTypeError, unknown
from agent_workflows._formulas.functions.calls import Call, form, items_of, scalar
from agent_workflows._formulas.numbers import ONE, Number
from agent_workflows._formulas.types import (
    BLANK,
    BOOLEAN,
    DYNAMIC,
    NUMBER,
    RECORD,
    TABLE,
    TEXT,
    UNKNOWN,
    Table,
    Value,
    container,
)
from agent_workflows._formulas.values import with_same_columns

scalar("CountRows", [TABLE], NUMBER)(lambda rows: Decimal(len(rows or ())))
scalar("IsEmpty", [TABLE], BOOLEAN)(lambda rows: not rows)


@scalar("Sequence", [NUMBER] * 3, table_type(NUMBER))
def sequence(run: Run, count: Number, start: Number = ONE, step: Number = ONE) -> Table:
    if count < 0:
        raise FormulaRunError("The count must be at least 0.")
    run.allow_rows(int(count))
    run.spend(2 * int(count))
    increment = step if isinstance(start, float) else to_decimal(step)
    rows: Table = []
    for _ in range(int(count)):
        rows.append({"Value": operators.add(rows[-1]["Value"], increment) if rows else start})
    return rows


@form("Table", 0, None)
def table(call: Call) -> Code:
    """The records, and the rows of the tables."""
    codes = call.codes()
    if len(codes) == 1 and codes[0].type == DYNAMIC:
        array = converted(codes[0], TABLE).evaluate

        def wrap_items(run: Run) -> Table | None:
            rows = array(run)
            run.spend(len(rows or ()))
            return rows and [{"Value": item} for item in items_of(DYNAMIC, rows)]

        return Code(wrap_items, container("Table", {"Value": DYNAMIC}))
    row = container("Record", {})
    for code in codes:
        row = common_type(row, container("Record", code.type.fields) if code.type.kind == "Table" else code.type)
    parts = [
        (code if row.fields is None else conformed(code, table_type(row) if code.type.kind == "Table" else row))
        for code in codes
    ]
    blank_row = dict.fromkeys(row.fields or ())

    def evaluate(run: Run) -> Table:
        rows: Table = []
        for part in parts:
            value = part.evaluate(run)
            if type(value) is list:
                run.spend(len(value))
                rows += value
            elif type(value) is dict:
                rows.append(value)
            elif value is not None:
                raise mismatch("Record or Table", value)
            elif part.type.kind == "Record":
                rows.append(blank_row)
        run.allow_rows(len(rows))
        return with_same_columns(rows, run)

    return Code(evaluate, table_type(row))


@form("First Last", 1, 1)
@form("Index", 2, 2)
def one_row(call: Call) -> Code:
    source = call.code(0)
    table = converted(source, TABLE).evaluate
    number = call.code(1, NUMBER, keep_blank=False).evaluate if call.name == "Index" else None
    end, is_json = 0 if call.name == "First" else -1, source.type == DYNAMIC

    def evaluate(run: Run) -> Value:
        rows = table(run)
        index = int(number(run)) - 1 if number else end
        if number and rows is not None and not 0 <= index < len(rows):
            raise FormulaRunError(f"There is no row {index + 1} in a table of {len(rows)}.")
        if not rows:
            return None
        row = rows[index]
        return run.read(row, "Value") if is_json and row.keys() == {"Value"} else row

    return Code(evaluate, DYNAMIC if is_json else container("Record", source.type.fields))


@form("FirstN LastN", 2, 2)
def some_rows(call: Call) -> Code:
    source = call.code(0)
    table, number = converted(source, TABLE), call.code(1, NUMBER, keep_blank=False).evaluate

    def evaluate(run: Run) -> Value:
        rows, wanted = table.evaluate(run), int(number(run))
        if rows is None:
            return None
        count = max(0, min(wanted, len(rows)))
        run.spend(count // 8)
        return rows[:count] if call.name == "FirstN" else rows[len(rows) - count :]

    return Code(evaluate, DYNAMIC if source.type == DYNAMIC else table.type)


@form("Shuffle", 1, 1)
def shuffle(call: Call) -> Code:
    table = call.code(0, TABLE)

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run)
        run.spend(3 * len(rows or ()))
        return rows and random.sample(rows, len(rows))

    return Code(evaluate, table.type)


@form("With", 2, 2)
def with_(call: Call) -> Code:
    record, scope = call.source(RECORD)
    body = call.per_row(scope, call.arguments[1])
    return Code(lambda run: None if (row := record.evaluate(run)) is None else body.once(run, row), body.type)


@form("ForAll", 2, 2)
def for_all(call: Call) -> Code:
    source, scope = call.source(UNKNOWN)
    table = converted(source, TABLE).evaluate
    if source.type == DYNAMIC:
        scope = attrs.evolve(scope, row=DYNAMIC)
    body = call.per_row(scope, call.arguments[1])

    def evaluate(run: Run) -> Value:
        rows = table(run)
        return rows and tabulate(list(body.each(run, items_of(source.type, rows))), body.type, run)

    return Code(evaluate, table_type(body.type))


@form("Filter", 2, 2)
def filter_(call: Call) -> Code:
    table, scope = call.source()
    condition = call.per_row(scope, call.arguments[1], BOOLEAN)
    return Code(
        lambda run: (rows := table.evaluate(run)) and list(compress(rows, condition.each(run, rows))), table.type
    )


@form("LookUp", 2, 3)
def look_up(call: Call) -> Code:
    table, scope = call.source()
    condition = call.per_row(scope, call.arguments[1], BOOLEAN)
    result = call.per_row(scope, call.arguments[2]) if len(call) == 3 else None

    def evaluate(run: Run) -> Value:
        rows = table.evaluate(run) or []
        row = next(compress(rows, condition.each(run, rows)), None)
        return result.once(run, row) if result and row is not None else row

    return Code(evaluate, result.type if result else scope.row)


@form("CountIf", 2, None)
def count_if(call: Call) -> Code:
    table, scope = call.source()
    conditions = [call.per_row(scope, argument, BOOLEAN) for argument in call.arguments[1:]]

    def evaluate(run: Run) -> Decimal:
        rows = table.evaluate(run) or []
        for condition in conditions:
            rows = list(compress(rows, condition.each(run, rows)))
        return Decimal(len(rows))

    return Code(evaluate, NUMBER)


@form("Count CountA", 1, 1)
def count(call: Call) -> Code:
    table = call.code(0, TABLE)
    if (fields := table.type.fields) is not None:
        column = fields[only_column(fields)]
        if call.name == "Count" and column not in (NUMBER, BLANK, UNKNOWN):
            raise FormulaTypeError(f"Count takes a column of numbers, not of {column.name}. CountA takes any.")
    return Code(lambda run: Decimal(sum(value is not None for value in run.column(table.evaluate(run) or []))), NUMBER)


@form("Concat", 2, 3)
def concat(call: Call) -> Code:
    table, scope = call.source()
    text = call.per_row(scope, call.arguments[1], TEXT, keep_blank=False)
    separator = call.code(2, TEXT, keep_blank=False).evaluate if len(call) == 3 else lambda run: ""

    def evaluate(run: Run) -> str | None:
        rows, between = table.evaluate(run), separator(run)
        return None if rows is None else run.join(list(text.each(run, rows)), between)

    return Code(evaluate, TEXT)


@form("Search", 3, None)
def search(call: Call) -> Code:
    table, text = call.code(0, TABLE), call.code(1, TEXT, keep_blank=False).evaluate
    names = [call.column_name(index) for index in range(2, len(call))]
    if (fields := table.type.fields) is not None:
        for name in names:
            if name not in fields:
                raise FormulaTypeError(unknown("column", name, fields))
            if fields[name] not in (TEXT, BLANK, UNKNOWN):
                raise FormulaTypeError(f"Search looks in columns of text, and {name!r} holds {fields[name].name}.")

    def evaluate(run: Run) -> Value:
        rows, wanted = table.evaluate(run), text(run).lower()
        if not rows or not wanted:
            return rows
        run.spend(5 * len(rows) * len(names))
        return [row for row in rows if any(wanted in (to_text(run.read(row, name)) or "").lower() for name in names)]

    return Code(evaluate, table.type)
