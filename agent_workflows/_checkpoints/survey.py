"""Where `view` still looks for `session_scan.time_of`."""

from agent_workflows._checkpoints.session_scan import time_of

__all__ = ["time_of"]
