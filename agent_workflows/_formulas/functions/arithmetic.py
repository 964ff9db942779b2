"""Functions of numbers."""

import math
import random
import re
from collections.abc import Callable
from decimal import ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_UP, ROUND_UP, Decimal

from agent_workflows._formulas import operators
from agent_workflows._formulas.conversions import to_decimal
from agent_workflows._formulas.errors import FormulaRunError, quoted
from agent_workflows._formulas.functions.calls import FLOAT, scalar
from agent_workflows._formulas.numbers import ZERO, Number, exact, finite, fit, round_to
from agent_workflows._formulas.types import NUMBER, TEXT

_HEXADECIMAL_RANGE = 2**40
"""Ten digits, in two's complement."""


def _rounding(mode: str) -> Callable[[Number, Number], Number]:
    def round_number(number: Number, places: Number) -> Number:
        rounded = round_to(exact(number), int(places), mode)
        return finite(float(rounded)) if isinstance(number, float) else fit(rounded)

    return round_number


_round_down, _floor = _rounding(ROUND_DOWN), _rounding(ROUND_FLOOR)
scalar("Round", [NUMBER, NUMBER], NUMBER, columns=True, steps=10)(_rounding(ROUND_HALF_UP))
scalar("RoundUp", [NUMBER, NUMBER], NUMBER, columns=True, steps=10)(_rounding(ROUND_UP))
scalar("RoundDown", [NUMBER, NUMBER], NUMBER, columns=True, steps=10)(_round_down)
scalar("Trunc", [NUMBER, NUMBER], NUMBER, columns=True, steps=10)(
    lambda number, places=ZERO: _round_down(number, places)
)
scalar("Int", [NUMBER], NUMBER, columns=True, steps=10)(lambda number: _floor(number, ZERO))
scalar("Mod", [NUMBER, NUMBER], NUMBER, columns=True)(operators.modulo)
scalar("Power", [FLOAT, FLOAT], NUMBER, columns=True)(operators.power)
scalar("Pi", [], NUMBER)(lambda: math.pi)


@scalar("Abs", [NUMBER], NUMBER, columns=True)
def absolute(number: Number) -> Number:
    return abs(number) if isinstance(number, float) else number.copy_abs()


def _real(name: str, function: Callable[..., float], *numbers: float) -> float:
    try:
        return finite(function(*numbers))
    except ZeroDivisionError:
        raise FormulaRunError("Division by zero.", "Div0") from None
    except (ValueError, OverflowError):
        raise FormulaRunError(f"{name} has no result for {numbers[0]:g}.", "Numeric") from None


def _define_real(name: str, function: Callable[[float], float]) -> None:
    scalar(name, [FLOAT], NUMBER, columns=True)(lambda number: _real(name, function, number))


for _name in ("Sqrt", "Exp", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Degrees", "Radians"):
    _define_real(_name, getattr(math, _name.lower()))
_define_real("Ln", math.log)
_define_real("Cot", lambda angle: 1 / math.tan(angle))
_define_real("Acot", lambda number: math.pi / 2 - math.atan(number))


@scalar("Log", [FLOAT, FLOAT], NUMBER, columns=True)
def logarithm(number: float, base: float = 10) -> float:
    return _real("Log", math.log10, number) if base == 10 else _real("Log", math.log, number, base)


@scalar("Atan2", [FLOAT, FLOAT], NUMBER)
def angle(x: float, y: float) -> float:
    if x == y == 0:
        raise FormulaRunError("The point (0, 0) has no angle.", "Div0")
    return math.atan2(y, x)


@scalar("Rand", [], NUMBER)
def random_fraction() -> Decimal | None:
    return to_decimal(random.randrange(10**15) / 10**15)


@scalar("RandBetween", [NUMBER, NUMBER], NUMBER)
def random_between(lowest: Number, highest: Number) -> Number:
    if math.ceil(lowest) > math.floor(highest):
        raise FormulaRunError("There is no whole number in that range.", "Numeric")
    number = random.randint(math.ceil(lowest), math.floor(highest))
    return float(number) if isinstance(lowest, float) else fit(Decimal(number))


@scalar("Dec2Hex", [FLOAT, FLOAT], TEXT, columns=True)
def to_hexadecimal(number: float, places: float | None = None) -> str:
    whole = math.floor(number)
    digits = f"{whole % _HEXADECIMAL_RANGE:X}"
    width = len(digits) if places is None else int(places)
    if (
        not -_HEXADECIMAL_RANGE <= 2 * whole < _HEXADECIMAL_RANGE
        or not (1 if whole < 0 else len(digits)) <= width <= 10
    ):
        raise FormulaRunError("The number does not fit those places, of which there may be ten.", "Numeric")
    return digits.zfill(width)


@scalar("Hex2Dec", [TEXT], NUMBER, columns=True)
def from_hexadecimal(text: str) -> Decimal:
    if not re.fullmatch("[0-9a-fA-F]{0,10}", text):
        raise FormulaRunError(f"{quoted(text)} is not up to ten hexadecimal digits.", "Numeric")
    number = int(text or "0", 16)
    return Decimal(number - _HEXADECIMAL_RANGE if 2 * number >= _HEXADECIMAL_RANGE else number)
