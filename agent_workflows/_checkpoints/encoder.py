"""Turns a value into a tree of None, bool, int, float, str, bytes, lists, and dicts with string keys.

Every dict in a tree is tagged, and the order of its keys means nothing. A tree shares nothing mutable with its value.
"""

import datetime as dt
import functools
import math
from collections.abc import Callable, Collection
from typing import Any

from agent_workflows._checkpoints import limits
from agent_workflows._checkpoints.long_lists import EncodedPrefix, Grown, MutablePart
from agent_workflows._checkpoints.registry import Registry, may_be_allowed
from agent_workflows._checkpoints.shapes import Shape, shape_of
from agent_workflows._errors import CheckpointLimitError, CheckpointSerializationError

Tree = Any

_EXACT_IN_JSON = 2**53
_WORTH_REMEMBERING = 8
# The last items of a list are often still being filled in, and a change to a remembered item costs the whole list.
_STILL_OPEN = 1
_LISTS_WITH_ONE_START = 4
_CONTAINERS: dict[type, str] = {list: "", tuple: "$tuple", dict: "$dict", set: "$set", frozenset: "$frozenset"}
_SECRETS = {("agent_workflows", "SecretString"), ("pydantic", "_SecretBase"), ("pydantic", "_SecretField")}


class Refusal(Exception):
    """Gathers the path to the bad value on its way out."""

    def __init__(self, reason: str, is_limit: bool = False) -> None:
        self.reason = reason
        self.is_limit = is_limit
        self.trail: list[tuple[str, object]] = []

    def to_error(self, what: str, skip: int = 0) -> CheckpointSerializationError:
        """`skip` leaves out the first steps of the path, which are the library's own wrapping."""
        steps, seen, reason, is_limit = [], set(), self.reason, self.is_limit
        for step, container in reversed(self.trail):
            if id(container) in seen:
                reason, is_limit = "it contains itself. Refer to the other object by an id", False
                break
            seen.add(id(container))
            steps.append(step)
        path = "".join(steps[skip:]) if len(steps) < 20 else "".join([*steps[skip:12], "..."])
        kind = CheckpointLimitError if is_limit else CheckpointSerializationError
        return kind(f"Cannot save {what}, at value{path}: {reason}.")


# By the identity of a list's first item, so that a list which is copied to grow it is recognised too.
Memory = dict[tuple[int, ...], EncodedPrefix]


