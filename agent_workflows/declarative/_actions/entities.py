"""Reads the answer to a question as the entity that was asked for. Each reader gives `None` for a bad answer."""

import datetime
import re
from collections.abc import Callable
from email.utils import parseaddr
from urllib.parse import urlsplit

from agent_workflows._formulas import FormulaError, Value, convert

_FIRST_NUMBER = re.compile(r"[-+]?(?:(?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)")
# Commas only between thousands: "2,5" may mean two and a half, and must not pass for 25.
_NUMBER = re.compile(rf"{_FIRST_NUMBER.pattern}\.?(?:[eE][-+]?[0-9]+)?")
_DURATION = re.compile(r"(-)?(?:(\d{1,7})|(?:(\d{1,7})\.)?([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d{1,7})?))?)")


def _converted(text: str, kind: str) -> Value:
    try:
        return convert(text.strip(), kind)
    except FormulaError:
        return None


def _number(text: str) -> Value:
    return _converted(text.replace(",", ""), "Float") if _NUMBER.fullmatch(text.strip()) else None


def _first_number(text: str) -> Value:
    found = _FIRST_NUMBER.search(text)
    # "12,50" and "1.234,56" must not pass for 12 and 1.234.
    return found[0] if found and not re.match("[.,]?[0-9]", text[found.end() :]) else None


def _date(text: str) -> Value:
    moment = _converted(text, "DateTime")
    return moment.date() if isinstance(moment, datetime.datetime) else None


def _duration(text: str) -> Value:
    """As .NET writes one: days alone, or `[days.]hours:minutes[:seconds]`."""
    if not (found := _DURATION.fullmatch(text.strip())):
        return None
    only_days, days, hours, minutes, seconds = (float(each or 0) for each in found.groups()[1:])
    length = datetime.timedelta(only_days + days, seconds, minutes=minutes, hours=hours) * (-1 if found[1] else 1)
    return (datetime.datetime.min + length).time() if length.days == 0 else length


def _email(text: str) -> Value:
    address = parseaddr(text)[1] if len(text) <= 1000 and "<" in text else text.strip()
    return address if re.fullmatch(r"[^@\s<>,]+@[^@\s<>,]+", address) else None


def _url(text: str) -> Value:
    try:
        url = urlsplit(text.strip())
    except ValueError:
        return None
    return url._replace(path=url.path or "/").geturl() if url.scheme and url.netloc and " " not in url.netloc else None


def _text(text: str) -> Value:
    return text if text.strip() else None


_NAMES = "City Color Continent CountryOrRegion Event Language PhoneNumber PointOfInterest State StreetAddress String"
_READERS: dict[str, Callable[[str], Value]] = {
    "Boolean": lambda text: {"true": True, "false": False}.get(text.strip().lower()),
    "Date": _date,
    "DateTime": lambda text: _converted(text, "DateTime"),
    "DateTimeNoTimeZone": lambda text: _converted(text, "DateTime"),
    "Duration": _duration,
    "Email": _email,
    "Number": _number,
    "URL": _url,
    **dict.fromkeys(["Age", "Money", "Percentage", "Speed", "Temperature", "Weight"], _first_number),
    **dict.fromkeys(_NAMES.split(), _text),
}
ENTITIES = {f"{name}PrebuiltEntity": reader for name, reader in _READERS.items()}
