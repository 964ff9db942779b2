"""Turns a tree back into its value. It builds only standard values and allowed classes."""

import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any

from agent_workflows._checkpoints import limits
from agent_workflows._checkpoints.encoder import Tree, standard_types
from agent_workflows._checkpoints.registry import Registry, stored_name
from agent_workflows._checkpoints.shapes import Shape
from agent_workflows._checkpoints.upgrading import load_or_upgrade
from agent_workflows._errors import CheckpointLimitError

_UTC = {"$timezone": [{"$timedelta": [0, 0, 0]}]}
_NESTED = frozenset({list, dict})
_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_SCALARS: dict[str, Callable[[Any], Any]] = {
    "$int": lambda digits: int(digits, 16),
    "$float": float,
    "$str": lambda data: data.decode("utf-8", "surrogatepass"),
}


class Decoder:
    """A tree that no encoder made raises what Python raises. The caller knows what to call damaged."""

    def __init__(
        self,
        registry: Registry,
        schemas: Mapping[str, dict[str, str]],
        on_error: Callable[[Any], BaseException] | None = None,
    ) -> None:
        self._registry = registry
        self._schemas = schemas
        self._on_error = on_error
        self._shapes: dict[str, Shape] = {}

    def met_a_changed_class(self) -> bool:
        """Whether a class that was decoded now has another name or other fields."""
        return any(
            name != stored_name(shape.cls) or self._schemas.get(name, {}) != shape.schema
            for name, shape in self._shapes.items()
        )

    def decode(self, tree: Tree, depth: int) -> Any:
        kind = type(tree)
        if kind is not list and kind is not dict:
            return tree
        if depth > limits.MAX_DEPTH:
            raise CheckpointLimitError(f"It is too deep: {limits.TOO_DEEP}.")
        decode, deeper = self.decode, depth + 1
        if kind is list:
            return [decode(item, deeper) if type(item) in _NESTED else item for item in tree]
        if "$type" in tree:
            name = tree["$type"]
            shape = self._shapes.get(name) or self._shapes.setdefault(name, self._registry.find(name))
            values = tree.copy()
            del values["$type"]
            for field, each in values.items():
                if each is not None and type(each) in _NESTED:
                    values[field] = decode(each, deeper)
            if upgrade := self._registry.upgrades.get(shape.cls):
                return load_or_upgrade(shape, values, self._schemas.get(name), upgrade)
            return shape.load(values, self._schemas.get(name))
        ((tag, inner),) = tree.items()
        if tag == "$dict":
            return {decode(key, deeper): decode(value, deeper) for key, value in inner}
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](decode(inner, depth))
        if tag in _SCALARS:
            return _SCALARS[tag](inner)
        if tag == "$error" and self._on_error is not None:
            return self._on_error(decode(inner, depth))
        if tree == _UTC:
            return dt.UTC
        return standard_types().BY_TAG[tag].rebuild(decode(inner, depth))
