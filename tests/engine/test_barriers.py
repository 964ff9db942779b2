import anyio
import pytest

from agent_workflows import InProcessExecution, RequestPort, WorkflowBuilder
from tests.engine.parts import asking, failure, line, mapping, node, outputs, outputs_of, watch


def joining(*branches, collect=True):
    """Each branch is a chain from the start to one barrier."""
    builder = WorkflowBuilder(mapping("start"))
    for branch in branches:
        builder.add_chain("start", branch)
    join = mapping("join", accepts=list if collect else str | int)
    builder.add_fan_in_barrier_edge([branch[-1] for branch in branches], join, collect=collect)
    return builder.with_output_from(join).build()


def adding(id):
    return mapping(id, lambda message: f"{message}{id}")


@pytest.mark.parametrize(("collect", "expected"), [(False, ["1c", "1ab"]), (True, [["1c", "1ab"]])])
async def test_a_barrier_waits_for_every_source(deploy, collect, expected):
    def build():
        return joining([adding("a"), adding("b")], [adding("c")], collect=collect)

    assert await outputs_of(deploy, build, 1) == expected


async def test_a_barrier_fills_afresh_for_each_round(deploy):
    def build():
        return joining([adding("a")], [adding("b")])

    async with deploy(build) as environment, await environment.run(build(), 1) as run:
        await run.resume(2)
        assert outputs(run.outgoing_events) == [["1a", "1b"], ["2a", "2b"]]


async def test_messages_merge_in_the_graphs_order_whoever_finishes_first():
    second_done = anyio.Event()

    async def first(message, context):
        await second_done.wait()
        return "first"

    async def second(message, context):
        await context.send_message("second")
        second_done.set()

    run = await InProcessExecution.run(joining([node("first", first)], [node("second", second)]), 1)
    assert outputs(run.outgoing_events) == [["first", "second"]]


WAITING_BRANCHES = {
    "a port": lambda: [RequestPort.create(str, int, "ask")],
    "an executor after a port": lambda: [RequestPort.create(str, int, "ask"), mapping("after", accepts=int)],
    "a sub-workflow that asks": lambda: [asking().bind_as_executor("child")],
}


@pytest.mark.parametrize("collect", [False, True])
@pytest.mark.parametrize("branch", WAITING_BRANCHES.values(), ids=WAITING_BRANCHES)
async def test_a_half_full_barrier_survives_any_number_of_resumes(deploy, branch, collect):
    def build():
        return joining([adding("a")], branch(), collect=collect)

    async with deploy(build) as environment:
        async with await environment.run(build(), "q") as run:
            assert outputs(run.outgoing_events) == []
            pause = run.pause_checkpoint
        for answer in (1, 2):
            async with await environment.resume(build(), pause) as run:
                await run.resume(run.pending_requests[0].create_response(answer))
                assert outputs(run.outgoing_events) == ([["qa", answer]] if collect else ["qa", answer])
                assert run.explain() == []


async def test_a_failed_step_leaves_nothing_in_a_barrier(deploy):
    divisors = [0, 1]

    def build():
        return joining([adding("a")], [mapping("flaky", lambda message: message // divisors.pop(0))])

    async with deploy(build) as environment, await environment.run_streaming(build(), 1) as run:
        assert failure(await watch(run)).startswith("ZeroDivisionError")
        await run.restore(run.last_checkpoint)
        assert outputs(await watch(run)) == [["1a", 1]]
        assert run.explain() == []


async def test_explain_names_the_sources_that_a_barrier_waits_for(deploy):
    def build():
        return line(joining([adding("a")], [mapping("silent", lambda _: None)]).bind_as_executor("child")).build()

    async with deploy(build) as environment, await environment.run(build(), 1) as run:
        assert run.explain() == ["The barrier before 'child/join' is partly full, and still waits for 'silent'."]


@pytest.mark.parametrize("order", [1, -1])
async def test_a_collected_list_holds_all_of_the_step_whichever_source_was_added_first(deploy, order):
    async def twice(message, context):
        await context.send_message("b1")
        await context.send_message("b2")

    (collected,) = await outputs_of(deploy, lambda: joining(*[[adding("a")], [node("b", twice)]][::order]), 1)
    assert sorted(collected) == ["1a", "b1", "b2"]
