"""Checkpoint stores that outlive the process: files, SQLite and PostgreSQL."""

from agent_workflows.stores._databases import PostgresCheckpointStore, SqliteCheckpointStore
from agent_workflows.stores._files import FileSystemCheckpointStore, FileSystemJsonCheckpointStore

__all__ = [
    "FileSystemCheckpointStore",
    "FileSystemJsonCheckpointStore",
    "PostgresCheckpointStore",
    "SqliteCheckpointStore",
]
