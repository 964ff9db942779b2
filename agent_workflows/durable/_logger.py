"""Where workers report a database or a server that is down."""

import logging

logger = logging.getLogger("agent_workflows.durable")
