"""What differs between two checkpoints, for people."""

from collections.abc import Iterator
from typing import Any, Literal

import attrs

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.history import Stored, well_formed
from agent_workflows._checkpoints.readable import as_text, readable, saved_fields_of, unwrapped
from agent_workflows._checkpoints.view import sections


@attrs.frozen
class CheckpointChange:
    """One difference. `path` starts with a part of `CheckpointView`, as in `state.Counter.seen[3]`.

    `before` and `after` are shown as in a view. The one that does not exist is None.
    """

    path: str
    kind: Literal["added", "removed", "changed"]
    before: Any
    after: Any

    def to_json(self) -> dict[str, Any]:
        """The change as data for `json.dumps`."""
        return attrs.asdict(self)


def changes_between(before: Stored, after: Stored) -> list[CheckpointChange]:
    with well_formed(before.name):
        old = sections(before)
    with well_formed(after.name):
        return [change for name, new in sections(after).items() for change in _compare(name, old[name], new)]


def _compare(path: str, old: Tree, new: Tree) -> Iterator[CheckpointChange]:
    if _exact(old) == _exact(new):
        return
    old_parts, new_parts = _parts(old), _parts(new)
    found = []
    if _kind(old) == _kind(new):
        for key, (step, tree) in (old_parts | new_parts).items():
            if key not in new_parts:
                found.append(CheckpointChange(path + step, "removed", readable(tree), None))
            elif key not in old_parts:
                found.append(CheckpointChange(path + step, "added", None, readable(tree)))
            else:
                found += _compare(path + step, old_parts[key][1], tree)
    yield from found or [CheckpointChange(path, "changed", readable(old), readable(new))]


def _exact(tree: Tree) -> str:
    """Equal only for equal trees: 1 is not True. The order of a set's members means nothing."""
    if isinstance(tree, list):
        return f"[{','.join(map(_exact, tree))}]"
    if isinstance(tree, dict):
        if _kind(tree) in ("$set", "$frozenset"):
            return f"{_kind(tree)}({','.join(sorted(map(_exact, *tree.values())))})"
        return f"{{{','.join(f'{name}:{_exact(tree[name])}' for name in sorted(tree))}}}"
    return repr(tree)


def _kind(tree: Tree) -> str:
    return str(tree.get("$type") or next(iter(tree))) if isinstance(tree, dict) else type(tree).__name__


def _parts(tree: Tree) -> dict[object, tuple[str, Tree]]:
    """The step in a path, and the tree, of each item or field."""
    tree = unwrapped(tree)
    if isinstance(tree, list):
        return {index: (f"[{index}]", item) for index, item in enumerate(tree)}
    if not isinstance(tree, dict) or "$member" in tree:
        return {}
    if "$type" in tree:
        return {name: (f".{name}", each) for name, each in sorted(saved_fields_of(tree).items())}
    return {_exact(key): (_step(key), value) for key, value in tree.get("$dict", ())}


def _step(key: Tree) -> str:
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{as_text(readable(key))}]"
