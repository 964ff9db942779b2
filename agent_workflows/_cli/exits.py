"""How a command ends. Scripts rely on these numbers, so they never change."""

import enum
import sys
import traceback

from agent_workflows import WorkflowError
from agent_workflows.durable import SessionStatus


class Exit(enum.IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    PAUSED = 3
    CANCELLED = 4
    TROUBLE = 5


class UserError(WorkflowError):
    """A mistake in how the command was used."""


class LostTrackError(Exception):
    """The command was stored, and then its session could not be followed. A refusal's code would invite a repeat."""


def first_in(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def exit_for(status: SessionStatus) -> Exit:
    ends = {SessionStatus.IDLE: Exit.OK, SessionStatus.FAILED: Exit.FAILED, SessionStatus.CANCELLED: Exit.CANCELLED}
    return ends.get(status, Exit.PAUSED)


def in_brief(error: BaseException) -> str:
    """An exception and the line that raised it, in place of a traceback."""
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        if package != "agent_workflows" and package not in sys.stdlib_module_names and not file.startswith("<"):
            where = f" ({file}, line {line})"
    return f"{type(error).__name__}: {error}{where}"
