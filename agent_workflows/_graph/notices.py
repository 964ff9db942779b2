"""Messages that say that something did not happen. Only a handler or condition that names their class gets one."""

import datetime as dt
from typing import Any, NoReturn

import attrs

from agent_workflows._errors import RemoteError
from agent_workflows._graph.requests import WRAPPERS, ExternalRequest


def _no_truth(notice: object) -> NoReturn:
    raise TypeError(f"A {type(notice).__name__} is neither a yes nor a no. Test for it with isinstance.")


@attrs.frozen
class RequestTimedOut:
    """Nobody answered `request` by its deadline. `bool()` of it raises `TypeError`."""

    request: ExternalRequest

    __bool__ = _no_truth


@attrs.frozen
class ExecutorFailure:
    """A handler failed for good. That does not prove that it did nothing. `bool()` of it raises `TypeError`."""

    executor_id: str
    input: Any
    """The message that was being handled."""
    error: RemoteError = attrs.field(eq=str)
    attempts: int
    idempotency_key: str
    """The key that the failed handler had."""
    results: list[Any] | None = None
    """For a map, each item's result or `ExecutorFailure`."""

    __bool__ = _no_truth


@attrs.frozen
class PendingTimer:
    """A timer that has not fired. An executor inside a sub-workflow is named `"sub-workflow/executor"`."""

    key: str
    executor_id: str
    due_at: dt.datetime
    message: Any


NOTICES = frozenset({RequestTimedOut, ExecutorFailure})
# The messages that are not plain data.
SPECIAL_MESSAGES = NOTICES | frozenset(WRAPPERS)
