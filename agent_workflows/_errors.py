"""Every error and warning that the core raises."""


class WorkflowError(Exception):
    """The base of every error that this library raises."""


class WorkflowWarning(UserWarning):
    """Something is allowed, but is unlikely to be what was meant."""


class ConfigurationError(WorkflowError, ValueError):
    """An option, id or URL is not valid, or an extra is not installed."""


class WorkflowValidationError(WorkflowError, ValueError):
    """The builder was given a graph that cannot run."""


class ProtocolError(WorkflowError, TypeError):
    """An executor's handlers are ill-formed, or it sent or yielded a type that it does not declare."""


class InputTypeError(WorkflowError, TypeError):
    """The start executor has no handler for the input."""


class WorkflowOwnershipError(WorkflowError):
    """The workflow's executor instances are in use, or cannot be used again."""


class RunStateError(WorkflowError):
    """The call does not fit the present state of the run or environment."""


class RunEndedError(RunStateError):
    """The run has failed, was cancelled, or is closed."""


class StateTypeError(WorkflowError, TypeError):
    """A state value is not of the type that the reader asked for."""


class StateConflictError(WorkflowError):
    """Two executors changed one state key in the same superstep."""


class MaxSuperstepsError(WorkflowError):
    """The run reached `with_max_supersteps` with work left."""


class ExecutorTimeoutError(WorkflowError, TimeoutError):
    """A handler took longer than `ExecutorOptions.timeout`."""


class UnknownRequestError(WorkflowError):
    """A response names a request that this run never made."""


class InvalidResponseError(WorkflowError, TypeError):
    """A response has the wrong type or names the wrong port."""


class RequestAlreadyAnsweredError(WorkflowError):
    """The request already has a different answer."""


class RequestClosedError(RequestAlreadyAnsweredError):
    """The answer came too late: the request has timed out, or was withdrawn."""


class SessionBusyError(RunStateError):
    """The session is working or waiting, so it cannot be started afresh. One that is working cannot be edited."""


class RemoteError(WorkflowError):
    """An exception that was raised in another process, or read back from a store."""

    def __init__(self, type_name: str, message: str, traceback: str = "") -> None:
        super().__init__(type_name, message, traceback)
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"


def as_remote(error: BaseException) -> RemoteError:
    if isinstance(error, RemoteError):
        return error
    import traceback

    return RemoteError(type(error).__name__, text_of(error), "".join(traceback.format_exception(error)))


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its text could not be made)"


class CheckpointError(WorkflowError):
    """The base of every error about checkpoints and their stores."""


class CheckpointingDisabledError(CheckpointError):
    """The call needs checkpoints, and the environment has no checkpoint manager."""


class CheckpointNotFoundError(CheckpointError, LookupError):
    """The checkpoint or session does not exist, or belongs to another owner."""


class CheckpointCorruptError(CheckpointError):
    """The stored bytes are damaged."""


class CheckpointVersionError(CheckpointError):
    """The checkpoint or database was written by a newer release."""


class CheckpointMismatchError(CheckpointError):
    """The checkpoint was made by a different graph, or by classes that have changed since."""


class CheckpointSerializationError(CheckpointError):
    """A value cannot be saved so that it loads again."""


class CheckpointLimitError(CheckpointSerializationError):
    """A checkpoint is too large or too deeply nested."""


class CheckpointConflictError(CheckpointError):
    """Another run has already continued from this checkpoint."""


class CheckpointStoreError(CheckpointError):
    """The store failed: a full disk, a lock, a lost server or a foreign file."""


class StaleCheckpointError(CheckpointError):
    """The checkpoint is not the pause that is being answered."""
