"""How a command ends. Scripts rely on these numbers, so they never change."""

import enum
import traceback
from pathlib import Path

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


def exit_for(status: SessionStatus) -> Exit:
    ends = {SessionStatus.IDLE: Exit.OK, SessionStatus.FAILED: Exit.FAILED, SessionStatus.CANCELLED: Exit.CANCELLED}
    return ends.get(status, Exit.PAUSED)


def in_brief(error: BaseException) -> str:
    """An exception and the line that raised it, in place of a traceback."""
    library = str(Path(__file__).parent.parent)
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith((library, "<")) and "importlib" not in each.filename]
    where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"
