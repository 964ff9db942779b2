"""One environment as the agreement test drives it, and all that a user can see of it."""

from datetime import UTC, datetime

import anyio
import attrs

from agent_workflows import (
    RequestClosedEvent,
    RunStatus,
    SuperStepCompletedEvent,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    open_environment,
)
from agent_workflows.testing import ManualClock
from tests.engine.parts import of_type
from tests.sessions import random_graphs


@attrs.frozen
class View:
    """Where a command has left a session, and what it did on the way, in terms that two environments share."""

    status: RunStatus
    requests: list
    timers: list
    has_pause_checkpoint: bool
    steps: list
    outputs: list
    closed_requests: list
    failed: bool
    new_calls: list
    repeated_calls: list


class Block:
    """An `async with` block in a task of its own, since those of two environments open and close in any order."""

    def __init__(self, group):
        self._group, self._left = group, None

    async def enter(self, manager):
        self._leave, self._left = anyio.Event(), anyio.Event()
        return await self._group.start(self._hold, manager)

    async def _hold(self, manager, task_status):
        async with manager as entered:
            task_status.started(entered)
            await self._leave.wait()
        self._left.set()

    async def leave(self):
        if self._left:
            self._leave.set()
            await self._left.wait()


class Side:
    def __init__(self, url, graph, group):
        self.url, self.has_flaky_map = url, "flaky_map" in repr(graph)
        self.world, self.clock = random_graphs.World(), ManualClock(datetime(2030, 1, 1, tzinfo=UTC))
        self._workflow = random_graphs.build(graph, self.world)  # Building it for each run would double the time.
        self.environment = self.run = None
        self._environment_block, self._run_block = Block(group), Block(group)
        # Each key, with the first call that had it and the number of the view that showed that call.
        self._first_calls = {}
        self.forget_session()

    def forget_session(self):
        self.checkpoints, self.requests, self.events = [], [], []
        self._views = 0
        self.world.calls.clear()

    def build(self):
        return self._workflow

    async def enter(self):
        environment = open_environment(self.url, [self.build], clock=self.clock)
        self.environment = await self._environment_block.enter(environment)

    async def leave(self):
        await self.close_run()
        await self._environment_block.leave()

    async def open_run(self, method, *arguments, **options):
        await self.close_run()
        run = await getattr(self.environment, method)(self.build(), *arguments, **options)
        self.run = await self._run_block.enter(run)

    async def close_run(self):
        await self._run_block.leave()

    async def watch(self, block=False):
        """Returns whether a halt ended the watch."""
        events = [event async for event in self.run.watch_stream(block_on_pending_request=block)]
        self.events += events
        await self.clock.advance(0)
        return bool(of_type(events, random_graphs.HaltAsked))

    async def view(self):
        status, events, self.events = await self.run.get_status(), self.events, []
        steps, pending = of_type(events, SuperStepCompletedEvent), self.run.pending_requests
        self.checkpoints += [step.completion_info.checkpoint for step in steps]
        self.requests += [each for each in pending if each not in self.requests]
        return View(
            status,
            [(each.port_info.port_id, each.data, each.expires_at) for each in pending],
            [(each.key, each.executor_id, each.due_at, each.message) for each in self.run.pending_timers],
            self.run.pause_checkpoint is not None,
            [step.step_number for step in steps],
            # Siblings finish in any order.
            sorted((each.executor_id, each.data) for each in of_type(events, WorkflowOutputEvent)),
            sorted((each.request.data, each.reason) for each in of_type(events, RequestClosedEvent)),
            bool(of_type(events, WorkflowErrorEvent)),
            *self._take_calls(),
        )

    def _take_calls(self):
        """The calls with a new key, and those with a known one. Each is named for the first call that had its key."""
        self._views += 1
        new, repeated = [], []
        for executor, message, key in self.world.calls:
            known = key in self._first_calls
            first = self._first_calls.setdefault(key, (executor, message, self._views))
            assert first[:2] == (executor, message), "Other work has had this key."
            (repeated if known else new).append(first)
        self.world.calls.clear()
        return sorted(new), sorted(repeated)
