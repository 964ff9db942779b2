"""Drives a session on a manual clock, as the tests of time, maps, failures and services do."""

import contextlib
from datetime import UTC, datetime, timedelta

import anyio

from agent_workflows import WorkflowErrorEvent, open_environment
from agent_workflows.durable import SessionStatus
from agent_workflows.testing import ManualClock
from tests.engine.parts import line, of_type, outputs, watch

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


def environment_of(deploy, build, clock, services=None, worker=True):
    """`deploy(build)` with a clock and services."""
    if deploy.is_durable:
        return open_environment(deploy.url, [build], clock=clock, services=services or {}, worker=worker)
    return deploy(build).with_clock(clock).with_services(services or {})


class Stage:
    """Where a test's workflow runs: an environment, and whether as a sub-workflow. Its session is called "s"."""

    def __init__(self, deploy, nested):
        self.deploy, self.nested, self.clock = deploy, nested, ManualClock(START)

    def placed(self, builder):
        if self.nested:
            return lambda: line(builder().build().bind_as_executor("child")).build()
        return lambda: builder().build()

    @contextlib.asynccontextmanager
    async def open(self, builder, method, *arguments, services=None):
        build = self.placed(builder)
        async with (
            environment_of(self.deploy, build, self.clock, services) as environment,
            await getattr(environment, method)(build(), *arguments) as run,
        ):
            session = Session(environment, run, self.clock)
            await session.watch()
            yield session

    def start(self, builder, input, services=None):
        """`builder` is a function that gives a `WorkflowBuilder`."""
        return self.open(builder, "run_streaming", input, "s", services=services)

    def attach(self, builder):
        return self.open(builder, "attach", "s")

    async def events(self, builder, input, services=None):
        async with self.start(builder, input, services) as session:
            return session.events

    async def outputs(self, builder, input, services=None):
        async with self.start(builder, input, services) as session:
            return session.outputs


class Session:
    """Each command works until the session is at rest."""

    def __init__(self, environment, run, clock):
        self.environment, self.run, self.clock, self.events = environment, run, clock, []

    @property
    def outputs(self):
        for event in of_type(self.events, WorkflowErrorEvent):
            raise AssertionError("The run has failed.") from event.exception
        return outputs(self.events)

    @property
    def questions(self):
        return [request.data for request in self.run.pending_requests]

    async def watch(self):
        self.events += await watch(self.run)

    async def advance(self, duration):
        await self.clock.advance(duration)
        await self.watch()

    async def send(self, message):
        assert await self.run.try_send_message(message)
        await self.watch()

    async def answer(self, question, answer, at=None):
        (request,) = [each for each in self.run.pending_requests if each.data == question]
        await self.run.send_response(request.create_response(answer), at)
        await self.watch()

    async def restore(self, checkpoint):
        await self.run.restore(checkpoint)
        await self.watch()


async def at_rest(environment, session_id):
    """A durable session, once it has no work."""
    with anyio.fail_after(30):
        while (session := await environment.get_session(session_id)).status is SessionStatus.RUNNING:
            await anyio.sleep(0.01)
    return session
