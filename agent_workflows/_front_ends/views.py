"""Reads the data of a `CheckpointView`."""

import re
from typing import Any

_LIST_AND_INDEX = re.compile(r"/%#\d+-\d+/\d+")


def key_of(*path: str) -> str:
    """How a view names the executor or scope at this path of sub-workflows."""
    return "/".join(id.replace("%", "%25").replace("/", "%2F") for id in path)


def written_path(key: str) -> str:
    """A view's name as a `SessionDraft` takes it. Only the key itself tells one item of a map from another."""
    return key if node_of(key) != key else key.replace("%2F", "/").replace("%25", "%")


def node_of(key: str) -> str:
    """The node whose state a view has under `key`, which for an item of a map also holds its list and index."""
    return _LIST_AND_INDEX.sub("", key)


def item_of(entry: dict[str, Any]) -> str:
    """What follows an executor's name for a message, request, timer or list inside a map: `[3]`."""
    return "".join(f"[{index}]" for index in entry.get("item_path", ()))


def class_name_in(data: object) -> str | None:
    """None unless `data` stands for an object."""
    name = data.get("$type") if isinstance(data, dict) else None
    return name if isinstance(name, str) else None


def fields_in(data: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in data.items() if name != "$type"}
