"""Values, and what the compiler knows of them."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import attrs

Value: TypeAlias = Any
"""None, bool, str, Decimal, float, date, datetime, time, timedelta, a `Record` or a `Table`; never a subclass.

While a formula runs, a field may also hold a `FormulaRunError`, which is raised when the field is read.
"""
Record: TypeAlias = dict[str, Value]
Table: TypeAlias = list[Record]
"""Every row has the same keys."""

_MOST_TRACKED_FIELDS = 200


@attrs.frozen
class Type:
    """What a formula's text shows of a value. A value of any type may be blank."""

    kind: str
    fields: Mapping[str, "Type"] | None = None
    """Of a record, or of a table's rows; None if only the value will tell."""
    enum: str | None = None
    size: int = attrs.field(default=1, eq=False)

    @property
    def name(self) -> str:
        return self.enum or self.kind


UNKNOWN = Type("Unknown")
DYNAMIC = Type("Dynamic")
"""From `ParseJSON`: it converts to what its place needs, and a field that it lacks is blank."""
BLANK = Type("Blank")
BOOLEAN = Type("Boolean")
NUMBER = Type("Number")
"""Decimal or float: the value tells which."""
TEXT = Type("Text")
DATE = Type("Date")
DATE_TIME = Type("DateTime")
TIME = Type("Time")
RECORD = Type("Record")
TABLE = Type("Table")

MOMENTS = (DATE, DATE_TIME, TIME)
CONTAINER_KINDS = ("Record", "Table")

_TYPES: dict[type, Type] = {
    type(None): BLANK,
    bool: BOOLEAN,
    Decimal: NUMBER,
    float: NUMBER,
    str: TEXT,
    date: DATE,
    datetime: DATE_TIME,
    time: TIME,
    timedelta: TIME,
    dict: RECORD,
    list: TABLE,
}

SPECIMENS: dict[str, Value] = {
    "Blank": None,
    "Boolean": True,
    "Number": Decimal(1),
    "Text": "1",
    "Date": date(1900, 1, 1),
    "DateTime": datetime(1900, 1, 1),
    "Time": time(1),
    "Record": {},
    "Table": [],
}
"""The compiler tries a conversion or an operator on these, so that each typing rule is written once, for values."""


def type_of(value: Value) -> Type:
    return _TYPES.get(type(value), UNKNOWN)


def container(kind: str, fields: Mapping[str, Type] | None) -> Type:
    """A record's or table's type. A huge one is left to its values: types that share parts can double at each level."""
    size = 1 + sum(field.size for field in (fields or {}).values())
    return Type(kind, fields, size=size) if size <= _MOST_TRACKED_FIELDS else Type(kind)
