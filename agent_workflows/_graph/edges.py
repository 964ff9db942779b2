"""Edges, their conditions, and how they are reported."""

import enum
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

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


@attrs.frozen
class EdgeConnection:
    """The executors at both ends of an edge."""

    source_ids: tuple[str, ...]
    sink_ids: tuple[str, ...]

    def __str__(self) -> str:
        return f"{', '.join(map(repr, self.source_ids))} -> {', '.join(map(repr, self.sink_ids))}"


@attrs.frozen
class EdgeInfo:
    """An edge, as `Workflow.reflect_edges` reports it."""

    kind: EdgeKind
    connection: EdgeConnection
    label: str | None


@attrs.frozen
class DirectEdgeInfo(EdgeInfo):
    """An edge from one executor to another."""

    has_condition: bool


@attrs.frozen
class FanOutEdgeInfo(EdgeInfo):
    """An edge to several executors. A switch is one."""

    has_assigner: bool


@attrs.frozen
class FanInEdgeInfo(EdgeInfo):
    """A barrier."""

    collect: bool


@attrs.frozen
class FailureEdgeInfo(EdgeInfo):
    """An edge that carries an `ExecutorFailure` when its source raises one of `exceptions`."""

    exceptions: tuple[type[BaseException], ...]


class Edge:
    """An edge with its code. `choose(message)` gives the indexes of the sinks that get it; without one, all do."""

    def __init__(self, info: EdgeInfo, choose: Callable[[Any], Sequence[int]] | None = None) -> None:
        self.info = info
        self.source_ids = info.connection.source_ids
        self.sink_ids = info.connection.sink_ids
        self.choose = choose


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
