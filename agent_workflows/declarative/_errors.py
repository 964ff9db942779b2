"""The errors of declarative workflows, and the place in a file that they point to."""

import difflib
from collections.abc import Iterable

import attrs

from agent_workflows import WorkflowError


class DeclarativeWorkflowError(WorkflowError):
    """The base of the errors of declarative workflows. `file`, `line` and `action_id` say where, if that is known."""

    file: str | None = None
    line: int | None = None
    action_id: str | None = None


class DeclarativeModelError(DeclarativeWorkflowError):
    """A file or a formula has mistakes. The text lists each, and the attributes are those of the first."""


class DeclarativeActionError(DeclarativeWorkflowError):
    """An action or a formula failed as it ran."""


@attrs.frozen
class Place:
    file: str
    line: int | None = None
    action_id: str | None = None

    def at(self, line: int) -> "Place":
        return attrs.evolve(self, line=line)

    def mistake(self, problem: str) -> DeclarativeWorkflowError:
        return self._error(DeclarativeModelError, problem)

    def failure(self, problem: str) -> DeclarativeWorkflowError:
        return self._error(DeclarativeActionError, problem)

    def other_dialect(self, sign: str, remedy: str) -> DeclarativeWorkflowError:
        return self.mistake(
            f"{sign} is of the dialect of Agent Framework's Python package, and this library reads .NET's. {remedy}"
        )

    def _error(self, kind: type[DeclarativeWorkflowError], problem: str) -> DeclarativeWorkflowError:
        line = "" if self.line is None else f", line {self.line}"
        action = "" if self.action_id is None else f", action {self.action_id!r}"
        error = kind(f"{self.file}{line}{action}: {problem}")
        error.file, error.line, error.action_id = self.file, self.line, self.action_id
        return error


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else all of them if they are few."""
    by_lower_case = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1):
        return f" Did you mean {by_lower_case[close[0]]!r}?"
    return f" The choices are: {', '.join(by_lower_case.values())}." if 0 < len(by_lower_case) <= 15 else ""
