"""What can go wrong with a formula."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

from agent_workflows._errors import WorkflowError

_NUMBERED_KINDS = """None Sync MissingRequired CreatePermission EditPermissions DeletePermissions Conflict NotFound
    ConstraintViolated GeneratedValue ReadOnlyValue Validation Unknown Div0 BadLanguageCode BadRegex
    InvalidFunctionUsage FileNotFound AnalysisError ReadPermission NotSupported InsufficientMemory QuotaExceeded Network
    Numeric InvalidArgument Internal NotApplicable Timeout ServiceUnavailable InvalidJSON"""
ERROR_KINDS = {name: number for number, name in enumerate(_NUMBERED_KINDS.split())} | {"Custom": 1000}


class FormulaError(WorkflowError):
    """A formula failed. `position` is an offset in its source, if one is known."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return self.message if self.position is None else f"{self.message} (at character {self.position + 1})"

    def locate(self, position: int) -> None:
        """Say where it happened, unless an inner part of the formula already has."""
        if self.position is None:
            self.position = position


class FormulaCompileError(FormulaError):
    """The formula is not well formed, or names something that does not exist."""


class FormulaTypeError(FormulaCompileError):
    """A value has the wrong type or lacks a field. It is raised during evaluation if a variable decides that."""


class MissingColumnError(FormulaTypeError):
    """A name could only have been a column of a variable's table, and is not."""


class FormulaRunError(FormulaError):
    """An error value: the only error that `IfError` sees. `kind` is an `ErrorKind`'s name, or else its number."""

    def __init__(self, message: str, kind: str = "InvalidArgument") -> None:
        super().__init__(message)
        self.kind = kind


class FormulaLimitError(FormulaError):
    """An evaluation or a value went past one of the `Limits`."""


def quoted(text: str) -> str:
    """Enough of a user's text to recognise it in a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with a near one if there is any."""
    by_lower_case = {other[:40].lower(): other for other in islice(known, 500)}
    near = get_close_matches(name[:40].lower(), by_lower_case, 1)
    return f"There is no {what} {quoted(name)}." + (f" Did you mean {quoted(by_lower_case[near[0]])}?" if near else "")
