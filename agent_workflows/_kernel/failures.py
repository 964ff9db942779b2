"""Who takes a handler's failure in place of the run: a failure edge, or the map that it is an item of."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_workflows._errors import (
    CheckpointError,
    ConfigurationError,
    ProtocolError,
    StateConflictError,
    as_remote,
)
from agent_workflows._graph.maps import ItemsFinished
from agent_workflows._graph.notices import ExecutorFailure
from agent_workflows._kernel.routing import route
from agent_workflows._kernel.rows import FailedMessage, OpenList
from agent_workflows._kernel.topology import Link, Node, class_names

if TYPE_CHECKING:
    from agent_workflows._kernel.context import DeliveryContext

# Mistakes in the program or its store, which compensating would only hide.
_NEVER_ROUTED = (ProtocolError, ConfigurationError, CheckpointError, StateConflictError)


class ItemsFailed(Exception):
    """Carries a map's failure from its handler to `deliver`, which raises or routes `error` in its place."""

    def __init__(self, error: BaseException, opened: OpenList, failed: list[FailedMessage], results: list[Any]) -> None:
        self.error = error
        self.opened = opened
        self.failed = failed
        self.results = results


class Catcher(NamedTuple):
    """An item, or else the source of the failure edge `link`."""

    node: Node
    link: Link | None


def classes_of(error: BaseException) -> list[str]:
    """The names that a failure edge can match. A map's failure matches whatever one of its items' would."""
    if isinstance(error, ItemsFailed):
        return list(dict.fromkeys(name for row in error.failed for name in row.classes))
    is_group = isinstance(error, BaseExceptionGroup) and error.subgroup(_NEVER_ROUTED) is not None
    return [] if is_group or isinstance(error, _NEVER_ROUTED) else class_names(type(error).__mro__[:-1])


def find_catcher(node: Node, classes: Collection[str]) -> Catcher | None:
    for source in (node, *node.hosts()) if classes else ():
        if source.map is not None:
            return Catcher(source, None)
        for link in source.failure_links:
            if not link.catches.isdisjoint(classes):
                return Catcher(source, link)
    return None


def will_be_handled(node: Node, classes: Collection[str]) -> bool:
    """Whether the run goes on. A failed item alone only puts that off."""
    catcher = find_catcher(node, classes)
    if catcher is None or catcher.node.map is None:
        return catcher is not None
    return catcher.node.binding.return_failures or will_be_handled(catcher.node.map, classes)  # type: ignore[attr-defined]


async def hand_over(context: "DeliveryContext", catcher: Catcher, error: BaseException, handled: bool) -> None:
    """Call it once what the handler did has been undone. Raises `ProtocolError` if the edge's target cannot take it."""
    node, outcome, envelope, seed = context.node, context.outcome, context.envelope, context.key_seed
    assert envelope is not None
    if isinstance(error, ItemsFailed):
        first, key = error.failed[0].failure, context.idempotency_key
        failure = ExecutorFailure(node.id, error.opened.items, first.error, first.attempts, key, error.results)
    else:
        failure = ExecutorFailure(node.id, envelope.message, as_remote(error), context.attempt, context.idempotency_key)
    if handled and type(envelope.message) is ItemsFinished:
        outcome.ended_frames += (envelope.message.list_key,)
    if handled and catcher.node is not node:
        outcome.ended_frames += (catcher.node.key,)
    if catcher.link is None:
        row = FailedMessage(catcher.node.item_index, failure, classes_of(error), node.key, envelope.source, seed)
        outcome.writes[("failures", catcher.node.list_key), seed] = row
        if not handled:
            context.step.runtime.item_errors[seed] = error.error if isinstance(error, ItemsFailed) else error
    elif await route(context.step, outcome, catcher.node, failure, None, context.outgoing_trace, [catcher.link]):
        raise ProtocolError(
            f"Executor {node.id!r} failed, and the failure edge to {catcher.link.sinks[0].id!r} leads to no handler "
            "for it. Give that executor a handler whose message is annotated as ExecutorFailure."
        ) from error
