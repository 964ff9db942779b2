"""Executors of one superstep run side by side, whether or not they share a task."""

from contextvars import ContextVar

import anyio
import pytest

from tests.engine.parts import fork, mapping, node, outputs_of

variable = ContextVar("variable")


@pytest.mark.parametrize("quick_before", [0, 1, 5])
async def test_a_sibling_may_wait_for_one_that_comes_after_it(deploy, quick_before):
    arrived = anyio.Event()

    async def wait(message, context):
        await arrived.wait()
        return "waited"

    async def arrive(message, context):
        arrived.set()
        return "arrived"

    def build():
        quick = [mapping(f"quick {number}") for number in range(quick_before)]
        return fork(*quick, node("wait", wait), mapping("between"), node("arrive", arrive)).build()

    assert sorted(await outputs_of(deploy, build, "x")) == ["arrived", "waited", *["x"] * (quick_before + 1)]


@pytest.mark.parametrize("set_by_caller", [False, True])
async def test_a_context_variable_that_a_sibling_sets_stays_its_own(deploy, set_by_caller):
    made = []

    async def claim(message, context):
        inherited = any(variable.get(None) is each for each in made)
        made.append([])  # equal to the caller's, but another list
        variable.set(made[-1])
        return inherited

    token = variable.set([]) if set_by_caller else None
    found = await outputs_of(deploy, lambda: fork(*[node(id, claim) for id in "abc"]).build(), "x")
    if token is not None:
        variable.reset(token)
    assert found == [False] * 3
