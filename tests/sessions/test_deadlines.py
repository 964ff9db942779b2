"""Requests that time out or are withdrawn."""

import math
from datetime import timedelta
from typing import Any

import pytest

from agent_workflows import (
    Executor,
    ExternalRequest,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RequestClosedEvent,
    RequestPort,
    RequestTimedOut,
    RunStatus,
    StaleCheckpointError,
    WorkflowError,
    WorkflowValidationError,
    bind_as_executor,
    bind_executor,
)
from tests.engine.parts import failure, line, mapping, node, of_type
from tests.environments import DURABLE
from tests.sessions.parts import DAY, START, environment_of

SECOND = timedelta(seconds=1)


def late(id="late"):
    return mapping(id, lambda timed_out: f"{id}: {timed_out.request.data}", RequestTimedOut)


def approval(timeout=3 * DAY):
    port, escalate = RequestPort.create(str, bool, "approval", timeout=timeout), late()
    return line(port, mapping("decide", accepts=bool)).add_edge(port, escalate).with_output_from(escalate)


def closed(session):
    return [(event.request.data, event.reason) for event in of_type(session.events, RequestClosedEvent)]


async def test_a_request_times_out_at_its_deadline_and_then_takes_no_answer(stage):
    async with stage.start(approval, "pay?") as session:
        (request,) = session.run.pending_requests
        assert request.expires_at == START + 3 * DAY
        if stage.deploy.is_durable:
            assert (await session.environment.get_session("s")).wakes_at == request.expires_at
        await session.advance(3 * DAY - SECOND)
        assert session.questions == ["pay?"]
        await session.advance(SECOND)
        assert (session.outputs, closed(session)) == (["late: pay?"], [("pay?", "timed_out")])
        assert (session.questions, await session.run.get_status()) == ([], RunStatus.IDLE)
    async with stage.attach(approval) as session:
        with pytest.raises(RequestClosedError) as refusal:
            await session.run.send_response(request.create_response(True))
        assert isinstance(refusal.value, RequestAlreadyAnsweredError)


async def test_a_timely_answer_ends_the_deadline_and_may_be_repeated_after_it(stage):
    async with stage.start(approval, "pay?") as session:
        (request,) = session.run.pending_requests
        await session.advance(3 * DAY - SECOND)
        await session.answer("pay?", True)
        assert await session.run.get_status() is RunStatus.IDLE
        await session.advance(DAY)
        await session.run.send_response(request.create_response(True))
        await session.watch()
        assert (session.outputs, closed(session)) == ([True], [])


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_while_no_worker_runs_the_time_of_an_answer_decides(stage):
    async with stage.start(approval, "timely") as session:
        await session.send("tardy")
        timely, tardy = session.run.pending_requests
    build = stage.placed(approval)
    async with environment_of(stage.deploy, build, stage.clock, worker=False) as environment:
        after = await environment.submit(build(), "s", responses=[timely.create_response(True)])
    await stage.clock.advance(3 * DAY)
    async with environment_of(stage.deploy, build, stage.clock, worker=False) as environment:
        await environment.submit(build(), "s", responses=[timely.create_response(True)])
        with pytest.raises(RequestClosedError):
            await environment.submit(build(), "s", responses=[tardy.create_response(True)])
    async with stage.open(approval, "attach", "s", after) as session:
        assert (session.outputs, closed(session)) == ([True, "late: tardy"], [("tardy", "timed_out")])


async def test_a_late_answer_is_refused_by_a_run_that_has_not_worked_since(stage):
    build = stage.placed(approval)
    async with (
        environment_of(stage.deploy, build, stage.clock) as environment,
        await environment.run(build(), "pay?") as run,
    ):
        (request,) = run.pending_requests
        await stage.clock.advance(3 * DAY)
        with pytest.raises(RequestClosedError):
            await run.resume(request.create_response(True))


async def test_one_late_answer_refuses_all_that_were_sent_with_it(stage):
    async with stage.start(approval, "first") as session:
        await session.advance(DAY)
        await session.send("second")
        answers = [request.create_response(True) for request in session.run.pending_requests]
        await session.advance(2 * DAY)
        with pytest.raises(RequestClosedError):
            await session.run.send_responses(answers)
        assert session.questions == ["second"]


