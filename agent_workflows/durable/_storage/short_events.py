"""The commonest events, as lists. Saved by their attributes, they would cost more than the work that they tell of.

They are the four that every superstep has, and a piece of streamed text.
"""

from collections.abc import Callable
from typing import Any

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorInvokedEvent,
    SuperStepCompletedEvent,
    SuperStepCompletionInfo,
    SuperStepStartedEvent,
    SuperStepStartInfo,
    WorkflowEvent,
)

_STARTED, _COMPLETED, _TEXT = "started", "completed", "text"
_EXECUTOR_EVENTS = {"invoked": ExecutorInvokedEvent, "returned": ExecutorCompletedEvent}
_NAMES: dict[type, str] = {kind: name for name, kind in _EXECUTOR_EVENTS.items()}
_USUAL_ATTRIBUTES = {"executor_id", "data", "subworkflow_path", "item_path"}


def is_usual_executor_event(event: Any) -> bool:
    """A handler may add one of its own making."""
    return type(event) in _NAMES and vars(event).keys() <= _USUAL_ATTRIBUTES and type(event.executor_id) is str


def executor_tree(event: ExecutorEvent, data: Tree) -> Tree:
    if event.subworkflow_path or event.item_path:
        return [_NAMES[type(event)], event.executor_id, data, [*event.subworkflow_path], [*event.item_path]]
    return [_NAMES[type(event)], event.executor_id, data]


def started_tree(event: SuperStepStartedEvent) -> Tree:
    info: SuperStepStartInfo = event.data
    return [_STARTED, event.step_number, [*info.sending_executors], info.has_external_messages]


def completed_tree(event: SuperStepCompletedEvent, checkpoint: CheckpointInfo) -> Tree:
    info: SuperStepCompletionInfo = event.data
    executors = [*info.activated_executors], [*info.instantiated_executors]
    flags = info.has_pending_messages, info.has_pending_requests, info.state_updated, event._ends_watch
    return [_COMPLETED, event.step_number, *executors, *flags, checkpoint.session_id, checkpoint.checkpoint_id]


class TextPieces:
    """A piece is its text and a model, which is the event without text. Each executor's last model is remembered."""

    def __init__(self) -> None:
        self._encoded: dict[str, tuple[object, Tree]] = {}
        self._decoded: dict[str, tuple[Tree, WorkflowEvent]] = {}

    def tree_of(self, event: Any, encode: Callable[[WorkflowEvent], Tree]) -> Tree:
        if (split := event._split_text()) is None:
            return encode(event)
        (rest, text), (known, model) = split, self._encoded.get(event.executor_id, (None, None))
        if rest != known:
            self._encoded[event.executor_id] = rest, (model := encode(event._with_text("")))
        return [_TEXT, model, text]

    def load(self, model: Tree, text: str, decode: Callable[[Tree], Any]) -> WorkflowEvent:
        known = self._decoded.get(model["executor_id"])
        if known is None or (known[0] is not model and known[0] != model):
            known = self._decoded[model["executor_id"]] = model, decode(model)
        return known[1]._with_text(text)


def with_each_model_once(trees: list[Tree]) -> list[Tree]:
    """For storing. A model that the batch has already is replaced by the index of the piece that has it."""
    shortened, first_with = trees.copy(), dict[int, int]()
    for index, tree in enumerate(trees):
        if type(tree) is list and tree[0] == _TEXT and (first := first_with.setdefault(id(tree[1]), index)) != index:
            shortened[index] = [_TEXT, first, tree[2]]
    return shortened


def put_models_back(trees: list[Tree]) -> None:
    for tree in trees:
        if type(tree) is list and tree[0] == _TEXT and type(tree[1]) is int:
            tree[1] = trees[tree[1]][1]


def load_short(tree: list[Any], decode: Callable[[Tree], Any], pieces: TextPieces) -> WorkflowEvent:
    if tree[0] == _TEXT:
        return pieces.load(tree[1], tree[2], decode)
    if tree[0] == _STARTED:
        _, step, senders, has_external_messages = tree
        return SuperStepStartedEvent(step, SuperStepStartInfo(frozenset(senders), has_external_messages))
    if tree[0] == _COMPLETED:
        _, step, activated, instantiated, has_messages, has_requests, updated, ends_watch, session_id, id = tree
        checkpoint = CheckpointInfo(session_id, id)
        info = SuperStepCompletionInfo(
            frozenset(activated), frozenset(instantiated), has_messages, has_requests, updated, checkpoint
        )
        completed = SuperStepCompletedEvent(step, info)
        if ends_watch:
            completed._ends_watch = True
        return completed
    name, executor_id, data, *paths = tree
    event = _EXECUTOR_EVENTS[name](executor_id, decode(data))
    if paths:
        event.subworkflow_path = tuple(paths[0])
        if paths[1]:
            event.item_path = tuple(paths[1])
    return event
