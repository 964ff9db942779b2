"""The built-in enumerations. A member's value is the text or number that its functions work with."""

from decimal import Decimal

from agent_workflows._formulas.errors import ERROR_KINDS
from agent_workflows._formulas.types import Type, Value, type_of

_DATES = {"Long": "dddd, mmmm d, yyyy", "Short": "m/d/yyyy"}
_TIMES = {"Long": "h:mm:ss", "Short": "h:mm"}
_CLOCKS = {"": " AM/PM", "24": ""}
_TIME_UNITS = ("Years", "Quarters", "Months", "Days", "Hours", "Minutes", "Seconds", "Milliseconds")
_WEEK_STARTS = {"Sunday": 1, "Monday": 2, "MondayZero": 3}
_WEEK_STARTS |= {"Tuesday": 12, "Wednesday": 13, "Thursday": 14, "Friday": 15, "Saturday": 16}
_REPEATED = {"Digit": r"\d", "Letter": r"\p{L}", "Space": r"\s", "NonSpace": r"\S"}

ENUMERATIONS: dict[str, dict[str, Value]] = {
    "DateTimeFormat": {
        **{f"{length}Date": day for length, day in _DATES.items()},
        **{f"{length}Time{hours}": _TIMES[length] + half for length in _TIMES for hours, half in _CLOCKS.items()},
        **{
            f"{length}DateTime{hours}": f"{_DATES[length]} {_TIMES[length]}{half}"
            for length in _TIMES
            for hours, half in _CLOCKS.items()
        },
        "UTC": r"yyyy-mm-dd\Thh:mm:ss.000\Z",
    },
    "ErrorKind": {name: Decimal(number) for name, number in ERROR_KINDS.items()},
    "JSONFormat": {
        "Compact": "",
        "IndentFour": "4",
        "FlattenValueTables": "_",
        "IgnoreBinaryData": "G",
        "IncludeBinaryData": "B",
        "IgnoreUnsupportedTypes": "I",
    },
    "Match": {
        **_REPEATED,
        **{f"Multiple{name}s": pattern + "+" for name, pattern in _REPEATED.items()},
        **{f"Optional{name}s": pattern + "*" for name, pattern in _REPEATED.items()},
        "Any": ".",
        "Comma": ",",
        "Email": r'(?:[^\s@<>,;:\\"()\[\]]+@(?:[\w\-]+\.)+[\w\-]+)',
        "Hyphen": "-",
        "LeftParen": r"\(",
        "Period": r"\.",
        "RightParen": r"\)",
        "Tab": r"\t",
    },
    "MatchOptions": {
        "BeginsWith": "^c",
        "EndsWith": "c$",
        "Complete": "^c$",
        "Contains": "c",
        "IgnoreCase": "i",
        "Multiline": "m",
        "FreeSpacing": "x",
        "DotAll": "s",
        "NumberedSubMatches": "N",
    },
    "SortOrder": {"Ascending": "ascending", "Descending": "descending"},
    "StartOfWeek": {name: Decimal(number) for name, number in _WEEK_STARTS.items()},
    "TimeUnit": {name: name.lower() for name in _TIME_UNITS},
}


def enumeration_type(name: str) -> Type:
    return Type(type_of(next(iter(ENUMERATIONS[name].values()))).kind, enum=name)
