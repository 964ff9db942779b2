"""The errors that only durable environments raise."""

from agent_workflows._errors import CheckpointError, RunStateError, WorkflowError


class SessionChangedError(RunStateError):
    """The session has moved past the sequence number that the caller gave as `if_last`."""


class SessionMovedError(RunStateError):
    """The session has moved to another environment, or is on its way."""


class EventsPrunedError(CheckpointError):
    """Events that were asked for have been pruned, so reading on would leave a gap."""


class WorkerLostError(WorkflowError):
    """Too many workers in a row died while working on one superstep."""


class ServerUnreachableError(WorkflowError):
    """The Temporal server cannot be reached, or has refused the connection."""


class ReplacedError(Exception):
    """Tells a worker that the session is no longer its own. Never leaves the package."""