async def test_requests_with_one_deadline_time_out_in_the_order_asked(stage):
    async with stage.start(approval, "0") as session:
        for question in "1234567":
            await session.send(question)
        await session.advance(3 * DAY)
        assert session.outputs == [f"late: {question}" for question in "01234567"]


async def test_a_restore_reopens_a_request_with_its_old_deadline(stage):
    async with stage.start(approval, "pay?") as session:
        pause = session.run.pause_checkpoint
        await session.answer("pay?", True)
        await session.advance(DAY)
        await session.restore(pause)
        await session.advance(2 * DAY)
        assert session.outputs == [True, "late: pay?"]


class Persistent(Executor):
    """Asks through its own port, and again under the same id when that times out."""

    def configure_protocol(self, protocol_builder):
        routes = protocol_builder.route_builder
        self._port = routes.add_port_handler(str, bool, "own", self.on_answer)
        routes.add_handler(str, self.ask)
        routes.add_handler(RequestTimedOut, self.on_timeout)
        return protocol_builder

    async def ask(self, question, context):
        await self._port.post_request(question, context, "fixed", timeout=DAY)

    async def on_timeout(self, timed_out, context):
        await self.ask(f"{timed_out.request.data}?", context)

    async def on_answer(self, answer: bool, context) -> bool:
        return answer


async def test_an_executors_own_port_gives_it_the_timeout_and_asking_again_spoils_the_pause(stage):
    async with stage.start(lambda: line(Persistent("asker")), "pay?") as session:
        pause = session.run.pause_checkpoint
        await session.advance(DAY)
        assert [(each.data, each.expires_at) for each in session.run.pending_requests] == [("pay??", START + 2 * DAY)]
        with pytest.raises(StaleCheckpointError):
            await session.answer("pay??", True, at=pause)
        await session.answer("pay??", True)
        assert session.outputs == [True]


def carried(inner_timeout, outer_timeout):
    child, escalate = approval(inner_timeout).build().bind_as_executor("inner"), late("outer late")
    outer = RequestPort.create(str, bool, "outer", timeout=outer_timeout)
    builder = line(child).add_edge(child, outer, lambda message: isinstance(message, ExternalRequest))
    return builder.add_edge(outer, child).add_edge(outer, escalate).with_output_from(escalate)


@pytest.mark.parametrize(("inner", "outer"), [(DAY, 2 * DAY), (2 * DAY, DAY), (None, DAY)], ids=str)
async def test_a_carried_request_has_the_earlier_deadline_and_times_out_where_it_was_first_asked(stage, inner, outer):
    async with stage.start(lambda: carried(inner, outer), "pay?") as session:
        assert [request.expires_at for request in session.run.pending_requests] == [START + DAY]
        await session.advance(DAY)
        assert (session.questions, await session.run.get_status()) == ([], RunStatus.IDLE)
        await session.advance(2 * DAY)
        assert (session.outputs, closed(session)) == (["late: pay?"], [("pay?", "timed_out")])


async def test_a_timeout_reaches_only_handlers_that_name_it(stage):
    reached = []

    class CatchAll(Executor):
        def configure_protocol(self, protocol_builder):
            protocol_builder.route_builder.add_catch_all(note)
            return protocol_builder

    async def note(message, context):
        reached.append(message)

    async def escalate(timed_out, context):
        with pytest.raises(TypeError):
            bool(timed_out)
        return "escalated"

    def builder():
        port = RequestPort.create(str, bool, "approval", timeout=DAY)
        named = node("named", escalate, accepts=RequestTimedOut | bool)
        others = [bind_as_executor(note, "untyped"), node("object", note), node("any", note, accepts=Any)]
        return (
            line(port, named)
            .add_fan_out_edge(port, [*others, CatchAll("catch-all"), RequestPort.create(object, bool, "port")])
            .add_edge(port, node("behind a condition", note), lambda message: reached.append(message))
            .add_fan_in_barrier_edge([port], node("behind a barrier", note), collect=True)
        )

    async with stage.start(builder, "pay?") as session:
        await session.advance(DAY)
        assert (session.outputs, session.questions, reached) == (["escalated"], [], [])


