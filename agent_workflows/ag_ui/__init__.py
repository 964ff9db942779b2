"""Serves a workflow to AG-UI front ends. Needs the `ag-ui` extra."""

from agent_workflows._extras import needs_extra

with needs_extra("ag-ui"):
    # These come first, so that a missing one is reported under this extra's name.
    import ag_ui.core  # noqa: F401
    import msgspec  # noqa: F401
    import starlette  # noqa: F401

from agent_workflows.ag_ui._app import WorkflowApp, create_app

__all__ = ["WorkflowApp", "create_app"]
