"""Timers, and sessions that sleep."""

import math
from datetime import datetime, timedelta, timezone

import anyio
import pytest

from agent_workflows import (
    ExecutorOptions,
    RequestPort,
    RetryPolicy,
    RunStatus,
    StaleCheckpointError,
    WorkflowBuilder,
    WorkflowError,
    WorkflowWarning,
)
from agent_workflows.durable import SessionBusyError, SessionStatus
from tests.engine.parts import failure, fork, line, mapping, node, outputs
from tests.environments import DURABLE, IN_PROCESS
from tests.sessions.parts import DAY, START, environment_of

SECOND = timedelta(seconds=1)


def alarm(keys=None):
    """Takes a dict of key to days, where None cancels. A timer yields its key and the day on which it fired."""

    async def handle(message, context):
        if isinstance(message, str):
            if keys is not None:
                keys.append(context.idempotency_key)
            return message, (context.now() - START).days
        for key, days in message.items():
            await (context.cancel_timer(key) if days is None else context.set_timer(key, key, days * DAY))
        return None

    return line(node("alarm", handle))


@pytest.mark.parametrize("when", [DAY, 86_400, (START + DAY).astimezone(timezone(timedelta(hours=-5)))], ids=repr)
async def test_a_timer_fires_once_at_its_time_and_needs_no_edge(stage, when):
    async def handle(message, context):
        if message == "ring":
            return context.now().isoformat()
        return await context.set_timer("key", "ring", when)

    async with stage.start(lambda: line(node("alarm", handle)), "set") as session:
        (timer,) = session.run.pending_timers
        assert (timer.key, timer.due_at, timer.message) == ("key", START + DAY, "ring")
        assert timer.executor_id.endswith("alarm")
        await session.advance(DAY - SECOND)
        assert (session.outputs, await session.run.get_status()) == ([], RunStatus.SLEEPING)
        await session.advance(SECOND)
        await session.advance(DAY)
        assert session.outputs == ["2030-01-02T00:00:00+00:00"]
        assert (session.run.pending_timers, await session.run.get_status()) == ([], RunStatus.IDLE)


async def test_a_sleeping_session_takes_input_that_replaces_and_cancels_timers(stage):
    async with stage.start(alarm, {"kept": 1, "moved": 1, "cancelled": 1}) as session:
        await session.send({"moved": 2, "cancelled": None, "unknown": None})
        for _ in range(3):
            await session.advance(DAY)
        assert session.outputs == [("kept", 1), ("moved", 2)]


@pytest.mark.parametrize("deploy", ["off_thread", *DURABLE], indirect=True)
async def test_the_manual_clock_stops_at_each_due_time(stage):
    async def daily(message, context):
        await context.set_timer("daily", "again", DAY)
        return (context.now() - START).days

    async with stage.start(lambda: line(node("daily", daily)), "begin") as session:
        await session.advance(3.5 * DAY)
        assert session.outputs == [0, 1, 2, 3]


async def test_overdue_timers_fire_on_attach_in_order_of_due_time(stage):
    async with stage.start(alarm, {"b": 2, "c": 3, "a": 1, "later": 9}):
        pass
    await stage.clock.advance(5 * DAY)
    build = stage.placed(alarm)
    async with environment_of(stage.deploy, build, stage.clock) as environment:
        replay = {"after": 0} if stage.deploy.is_durable else {}  # Its worker need not wait for the run.
        async with await environment.attach(build(), "s", **replay) as run:
            await stage.clock.advance(0)
            events = [event async for event in run.watch_stream(block_on_pending_request=False)]
            assert outputs(events) == [("a", 5), ("b", 5), ("c", 5)]
            assert [timer.key for timer in run.pending_timers] == ["later"]


async def test_run_returns_at_a_sleep_and_resume_fires_what_is_overdue(stage):
    build = stage.placed(alarm)
    async with (
        environment_of(stage.deploy, build, stage.clock) as environment,
        await environment.run(build(), {"a": 1}) as run,
    ):
        assert await run.get_status() is RunStatus.SLEEPING
        await run.resume()
        assert outputs(run.outgoing_events) == []
        await stage.clock.advance(DAY)
        assert await run.resume()
        assert outputs(run.outgoing_events) == [("a", 1)]


async def test_a_blocking_watch_waits_for_a_timer_on_the_real_clock(deploy):
    async def nap(message, context):
        if message == "sleep":
            return await context.set_timer("nap", context.now(), 0.05)
        return context.now() - message

    def build():
        return line(node("nap", nap)).build()

    async with deploy(build) as environment, await environment.run_streaming(build(), "sleep") as run:
        (slept,) = outputs([event async for event in run.watch_stream()])
    assert slept >= timedelta(seconds=0.05)


