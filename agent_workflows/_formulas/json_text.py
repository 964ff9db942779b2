"""Values to and from JSON, and as a template prints them."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from agent_workflows._formulas.conversions import to_text
from agent_workflows._formulas.errors import FormulaRunError
from agent_workflows._formulas.limits import CHARACTERS_PER_STEP, DEFAULT_LIMITS, Budget, Limits
from agent_workflows._formulas.moments import as_datetime
from agent_workflows._formulas.numbers import WIDE, number_text
from agent_workflows._formulas.types import Value
from agent_workflows._formulas.values import to_value


def parse_json(text: str, limits: Limits = DEFAULT_LIMITS) -> Value:
    """JSON as a value, with decimals for numbers. Raises `FormulaRunError` or `FormulaLimitError`."""
    return to_value(read_json(text, Budget(limits)), limits)


def read_json(text: str, budget: Budget) -> object:
    budget.spend(len(text) // CHARACTERS_PER_STEP + 2 * sum(map(text.count, ",[{")))
    try:
        return json.loads(text, parse_int=WIDE.create_decimal, parse_float=WIDE.create_decimal)
    except ValueError as error:
        raise FormulaRunError(f"The text is not JSON: {error}.", "InvalidJSON") from None
    except RecursionError:
        budget.allow_depth(budget.limits.nesting + 1)
        raise


def to_json(value: Value, *, indent: int | None = None, flatten: bool = False, sort: bool = False) -> str:
    """JSON with exact decimals. With `flatten`, a table whose one column is `Value` is an array of those values."""

    def write(value: Value, margin: str) -> str:
        inner = margin + " " * (indent or 0)
        match value:
            case dict():
                colon = ": " if indent else ":"
                names = sorted(value) if sort else value
                brackets, parts = "{}", [write(name, inner) + colon + write(value[name], inner) for name in names]
            case list():
                unwrap = flatten and value and value[0].keys() == {"Value"}
                brackets, parts = "[]", [write(row["Value"] if unwrap else row, inner) for row in value]
            case Decimal() | float():
                return template_text(value)
            case datetime():
                return f'"{value.isoformat(timespec="milliseconds")}Z"'
            case date():
                return f'"{value.isoformat()}"'
            case time():
                return f'"{value.isoformat(timespec="milliseconds")}"'
            case timedelta():
                return f'"{template_text(value)}"'
            case _:
                return json.dumps(value, ensure_ascii=False)
        return f"{brackets[0]}{inner}{f',{inner}'.join(parts)}{margin}{brackets[1]}" if parts else brackets

    return write(value, "\n" if indent else "")


def template_text(value: Value) -> str:
    """What a template's hole prints. It follows .NET's `ToString`, not the language's `Text`."""
    match value:
        case None:
            return ""
        case Decimal():
            return f"{value or value.copy_abs():f}"
        case float():
            return number_text(value)
        case dict() | list():
            return to_json(value, indent=2)
        case date():
            moment = as_datetime(value)
            minutes, half = str(to_text(moment)).rsplit(" ", 1)
            return f"{minutes}:{moment.second:02} {half}"
        case time():
            return value.isoformat() + ("0" if value.microsecond else "")
        case timedelta():
            length = abs(value)
            clock = template_text(as_datetime(length - timedelta(length.days)).time())
            return f"{'-' if value.days < 0 else ''}{f'{length.days}.' if length.days else ''}{clock}"
    return str(value)
