"""Numbers as .NET has them: doubles, and decimals of 96 bits with at most 28 places.

Every decimal operation names its context, so that the application's own has no effect.
"""

import math
import re
from decimal import ROUND_HALF_EVEN, Context, Decimal, Rounded
from typing import TypeAlias

from agent_workflows._formulas.errors import FormulaRunError, quoted

Number: TypeAlias = Decimal | float

ZERO, ONE = Decimal(0), Decimal(1)
WIDE = Context(prec=400, rounding=ROUND_HALF_EVEN, Emin=-9999, Emax=9999, traps=[])
"""Holds any sum, product or remainder exactly. Pass the result to `fit`."""
NARROW = Context(prec=28, Emin=-1, Emax=27, traps=[Rounded])
"""Gives only results that fit as they are, and raises `Rounded` for the rest."""

_LARGEST = Decimal(2**96 - 1)
_TOO_LARGE = WIDE.add(_LARGEST, Decimal("0.5"))
# Each `Emin` puts the last digit of the smallest number in the 28th place.
_29_DIGITS = Context(prec=29, rounding=ROUND_HALF_EVEN, Emin=0, traps=[])
_28_DIGITS = Context(prec=28, rounding=ROUND_HALF_EVEN, Emin=-1, traps=[])

_WRITTEN = re.compile(r"([-+($% ]*)((?:\d[\d,]*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)([-+)$% ]*)", re.ASCII)
_LONGEST_WRITTEN = 400


def fit(number: Decimal, kind: str = "Numeric") -> Decimal:
    """The nearest .NET decimal."""
    if not number.is_finite() or number.copy_abs() >= _TOO_LARGE:
        raise FormulaRunError("The number is too large for a decimal.", kind)
    rounded = _29_DIGITS.add(number, ZERO)
    magnitude = rounded.adjusted()
    if magnitude >= 0 and WIDE.scaleb(rounded, 28 - magnitude).copy_abs() > _LARGEST:
        return _28_DIGITS.add(number, ZERO)
    return rounded


def finite(number: float, kind: str = "Numeric") -> float:
    if not math.isfinite(number):
        raise FormulaRunError("The number is too large.", kind)
    return number


def exact(number: Number) -> Decimal:
    """The digits that the number prints."""
    return Decimal(repr(number)) if isinstance(number, float) else number


def parse_number(text: str) -> Decimal | None:
    """Read `1,234.5`, `$12`, `15%`, `(3)` or `1e3`, with no check of range. Empty text is blank."""
    if not text:
        return None
    if len(text) <= _LONGEST_WRITTEN and (match := _WRITTEN.fullmatch(" ".join(text.split()))):
        marks = (match[1] + match[3]).replace(" ", "")
        sign = marks.replace("$", "").replace("%", "")
        if sign in ("", "+", "-", "()") and len(marks) - len(sign) <= 1:
            number = WIDE.create_decimal(match[2].replace(",", ""))
            number = WIDE.scaleb(number, -2) if "%" in marks else number
            return WIDE.minus(number) if sign in ("-", "()") else number
    raise FormulaRunError(f"{quoted(text)} is not a number.")


def number_text(number: Number) -> str:
    """The shortest text of a number, as `&` gives it."""
    if not number:
        return "0"
    digits = WIDE.normalize(exact(number))
    if isinstance(number, float) and not -5 < digits.adjusted() < 15:
        return f"{WIDE.scaleb(digits, -digits.adjusted()):f}E{digits.adjusted():+03}"
    return f"{digits:f}"


def round_to(number: Decimal, places: int, rounding: str) -> Decimal:
    """Round to at most so many places, which may be negative. It adds no zeros."""
    rounded = number.quantize(WIDE.scaleb(ONE, -max(-320, min(places, 60))), rounding, WIDE)
    return number if rounded == number and rounded.compare_total_mag(number) < 0 else rounded
