"""Environments whose sessions outlive their process. The Temporal one is in `agent_workflows.durable.temporal`."""

from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._errors import (
    EventsPrunedError,
    ServerUnreachableError,
    SessionBusyError,
    SessionChangedError,
    WorkerLostError,
)
from agent_workflows.durable._events import InputSubmittedEvent
from agent_workflows.durable._session_info import SessionInfo, SessionStatus
from agent_workflows.durable._sqlite import SqliteExecutionEnvironment

__all__ = [
    "DurableExecutionEnvironment",
    "EventsPrunedError",
    "InputSubmittedEvent",
    "ServerUnreachableError",
    "SessionBusyError",
    "SessionChangedError",
    "SessionInfo",
    "SessionStatus",
    "SqliteExecutionEnvironment",
    "WorkerLostError",
]
