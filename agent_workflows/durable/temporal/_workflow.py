"""The Temporal workflow that every session has while it has work. It carries ids only.

Open executions replay this code, so a change to what it asks of Temporal needs `workflow.patched`.
"""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW = "AgentWorkflowsSession"
WAKE = "wake"
ADVANCE = "advance"
DELIVER = "deliver"

# Deliveries in flight at once for one session. Temporal advises at most 500.
WINDOW = 200
_LONG_HISTORY = 500

# A handler's failure is stored, not raised, so a retry here only ever follows a lost worker or database.
_RETRY = RetryPolicy(initial_interval=timedelta(milliseconds=100), maximum_interval=timedelta(seconds=2))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class SessionWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, key: str, lease: float) -> None:
        async def call(activity: str, *arguments: object) -> Any:
            return await workflow.execute_activity(
                activity,
                args=[key, *arguments],
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=timedelta(seconds=lease),
                retry_policy=_RETRY,
            )

        async def deliver_some(epoch: str, nodes: list[str]) -> None:
            while nodes:
                await call(DELIVER, epoch, nodes.pop())

        while True:
            self._woken = False
            more, epoch, nodes, *lanes = await call(ADVANCE)
            bounded = [(bound, each[::-1]) for bound, each in [(WINDOW, nodes), *(lanes[0] if lanes else ())]]
            runners = [each for bound, each in bounded for _ in range(min(len(each), bound, WINDOW))]
            await asyncio.gather(*(deliver_some(epoch, each) for each in runners))
            if not (more or self._woken):
                return
            # After a takeover the whole history must replay within one workflow task's timeout of 10 s.
            is_long = bool(lanes) and workflow.info().get_current_history_length() > _LONG_HISTORY
            if is_long or workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[key, lease])
