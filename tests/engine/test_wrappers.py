"""Who sees an `ExternalRequest` or `ExternalResponse` that travels along an edge."""

import pytest

from agent_workflows import (
    AggregatingExecutor,
    Executor,
    ExternalResponse,
    RequestPort,
    WorkflowBuilder,
    WorkflowErrorEvent,
    bind_as_executor,
)
from tests.engine.parts import asking, line, mapping, of_type, outputs


class Untyped(Executor):
    async def handle(self, message, context):
        return message


def port(id="ask", request=str):
    return RequestPort.create(request, int, id)


async def answering(deploy, build, *answers):
    """The outputs, after each request in turn has had its answer."""
    async with deploy(build) as environment, await environment.run(build(), "q") as run:
        for answer in answers:
            (request,) = run.pending_requests
            await run.resume(request.create_response(answer))
        assert of_type(run.outgoing_events, WorkflowErrorEvent) == []
        return outputs(run.outgoing_events)


SOURCES = {"port": port, "child": lambda: asking().bind_as_executor("child")}
UNTYPED = {
    "function": lambda: bind_as_executor(lambda message: message, "pay"),
    "class": lambda: Untyped("pay"),
    "aggregator": lambda: AggregatingExecutor("pay", lambda _, message: message),
    "child": lambda: line(Untyped("pay")).build().bind_as_executor("payer"),
}


@pytest.mark.parametrize("target", UNTYPED)
@pytest.mark.parametrize("source", SOURCES)
async def test_a_handler_without_a_type_gets_only_the_answer(deploy, source, target):
    assert await answering(deploy, lambda: line(SOURCES[source](), UNTYPED[target]()).build(), 0) == [0]


async def test_a_handler_declared_as_object_gets_both_forms(deploy):
    found = await answering(deploy, lambda: line(port(), mapping("any", lambda m: type(m).__name__)).build(), 0)
    assert found == ["ExternalResponse", "int"]
    assert (mapping("any").can_handle(ExternalResponse), Untyped("pay").can_handle(ExternalResponse)) == (True, False)


@pytest.mark.parametrize("target", ["function", "child"])
@pytest.mark.parametrize("source", SOURCES)
async def test_a_condition_is_not_asked_about_a_wrapper_that_no_target_takes(deploy, source, target):
    def build():
        start, pay, refuse = SOURCES[source](), UNTYPED[target](), mapping("refuse", str, accepts=int)
        builder = WorkflowBuilder(start).add_switch(start, lambda s: s.add_case(lambda n: n > 0, pay))
        return builder.add_edge(start, refuse, lambda n: n <= 0).with_output_from(pay, refuse).build()

    assert await answering(deploy, build, 0) == ["0"]


async def test_a_condition_between_two_ports_sees_only_the_answer(deploy):
    def build():
        first, second, pay = port(), port("again", int), Untyped("pay")
        builder = WorkflowBuilder(first).add_edge(first, second, lambda n: n > 0)
        return builder.add_edge(second, pay).with_output_from(pay).build()

    assert await answering(deploy, build, 1, 2) == [2]


async def test_a_carried_answer_passes_a_condition_back_but_is_not_collected(deploy):
    def build():
        child, carrier, join = SOURCES["child"](), port("carrier"), Untyped("join")
        builder = WorkflowBuilder(child).add_edge(child, carrier).add_edge(carrier, child, lambda r: r.data > 0)
        return builder.add_fan_in_barrier_edge([carrier], join, collect=True).with_output_from(child, join).build()

    assert await answering(deploy, build, 1) == [1]
