"""The inspector: one page, and the API behind it. Built on public names alone."""

from agent_workflows._extras import needs_extra

with needs_extra("cli"):
    from agent_workflows._inspector.app import create_app

__all__ = ["create_app"]
