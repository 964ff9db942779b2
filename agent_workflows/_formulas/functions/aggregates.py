"""Sums and the like, of several values or of a formula over a table's rows."""

import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import reduce

import attrs

from agent_workflows._formulas import operators
from agent_workflows._formulas.code import Code, Run, check_converts
from agent_workflows._formulas.conversions import CONVERSIONS, to_decimal, to_float
from agent_workflows._formulas.errors import FormulaRunError, MissingColumnError
from agent_workflows._formulas.functions.calls import Call, form
from agent_workflows._formulas.numbers import Number, finite
from agent_workflows._formulas.types import DYNAMIC, MOMENTS, NUMBER, UNKNOWN, Value, type_of


def _like_first(values: Iterable[Value], run: Run, *, moments: bool) -> list[Value]:
    """What is not blank, in the type of the first."""
    present = [value for value in values if value is not None]
    if not present or set(map(type, present)) == {Decimal}:
        return present
    run.spend(10 * len(present))
    first = type_of(present[0])
    convert = to_float if type(present[0]) is float else to_decimal
    converted = map(CONVERSIONS[first.kind] if moments and first in MOMENTS else convert, present)
    return [value for value in converted if value is not None]


def _sum(numbers: list[Number]) -> Value:
    return reduce(operators.add, numbers) if numbers else None


def _average(numbers: list[Number]) -> Number:
    return operators.divide(_sum(numbers), Decimal(len(numbers)))


def _variance(numbers: list[Number]) -> float:
    if not numbers:
        raise FormulaRunError("Division by zero.", "Div0")
    floats = list(map(float, numbers))
    mean = sum(floats) / len(floats)
    return finite(sum((number - mean) * (number - mean) for number in floats) / len(floats))


def _extreme(choose: Callable[..., Value]) -> Callable[[list[Value]], Value]:
    return lambda values: choose(
        values, default=None, key=to_decimal if values and type_of(values[0]).kind == "Time" else None
    )


_AGGREGATES: dict[str, Callable[[list[Value]], Value]] = {
    "Sum": _sum,
    "Average": _average,
    "Min": _extreme(min),
    "Max": _extreme(max),
    "VarP": _variance,
    "StdevP": lambda numbers: math.sqrt(_variance(numbers)),
}


@form(" ".join(_AGGREGATES), 1, None, steps=10)
def aggregate(call: Call) -> Code:
    combine = _AGGREGATES[call.name]
    first, scope = call.source(UNKNOWN)
    undecided = first.type in (UNKNOWN, DYNAMIC)
    if len(call) == 2 and (first.type.kind == "Table" or undecided):
        second = call.per_row(attrs.evolve(scope, optional=undecided), call.arguments[1])
        check_converts(second.type, NUMBER)
        item = UNKNOWN if undecided else second.type

        def values(run: Run) -> Iterable[Value]:
            value = first.evaluate(run)
            if type(value) is list:
                run.spend(len(value))
                return second.each(run, value)
            try:
                return [value, second.once(run, None)] if undecided else []
            except MissingColumnError:
                if value is None:  # It names a column, so the blank stands for a table.
                    return []
                raise
    else:
        codes, item = [first, *[call.code(index) for index in range(1, len(call))]], first.type
        for code in codes:
            check_converts(code.type, NUMBER)

        def values(run: Run) -> Iterable[Value]:
            return [code.evaluate(run) for code in codes]

    moments = call.name in ("Min", "Max") and item in (*MOMENTS, UNKNOWN)

    return Code(lambda run: combine(_like_first(values(run), run, moments=moments)), UNKNOWN if moments else NUMBER)
