"""Tells quickly that the old items of a growing list are as they were, so that only its end is encoded again.

A handler may change any item in place, so each is looked at in every step. That is done by identity, in loops that run
in C: every mutable part of an item must still hold the very objects that it held when it was encoded.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter, is_
from typing import Any

# A mutable part of a value: a list, set or dict; an object with the names of its attributes; or None for anything else.
MutablePart = Any


class Grown(list[Any]):
    """The trees of a long list. They are those of the list that it `follows`, but at `suspects` and past its end."""

    __slots__ = ("follows", "suspects", "token")

    token: object
    follows: object
    suspects: list[int]


class _Contents:
    def __init__(self, contents: Callable[[Any], Iterable[Any]], size: Callable[[list[Any]], Iterable[int]]) -> None:
        self._contents, self._size = contents, size
        self._parts: list[Any] = []
        self._held: list[Any] = []
        self._sizes: list[int] = []

    def add(self, part: Any) -> None:
        self._parts.append(part)
        self._held += self._contents(part)
        self._sizes += self._size([part])

    def are_unchanged(self) -> bool:
        now = chain.from_iterable(map(self._contents, self._parts))
        return list(self._size(self._parts)) == self._sizes and all(map(is_, now, self._held))


def _watcher(kind: type, names: tuple[str, ...]) -> _Contents:
    if kind is list or kind is set:
        return _Contents(iter, lambda parts: map(len, parts))
    if kind is dict:
        return _Contents(dict.values if names else iter, lambda parts: map(len, parts))
    # With one name `attrgetter` would give no tuple.
    attributes = attrgetter(*names, *["__class__"] * max(2 - len(names), 0))
    return _Contents(attributes, lambda parts: map(len, map(vars, parts)) if kind.__dictoffset__ else ())


class EncodedPrefix:
    """The start of a long list, as it was last encoded."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.trees: list[Any] = []
        self.size = 0
        self.token: object = None
        # Items that hold something which cannot be watched, and are encoded each time.
        self.unwatched: list[int] = []
        self.has_mutables = False
        self._watched: dict[tuple[type, tuple[str, ...]], _Contents] = {}

    def add(self, item: Any, tree: Any, size: int, parts: list[MutablePart]) -> None:
        self.has_mutables |= bool(parts)
        if any(part is None for part in parts):
            self.unwatched.append(len(self.items))
        else:
            self.size += size
            for part in parts:
                self._watch(*part if type(part) is tuple else (part, ()))
                if type(part) is dict:
                    self._watch(part, ("values",))
        self.items.append(item)
        self.trees.append(tree)

    def _watch(self, part: Any, names: tuple[str, ...]) -> None:
        key = (type(part), names)
        if key not in self._watched:
            self._watched[key] = _watcher(*key)
        self._watched[key].add(part)

    def is_unchanged_start_of(self, items: Any) -> bool:
        if len(self.items) > len(items) or not all(map(is_, self.items, items)):
            return False
        try:
            return all(each.are_unchanged() for each in self._watched.values())
        except AttributeError:
            return False
