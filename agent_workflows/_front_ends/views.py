"""Reads the data of a `CheckpointView`."""

from typing import Any


def key_of(*path: str) -> str:
    """How a view names the executor or scope at this path of sub-workflows."""
    return "/".join(id.replace("%", "%25").replace("/", "%2F") for id in path)


def class_name_in(data: object) -> str | None:
    """None unless `data` stands for an object."""
    name = data.get("$type") if isinstance(data, dict) else None
    return name if isinstance(name, str) else None


def fields_in(data: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in data.items() if name != "$type"}
