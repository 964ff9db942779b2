"""Durable sessions over many machines: Temporal places the work, and PostgreSQL holds the data."""

from agent_workflows._extras import needs_extra

with needs_extra("temporal"):
    import psycopg  # noqa: F401

    from agent_workflows.durable.temporal._environment import TemporalExecutionEnvironment

__all__ = ["TemporalExecutionEnvironment"]
