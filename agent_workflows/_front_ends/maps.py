"""How far a session's maps have got."""

from collections.abc import Mapping
from typing import Any

from agent_workflows import CheckpointView
from agent_workflows._front_ends.failures import without_passwords

MAX_FAILURES = 100

Endings = Mapping[tuple[str, tuple[int, ...]], str | None]
"""The items' handlers that have ended in the open superstep, by node and item path, each with its error or None."""


def progress_of_maps(view: CheckpointView, endings: Endings | None = None) -> list[dict[str, Any]]:
    """For each open list, how many of its items are `finished`, `failed` and `waiting`, and the first `failures`."""
    return [_progress(view, each, endings or {}) for each in view.maps]


def _progress(view: CheckpointView, opened: dict[str, Any], endings: Endings) -> dict[str, Any]:
    inside, outer, items = f"{opened['map']}/", list(opened.get("item_path", ())), opened["items"]

    def index_of(node: str, item_path: Any) -> int | None:
        is_own = node.startswith(inside) and list(item_path[: len(outer)]) == outer and len(item_path) > len(outer)
        return item_path[len(outer)] if is_own and item_path[len(outer)] < len(items) else None

    def indexes(entries: list[dict[str, Any]], field: str) -> set[int]:
        found = (index_of(each[field], each.get("item_path", ())) for each in entries)
        return {index for index in found if index is not None}

    errors = {int(index): ": ".join(each["error"][:2]) for index, each in opened["failures"].items()}
    working = indexes(view.messages, "target")
    waiting = indexes(view.requests, "executor") | indexes(view.timers, "executor")
    # Only where the target is one plain executor does the end of a handler mean the end of an item.
    if [each["kind"] for each in view.nodes if each["id"].startswith(inside)] == ["executor"]:
        for (node, item_path), error in endings.items():
            if (index := index_of(node, item_path)) is not None:
                working.discard(index)
                errors |= {} if error is None else {index: error}
    return {
        "map": opened["map"],
        "item_path": outer,
        "total": len(items),
        "finished": len(items) - len(working | waiting | errors.keys()),
        "failed": len(errors),
        "waiting": len(waiting - working - errors.keys()),
        "failures": [
            {"index": n, "item": items[n], "error": without_passwords(errors[n])} for n in sorted(errors)[:MAX_FAILURES]
        ],
    }
