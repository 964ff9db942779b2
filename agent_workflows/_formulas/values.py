"""Making values from Python data, and checking their size."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

from agent_workflows._formulas.errors import FormulaRunError, quoted
from agent_workflows._formulas.limits import DEFAULT_LIMITS, Budget, Limits
from agent_workflows._formulas.moments import as_time, out_of_range
from agent_workflows._formulas.numbers import finite, fit
from agent_workflows._formulas.types import Table, Value

# A value is saved and sent whole, so its parts weigh more than they do while a formula only passes them on.
_STEPS_A_FIELD = 2
_CHARACTERS_A_STEP = 20
# A loop that puts a record inside itself twice makes countless small records. Real data has few that lie so deep.
_SHALLOW_LEVELS = 10
_STEPS_A_DEEP_RECORD = 48


def to_value(data: object, limits: Limits = DEFAULT_LIMITS) -> Value:
    """Plain Python data in the form that formulas read. Raises `FormulaRunError` or `FormulaLimitError`."""
    value = from_python(data, Budget(limits))
    check_value(value, Budget(limits))
    return value


def from_python(data: object, budget: Budget, depth: int = 1) -> Value:
    match data:
        case None | bool():
            return data
        case Enum():
            return from_python(data.value, budget, depth)
        case str() | UUID():
            return str(data)
        case int() | Decimal() | float():
            budget.spend(2)
            return _number(data)
        case Mapping():
            budget.allow_depth(depth)
            budget.spend(2 + len(data))
            return {str(name): from_python(field, budget, depth + 1) for name, field in data.items()}
        case list() | tuple():
            budget.allow_depth(depth)
            budget.allow_rows(len(data))
            return table_of([from_python(item, budget, depth + 1) for item in data], budget)
        case datetime():
            try:
                utc = data.astimezone(UTC) if data.tzinfo else data
            except OverflowError:
                raise out_of_range() from None
            return datetime.combine(utc.date(), utc.time())
        case date():
            return date(data.year, data.month, data.day)
        case time():
            return data.replace(tzinfo=None)
        case timedelta():
            return as_time(timedelta(data.days, data.seconds, data.microseconds))
    raise FormulaRunError(f"A formula cannot read a Python {quoted(type(data).__name__)}.")


def _number(number: int | Decimal | float) -> Decimal | float:
    if isinstance(number, float):
        return finite(float(number))
    try:
        return fit(Decimal(number))
    except FormulaRunError:
        return finite(float(Decimal(number)) if Decimal(number).is_finite() else float("inf"))


def table_of(items: Sequence[Value], budget: Budget) -> Table:
    """Records are the rows; anything else goes in the column `Value`."""
    types = set(map(type, items))
    if dict in types and types <= {dict, type(None)}:
        return with_same_columns([item or {} for item in items], budget)
    return [{"Value": item} for item in items]


def with_same_columns(rows: Table, budget: Budget) -> Table:
    budget.spend(sum(map(len, rows)) // 2)
    blank_row = {name: None for row in rows for name in row}
    budget.spend(len(rows) * len(blank_row) // 4)
    return [row if len(row) == len(blank_row) else blank_row | row for row in rows]


def check_value(value: Value, budget: Budget, depth: int = 1) -> None:
    """Refuse a value that is too large, counting shared parts each time, and raise an error that a field holds."""
    if type(value) is str:
        budget.allow_text(len(value))
        return
    if type(value) is list:
        budget.allow_rows(len(value))
        rows, depth = value, depth + 1
    elif type(value) is dict:
        rows = [value]
    else:
        return
    budget.allow_depth(depth)
    if not rows:
        return
    budget.spend(len(rows) * (len(rows[0]) * _STEPS_A_FIELD + sum(map(len, rows[0])) // _CHARACTERS_A_STEP))
    if depth > _SHALLOW_LEVELS:
        budget.spend(len(rows) * _STEPS_A_DEEP_RECORD)
    characters = 0
    for row in rows:
        for field in row.values():
            field_type = type(field)
            if field_type is str:
                characters += len(field)
                if len(field) > budget.limits.text:
                    budget.allow_text(len(field))
            elif field_type is dict or field_type is list:
                check_value(field, budget, depth + 1)
            elif field_type is FormulaRunError:
                raise field
    budget.spend(characters // _CHARACTERS_A_STEP)
