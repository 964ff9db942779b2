"""What goes wrong between JSON and a declared type."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from agent_workflows._errors import WorkflowError


class JsonValueError(WorkflowError, ValueError):
    """A value does not fit its declared type, or has no JSON form. `path` says where, as in `$.items[0]`."""

    def __init__(self, problem: str, path: str = "$") -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class JsonTypeError(WorkflowError, TypeError):
    """An annotation has no JSON form."""


def construct(make: Callable[[], Any], path: str) -> Any:
    try:
        return make()
    except (ValueError, TypeError) as error:
        raise JsonValueError(str(error.args[0] if error.args else error), path) from error


def check_finite(value: object, path: str) -> None:
    if (isinstance(value, float) and not math.isfinite(value)) or (
        isinstance(value, Decimal) and not value.is_finite()
    ):
        raise JsonValueError("JSON has no NaN or infinity", path)
