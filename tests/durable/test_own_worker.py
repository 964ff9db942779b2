"""A caller that is a worker too claims its sessions as it starts them, and their steps are stored together."""

import contextvars

import anyio

from agent_workflows import WorkflowBuilder, bind_as_executor, open_environment
from tests.durable.flows import outputs_when_idle

USER = contextvars.ContextVar("user", default="nobody")


def only(handler):
    def build():
        node = bind_as_executor(handler, "only")
        return WorkflowBuilder(node).with_output_from(node).build()

    return build


async def test_a_handler_does_not_get_the_callers_context_variables(tmp_path):
    async def who(message: str) -> str:
        return USER.get()

    build = only(who)
    async with open_environment(f"sqlite:///{tmp_path}/runs.db", [build]) as environment:
        token = USER.set("the caller")
        await environment.submit(build(), "s", messages=["go"])
        USER.reset(token)
        assert await outputs_when_idle(environment, "s") == ["nobody"]


async def test_sessions_started_here_count_against_the_workers_limit(tmp_path):
    running, most = set(), []

    async def linger(number: int) -> int:
        running.add(number)
        most.append(len(running))
        await anyio.sleep(0.01)
        running.remove(number)
        return number

    async def run_one(number):
        await environment.submit(build(), str(number), messages=[number])
        assert await outputs_when_idle(environment, str(number)) == [number]

    build = only(linger)
    async with (
        open_environment(f"sqlite:///{tmp_path}/runs.db?max_concurrent_sessions=3", [build]) as environment,
        anyio.create_task_group() as group,
    ):
        for number in range(12):
            group.start_soon(run_one, number)
    assert len(most) == 12
    assert max(most) <= 3
