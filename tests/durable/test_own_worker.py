"""A caller that is a worker too claims its sessions as it starts or wakes them."""

import contextvars

import anyio
import pytest

from agent_workflows import WorkflowContext, open_environment
from agent_workflows.testing import ManualClock
from tests.durable.flows import only, outputs_when_idle

USER = contextvars.ContextVar("user", default="nobody")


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


async def test_timers_that_fall_due_together_count_against_the_workers_limit(patient_url):
    running, most, clock = set(), [], ManualClock()

    async def nap(message: str | int, context: WorkflowContext) -> None:
        if message == "go":
            await context.set_timer("up", 1, 60)
            return
        running.add(context.session_id)
        most.append(len(running))
        await anyio.sleep(0.01)
        running.remove(context.session_id)

    async with open_environment(f"{patient_url}&max_concurrent_sessions=3", [build := only(nap)], clock=clock) as root:
        for _ in range(12):
            await (await root.run(build(), "go")).aclose()
        await clock.advance(60)
    assert len(most) == 12
    assert max(most) <= 3


@pytest.mark.parametrize("kind", ["temporal"])
async def test_a_short_timer_needs_no_dispatch(patient_url, monkeypatch):
    async def nap(message: str | int, context: WorkflowContext) -> str | None:
        return await context.set_timer("up", 1, 0.05) if message == "go" else "woken"

    async def refuse(*arguments, **options):
        pytest.fail("Temporal was asked to start a workflow.")

    monkeypatch.setattr("temporalio.client.Client.start_workflow", refuse)
    async with open_environment(patient_url, [build := only(nap)]) as environment:
        await environment.submit(build(), "s", messages=["go"])
        assert await outputs_when_idle(environment, "s") == ["woken"]