async def test_the_id_of_a_sleeping_session_is_busy(stage):
    async with stage.start(alarm, {"b": 2, "a": 1}) as session:
        if stage.deploy.is_durable:
            info = await session.environment.get_session("s")
            assert (info.status, info.wakes_at) == (SessionStatus.SLEEPING, START + DAY)
        with pytest.raises(SessionBusyError) if stage.deploy.is_durable else pytest.warns(WorkflowWarning):
            await (await session.environment.run(stage.placed(alarm)(), {}, "s")).aclose()


async def test_a_restore_brings_back_the_timers_of_its_checkpoint_with_new_keys(stage):
    keys = []
    async with stage.start(lambda: alarm(keys), {"a": 1}) as session:
        asleep = session.run.last_checkpoint
        await session.advance(DAY)
        await session.send({"b": 1})
        await session.restore(asleep)
        await session.advance(2 * DAY)
        assert session.outputs == [("a", 1), ("a", 1)]
    assert len(set(keys)) == 2


async def test_cancelling_a_session_ends_its_timers(stage):
    keys = []
    async with stage.start(lambda: alarm(keys), {"a": 1}) as session:
        await session.run.aclose()
        await session.environment.cancel("s")
    async with stage.attach(lambda: alarm(keys)) as session:
        await session.advance(2 * DAY)
        assert (keys, session.run.pending_timers) == ([], [])


async def test_cancelling_a_session_ends_the_timers_of_a_run_that_is_open(stage):
    keys = []
    async with stage.start(lambda: alarm(keys), {"a": 1}) as session:
        await session.environment.cancel("s")
        await session.advance(2 * DAY)
        assert (keys, await session.run.get_status()) == ([], RunStatus.ENDED)


async def test_a_failed_step_sets_no_timer_and_a_failed_session_keeps_its_timers_waiting(stage):
    fired = []

    async def handle(message, context):
        if message.startswith("ring"):
            return fired.append(message)
        await context.set_timer(message, f"ring {message}", DAY)
        if message == "bad":
            await context.cancel_timer("good")
            raise LookupError
        return None

    async with stage.start(lambda: line(node("alarm", handle)), "good") as session:
        asleep = session.run.last_checkpoint
        await session.send("bad")
        await session.advance(2 * DAY)
        assert fired == []
        await session.restore(asleep)
        assert fired == ["ring good"]


async def test_a_failed_attempt_leaves_no_timer(stage):
    async def handle(message, context):
        await context.set_timer(f"attempt {context.attempt}", "ring", DAY)
        if context.attempt == 1:
            raise LookupError

    options = ExecutorOptions(retry=RetryPolicy(initial_delay=0))
    async with stage.start(lambda: line(node("alarm", handle, options)), "set") as session:
        assert [timer.key for timer in session.run.pending_timers] == ["attempt 2"]


async def test_a_timer_keeps_its_key_when_its_failed_step_is_tried_again(stage):
    keys = []

    async def handle(message, context):
        if message == "set":
            return await context.set_timer("pay", "pay", DAY)
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError
        return None

    async with stage.start(lambda: line(node("alarm", handle)), "set") as session:
        asleep = session.run.last_checkpoint
        await session.advance(DAY)
        await session.restore(asleep)
    assert keys == [keys[0]] * 2


async def test_a_halted_sessions_timers_wait_for_the_next_watch(stage):
    fired = []

    async def handle(message, context):
        if message == "ring":
            return fired.append(message)
        await context.set_timer("key", "ring", DAY)
        await context.request_halt()
        return "left over"

    async with stage.start(lambda: line(node("alarm", handle), mapping("next")), "set") as session:
        await stage.clock.advance(2 * DAY)
        assert fired == []
        await session.watch()
        assert (fired, session.outputs) == (["ring"], ["left over"])


async def test_one_executor_cancels_anothers_timer_but_not_a_sub_workflows(stage):
    async def set_it(message, context):
        return "rang" if message == "ring" else await context.set_timer("key", "ring", DAY)

    async def cancel_it(message, context):
        await context.cancel_timer("key")

    def builder():
        later, child = mapping("later"), line(node("inner", set_it)).build().bind_as_executor("nested")
        return fork(node("outer", set_it), child, later).add_edge(later, node("cancel", cancel_it))

    async with stage.start(builder, "set") as session:
        (timer,) = session.run.pending_timers
        assert timer.executor_id.endswith("inner")
        await session.advance(DAY)
        assert session.outputs == ["set", "rang"]


async def test_two_executors_that_set_one_key_in_one_superstep_conflict(stage):
    async def set_it(message, context):
        await context.set_timer("the key", "ring", DAY)

    error = failure(await stage.events(lambda: fork(node("a", set_it), node("b", set_it)), "set"))
    assert error.startswith("StateConflictError")
    assert "the key" in error


