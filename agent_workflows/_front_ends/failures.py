"""Errors as a person is shown them, here and on the command line. A driver's error often quotes its URL."""

import re
import traceback
from collections.abc import Iterable

from agent_workflows import RemoteError, WorkflowErrorEvent, WorkflowEvent

_PASSWORDS = re.compile(
    r"(://[^\s:/@]*:)(?!\d+/\S*://)\S*(?=@)|(%3A%2F%2F[^\s&]*?%3A)[^\s&]*(?=%40)|((?:password|api_key)(?:=|%3D))[^\s&]+",
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    return _PASSWORDS.sub(lambda match: f"{match[1] or match[2] or match[3]}***", text)


def last_traceback(events: Iterable[WorkflowEvent]) -> str | None:
    errors = [each.exception for each in events if isinstance(each, WorkflowErrorEvent) and each.exception]
    return without_passwords(_traceback(errors[-1])) if errors else None


def _traceback(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(_traceback, error.exceptions))
    return error.traceback if isinstance(error, RemoteError) else "".join(traceback.format_exception(error))
