"""Environments whose sessions outlive their process. The Temporal one is in `agent_workflows.durable.temporal`."""

from agent_workflows._errors import SessionBusyError
from agent_workflows._kernel.lifecycle import SessionStatus
from agent_workflows.durable._callers.changes import MigrationResult
from agent_workflows.durable._environment import DurableExecutionEnvironment
from agent_workflows.durable._errors import (
    EventsPrunedError,
    ServerUnreachableError,
    SessionChangedError,
    SessionMovedError,
    WorkerLostError,
)
from agent_workflows.durable._events import InputSubmittedEvent
from agent_workflows.durable._leases import PostgresExecutionEnvironment, SqliteExecutionEnvironment
from agent_workflows.durable._session_info import OpenRequest, SessionInfo
from agent_workflows.durable._urls import open_durable_environment

__all__ = [
    "DurableExecutionEnvironment",
    "EventsPrunedError",
    "InputSubmittedEvent",
    "MigrationResult",
    "OpenRequest",
    "PostgresExecutionEnvironment",
    "ServerUnreachableError",
    "SessionBusyError",
    "SessionChangedError",
    "SessionInfo",
    "SessionMovedError",
    "SessionStatus",
    "SqliteExecutionEnvironment",
    "WorkerLostError",
    "open_durable_environment",
]
