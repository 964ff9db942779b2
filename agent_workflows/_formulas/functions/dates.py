"""Functions of dates and times."""

import calendar
from datetime import date, datetime, time, timedelta
from decimal import Decimal

from agent_workflows._formulas.code import Code, converted
from agent_workflows._formulas.conversions import to_datetime
from agent_workflows._formulas.enumerations import enumeration_type
from agent_workflows._formulas.errors import FormulaRunError, quoted
from agent_workflows._formulas.functions.calls import Call, apply, form, scalar
from agent_workflows._formulas.moments import (
    EPOCH,
    MILLISECONDS_A_DAY,
    Moment,
    as_time,
    now,
    out_of_range,
    shifted,
)
from agent_workflows._formulas.numbers import ONE, ZERO, Number
from agent_workflows._formulas.operators import operand, same_type_as
from agent_workflows._formulas.types import BOOLEAN, DATE, DATE_TIME, MOMENTS, NUMBER, TIME, UNKNOWN, Value

_TIME_UNIT, _START_OF_WEEK = enumeration_type("TimeUnit"), enumeration_type("StartOfWeek")
_MONTHS = {"years": 12, "quarters": 3, "months": 1}
_MILLISECONDS = {"days": MILLISECONDS_A_DAY, "hours": 3_600_000, "minutes": 60_000, "seconds": 1000, "milliseconds": 1}
_FIRST_WEEKDAYS = {1: 6, 2: 0, 3: 0} | {11 + weekday: weekday for weekday in range(7)}
"""From a `StartOfWeek` to Python's number for that day."""

scalar("Now", [], DATE_TIME)(now)
scalar("Today", [], DATE)(lambda: now().date())
scalar("IsToday", [DATE], BOOLEAN)(lambda day: day == now().date())
scalar("TimeZoneOffset", [DATE_TIME], NUMBER)(lambda moment=None: ZERO)
scalar("Year", [DATE], NUMBER, keep_blank=True)(lambda day: Decimal(day.year if day else 1900))
scalar("Month", [DATE], NUMBER, keep_blank=True)(lambda day: Decimal(day.month if day else 1))
scalar("Day", [DATE], NUMBER, keep_blank=True)(lambda day: Decimal(day.day if day else 0))
scalar("Hour", [DATE_TIME], NUMBER)(lambda moment: Decimal(moment.hour))
scalar("Minute", [DATE_TIME], NUMBER)(lambda moment: Decimal(moment.minute))
scalar("Second", [DATE_TIME], NUMBER)(lambda moment: Decimal(moment.second))


def _months_later(moment: datetime, months: int, day: int) -> datetime:
    """On that day of the month, or on its last."""
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    if not 1 <= year <= 9999:
        raise out_of_range()
    return moment.replace(year, month + 1, min(day, calendar.monthrange(year, month + 1)[1]))


def _milliseconds(hour: Number, minute: Number, second: Number, millisecond: Number) -> int:
    return ((int(hour) * 60 + int(minute)) * 60 + int(second)) * 1000 + int(millisecond)


@scalar("DateTime", [NUMBER] * 7, DATE_TIME, steps=15)
def make_datetime(
    year: Number, month: Number, day: Number, hour: Number, minute: Number, second: Number, millisecond: Number = ZERO
) -> datetime:
    """A part that is out of range carries into the next."""
    first = _months_later(datetime.min, (int(year) - 1) * 12 + int(month) - 1, 1)
    return shifted(first, (int(day) - 1) * MILLISECONDS_A_DAY + _milliseconds(hour, minute, second, millisecond))


@scalar("Date", [NUMBER] * 3, DATE, steps=15)
def make_date(year: Number, month: Number, day: Number) -> date:
    return make_datetime(year, month, day, ZERO, ZERO, ZERO).date()


@scalar("Time", [NUMBER] * 4, TIME, steps=15)
def make_time(hour: Number, minute: Number, second: Number, millisecond: Number = ZERO) -> time | timedelta:
    return as_time(shifted(EPOCH, _milliseconds(hour, minute, second, millisecond)) - EPOCH)


def _unit(text: str) -> str:
    if (unit := text.lower() or "days") not in _MONTHS and unit not in _MILLISECONDS:
        raise FormulaRunError(f"{quoted(text)} is not a TimeUnit.")
    return unit


def _date_add(start: Value, amount: Number, unit: str = "days") -> Moment:
    moment, unit = to_datetime(start) or EPOCH, _unit(unit)
    if unit in _MONTHS:
        later = _months_later(moment, int(amount) * _MONTHS[unit], moment.day)
    else:
        later = shifted(moment, amount, _MILLISECONDS[unit])
    return same_type_as(start, later)


@form("DateAdd", 2, 3, steps=15)
def date_add(call: Call) -> Code:
    start, *rest = call.codes()
    if start.type != UNKNOWN:
        start = operand("+", start if start.type in MOMENTS else converted(start, DATE_TIME), NUMBER)
    return apply(_date_add, [start, *rest], [UNKNOWN, NUMBER, _TIME_UNIT], start.type)


@scalar("DateDiff", [DATE_TIME, DATE_TIME, _TIME_UNIT], NUMBER, steps=10)
def date_difference(start: datetime, end: datetime, unit: str = "days") -> Decimal:
    """How many of the unit's boundaries lie between."""
    unit = _unit(unit)

    def count(moment: datetime) -> int:
        if unit in _MONTHS:
            return (moment.year * 12 + moment.month - 1) // _MONTHS[unit]
        return (moment - EPOCH) // timedelta(milliseconds=_MILLISECONDS[unit])

    return Decimal(count(end) - count(start))


@scalar("EDate", [DATE_TIME, NUMBER], DATE, steps=10)
def months_later(start: datetime, months: Number) -> date:
    return _months_later(start, int(months), start.day).date()


@scalar("EOMonth", [DATE_TIME, NUMBER], DATE, steps=10)
def end_of_month(start: datetime, months: Number) -> date:
    return _months_later(start, int(months), 31).date()


def _days_into_week(day: date, start_of_week: Number) -> int:
    if start_of_week != int(start_of_week) or int(start_of_week) not in _FIRST_WEEKDAYS:
        raise FormulaRunError("That is not a StartOfWeek.")
    return (day.weekday() - _FIRST_WEEKDAYS[int(start_of_week)]) % 7


@scalar("Weekday", [DATE_TIME, _START_OF_WEEK], NUMBER)
def weekday(moment: datetime, start_of_week: Number = ONE) -> Decimal:
    return Decimal(_days_into_week(moment, start_of_week) + (start_of_week != 3))


@scalar("WeekNum", [DATE_TIME, _START_OF_WEEK], NUMBER, steps=10)
def week_number(moment: datetime, start_of_week: Number = ONE) -> Decimal:
    """The week that holds 1 January is the first."""
    if start_of_week == 3:
        raise FormulaRunError("WeekNum does not take StartOfWeek.MondayZero.")
    new_year = datetime(moment.year, 1, 1)
    return Decimal(((moment - new_year).days + _days_into_week(new_year, start_of_week or ONE)) // 7 + 1)
