"""The difference between two trees, so that a step stores only what it changed.

{"set": tree}                                       replaces anything
{"keep": n, "at": [[index, patch]], "add": [tree]}  keeps a list's first n items, patches some, and appends
{"fields": {name: patch}}                           patches a dict that has kept its keys
{"add": text}                                       appends to a string
"""

from collections.abc import Iterable
from itertools import compress, count
from operator import is_not
from typing import Any

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._checkpoints.long_lists import Grown

Patch = dict[str, Any]

_MAX_DEPTH = 16
_LONG_TEXT = 256


def diff(old: Tree, new: Tree, depth: int = _MAX_DEPTH) -> Patch | None:
    """None if they are the same. `==` would not do: it takes 1 for True."""
    kind = type(new)
    if kind is not type(old) and not (isinstance(new, list) and isinstance(old, list)):
        return {"set": new}
    if kind is str:
        if old == new:
            return None
        return {"add": new[len(old) :]} if len(old) >= _LONG_TEXT and new.startswith(old) else {"set": new}
    if isinstance(new, list):
        keep = min(len(old), len(new))
        suspects: Iterable[int] = compress(count(), map(is_not, old, new))
        if type(new) is Grown and type(old) is Grown and new.follows is old.token:
            suspects = [index for index in new.suspects if index < keep]
        at: list[Any] = [[index, patch] for index in suspects if (patch := diff(old[index], new[index], depth - 1))]
        if not at and len(old) == len(new):
            return None
        if depth <= 0 or (len(at) == keep and all("set" in patch for _, patch in at)):
            return {"set": new}
        return {"keep": keep, "at": at, "add": new[keep:]}
    if kind is dict and old.keys() == new.keys():
        fields = {name: patch for name, each in new.items() if (patch := diff(old[name], each, depth - 1))}
        return None if not fields else {"fields": fields} if depth > 0 else {"set": new}
    return None if old == new and (kind is not float or repr(old) == repr(new)) else {"set": new}


def patched(tree: Tree, patch: Patch) -> Tree:
    """Changes `tree` in place where it can."""
    if "set" in patch:
        return patch["set"]
    if "fields" in patch:
        for name, inner in patch["fields"].items():
            tree[name] = patched(tree[name], inner)
        return tree
    if "keep" in patch:
        del tree[patch["keep"] :]
        for index, inner in patch["at"]:
            tree[index] = patched(tree[index], inner)
    tree += patch["add"]
    return tree
