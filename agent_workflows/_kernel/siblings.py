"""Runs the deliveries of one superstep side by side, within the bounds of their maps."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context, copy_context
from typing import Any, NamedTuple

import anyio

from agent_workflows._kernel.topology import Node

Deliver = Callable[[Node], Coroutine[Any, Any, None]]


class ItemQueue(NamedTuple):
    """The items of one list that have deliveries, each as its nodes, and how many may run at once."""

    bound: int
    items: list[list[Node]]


def sort_by_item(nodes: Iterable[Node], depth: int = 0) -> tuple[list[Node], list[ItemQueue]]:
    """The nodes that are in no further map, and a queue for each list, looking past the outer `depth` maps."""
    free: list[Node] = []
    lists: dict[str, dict[Node, list[Node]]] = {}
    for node in nodes:
        if len(node.items) == depth:
            free.append(node)
        else:
            item = node.items[depth]
            lists.setdefault(item.list_key, {}).setdefault(item, []).append(node)
    bounds = [next(iter(items)).binding.max_concurrency for items in lists.values()]  # type: ignore[attr-defined]
    return free, [ItemQueue(bound, list(items.values())) for bound, items in zip(bounds, lists.values(), strict=True)]


async def deliver_side_by_side(nodes: list[Node], deliver: Deliver, depth: int = 0) -> None:
    """A task costs more than most deliveries, so one task takes them in turn for as long as none waits.

    As soon as one does, or leaves a context variable changed, each of the rest gets a task of its own. A list gets as
    many tasks as it may have items running.
    """
    free, queues = sort_by_item(nodes, depth)
    waiting = deque(free)

    async def deliver_in_turn() -> None:
        group.start_soon(spread)  # which cannot begin until this task waits or ends
        variables = copy_context()
        while waiting and _is_current(variables):
            await deliver(waiting.popleft())

    async def spread() -> None:
        while waiting:
            group.start_soon(deliver, waiting.popleft())

    async def deliver_items(items: deque[list[Node]]) -> None:
        variables = copy_context()
        while items and _is_current(variables):
            item = items.popleft()
            await (deliver(item[0]) if len(item) == 1 else deliver_side_by_side(item, deliver, depth + 1))
        if items:
            variables.run(group.start_soon, deliver_items, items)

    async with anyio.create_task_group() as group:
        if waiting:
            group.start_soon(deliver_in_turn)
        for queue in queues:
            items = deque(queue.items)
            for _ in range(min(queue.bound, len(items))):
                group.start_soon(deliver_items, items)


def _is_current(variables: Context) -> bool:
    """By identity, because a user's value may have any `__eq__`."""
    now = copy_context()
    return len(now) == len(variables) and all(name in now and now[name] is value for name, value in variables.items())
