"""Slips that would otherwise lose a result in silence."""

import anyio
import pytest

from agent_workflows import (
    AggregatingExecutor,
    Executor,
    InProcessExecution,
    ProtocolError,
    RunEndedError,
    WorkflowBuilder,
    WorkflowContext,
    bind_as_executor,
)
from tests.engine.parts import events_of, failure, line, mapping, node, outputs_of


def generator(message, context):
    yield message


async def async_generator(message, context):
    yield message


class Streaming(Executor):
    async def handle(self, message, context):
        yield message


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: bind_as_executor(generator, "f"),
        lambda: bind_as_executor(async_generator, "f"),
        lambda: AggregatingExecutor("f", generator),
        lambda: Streaming("f").describe_protocol(),
    ],
)
def test_a_generator_is_refused_as_a_handler(mistake):
    with pytest.raises(ProtocolError, match="'f' was given the generator"):
        mistake()


async def test_a_plain_function_that_drops_a_call_on_its_context_fails(deploy):
    def forgetful(message, context):
        context.yield_output(message)

    events = await events_of(deploy, lambda: line(node("f", forgetful)).build(), 1)
    assert failure(events).startswith("ProtocolError: Executor 'f' called context.yield_output without awaiting it")


async def test_a_plain_function_may_return_a_call_or_hand_it_to_the_loop(deploy):
    def careful(message, context):
        anyio.from_thread.run(context.yield_output, isinstance(context, WorkflowContext))
        return context.yield_output(context.owner or "nobody")

    assert await outputs_of(deploy, lambda: line(node("f", careful)).build(), 1) == [True, "nobody"]


async def test_yields_in_a_workflow_without_an_output_executor_are_explained(deploy):
    async def yielding(message, context):
        await context.yield_output("text")
        return message

    def build():
        return WorkflowBuilder(node("first", yielding)).add_edge("first", mapping("last")).build()

    async with deploy(build) as environment, await environment.run(build(), 1) as run:
        assert [line.split(" that nobody saw: its workflow names no output")[0] for line in run.explain()] == [
            "Executor 'first' yielded a str",
            "Executor 'last' yielded a int",
        ]


async def test_input_for_a_failed_run_is_refused_with_the_failure_as_the_cause():
    async with await InProcessExecution.run(line(mapping("divide", lambda n: 1 / n)).build(), 0) as run:
        with pytest.raises(RunEndedError, match="has failed") as refused:
            await run.resume(1)
    assert isinstance(refused.value.__cause__, ZeroDivisionError)
