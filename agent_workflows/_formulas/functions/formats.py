"""The formats of `Text`, which are Excel's: `#,##0.00`, `0%`, `0.0E+00`, `yyyy-mm-dd hh:mm`."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import NamedTuple

from agent_workflows._formulas.conversions import to_datetime, to_number
from agent_workflows._formulas.errors import FormulaRunError, quoted
from agent_workflows._formulas.moments import EPOCH, MONTHS, WEEKDAYS
from agent_workflows._formulas.numbers import WIDE, ZERO, exact, round_to
from agent_workflows._formulas.types import Value

_LONGEST_FORMAT = 100
_TOKEN = re.compile(
    r"""(?P<escaped>"[^"]*"|\\.)|(?P<half>AM/PM|A/P)|(?P<refused>(?i:am/pm|a/p|m{5}|general)|["\\\[\]?@*_])
    |(?P<exponent>[eE][-+][0#]+|[eE]0+)|(?P<part>(?i:y+|m+|d+|h+|s+))|(?P<fraction>(?<=[sS])\.0{1,7})|(?P<digit>[0#])
    |(?P<commas>,+)|(?P<point>\.)|(?P<percent>%)|(?P<slash>/)|(?P<section>;)|(?P<plain>.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class _Token(NamedTuple):
    kind: str
    text: str


def check_language(tag: str | None) -> None:
    if tag and tag.lower() not in ("en", "en-us"):
        raise FormulaRunError(f"Formulas read and write only en-US, not {quoted(tag)}.", "BadLanguageCode")


@lru_cache(maxsize=256)
def read_format(format: str) -> Callable[[Value], str]:
    """The function that writes a number, date or time in a format. Raises `FormulaRunError` if it is not one."""
    if len(format) > _LONGEST_FORMAT:
        raise FormulaRunError(f"A format may have at most {_LONGEST_FORMAT} characters.")
    sections: list[list[_Token]] = [[]]
    for match in _TOKEN.finditer(format):
        if match.lastgroup == "section":
            sections.append([])
        elif match.lastgroup == "escaped":
            sections[-1].append(_Token("plain", match[0][1:-1] if match[0][0] == '"' else match[0][1]))
        else:
            sections[-1].append(_Token(str(match.lastgroup), match[0]))
    kinds = {token.kind for section in sections for token in section}
    is_date = bool(kinds & {"part", "half"})
    is_number = bool(kinds & {"digit", "exponent"})
    if "refused" in kinds or len(sections) > 3 or (is_number and (is_date or "slash" in kinds)):
        raise FormulaRunError(f"{quoted(format)} is not a format for a number or for a date.")
    writers = [_date_writer(tokens) if is_date else _number_writer(tokens) for tokens in sections]

    def write(value: Value) -> str:
        """The sections are for positive numbers, negative ones and zero."""
        number = exact(to_number(value) or ZERO)
        section = 1 if number < 0 and len(writers) > 1 else 2 if number == 0 and len(writers) > 2 else 0
        if is_date:
            return writers[section](to_datetime(value) or EPOCH)
        return writers[section](number.copy_abs() if section else number)

    return write


def _date_writer(tokens: list[_Token]) -> Callable[[Value], str]:
    """`m` is minutes after hours or before seconds, and otherwise months."""
    parts = [index for index, token in enumerate(tokens) if token.kind == "part"]
    letters = " " + "".join(tokens[index].text[0].lower() for index in parts) + " "
    for place, index in enumerate(parts, 1):
        width = len(tokens[index].text)
        is_minutes = letters[place] == "m" and width <= 2 and (letters[place - 1] == "h" or letters[place + 1] == "s")
        tokens[index] = _Token("minutes" if is_minutes else letters[place], tokens[index].text)
    twelve_hours = any(token.kind == "half" for token in tokens)
    return lambda moment: "".join([_date_part(moment, twelve_hours, token) for token in tokens])


def _date_part(moment: datetime, twelve_hours: bool, token: _Token) -> str:
    width = len(token.text)
    match token.kind:
        case "y":
            return f"{moment.year:04}" if width > 2 else f"{moment.year % 100:02}"
        case "m" | "d" if width > 2:
            name = MONTHS[moment.month - 1] if token.kind == "m" else WEEKDAYS[moment.weekday()]
            return name[:3] if width == 3 else name
        case "half":
            return token.text.split("/")[moment.hour >= 12]
        case "fraction":
            return f".{moment.microsecond:06}".ljust(width, "0")[:width]
        case "m" | "d" | "h" | "minutes" | "s":
            hour = (moment.hour % 12 or 12) if twelve_hours else moment.hour
            numbers = {"m": moment.month, "d": moment.day, "h": hour, "minutes": moment.minute, "s": moment.second}
            return str(numbers[token.kind]).zfill(min(width, 2))
    return token.text


def _number_writer(tokens: list[_Token]) -> Callable[[Value], str]:
    point = next((index for index, token in enumerate(tokens) if token.kind == "point"), len(tokens))
    digits = [index for index, token in enumerate(tokens) if token.kind == "digit"]
    whole, fraction = [index for index in digits if index < point], [index for index in digits if index > point]
    least_whole = len("".join(tokens[index].text for index in whole).lstrip("#"))
    least_fraction = len("".join(tokens[index].text for index in fraction).rstrip("#"))
    exponent = next((index for index, token in enumerate(tokens) if token.kind == "exponent"), None)
    if exponent is not None and any(token.kind in ("digit", "percent") for token in tokens[exponent:]):
        raise FormulaRunError("In a format, neither digits nor a percent sign may follow the exponent.")
    pieces = [token.text for token in tokens]
    scale, grouped = 2 * sum(token.kind == "percent" for token in tokens), False
    for index, token in enumerate(tokens):
        if token.kind == "commas":
            # Between digits, commas group by thousands; after the last, each divides by a thousand.
            follows_digit = bool(digits) and index > digits[0] and tokens[index - 1].kind in ("digit", "point")
            pieces[index] = "" if follows_digit else ","
            if follows_digit and index > (whole if index < point else fraction or [point])[-1]:
                scale -= 3 * len(token.text)
            elif follows_digit and index < point:
                grouped = True

    def write(number: Decimal) -> str:
        written = pieces.copy()
        size = WIDE.scaleb(number.copy_abs(), scale)
        if exponent is not None:
            power = size.adjusted() + 1 - len(whole) if size else 0
            if round_to(WIDE.scaleb(size, -power), len(fraction), ROUND_HALF_UP) >= 10 ** len(whole):
                power += 1
            size = WIDE.scaleb(size, -power)
            written[exponent] = _exponent(pieces[exponent], power)
        size = round_to(size, len(fraction), ROUND_HALF_UP)
        before, _, after = f"{size:f}".partition(".")
        before, after = before.lstrip("0").zfill(least_whole), after.rstrip("0").ljust(least_fraction, "0")
        cells = [
            digit + ("," if grouped and place and place % 3 == 0 else "") for place, digit in enumerate(before[::-1])
        ]
        for place, index in enumerate(reversed(whole)):
            # The first placeholder takes all the digits that are left.
            written[index] = "".join(reversed(cells[place : None if index == whole[0] else place + 1]))
        if not whole and point < len(tokens):
            written[point] = before + "."
        for place, index in enumerate(fraction):
            written[index] = after[place : place + 1]
        return ("-" if number < 0 and size else "") + "".join(written)

    return write


def _exponent(format: str, power: int) -> str:
    sign = "-" if power < 0 else "+" if "+" in format else ""
    # After zeros, any number of `#` add one digit.
    width = format.count("0") + ("0" in format and format.endswith("#"))
    return format[0] + sign + str(abs(power)).zfill(width)
