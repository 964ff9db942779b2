"""Deploys one version after another on any environment. The session is called "s"."""

import contextlib

import pytest

from agent_workflows import CheckpointMismatchError, WorkflowBuilder, open_environment
from agent_workflows.testing import ManualClock
from tests.engine.parts import mapping, node
from tests.sessions.parts import START, Session

# Not `object`, which after a port would get the response as well as its data.
PLAIN = int | bool | str | list


class Deploys:
    """Each `builder` is a function that gives a `WorkflowBuilder`, or an orchestration's."""

    def __init__(self, deploy):
        self.deploy, self.clock = deploy, ManualClock(START)

    def environment(self, *builders, worker=True):
        if not self.deploy.is_durable:
            return self.deploy().with_clock(self.clock)
        factories = [lambda each=each: built(each) for each in builders]
        return open_environment(self.deploy.url, factories, clock=self.clock, worker=worker)

    @contextlib.asynccontextmanager
    async def open(self, builder, method, *arguments):
        async with (
            self.environment(builder) as environment,
            await getattr(environment, method)(built(builder), *arguments) as run,
        ):
            session = Session(environment, run, self.clock)
            await session.watch()
            yield session

    async def start(self, builder, input):
        """Works until the session is at rest, and leaves it."""
        async with self.open(builder, "run_streaming", input, "s") as session:
            return session

    def attach(self, builder):
        return self.open(builder, "attach", "s")

    async def go_on(self, builder):
        """The outputs of a halted session from here on."""
        async with self.attach(builder) as session:
            return session.outputs

    async def retry(self, builder):
        """The outputs of a failed session from here on. In process, to resume its head is to try again."""
        if not self.deploy.is_durable:
            async with self.open(builder, "resume_streaming", (await self.history())[-1].info) as session:
                return session.outputs
        async with self.attach(builder) as session:
            session.events.clear()
            await session.environment.retry("s")
            await session.watch()
            return session.outputs

    async def edit(self, builder, edit, **options):
        async with self.environment(builder, worker=False) as environment:
            return await environment.edit(built(builder), "s", edit, **options)

    async def history(self):
        async with self.environment(worker=False) as environment:
            manager = environment.checkpoint_manager
            return [await manager.view(each) for each in await manager.retrieve_index("s")]

    async def stored(self):
        if not self.deploy.is_durable:
            return await self.history()
        async with self.environment(worker=False) as environment:
            return await self.history(), await environment.get_session("s")

    @contextlib.asynccontextmanager
    async def unchanged(self):
        before = await self.stored()
        yield
        assert await self.stored() == before

    async def refusal(self, builder):
        """Why the session cannot migrate."""
        async with self.unchanged(), self.environment(builder, worker=False) as environment:
            if self.deploy.is_durable:
                (result,) = await environment.migrate(built(builder))
                assert isinstance(result.error, CheckpointMismatchError)
                return str(result.error)
            with pytest.raises(CheckpointMismatchError) as raised:
                await environment.attach(built(builder), "s")
            return str(raised.value)


def built(builder):
    return builder().with_name("flow").build()


def second(builder: WorkflowBuilder, **migration):
    return builder.with_version(2).with_migration(1, **migration)


def halting(id, accepts=object):
    """Passes its message on, and leaves it waiting."""

    async def handler(message, context):
        await context.request_halt()
        return message

    return node(id, handler, accepts=accepts)


def remembering(id):
    """Gives all the messages that it has had."""

    async def handler(message, context):
        seen = [*await context.read_state("seen", default=[]), message]
        await context.queue_state_update("seen", seen)
        return seen

    return node(id, handler, accepts=PLAIN)


def tagging(id, accepts=PLAIN):
    return mapping(id, lambda message: f"{id}: {message}", accepts)


def redirect(old_target, new_target):
    def edit(draft):
        for message in draft.messages:
            if message.target_id == old_target:
                message.target_id = new_target

    return edit
