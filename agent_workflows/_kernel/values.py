"""Copies and compares state values, so that a change in place can be kept apart or undone."""

import copy
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")

ATOMS = frozenset({str, int, float, bool, bytes, type(None)})


def copy_value(value: T) -> T:
    """A deep copy. What cannot be copied, such as a connection, is shared."""
    given: Any = value
    if type(given) in ATOMS:
        return value
    if type(given) in (list, set) and ATOMS.issuperset(map(type, given)):
        return copy.copy(value)
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


def same_value(first: Any, second: Any) -> bool:
    """Whether two values hold the same, with the same classes, whatever their `__eq__` says."""
    try:
        return _same(first, second)
    except Exception:
        return False


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    kind = type(first)
    if kind is not type(second):
        return False
    if kind is float:
        return repr(first) == repr(second)
    if kind in ATOMS or (kind in (set, frozenset) and first == second):
        return bool(first == second)
    if kind is list or kind is tuple:
        return len(first) == len(second) and all(map(_same, first, second))
    if kind is dict:
        return _same(list(first.items()), list(second.items()))
    return _same(_parts(first), _parts(second))


def _parts(value: object) -> list[Any]:
    """What `copy` would rebuild the value from."""
    parts = _without_caches(value).__reduce_ex__(4)[1:]
    return [list(part) if isinstance(part, Iterator) else part for part in parts]


def _without_caches(value: object) -> object:
    """Reading a `cached_property` adds an attribute, but changes nothing."""
    names = getattr(value, "__dict__", ())
    cached = [name for name in names if isinstance(getattr(type(value), name, None), functools.cached_property)]
    if not cached or (bare := copy.copy(value)) is value:
        return value
    for name in cached:
        vars(bare).pop(name, None)
    return bare