@pytest.mark.parametrize("deploy", [IN_PROCESS[0], DURABLE[0]], indirect=True)
async def test_a_bad_timer_is_refused_at_once_by_name_and_changes_nothing(stage):
    bad = [
        ("ring", datetime(2031, 1, 1), "time zone"),
        ("ring", -1, "-1"),
        ("ring", -DAY, "-1 day|days=-1"),
        ("ring", math.inf, "inf"),
        ("ring", math.nan, "nan"),
        ("ring", 1e300, r"1e\+300"),
        ("ring", timedelta.max, "999999999"),
        ("ring", "tomorrow", "tomorrow"),
        ("ring", True, "True"),
        (7, DAY, "int"),
    ]

    async def handle(_, context):
        await context.set_timer("key", "good", DAY)
        for message, when, named in bad:
            with pytest.raises(WorkflowError, match=named):
                await context.set_timer("key", message, when)

    async with stage.start(lambda: line(node("alarm", handle, accepts=str)), "set") as session:
        assert session.outputs == []
        assert [timer.message for timer in session.run.pending_timers] == ["good"]


def reminding(on_reminder):
    """Asks, and calls `on_reminder` every day. What that returns is asked too."""

    async def remind(message, context):
        if message in ("pay?", "reminder"):
            await context.set_timer("daily", "reminder", DAY)
        return await on_reminder(context) if message == "reminder" else None if message == "note" else message

    first, port, done = node("remind", remind), RequestPort.create(str, bool, "approval"), mapping("done", accepts=bool)
    return WorkflowBuilder(first).add_chain(first, [port, done]).with_output_from(done)


async def quietly(context):
    return None


async def test_reminders_do_not_spoil_the_pause_that_a_person_has_open(stage):
    async with stage.start(lambda: reminding(quietly), "pay?") as session:
        pause = session.run.pause_checkpoint
        await session.advance(DAY)
        await session.advance(DAY)
        assert await session.run.get_status() is RunStatus.PENDING_REQUESTS
        assert session.run.last_checkpoint != pause
    async with stage.attach(lambda: reminding(quietly)) as session:
        await session.answer("pay?", True, at=pause)
        assert session.outputs == [True]


async def test_other_input_does_spoil_the_pause(stage):
    async with stage.start(lambda: reminding(quietly), "pay?") as session:
        pause = session.run.pause_checkpoint
        await session.advance(DAY)
        await session.send("note")
        await session.advance(DAY)
        with pytest.raises(StaleCheckpointError):
            await session.answer("pay?", True, at=pause)


async def test_an_earlier_pause_does_not_cover_what_a_timer_has_asked_since(stage):
    async def ask_more(context):
        return "and this?"

    async with stage.start(lambda: reminding(ask_more), "pay?") as session:
        pause = session.run.pause_checkpoint
        await session.advance(DAY)
        with pytest.raises(StaleCheckpointError):
            await session.answer("and this?", False, at=pause)
        await session.answer("pay?", True, at=pause)
        assert (session.outputs, session.questions) == ([True], ["and this?"])


@pytest.mark.parametrize("deploy", ["off_thread", *DURABLE], indirect=True)
async def test_a_pause_can_be_answered_while_a_reminder_is_being_sent(stage):
    sending, sent = anyio.Event(), anyio.Event()

    async def slowly(context):
        sending.set()
        await sent.wait()

    async with stage.start(lambda: reminding(slowly), "pay?") as session:
        pause, (request,) = session.run.pause_checkpoint, session.run.pending_requests
        async with anyio.create_task_group() as group:
            group.start_soon(stage.clock.advance, DAY)
            await sending.wait()
            await session.run.send_response(request.create_response(True), at=pause)
            sent.set()
        await session.watch()
        assert session.outputs == [True]


@pytest.mark.parametrize("deploy", DURABLE, indirect=True)
async def test_after_an_outage_an_escalation_does_not_overtake_a_timely_answer(stage):
    escalated = []

    async def escalate(context):
        escalated.append(context.now())

    async def settle(approved, context):
        await context.cancel_timer("daily")
        return "settled"

    def builder():
        last = node("settle", settle)
        return reminding(escalate).add_chain("done", [mapping("on the way"), last]).with_output_from(last)

    async with stage.start(builder, "pay?") as session:
        (request,) = session.run.pending_requests
    build = stage.placed(builder)
    async with environment_of(stage.deploy, build, stage.clock, worker=False) as environment:
        after = await environment.submit(build(), "s", responses=[request.create_response(True)])
    await stage.clock.advance(2 * DAY)
    async with stage.open(builder, "attach", "s", after) as session:
        assert (session.outputs, escalated) == ([True, "settled"], [])
