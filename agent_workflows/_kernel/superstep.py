"""The one loop over supersteps. A driver says what has arrived, has the deliveries run, and stores the result."""

from collections.abc import Sequence
from typing import Protocol

from agent_workflows._graph.events import RequestClosedEvent, SuperStepCompletedEvent, WorkflowErrorEvent
from agent_workflows._kernel.admit import Arrivals, admit
from agent_workflows._kernel.commit import commit, failure_of
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.plan import Plan, plan
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot


class Driver(Protocol):
    """A method that returns a bool says whether to go on."""

    def take_arrivals(self) -> Arrivals | None:
        """Called first in each superstep."""

    async def admitted(self, arrivals: Arrivals, timed_out: list[RequestClosedEvent]) -> bool: ...

    async def skip_step(self) -> bool:
        """There turned out to be nothing to deliver."""

    async def deliver(self, planned: Plan) -> Sequence[Outcome] | None:
        """The outcomes in the plan's order, or None if the superstep is left unfinished here."""

    async def store(
        self,
        planned: Plan,
        outcomes: Sequence[Outcome],
        completed: SuperStepCompletedEvent,
        withdrawn: Sequence[RequestClosedEvent],
    ) -> bool: ...


async def run_supersteps(driver: Driver, runtime: Runtime, snapshot: Snapshot) -> WorkflowErrorEvent | None:
    """Returns the event that ends the session, if deliveries fail. Any other failure is raised."""
    topology = runtime.topology
    while True:
        arrivals = driver.take_arrivals()
        if arrivals is not None and not await driver.admitted(arrivals, admit(topology, snapshot, arrivals)):
            return None
        if not snapshot.inbox:
            if await driver.skip_step():
                continue
            return None
        planned = plan(topology, snapshot)
        outcomes = await driver.deliver(planned)
        if outcomes is None:
            return None
        for outcome in outcomes:
            if outcome.error is not None:
                return failure_of(outcomes)
        completed, ended = commit(topology, snapshot, planned, outcomes)
        goes_on = await driver.store(planned, outcomes, completed, ended.requests)
        if ended.lists:
            await runtime.release_items(ended.lists)
        if not goes_on:
            return None
