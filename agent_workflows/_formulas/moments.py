"""Dates and times. All are naive and mean UTC; as numbers, they count days from 30 December 1899."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import TypeAlias

from agent_workflows._formulas.errors import FormulaRunError, quoted
from agent_workflows._formulas.numbers import WIDE, Number, exact, fit

Moment: TypeAlias = date | time | timedelta
"""A Time is a `timedelta` only if it is negative, or a day or more."""

EPOCH = datetime(1899, 12, 30)
DAY = timedelta(days=1)
MILLISECONDS_A_DAY = 86_400_000
# The `calendar` module's names follow the process's locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_MONTH_NUMBERS = {name.lower()[:length]: number for number, name in enumerate(MONTHS, 1) for length in (3, 4, 9)}
_CLOCK = re.compile(
    r"(?:^|[ T])(?P<hour>\d\d?)(?=:| ?[AP]M)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:\.(?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[AP]M)? ?(?:Z|GMT|UTC)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?$",
    re.ASCII | re.IGNORECASE,
)
_CALENDARS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{pattern},?", re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/. ](?P<month>\d\d?|[a-z]+)(?:[-/. ](?P<day>\d\d?))?",
        r"(?P<month>\d\d?|[a-z]+)[-/., ]+(?:(?P<day>\d\d?)[-/., ]+)?(?P<year>\d{4})",
        r"(?P<month>\d\d?|[a-z]+)[-/., ]+(?P<day>\d\d?)(?:[-/., ]+(?P<year>\d\d))?",
        r"(?P<day>\d\d?)[-/. ]*(?P<month>[a-z]+)(?:[-/., ]*(?P<year>\d{4}|\d\d))?",
    )
]
_LONGEST_WRITTEN = 100


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def out_of_range() -> FormulaRunError:
    return FormulaRunError("A date must be in the years 1 to 9999.")


def as_datetime(moment: Moment) -> datetime:
    if isinstance(moment, datetime):
        return moment
    if isinstance(moment, date):
        return datetime(moment.year, moment.month, moment.day)
    if isinstance(moment, time):
        return datetime.combine(EPOCH, moment)
    return shifted(EPOCH, moment // timedelta(milliseconds=1))


def as_time(duration: timedelta) -> time | timedelta:
    return (EPOCH + duration).time() if duration.days == 0 else duration


def shifted(moment: datetime, amount: Number | int, milliseconds_each: int = 1) -> datetime:
    """So much later, to the nearest millisecond."""
    milliseconds = WIDE.multiply(amount if isinstance(amount, int) else exact(amount), milliseconds_each)
    try:
        return moment + timedelta(milliseconds=round(milliseconds))
    except OverflowError:
        raise out_of_range() from None


def days_in(duration: timedelta) -> Decimal:
    return fit(WIDE.divide(duration // timedelta.resolution, MILLISECONDS_A_DAY * 1000))


def parse_moment(text: str) -> datetime:
    """Read a date, a time or both, in ISO 8601 or as written in the US. A missing year is the present one."""
    try:
        if len(text) <= _LONGEST_WRITTEN and (written := " ".join(text.split())):
            clock = _CLOCK.search(written)
            return _day(written[: clock.start()]) + _time_of_day(clock) if clock else _day(written)
    except (ValueError, KeyError, OverflowError):
        pass
    raise FormulaRunError(f"{quoted(text)} is not a date or time.")


def _day(text: str) -> datetime:
    if not text:
        return EPOCH
    for pattern in _CALENDARS:
        if match := pattern.fullmatch(text):
            year = int(match["year"] or now().year)
            if len(match["year"] or "") == 2:
                year += 2000 if year < 50 else 1900
            month = int(match["month"]) if match["month"].isdigit() else _MONTH_NUMBERS[match["month"].lower()]
            return datetime(year, month, int(match["day"] or 1))
    raise ValueError(text)


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"].upper() == "PM" else 0)
    microsecond = int((clock["fraction"] or "").ljust(6, "0")[:6])
    local = as_datetime(time(hour, int(clock["minute"] or 0), int(clock["second"] or 0), microsecond)) - EPOCH
    zone = timedelta(hours=int(clock["zone_hours"] or 0), minutes=int(clock["zone_minutes"] or 0))
    return local + zone if clock["sign"] == "-" else local - zone
