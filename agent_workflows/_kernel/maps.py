"""A map hands out its items in one superstep, and gathers their results in the one after the last has finished.

In between, each item is a sub-workflow like any other. One that fails has its message kept, so that the others go on,
and a retry of the map's failure runs only those messages again.
"""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from agent_workflows._graph.bindings import RequestPortBinding
from agent_workflows._graph.maps import ItemsFinished, MapBinding
from agent_workflows._graph.notices import RequestTimedOut
from agent_workflows._kernel.failures import ItemsFailed, will_be_handled
from agent_workflows._kernel.keys import digest
from agent_workflows._kernel.rows import CARRIED, LISTS, REQUESTS, TIMERS, Envelope, FailedMessage, OpenList
from agent_workflows._kernel.runtime import wrong_input
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.topology import escaped, lists_around

if TYPE_CHECKING:
    from agent_workflows._kernel.context import DeliveryContext


async def hand_out(context: "DeliveryContext", items: list[Any]) -> None:
    node, step, sent, seed = context.node, context.step, context.outcome.sent, context.key_seed
    assert node.binding._inner is not None
    list_key = f"{node.key}/%#{step.snapshot.step}-{context.position}"
    start = escaped(node.binding._inner.start_executor_id)
    first = step.runtime.topology.nodes[f"{list_key}/0/{start}"]
    while first.entry is not None:
        first = first.entry
    executor = (await step.runtime.instance(first)).executor
    protocol = executor._describe_input()
    # An agent needs a turn token after its input.
    needs_more = bool(protocol._after_input(items[0]))
    for index, item in enumerate(items):
        if not executor._accepts_input(item):
            raise wrong_input(executor, item, f"Each item of map {node.id!r}", f"item {index}")
        target, item_seed = f"{list_key}/{index}/{start}", digest(seed, index)
        sent.append(Envelope(target, node.key, item, context.outgoing_trace, item_seed))
        if needs_more:
            for count, more in enumerate(protocol._after_input(item)):
                sent.append(Envelope(target, node.key, more, context.outgoing_trace, digest(item_seed, count)))
    context.outcome.writes[LISTS, list_key] = OpenList(node.key, items, seed)


def note_finished_lists(snapshot: Snapshot) -> None:
    """Tell each map of its lists whose items have no message, request or timer left.

    A failed item keeps its requests and timers for a retry, but nobody waits for them.
    """
    quiet = {key for key, opened in snapshot.table(LISTS).items() if not opened.finished}
    failed = snapshot.failed_items()
    waiting = chain(
        (row.asker for table in (REQUESTS, CARRIED) for row in snapshot.table(table).values()),
        (timer.executor for timer in snapshot.table(TIMERS).values()),
    )
    for busy in chain(
        (lists_around(envelope.target) for envelope in snapshot.inbox),
        (_lists_waiting_for(key, failed) for key in waiting),
    ):
        if not quiet:
            return
        quiet.difference_update(busy)
    # A list that is gathered now keeps the item around it at work.
    quiet.difference_update([outer for key in quiet for outer in lists_around(key)[:-1]])
    for key in sorted(quiet, key=lambda each: (len(each), each)):
        opened = snapshot.table(LISTS)[key]
        snapshot.put(LISTS, key, opened._replace(finished=True))
        snapshot.inbox.append(Envelope(opened.map, opened.map, ItemsFinished(key), None, opened.key_seed))


def _lists_waiting_for(key: str, failed_items: set[str]) -> Iterator[str]:
    for list_key in reversed(lists_around(key)):
        if key[: key.index("/", len(list_key) + 1)] in failed_items:
            return
        yield list_key


def gather(context: "DeliveryContext", finished: ItemsFinished) -> list[Any] | None:
    snapshot, binding, key = context.step.snapshot, context.node.binding, finished.list_key
    assert isinstance(binding, MapBinding)
    opened: OpenList = snapshot.table(LISTS)[key]
    failed = sorted(snapshot.table(("failures", key)).values(), key=lambda row: (row.item, row.key_seed))
    stored = snapshot.table(("results", key))
    results = [stored.get(str(index)) for index in range(len(opened.items))]
    for row in reversed(failed):
        results[row.item] = row.failure
    if not failed or binding.return_failures:
        context.outcome.ended_frames += (key,)
        return results
    is_fatal = not context.node.items and not will_be_handled(context.node, [n for row in failed for n in row.classes])
    if finished.retry or (context.step.retrying and is_fatal):
        _send_again(context, key, opened, failed)
        return None
    errors = [context.step.runtime.item_errors.get(row.key_seed, row.failure.error) for row in failed]
    group = f"{len({row.item for row in failed})} items of map {binding.id!r} failed"
    raise ItemsFailed(errors[0] if len(errors) == 1 else BaseExceptionGroup(group, errors), opened, failed, results)


def _send_again(context: "DeliveryContext", list_key: str, opened: OpenList, failed: list[FailedMessage]) -> None:
    outcome, nodes = context.outcome, context.step.runtime.topology.nodes
    outcome.writes[LISTS, list_key] = opened._replace(finished=False)
    for row in failed:
        message = row.failure.input
        if nodes[row.target].binding._inner is not None and row.failure.results is not None:
            inner = next(
                key for key, each in context.step.snapshot.table(LISTS).items() if each.key_seed == row.key_seed
            )
            message = ItemsFinished(inner, retry=True)
        elif type(message) is RequestTimedOut and isinstance(nodes[row.target].binding, RequestPortBinding):
            message = message.request.data  # ask again
        outcome.writes[("failures", list_key), row.key_seed] = None
        outcome.sent.append(Envelope(row.target, row.source, message, context.outgoing_trace, row.key_seed))
