"""The operators. Each is a function of values, which the compiler also tries on specimens to learn its types."""

import math
import operator
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal, DecimalException
from typing import TypeAlias

from agent_workflows._formulas.code import Code, Run, check_converts, converted, only_column
from agent_workflows._formulas.conversions import (
    CONVERSIONS,
    INSTEAD_OF_BLANK,
    mismatch,
    to_decimal,
    to_float,
    to_number,
    to_text,
)
from agent_workflows._formulas.errors import FormulaError, FormulaRunError, FormulaTypeError
from agent_workflows._formulas.moments import EPOCH, MILLISECONDS_A_DAY, Moment, as_datetime, as_time, days_in, shifted
from agent_workflows._formulas.numbers import NARROW, WIDE, ZERO, Number, finite, fit
from agent_workflows._formulas.types import (
    BLANK,
    BOOLEAN,
    CONTAINER_KINDS,
    DYNAMIC,
    MOMENTS,
    NUMBER,
    SPECIMENS,
    TEXT,
    UNKNOWN,
    Type,
    Value,
    type_of,
)

Binary: TypeAlias = Callable[[Value, Value], Value]

_DURATIONS = (time, timedelta)
_MOMENTS = frozenset({date, datetime, *_DURATIONS})
_ORDERED = _MOMENTS | {Decimal, float, type(None)}


def _numbers(left: Value, right: Value) -> tuple[Value, Value]:
    """Two floats if either is one, and otherwise two decimals."""
    if type(left) is float or type(right) is float:
        return to_float(left) or 0.0, to_float(right) or 0.0
    return to_decimal(left) or ZERO, to_decimal(right) or ZERO


def _arithmetic(name: str, on_floats: Binary, on_moments: Binary | None = None) -> Binary:
    narrow, wide = getattr(NARROW, name), getattr(WIDE, name)

    def calculate(left: Value, right: Value) -> Value:
        if type(left) is not Decimal or type(right) is not Decimal:
            if on_moments and (type(left) in _MOMENTS or type(right) in _MOMENTS):
                return on_moments(left, right)
            left, right = _numbers(left, right)
            if type(left) is float:
                return finite(on_floats(left, right))
        try:
            return narrow(left, right)
        except DecimalException:
            return fit(wide(left, right))

    return calculate


def same_type_as(model: Moment, moment: datetime) -> Moment:
    """A time stays a time, and a date stays a date for as long as it is at midnight."""
    if type(model) in _DURATIONS:
        return as_time(moment - EPOCH)
    return moment.date() if type(model) is date and moment.time() == time() else moment


def _add_moments(left: Value, right: Value) -> Value:
    if type(left) not in _MOMENTS or (type(left) in _DURATIONS and isinstance(right, date)):
        left, right = right, left
    if isinstance(right, date):
        raise FormulaTypeError("Two dates cannot be added.")
    later = shifted(as_datetime(left), to_number(right) or ZERO, MILLISECONDS_A_DAY)
    return later if type(left) is date and type(right) in _DURATIONS else same_type_as(left, later)


def _subtract_moments(left: Value, right: Value) -> Value:
    if type(left) not in _MOMENTS:
        to_number(left)
        raise FormulaRunError("A date or time cannot be subtracted from a number.", "NotSupported")
    if type(right) not in _MOMENTS:
        return _add_moments(left, negate(right))
    if isinstance(left, date) == isinstance(right, date):
        return days_in(as_datetime(left) - as_datetime(right))
    if isinstance(right, date):
        raise FormulaTypeError("A date cannot be subtracted from a time.")
    return shifted(as_datetime(left), to_decimal(right) or ZERO, -MILLISECONDS_A_DAY)


add = _arithmetic("add", operator.add, _add_moments)
subtract = _arithmetic("subtract", operator.sub, _subtract_moments)
multiply = _arithmetic("multiply", operator.mul)


def _division(left: Value, right: Value) -> tuple[Value, Value]:
    if type(left) is not Decimal or type(right) is not Decimal:
        left, right = _numbers(left, right)
    if not right:
        raise FormulaRunError("Division by zero.", "Div0")
    return left, right


def divide(left: Value, right: Value) -> Number:
    left, right = _division(left, right)
    return finite(left / right) if type(left) is float else fit(WIDE.divide(left, right))


def modulo(left: Value, right: Value) -> Number:
    """The remainder, with the divisor's sign."""
    left, right = _division(left, right)
    if type(left) is float:
        return finite(left % right)
    remainder = WIDE.remainder(left, right)
    return fit(WIDE.add(remainder, right)) if remainder and (remainder < 0) != (right < 0) else remainder


def power(left: Value, right: Value) -> float:
    for operand in (left, right):
        if type(operand) in _MOMENTS:
            raise mismatch("Number", operand)
    base, exponent = to_float(left) or 0.0, to_float(right) or 0.0
    if base == 0 and exponent < 0:
        raise FormulaRunError("Division by zero.", "Div0")
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        raise FormulaRunError("The power is too large, or is not a real number.", "Numeric") from None


def negate(value: Value) -> Value:
    if type(value) in _MOMENTS:
        return same_type_as(value, shifted(EPOCH, to_decimal(value) or ZERO, -MILLISECONDS_A_DAY))
    number = to_number(value) or ZERO
    return -number if isinstance(number, float) else WIDE.minus(number)


