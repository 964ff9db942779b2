"""The standard library's value types and `RemoteError`, each as a tag and a simpler value. Imported only on use."""

import collections
import datetime as dt
import decimal
import fractions
import ipaddress
import pathlib
import re
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

from agent_workflows._errors import RemoteError


class Standard(NamedTuple):
    tag: str
    simplify: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]
    mutable: bool = False


_FACTORIES = {each.__name__: each for each in (list, dict, set, tuple, int, float, str, bool, collections.deque)}


def _defaultdict(value: "collections.defaultdict[Any, Any]") -> list[Any]:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise ValueError(f"its default factory must be one of {', '.join(_FACTORIES)}")
    return [factory and factory.__name__, dict(value)]


def _clock(value: dt.datetime | dt.time) -> list[Any]:
    zone = value.tzinfo
    if zone is not None and type(zone).__module__.startswith("pydantic_core"):  # what pydantic parses an offset into
        zone = dt.timezone(zone.utcoffset(None) or dt.timedelta())
    return [value.replace(tzinfo=None).isoformat(), zone, value.fold]


def _timezone(zone: dt.timezone) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    return [offset] if name == dt.timezone(offset).tzname(None) else [offset, name]


def _zone_key(zone: zoneinfo.ZoneInfo) -> str:
    if not zone.key:
        raise ValueError("it was read from a file and has no key")
    return zone.key


def _as_text(cls: type, tag: str) -> dict[type, Standard]:
    return {cls: Standard(tag, str, cls)}


BY_CLASS: dict[type, Standard] = {
    bytearray: Standard("$bytearray", bytes, bytearray, mutable=True),
    complex: Standard("$complex", lambda v: [v.real, v.imag], lambda v: complex(*v)),
    range: Standard("$range", lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    decimal.Decimal: Standard("$decimal", str, decimal.Decimal),
    fractions.Fraction: Standard("$fraction", lambda v: [v.numerator, v.denominator], lambda v: fractions.Fraction(*v)),
    uuid.UUID: Standard("$uuid", str, uuid.UUID),
    dt.date: Standard("$date", dt.date.isoformat, dt.date.fromisoformat),
    dt.time: Standard("$time", _clock, lambda v: dt.time.fromisoformat(v[0]).replace(tzinfo=v[1], fold=v[2])),
    dt.datetime: Standard(
        "$datetime", _clock, lambda v: dt.datetime.fromisoformat(v[0]).replace(tzinfo=v[1], fold=v[2])
    ),
    dt.timedelta: Standard("$timedelta", lambda v: [v.days, v.seconds, v.microseconds], lambda v: dt.timedelta(*v)),
    dt.timezone: Standard("$timezone", _timezone, lambda v: dt.timezone(*v)),
    zoneinfo.ZoneInfo: Standard("$zone", _zone_key, zoneinfo.ZoneInfo),
    **_as_text(pathlib.PosixPath, "$posixpath"),
    **_as_text(pathlib.WindowsPath, "$windowspath"),
    **_as_text(pathlib.PurePosixPath, "$pureposixpath"),
    **_as_text(pathlib.PureWindowsPath, "$purewindowspath"),
    **_as_text(ipaddress.IPv4Address, "$ipv4address"),
    **_as_text(ipaddress.IPv6Address, "$ipv6address"),
    **_as_text(ipaddress.IPv4Network, "$ipv4network"),
    **_as_text(ipaddress.IPv6Network, "$ipv6network"),
    **_as_text(ipaddress.IPv4Interface, "$ipv4interface"),
    **_as_text(ipaddress.IPv6Interface, "$ipv6interface"),
    re.Pattern: Standard("$pattern", lambda v: [v.pattern, v.flags], lambda v: re.compile(*v)),
    types.SimpleNamespace: Standard("$namespace", vars, lambda v: types.SimpleNamespace(**v), mutable=True),
    RemoteError: Standard("$remoteerror", lambda v: [v.type_name, v.message, v.traceback], lambda v: RemoteError(*v)),
    collections.deque: Standard("$deque", lambda v: [list(v), v.maxlen], lambda v: collections.deque(*v), mutable=True),
    collections.OrderedDict: Standard("$ordereddict", dict, collections.OrderedDict, mutable=True),
    collections.Counter: Standard("$counter", dict, collections.Counter, mutable=True),
    collections.defaultdict: Standard(
        "$defaultdict", _defaultdict, lambda v: collections.defaultdict(v[0] and _FACTORIES[v[0]], v[1]), mutable=True
    ),
}
BY_TAG = {standard.tag: standard for standard in BY_CLASS.values()}
