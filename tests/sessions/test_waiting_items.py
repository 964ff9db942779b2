"""Items of a map that wait for a person or a timer, while they fail or their requests are withdrawn."""

import pytest

from agent_workflows import RequestPort, RunStatus, bind_map
from agent_workflows._kernel import closing
from tests.engine.parts import failure, line, mapping, node
from tests.environments import IN_PROCESS
from tests.sessions.parts import DAY


def approval(log, outages, depth=1):
    """Each item reminds daily until it is approved and paid. Paying for a name in `outages` fails once."""

    async def desk(message, context):
        name = await context.read_state("name", default=message)
        if message is True:
            await context.cancel_timer("reminder")
            if name in outages:
                outages.remove(name)
                raise ConnectionError(name)
            await context.yield_output(f"paid {name}")
            return
        if message == name:
            await context.queue_state_update("name", name)
            await context.send_message(name)
        else:
            log.append(name)
        await context.set_timer("reminder", 0, DAY)

    def builder():
        first, port = node("desk", desk, accepts=str | int | bool), RequestPort.create(str, bool, "approval")
        target = line(first).add_edge(first, port).add_edge(port, first).build()
        for level in range(depth):
            target = bind_map(target, f"map {level}")
        return line(target)

    return builder


async def try_again(session):
    if hasattr(session.environment, "retry"):
        await session.environment.retry("s")
        await session.watch()


@pytest.mark.parametrize("depth", [1, 2])
async def test_the_timers_of_a_failed_item_wait_and_do_not_keep_its_map_from_failing(stage, depth):
    reminded = []
    builder = approval(reminded, ["bad"], depth)
    async with stage.start(builder, ["bad", "good"] if depth == 1 else [["bad"], ["good"]]) as session:
        await session.answer("bad", True)
        await session.advance(2 * DAY)
        assert reminded == ["good", "good"]
        await session.answer("good", True)
        assert failure(session.events) == "ConnectionError: bad"
        assert [timer.key for timer in session.run.pending_timers] == ["reminder"]
    async with stage.attach(builder) as session:
        await try_again(session)
        assert session.outputs == [["paid bad", "paid good"] if depth == 1 else [["paid bad"], ["paid good"]]]
    assert reminded == ["good", "good"]


@pytest.mark.parametrize("asks_in_a_map", [False, True])
async def test_the_request_of_a_failed_item_does_not_keep_its_map_from_failing_and_outlasts_it(stage, asks_in_a_map):
    outages = [ConnectionError("down")]

    async def check(name, context):
        if outages:
            raise outages.pop()

    def builder():
        first, port = mapping("first"), RequestPort.create(str, int, "ask")
        asking = [mapping("wrap", lambda name: [name]), bind_map(port, "inner")] if asks_in_a_map else [port]
        item = line(first, *asking, mapping("done", accepts=int | list)).add_edge(first, node("check", check))
        return line(bind_map(item.build(), "map"))

    async with stage.start(builder, ["pay?"]) as session:
        assert failure(session.events) == "ConnectionError: down"
    async with stage.attach(builder) as session:
        await try_again(session)
        await session.answer("pay?", 7)
        assert session.outputs == [[[7] if asks_in_a_map else 7]]


def withdrawing(meanwhile):
    """Each item asks, and withdraws its request after a day."""

    async def desk(message, context):
        if isinstance(message, str):
            await context.set_timer("enough", 0, DAY)
            return message
        await context.withdraw_requests("approval")
        return await meanwhile()

    def builder():
        port = RequestPort.create(str, bool, "approval")
        item = line(node("desk", desk, accepts=str | int), port, mapping("decide", accepts=bool))
        return line(bind_map(item.build(), "map"))

    return builder


async def test_an_answer_accepted_before_a_withdrawal_reaches_the_last_item_of_a_map(stage):
    async def answer():
        await session.run.send_response(request.create_response(True))

    async with stage.start(withdrawing(answer), ["pay?"]) as session:
        (request,) = session.run.pending_requests
        await session.advance(DAY)
        assert (session.outputs, await session.run.get_status()) == ([[True]], RunStatus.IDLE)


@pytest.mark.parametrize("deploy", IN_PROCESS, indirect=True)
async def test_items_that_withdraw_together_do_not_each_look_through_all_requests(stage, monkeypatch):
    async def nothing():
        pass

    looks, look = [], closing.RequestCloser._open
    monkeypatch.setattr(closing.RequestCloser, "_open", lambda closer: looks.append(closer) or look(closer))
    async with stage.start(withdrawing(nothing), ["pay?"] * 20) as session:
        await session.advance(DAY)
        assert session.outputs == [[None] * 20]
    assert len(looks) < 5


async def test_withdrawing_a_request_in_place_of_its_id_is_refused(stage):
    async def handle(message, context):
        return message if message == "pay?" else await context.withdraw_requests("approval", request)

    def builder():
        return line(node("first", handle), RequestPort.create(str, bool, "approval"))

    async with stage.start(builder, "pay?") as session:
        (request,) = session.run.pending_requests
        await session.send("withdraw")
        assert "A request id" in failure(session.events)


@pytest.mark.parametrize("deploy", ["sqlite"], indirect=True)
async def test_a_run_does_not_decode_an_open_request_again_when_others_change(stage):
    async def nothing():
        pass

    async with stage.start(withdrawing(nothing), ["first"]):
        pass
    async with stage.attach(withdrawing(nothing)) as session:
        (first,) = session.run.pending_requests
        await session.send(["second"])
        assert session.questions == ["first", "second"]
        assert session.run.pending_requests[0] is first
