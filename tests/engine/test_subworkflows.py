import pytest

from agent_workflows import (
    ExecutorFailedEvent,
    ExecutorOptions,
    ExternalRequest,
    InProcessExecution,
    RequestPort,
    SubworkflowErrorEvent,
    SubworkflowWarningEvent,
    WorkflowBuilder,
    WorkflowValidationError,
    WorkflowWarningEvent,
)
from tests.engine.parts import (
    asking,
    countdown,
    countdown_builder,
    events_of,
    failure,
    line,
    mapping,
    node,
    of_type,
    outputs,
    outputs_of,
    requests,
)


def nest(workflow, depth, around=line):
    for _ in range(depth):
        workflow = around(workflow.bind_as_executor("child")).build()
    return workflow


def with_port(child):
    port = RequestPort.create(str, int, "outer")
    return line(child).add_edge(child, port, message_type=ExternalRequest).add_edge(port, child, is_response)


def is_response(message):
    return hasattr(message, "request_id")


async def test_a_childs_output_is_sent_on_and_is_shown_only_if_the_child_is_an_output(deploy):
    def build():
        return line(mapping("before"), countdown().bind_as_executor("child"), mapping("after", sum)).build()

    assert await outputs_of(deploy, build, 3) == [6]


@pytest.mark.parametrize("depth", [1, 3, 200])
@pytest.mark.parametrize("carried", [False, True], ids=["by nobody", "by ports"])
async def test_a_request_from_any_depth_reaches_the_caller_and_is_answered_after_a_resume(deploy, depth, carried):
    def build():
        return nest(asking(), depth, with_port if carried else line)

    async with deploy(build) as environment:
        async with await environment.run(build(), "q") as run:
            (request,) = requests(run.outgoing_events)
            assert request.port_info.port_id == ("outer" if carried else "child." * depth + "ask")
            pause = run.pause_checkpoint
        async with await environment.resume(build(), pause) as run:
            assert run.pending_requests == [request]
            await run.resume(request.create_response(7))
            assert (outputs(run.outgoing_events), run.pending_requests, run.explain()) == ([7], [], [])


async def test_depth_is_not_bound_by_the_recursion_limit():
    workflow = line(mapping("first"), nest(countdown(), 1100).bind_as_executor("top")).build()
    assert (await workflow.describe_protocol()).yields == (list[int],)
    assert outputs((await InProcessExecution.run(workflow, 1)).outgoing_events) == [[1, 0]]


def answered_by(parent, depth):
    child, parent = nest(asking(), depth - 1).bind_as_executor("child"), node("parent", parent, accepts=ExternalRequest)
    return line(child).add_edge(child, parent).add_edge(parent, child).build()


@pytest.mark.parametrize("depth", [1, 200])
async def test_an_executor_of_the_parent_may_answer_and_then_the_caller_is_not_asked(deploy, depth):
    async def answer(request, context):
        return request.create_response(len(request.data))

    events = await events_of(deploy, lambda: answered_by(answer, depth), "four")
    assert (outputs(events), requests(events)) == ([4], [])


async def test_explain_names_a_request_that_the_parent_took_and_never_answered(deploy):
    async def ignore(request, context): ...

    def build():
        return answered_by(ignore, 1)

    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        assert run.explain()[0].startswith("Executor 'child/ask' waits for its parent workflow to answer")


async def test_after_a_childs_first_answer_exactly_its_second_question_is_pending(deploy):
    def build():
        first, second = RequestPort.create(str, int, "first"), RequestPort.create(str, int, "second")
        child = line(first, mapping("again", str, int), second, mapping("done", accepts=int)).build()
        return line(
            child.bind_as_executor("child"), line(mapping("last", accepts=int)).build().bind_as_executor("next")
        ).build()

    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        for answer in (1, 2):
            await run.restore(run.checkpoints[0])
            await run.resume()
            await run.resume(run.pending_requests[0].create_response(answer))
            assert [(each.port_info.port_id, each.data) for each in run.pending_requests] == [
                ("child.second", str(answer))
            ]
            assert run.explain() == []


async def test_a_childs_progress_rewinds(deploy):
    def build():
        return nest(countdown(), 3)

    async with deploy(build) as environment, await environment.run(build(), 3) as run:
        await run.restore(run.checkpoints[1])
        await run.resume()
        assert outputs(run.outgoing_events) == [[3, 2, 1, 0]] * 2


async def test_a_childs_failure_names_its_place_and_its_step_is_not_saved(deploy):
    def build():
        return nest(line(mapping("fine"), mapping("broken", lambda message: 1 / message)).build(), 2)

    async with deploy(build) as environment, await environment.run(build(), 0) as run:
        events = run.outgoing_events
        assert len(run.checkpoints) == 1
    (failed,) = of_type(events, ExecutorFailedEvent)
    assert (failed.subworkflow_path, failed.executor_id) == (("child", "child"), "broken")
    assert [event.subworkflow_id for event in of_type(events, SubworkflowErrorEvent)] == ["child"]
    assert failure(events).startswith("ZeroDivisionError")


async def test_a_childs_warning_has_its_text_and_its_id(deploy):
    async def warn(message, context):
        await context.add_event(WorkflowWarningEvent("careful"))

    events = await events_of(deploy, lambda: nest(WorkflowBuilder(node("warn", warn)).build(), 1), 0)
    assert [(event.data, event.sub_workflow_id) for event in of_type(events, SubworkflowWarningEvent)] == [
        ("careful", "child")
    ]


async def test_a_childs_superstep_limit_counts_only_its_own_steps(deploy):
    def build():
        child = countdown_builder().with_max_supersteps(2).build()
        return line(mapping("a"), mapping("b"), child.bind_as_executor("child")).build()

    assert await outputs_of(deploy, build, 1) == [[1, 0]]
    assert failure(await events_of(deploy, build, 2)).startswith("MaxSuperstepsError: Sub-workflow 'child'")


def test_a_sub_workflow_takes_no_timeout():
    with pytest.raises(WorkflowValidationError, match="Set them on the executors inside"):
        asking().bind_as_executor("child", ExecutorOptions(timeout=1))