def test_a_timeout_that_no_handler_can_take_is_refused_at_build():
    with pytest.raises(WorkflowValidationError, match="RequestTimedOut"):
        line(RequestPort.create(str, bool, "approval", timeout=DAY), mapping("anything")).build()


async def test_a_timeout_that_a_factorys_executor_cannot_take_fails_the_run(stage):
    def builder():
        return line(
            RequestPort.create(str, bool, "approval", timeout=DAY), bind_executor(lambda id: mapping(id), "pay")
        )

    async with stage.start(builder, "pay?") as session:
        await session.advance(DAY)
        assert "RequestTimedOut" in failure(session.events)


@pytest.mark.parametrize("timeout", [-1, -DAY, math.inf, math.nan, "3 days", START], ids=repr)
def test_a_bad_timeout_is_refused_by_name(timeout):
    with pytest.raises(WorkflowError, match="timeout"):
        RequestPort.create(str, bool, "approval", timeout=timeout)


def withdrawing():
    """Asks about text. A list of request ids withdraws those, and an empty one all. A None in it then raises."""

    async def handle(message, context):
        if isinstance(message, str):
            return message
        for request_id in message or [None]:
            await context.withdraw_requests("approval", request_id)
        if None in message:
            raise LookupError
        return None

    first, port, escalate = node("first", handle), RequestPort.create(str, bool, "approval", timeout=DAY), late()
    return line(first, port, mapping("decide", accepts=bool)).add_edge(port, escalate).with_output_from(escalate)


async def test_a_withdrawal_closes_one_request_or_all_and_sends_nothing(stage):
    async with stage.start(withdrawing, "a") as session:
        await session.send("b")
        await session.send("c")
        _, second, _ = session.run.pending_requests
        await session.send([second.request_id, "unknown"])
        assert (session.questions, closed(session)) == (["a", "c"], [("b", "withdrawn")])
        with pytest.raises(RequestClosedError):
            await session.run.send_response(second.create_response(True))
        await session.send([])
        assert (session.questions, await session.run.get_status()) == ([], RunStatus.IDLE)
        await session.advance(2 * DAY)
        assert (session.outputs, closed(session)) == ([], [(each, "withdrawn") for each in "bac"])


async def test_a_failed_step_withdraws_nothing(stage):
    async with stage.start(withdrawing, "a") as session:
        pause = session.run.pause_checkpoint
        await session.send([None])
        await session.restore(pause)
        assert (session.questions, closed(session)) == (["a"], [])


@pytest.mark.parametrize("deploy", ["off_thread", *DURABLE], indirect=True)
async def test_an_accepted_answer_is_delivered_though_a_withdrawal_commits_after_it(stage):
    async def handle(message, context):
        if message != "withdraw":
            return message
        await context.withdraw_requests("approval")
        await session.run.send_response(request.create_response(True))
        return None

    def builder():
        return line(node("first", handle), RequestPort.create(str, bool, "approval"), mapping("decide", accepts=bool))

    async with stage.start(builder, "pay?") as session:
        (request,) = session.run.pending_requests
        await session.send("withdraw")
        assert (session.outputs, closed(session)) == ([True], [])


@pytest.mark.parametrize("side", ["inner", "outer"])
async def test_withdrawing_either_end_of_a_carried_request_closes_both(stage, side):
    def withdrawer(id):
        async def handle(message, context):
            return await context.withdraw_requests(id) if message == id else message

        return node(f"before {id}", handle, accepts=str)

    def builder():
        inner = RequestPort.create(str, bool, "inner", timeout=DAY)
        child = line(withdrawer("inner"), inner, late()).build().bind_as_executor("nested")
        outer = RequestPort.create(str, bool, "outer")
        return line(withdrawer("outer"), child).add_edge(child, outer).add_edge(outer, child)

    async with stage.start(builder, "pay?") as session:
        await session.send(side)
        assert (session.questions, await session.run.get_status()) == ([], RunStatus.IDLE)
        await session.advance(2 * DAY)
        assert (session.outputs, closed(session)) == ([], [("pay?", "withdrawn")])


async def test_withdrawing_from_an_unknown_port_names_it(stage):
    async def handle(message, context):
        await context.withdraw_requests("aproval")

    assert "aproval" in failure(await stage.events(lambda: line(node("first", handle)), "go"))