def _comparable(left: Value, right: Value) -> tuple[Value, Value]:
    if type(left) not in _ORDERED or type(right) not in _ORDERED:
        raise FormulaTypeError(f"{type_of(left).name} cannot be compared with {type_of(right).name} in this way.")
    return _numbers(left, right)


def equal(left: Value, right: Value) -> bool:
    if type(left) is type(right) and type(left) is not dict and type(left) is not list:
        return bool(left == right)
    if left is None or right is None:
        return False
    left, right = _comparable(left, right)
    return bool(left == right)


def _ordering(compare: Binary) -> Binary:
    def order(left: Value, right: Value) -> Value:
        if type(left) is Decimal and type(right) is Decimal:
            return compare(left, right)
        return compare(*_comparable(left, right))

    return order


_ARITHMETIC: dict[str, Binary] = {"+": add, "-": subtract, "*": multiply, "/": divide, "^": power}
_EQUALITIES: dict[str, Binary] = {"=": equal, "<>": lambda left, right: not equal(left, right)}
_ORDERINGS = {
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
}
_BINARY = _ARITHMETIC | _EQUALITIES | _ORDERINGS


def result_type(apply: Callable[..., Value], *operands: Type) -> Type:
    """Raises `FormulaTypeError` if no values of these types will do."""
    try:
        # Every operator takes a blank, so one stands in for what is not known.
        result = type_of(apply(*[SPECIMENS.get(operand.kind) for operand in operands]))
    except FormulaRunError:
        result = NUMBER
    return UNKNOWN if UNKNOWN in operands and apply in (add, subtract, negate) else result


def operand(symbol: str, code: Code, other: Type) -> Code:
    """Give JSON the type that the operator needs, and a blank date or time its zero."""
    if code.type == DYNAMIC:
        if symbol in _ARITHMETIC:
            return converted(code, NUMBER)
        if other == DYNAMIC:
            raise FormulaTypeError("Convert one side with Text, Value or the like before comparing JSON with JSON.")
        return converted(code, other if symbol in _EQUALITIES or other in MOMENTS else NUMBER)
    if code.type.enum and symbol not in _EQUALITIES:
        check_converts(code.type, NUMBER)
    if code.type.enum and other.enum and code.type != other:
        raise FormulaTypeError(f"{code.type.name} cannot be compared with {other.name}.")
    if code.type in MOMENTS and symbol in ("+", "-"):
        evaluate, zero = code.evaluate, INSTEAD_OF_BLANK[code.type.kind]
        return Code(lambda run: evaluate(run) or zero, code.type)
    return code


def chain(symbols: Sequence[str], codes: Sequence[Code], position: int) -> Code:
    """Operators of one precedence, from left to right."""
    if symbols[0] not in _BINARY:
        if len(symbols) > 1:
            raise FormulaTypeError("Put brackets around one `in` to use it in another.")
        return _membership(codes[0], codes[1], exactly=symbols[0] == "exactin", position=position)
    left = operand(symbols[0], codes[0], codes[1].type)
    first, type, steps = left.evaluate, left.type, []
    for symbol, code in zip(symbols, codes[1:], strict=True):
        right = operand(symbol, code, type)
        type = result_type(_BINARY[symbol], type, right.type)
        steps.append((_BINARY[symbol], right.evaluate))

    def evaluate(run: Run) -> Value:
        try:
            value = first(run)
            for apply, following in steps:
                value = apply(value, following(run))
        except FormulaError as error:
            error.locate(position)
            raise
        return value

    return Code(evaluate, type)


def _membership(item: Code, within: Code, *, exactly: bool, position: int) -> Code:
    if item.type.kind in CONTAINER_KINDS or within.type.kind == "Record":
        raise FormulaTypeError("`in` looks for a single value, in a text or in a table of one column.")
    if within.type.fields:
        only_column(within.type.fields)

    def fold(value: Value) -> Value:
        return value.lower() if type(value) is str and not exactly else value

    def evaluate(run: Run) -> bool:
        try:
            wanted, place = item.evaluate(run), within.evaluate(run)
            if type(place) is not list:
                return fold(to_text(wanted) or "") in fold(to_text(place) or "")
            values = run.column(place)
            model = next((type_of(value) for value in values if value is not None), BLANK)
            wanted = fold(wanted if model == BLANK else CONVERSIONS[model.kind](wanted))
            return any(equal(wanted, fold(value)) for value in values)
        except FormulaError as error:
            error.locate(position)
            raise

    return Code(evaluate, BOOLEAN)


def join(codes: Sequence[Code]) -> Code:
    """`&`. Members of one enumeration join to a set of options."""
    parts = [converted(code, TEXT, keep_blank=False).evaluate for code in codes]
    same = len(codes) > 1 and codes[0].type.kind == "Text" and all(code.type == codes[0].type for code in codes)
    return Code(lambda run: run.join([part(run) for part in parts]), codes[0].type if same else TEXT)


def short_circuit(codes: Sequence[Code], *, stop_at: bool) -> Code:
    """`Or` stops at true, and `And` at false."""
    conditions = [converted(code, BOOLEAN).evaluate for code in codes]

    def evaluate(run: Run) -> bool:
        for condition in conditions:
            if (condition(run) is True) is stop_at:
                return stop_at
        return not stop_at

    return Code(evaluate, BOOLEAN)