class Encoder:
    """Encodes one value, and raises `Refusal` for anything that would not come back the same.

    With `earlier`, long lists are remembered in `memory` for the next time, and their trees are `Grown`.
    """

    __slots__ = ("earlier", "memory", "mutables", "on_error", "registry", "size", "used", "watching")

    def __init__(
        self,
        registry: Registry,
        used: dict[str, Shape],
        earlier: Memory | None = None,
        on_error: Callable[[BaseException], Any] | None = None,
    ) -> None:
        self.registry = registry
        self.used = used
        self.earlier = earlier
        self.on_error = on_error
        self.memory: Memory = {}
        self.size = 0
        self.mutables: list[MutablePart] = []
        # Whether a long list has begun. Before that, nobody asks what is mutable.
        self.watching = False

    def encode(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind is str:
            self.size += len(value)
            return value if value.isascii() else _text(value)
        if kind is int:
            if -_EXACT_IN_JSON <= value <= _EXACT_IN_JSON:
                return value
            self.size += value.bit_length() // 4
            return {"$int": hex(value)}
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$float": repr(value)}
        if kind is bytes:
            self.size += len(value)
            return value
        if depth >= limits.MAX_DEPTH:
            refusal = Refusal(limits.TOO_DEEP, is_limit=True)
            refusal.trail.append(("", value))
            raise refusal
        if kind not in _CONTAINERS:
            return self._object(value, depth)
        if kind is list:
            self.mutables.append(value)
            return self.encode_each(value, depth) if len(value) < _WORTH_REMEMBERING else self._long(value, depth)
        if kind is tuple:
            return {
                "$tuple": self.encode_each(value, depth)
                if len(value) < _WORTH_REMEMBERING
                else self._long(value, depth)
            }
        if kind is dict:
            self.mutables.append(value)
            return {"$dict": self._pairs(value, depth)}
        self.mutables += [value] if kind is set else []
        return {_CONTAINERS[kind]: self.encode_each(value, depth)}

    def check_size(self, more_values: int) -> None:
        self.size += more_values * limits.BYTES_PER_VALUE
        if self.size > limits.MAX_BYTES:
            raise Refusal(f"{limits.TOO_LARGE}. Keep large data elsewhere, and save a reference", is_limit=True)

    def encode_each(self, items: Collection[Any], depth: int) -> list[Tree]:
        if not items:
            return []
        self.check_size(len(items))
        trees: list[Tree] = []
        encode, depth = self.encode, depth + 1
        try:
            for item in items:
                if type(item) is str and item.isascii():  # the commonest item, spared a call
                    self.size += len(item)
                    trees.append(item)
                else:
                    trees.append(None if item is None else encode(item, depth))
        except Refusal as refusal:
            refusal.trail.append((f"[{len(trees)}]", items))
            raise
        return trees

    def _long(self, items: Any, depth: int) -> list[Tree]:
        keys = ((id(items[0]), depth, number) for number in range(_LISTS_WITH_ONE_START))
        if self.earlier is None or (key := next((each for each in keys if each not in self.memory), None)) is None:
            return self.encode_each(items, depth)
        old = self.earlier.get(key)
        old = self.memory[key] = old if old is not None and old.is_unchanged_start_of(items) else EncodedPrefix()
        self.size += old.size
        self.watching = True
        self.check_size(len(items))
        trees, known, parts, before = Grown(old.trees), len(old.items), self.mutables, len(self.mutables)
        trees.suspects, trees.follows = [*old.unwatched, *range(known, len(items))], old.token
        trees.token = old.token = object()
        trees += [None] * (len(items) - known)
        index, mutable = 0, old.has_mutables
        try:
            for index in trees.suspects:
                size = self.size
                trees[index] = self.encode(items[index], depth + 1)
                if known <= index < len(items) - _STILL_OPEN:
                    old.add(items[index], trees[index], self.size - size, parts[before:])
                mutable |= len(parts) > before
                del parts[before:]
        except Refusal as refusal:
            refusal.trail.append((f"[{index}]", items))
            raise
        if mutable or type(items) is list:
            parts.append(None)  # it watches itself
        return trees

    def _pairs(self, mapping: dict[Any, Any], depth: int) -> list[Tree]:
        self.check_size(2 * len(mapping))
        pairs, key = [], None
        try:
            for key, value in mapping.items():
                pairs.append([self.encode(key, depth + 1), self.encode(value, depth + 1)])
        except Refusal as refusal:
            refusal.trail.append((f"[{key!r:.40}]" if isinstance(key, str | int) else "[key]", mapping))
            raise
        return pairs

    def _object(self, value: Any, depth: int) -> Tree:
        kind: type = type(value)
        found = self.registry._shapes.get(kind)
        if found is None or found[0] not in self.used:
            if _is_secret(kind):
                raise Refusal("it is a secret. Keep credentials out of state: give them to the executor's constructor")
            if found is None:
                if (standard := self._standard(value, depth)) is not None:
                    return standard
                found = self.registry.shape(kind)
            if found is None:
                raise Refusal(_not_allowed(kind))
            self.used[found[0]] = found[1]
        name, shape = found
        if self.watching and not shape.frozen:
            self.mutables.append(shape.watchable(value))
        tree: dict[str, Tree] = {"$type": name}
        field = ""
        values = _guarded(shape.take_apart, value)
        self.size += len(values) * limits.BYTES_PER_VALUE
        if self.size > limits.MAX_BYTES:
            self.check_size(0)
        try:
            for field, each in values.items():
                if each is None or each is True or each is False:
                    tree[field] = each
                elif type(each) is str and each.isascii():
                    self.size += len(each)
                    tree[field] = each
                else:
                    tree[field] = self.encode(each, depth + 1)
        except Refusal as refusal:
            refusal.trail.append(("" if field[0] == "$" else f".{field}", value))
            raise
        return tree

    def _standard(self, value: Any, depth: int) -> Tree | None:
        if self.on_error is not None and isinstance(value, BaseException):
            return {"$error": self.encode(self.on_error(value), depth)}
        if value is dt.UTC:  # as every streamed token has it
            return {"$timezone": [{"$timedelta": [0, 0, 0]}]}
        standard = standard_types().BY_CLASS.get(type(value))
        if standard is None:
            return None
        before = len(self.mutables)
        tree = self.encode(_guarded(standard.simplify, value), depth + standard.mutable)
        self.mutables[before:] = [None] if standard.mutable else []
        return {standard.tag: tree}


@functools.cache
def standard_types() -> Any:
    from agent_workflows._checkpoints import standard_types

    return standard_types


@functools.lru_cache(maxsize=256)
def _is_secret(kind: type) -> bool:
    return any((base.__module__.partition(".")[0], base.__name__) in _SECRETS for base in kind.__mro__)


def _text(value: str) -> Tree:
    try:
        value.encode()
    except UnicodeEncodeError:  # a lone surrogate, which neither wire format can hold as text
        return {"$str": value.encode("utf-8", "surrogatepass")}
    return value


def _guarded(take_apart: Callable[[Any], Any], value: object) -> Any:
    try:
        return take_apart(value)
    except Exception as error:
        raise Refusal(f"a {type(value).__qualname__} could not be taken apart: {str(error).rstrip('.')}") from error


def _not_allowed(kind: type) -> str:
    name = kind.__name__
    if may_be_allowed(kind) and shape_of(kind) is not None:
        return f"{name} is not a class that this workflow allows. Add it with WorkflowBuilder.with_types({name})"
    return (
        f"a {name} cannot be saved by its attributes. Keep it out of state and messages, "
        f"or give it a codec with WorkflowBuilder.with_types({name}, encode=..., decode=...)"
    )
