"""Edges and their conditions."""

import enum
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from agent_workflows._errors import ProtocolError, WorkflowValidationError
from agent_workflows._graph.annotations import is_async, signature_of
from agent_workflows._graph.message_types import TypeSet, TypeSpec
from agent_workflows._graph.notices import NOTICES

Condition = Callable[[Any], object]
Selector = Callable[[Any, int], Iterable[int]]


class EdgeKind(enum.Enum):
    """The shapes of edge."""

    DIRECT = "direct"
    FAN_OUT = "fan-out"
    FAN_IN = "fan-in"
    FAILURE = "failure"


class Edge(NamedTuple):
    kind: EdgeKind
    source_ids: tuple[str, ...]
    sink_ids: tuple[str, ...]
    label: str | None
    # Gives the indexes of the sinks that get a message. Without it, all do.
    choose: Callable[[Any], Sequence[int]] | None = None
    # For a barrier.
    collect: bool = False
    # For a failure edge.
    exceptions: tuple[type[BaseException], ...] = ()


def spell_ends(source_ids: Iterable[str], sink_ids: Iterable[str]) -> str:
    return f"{', '.join(map(repr, source_ids))} -> {', '.join(map(repr, sink_ids))}"


def _fits(accepted: TypeSet, message: object) -> bool:
    return type(message) in accepted.annotations if type(message) in NOTICES else accepted.accepts(message)


def _accepted(function: Callable[..., Any] | None, message_type: TypeSpec, what: str) -> TypeSet:
    if function is None:
        return TypeSet([message_type])
    if not callable(function) or is_async(function):
        raise WorkflowValidationError(f"A {what} must be a plain function, not {function!r}.")
    return TypeSet([message_type or signature_of(function).parameter(0) or object])


def typed_condition(condition: Condition | None, message_type: TypeSpec) -> Callable[[Any], bool]:
    """A message of another type fails the condition without calling it."""
    accepted = _accepted(condition, message_type, "condition")

    def passes(message: object) -> bool:
        if not _fits(accepted, message):
            return False
        verdict = condition is None or condition(message)
        if type(verdict) is not bool and inspect.iscoroutine(verdict):
            verdict.close()
            raise ProtocolError(f"The condition {condition!r} returned a coroutine. A condition cannot be async.")
        return bool(verdict)

    return passes


def typed_selector(selector: Selector | None, message_type: TypeSpec, count: int) -> Callable[[Any], Sequence[int]]:
    """A message of another type goes nowhere, without calling the selector."""
    accepted = _accepted(selector, message_type, "target selector")

    def choose(message: object) -> Sequence[int]:
        if not _fits(accepted, message):
            return ()
        chosen = range(count) if selector is None else list(selector(message, count))
        for index in chosen:
            if not isinstance(index, int) or not 0 <= index < count:
                raise TargetIndexError(f"A target selector chose {index!r}, but the targets are 0 to {count - 1}.")
        return chosen

    return choose


class TargetIndexError(ProtocolError, IndexError):
    pass
