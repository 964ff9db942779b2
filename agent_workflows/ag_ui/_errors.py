"""Why a run ends in RUN_ERROR."""

import logging
import traceback

from ag_ui.core import RunErrorEvent

from agent_workflows import (
    CheckpointMismatchError,
    CheckpointNotFoundError,
    CheckpointStoreError,
    RemoteError,
    WorkflowError,
)
from agent_workflows.agents import ChatClientError
from agent_workflows.durable import EventsPrunedError, ServerUnreachableError

logger = logging.getLogger("agent_workflows.ag_ui")

_MAX_MESSAGE = 20_000


class RefusedError(WorkflowError):
    """The message is meant for the client, and nothing has been recorded."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def invalid_input(message: str) -> RefusedError:
    return RefusedError("WORKFLOW_INPUT_INVALID", message)


def not_found() -> RefusedError:
    # The same words whatever exists, so that nothing can be learned by trying ids.
    message = "The thread has no such open interrupt or pause. Load the thread again."
    return RefusedError("WORKFLOW_RESUME_NOT_FOUND", message)


def too_late(why: str) -> RefusedError:
    return RefusedError("WORKFLOW_RESUME_TOO_LATE", f"{why} No answer was taken. Load the thread again.")


def is_model_failure(error: BaseException | None) -> bool:
    """By the class's name, which is all that another worker has of it."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_model_failure, error.exceptions))
    kinds: list[type] = [ChatClientError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    name = error.type_name if isinstance(error, RemoteError) else type(error).__name__
    return any(kind.__name__ == name for kind in kinds)


def error_event(error: Exception, details: bool) -> RunErrorEvent:
    """For an exception of the server's own."""
    if isinstance(error, RefusedError):
        return RunErrorEvent(code=error.code, message=str(error)[:_MAX_MESSAGE])
    logger.error("A request ended in RUN_ERROR.", exc_info=error)
    if isinstance(error, CheckpointMismatchError):
        code, message = "WORKFLOW_CHANGED", "This version of the workflow cannot go on with the thread."
    elif isinstance(error, CheckpointNotFoundError | EventsPrunedError):
        code, message = "THREAD_GONE", "The thread was pruned or deleted while it was being read. Load it again."
    elif isinstance(error, CheckpointStoreError | ServerUnreachableError):
        code, message = "STORE_UNAVAILABLE", "The server cannot use its store. It is safe to repeat the request."
    else:
        code, message = "INTERNAL_ERROR", "The server could not handle the request. Its log says why."
    return RunErrorEvent(code=code, message=f"{message}\n{describe(error)}" if details else message)


def describe(error: BaseException) -> str:
    text = error.traceback or str(error) if isinstance(error, RemoteError) else ""
    return (text or "".join(traceback.format_exception(error)))[-_MAX_MESSAGE:]
