"""Shows a tree as JSON for people. It needs no classes, and leaves out what only loading needs."""

import base64
import datetime as dt
import json
from collections.abc import Callable
from typing import Any

from agent_workflows._checkpoints.encoder import Tree

_MAX_DECIMAL_BITS = 2000


def readable(tree: Tree) -> Any:
    if isinstance(tree, list):
        return [readable(item) for item in tree]
    if isinstance(tree, bytes):
        return {"$bytes": base64.b64encode(tree).decode()}
    if not isinstance(tree, dict):
        return tree
    if "$type" in tree:
        name = tree["$type"].partition(":")[2]
        if "$member" in tree:
            return f"{name}.{readable(tree['$member'])}"
        return {"$type": name} | {field: readable(each) for field, each in saved_fields_of(tree).items()}
    inner = unwrapped(tree)
    if inner is not tree:
        return readable(inner)
    ((tag, inner),) = tree.items()
    return _BY_TAG.get(tag, readable)(inner)


def saved_fields_of(tree: dict[str, Tree]) -> dict[str, Tree]:
    return {name: each for name, each in tree.items() if name not in ("$type", "$unset", "$defaulted")}


def unwrapped(tree: Tree) -> Tree:
    """The list or `$dict` that holds the items of another kind of sequence or mapping."""
    if isinstance(tree, dict) and len(tree) == 1:
        ((tag, inner),) = tree.items()
        if tag in ("$tuple", "$ordereddict", "$counter"):
            return inner
        if tag in ("$deque", "$defaultdict"):
            return inner[tag == "$defaultdict"]
    return tree


def as_text(shown: Any) -> str:
    return json.dumps(shown, ensure_ascii=False, sort_keys=True)


def _mapping(pairs: list[Tree]) -> Any:
    """A list of pairs where two keys would look alike."""
    shown = [[readable(key), readable(value)] for key, value in pairs]
    by_key = {key if isinstance(key, str) else as_text(key): value for key, value in shown}
    return by_key if len(by_key) == len(shown) else shown


def _big_int(digits: str) -> str:
    """Text, because many readers of JSON would round it."""
    number = int(digits, 16)
    return str(number) if number.bit_length() <= _MAX_DECIMAL_BITS else digits


def _clock(parts: list[Tree]) -> str:
    text, zone, _ = parts
    if zone is None:
        return str(text)
    return f"{text}{readable(zone)}" if "$timezone" in zone else f"{text}[{readable(zone)}]"


def _offset(parts: list[Tree]) -> str:
    zone = dt.timezone(dt.timedelta(*parts[0]["$timedelta"]))
    return dt.time(tzinfo=zone).isoformat().removeprefix("00:00:00")


def _members(items: list[Tree]) -> Any:
    return sorted(readable(items), key=as_text)


_BY_TAG: dict[str, Callable[[Any], Any]] = {
    "$dict": _mapping,
    "$set": _members,
    "$frozenset": _members,
    "$int": _big_int,
    "$str": lambda data: data.decode("utf-8", "surrogatepass").encode("utf-8", "backslashreplace").decode(),
    "$datetime": _clock,
    "$time": _clock,
    "$timezone": _offset,
    "$timedelta": lambda parts: str(dt.timedelta(*parts)),
    "$fraction": lambda parts: "{}/{}".format(*readable(parts)),
    "$complex": lambda parts: str(complex(*map(float, readable(parts)))),
    "$range": lambda parts: "range({}, {}, {})".format(*readable(parts)),
}
