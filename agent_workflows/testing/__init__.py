"""Checks for your own stores and environments, a scripted model, a clock and a context, for any test runner."""

from typing import TYPE_CHECKING

from agent_workflows.testing._environment_check import check_environment
from agent_workflows.testing._manual_clock import ManualClock
from agent_workflows.testing._recording_context import RecordingContext
from agent_workflows.testing._store_check import check_checkpoint_store

__all__ = ["ManualClock", "RecordingContext", "ScriptedChatClient", "check_checkpoint_store", "check_environment"]

if TYPE_CHECKING:
    from agent_workflows.testing._scripted_client import ScriptedChatClient
else:

    def __getattr__(name: str) -> object:
        # On first use, because it needs the agents extra.
        if name == "ScriptedChatClient":
            from agent_workflows.testing._scripted_client import ScriptedChatClient

            return ScriptedChatClient
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
