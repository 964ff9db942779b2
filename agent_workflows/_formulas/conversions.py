"""The language's conversions between single values.

Blank stays blank, and empty text becomes blank. A `FormulaTypeError` means that no value of the type converts; a
`FormulaRunError`, that this one does not.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from agent_workflows._formulas.errors import FormulaRunError, FormulaTypeError, quoted
from agent_workflows._formulas.moments import (
    EPOCH,
    MILLISECONDS_A_DAY,
    as_datetime,
    days_in,
    parse_moment,
    shifted,
)
from agent_workflows._formulas.numbers import ONE, ZERO, Number, finite, fit, number_text, parse_number
from agent_workflows._formulas.types import Value, type_of


def mismatch(wanted: str, value: Value) -> FormulaTypeError:
    return FormulaTypeError(f"Expected {wanted}, but found {type_of(value).name}.")


def to_text(value: Value) -> str | None:
    match value:
        case str() | None:
            return value
        case Decimal() | float():
            return number_text(value)
        case bool():
            return "true" if value else "false"
        case datetime():
            return f"{to_text(value.date())} {to_text(value.time())}"
        case date():
            return f"{value.month}/{value.day}/{value.year:04}"
        case time():
            return f"{value.hour % 12 or 12}:{value.minute:02} {'AM' if value.hour < 12 else 'PM'}"
        case timedelta():
            return to_text(as_datetime(value).time())
    raise mismatch("Text", value)


def to_boolean(value: Value) -> bool | None:
    match value:
        case bool() | None:
            return value
        case Decimal() | float():
            return bool(value)
        case "":
            return None
        case str() if value.lower() in ("true", "false"):
            return value.lower() == "true"
        case str():
            raise FormulaRunError(f"{quoted(value)} is neither true nor false.")
    raise mismatch("Boolean", value)


def to_decimal(value: Value) -> Decimal | None:
    match value:
        case Decimal() | None:
            return value
        case str():
            number = parse_number(value)
            return None if number is None else fit(number, "InvalidArgument")
        case float():
            return fit(Decimal(f"{value:.15g}"), "InvalidArgument")
        case bool():
            return ONE if value else ZERO
        case date() | time() | timedelta():
            return days_in(as_datetime(value) - EPOCH)
    raise mismatch("Number", value)


def to_float(value: Value) -> float | None:
    if isinstance(value, float):
        return value
    number = parse_number(value) if isinstance(value, str) else to_decimal(value)
    return None if number is None else finite(float(number), "InvalidArgument")


def to_number(value: Value) -> Number | None:
    return value if type(value) is Decimal or type(value) is float else to_decimal(value)


def to_datetime(value: Value) -> datetime | None:
    match value:
        case date() | time() | timedelta():
            return as_datetime(value)
        case None | "":
            return None
        case str():
            return parse_moment(value)
        case Decimal() | float():
            return shifted(EPOCH, value, MILLISECONDS_A_DAY)
    raise mismatch("a date or time", value)


def to_date(value: Value) -> date | None:
    moment = to_datetime(value)
    return None if moment is None else moment.date()


def to_time(value: Value) -> time | timedelta | None:
    if isinstance(value, timedelta):
        return value
    moment = to_datetime(value)
    return None if moment is None else moment.time()


def _only(python_type: type, kind: str) -> Callable[[Value], Value]:
    def check(value: Value) -> Value:
        if type(value) is python_type or value is None:
            return value
        raise mismatch(kind, value)

    return check


CONVERSIONS: dict[str, Callable[[Value], Value]] = {
    "Text": to_text,
    "Boolean": to_boolean,
    "Number": to_number,
    "Decimal": to_decimal,
    "Float": to_float,
    "Date": to_date,
    "DateTime": to_datetime,
    "Time": to_time,
    "Record": _only(dict, "Record"),
    "Table": _only(list, "Table"),
}

INSTEAD_OF_BLANK: dict[str, Value] = {
    "Text": "",
    "Boolean": False,
    "Number": ZERO,
    "Decimal": ZERO,
    "Float": 0.0,
    "Date": EPOCH.date(),
    "DateTime": EPOCH,
    "Time": time(),
}


def convert(value: Value, kind: str) -> Value:
    """Convert as a formula would to Text, Decimal, Float, Boolean, Date, DateTime or Time."""
    return CONVERSIONS[kind](value)
