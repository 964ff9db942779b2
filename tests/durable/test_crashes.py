"""Workers that are killed, frozen or stopped, as real processes."""

import contextlib
import os
import random
import signal
import sqlite3
from collections import Counter

import anyio
import pytest

from agent_workflows import (
    DeliveryRetriedEvent,
    RequestInfoEvent,
    SuperStepCompletedEvent,
    WorkflowErrorEvent,
    open_environment,
)
from agent_workflows.durable import SessionStatus
from tests.durable import flows
from tests.durable.flows import calls, history, open_gate, outputs, outputs_when_idle, until, until_status


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param({"sqlite": 4, "postgres": 2, "temporal": 2}, id="few"),
        pytest.param(
            {"sqlite": 100, "postgres": 100, "temporal": 20},
            id="many",
            marks=[pytest.mark.slow, pytest.mark.timeout(1800)],
        ),
    ],
)
async def test_kills_at_random_moments_lose_nothing_and_repeat_only_what_they_interrupt(kind, url, processes, counts):
    url, chance, events, after_kills = f"{url}&max_crashes=1000", random.Random(4), [], []

    async def answer_until_the_last_kill(run):
        async for event in run.watch_stream():
            events.append(event)
            assert not isinstance(event, WorkflowErrorEvent), event
            if isinstance(event, RequestInfoEvent):
                await run.send_response(event.request.create_response(len(after_kills) < counts[kind]))

    async with (
        open_environment(url, [flows.rounds], worker=False) as environment,
        await environment.run_streaming(flows.rounds(), 0, "s") as run,
        anyio.create_task_group() as group,
    ):
        group.start_soon(answer_until_the_last_kill, run)
        for _ in range(counts[kind]):
            made, worker = len(calls()) + chance.randint(1, 7), processes.spawn(url, flows.rounds)
            await until(lambda made=made: len(calls()) >= made)
            await anyio.sleep(chance.uniform(0, 0.04))
            worker.die()
            after_kills.append((len(calls()), {each.split("=")[0] for each in outputs(events)}))
        processes.spawn(url, flows.rounds)

    asked = [event.request.data for event in events if isinstance(event, RequestInfoEvent)]
    assert asked == list(range(len(asked)))
    expected = [
        each for n in asked for each in (f"top-{n}", f"left-{n}", f"right-{n}", f"tally-{n}={3 * n * (n + 1) // 2}")
    ]
    assert Counter(outputs(events)) == Counter(expected)
    assert [event.sequence_number for event in events] == list(range(1, len(events) + 1))
    steps = [event.step_number for event in events if isinstance(event, SuperStepCompletedEvent)]
    assert steps == list(range(len(steps)))

    log = calls()
    assert len({call.key for call in log}) == len({call.name for call in log}) == len({call[::2] for call in log})
    for made, stored in after_kills:
        later = {call.name for call in log[made:]}
        assert not stored & later
        # The widest superstep has three deliveries, and only the superstep that was open can run again.
        assert {call.name for call in log[:made]} & later <= set(list(dict.fromkeys(c.name for c in log[:made]))[-3:])
    print(f"{len(after_kills)} kills, {len(asked)} rounds, {len(log) - len({call.key for call in log})} repeated calls")


async def freeze(worker, url):
    """A process that is frozen inside a write blocks a SQLite file, so choose another moment."""
    while True:
        worker.send_signal(signal.SIGSTOP)
        os.waitpid(worker.pid, os.WUNTRACED)
        if not url.startswith("sqlite:"):
            return
        path = url.removeprefix("sqlite:///").partition("?")[0]
        with (
            contextlib.closing(sqlite3.connect(path, timeout=0)) as file,
            contextlib.suppress(sqlite3.OperationalError),
        ):
            file.execute("BEGIN IMMEDIATE")
            return
        worker.send_signal(signal.SIGCONT)
        await anyio.sleep(0.01)


@pytest.mark.parametrize("thawed", ["during", "after"])
async def test_a_worker_that_is_thawed_after_a_takeover_commits_nothing(url, processes, thawed):
    async with open_environment(url, [flows.gated], worker=False) as environment:
        await environment.submit(flows.gated(), "s", messages=["never"])
        frozen = await processes.start(url, flows.gated)
        await until(lambda: calls("wait"))
        await freeze(frozen, url)
        heir = await processes.start(url, flows.gated)
        await until(lambda: calls("wait")[-1].pid == heir.pid)
        if thawed == "after":
            open_gate(heir.pid)
            await until_status(environment, "s", "idle")
        open_gate(frozen.pid)
        frozen.send_signal(signal.SIGCONT)
        await until(lambda: frozen.pid in [call.pid for call in calls("passed") + calls("stopped")])
        await frozen.leave()
        open_gate(heir.pid)
        assert await outputs_when_idle(environment, "s") == [heir.pid]
        assert len(await environment.checkpoint_manager.retrieve_index("s")) == 3
    assert len({call.key for call in calls("wait")}) == 1


async def test_a_handler_that_blocks_its_loop_loses_the_session(url, processes):
    async with open_environment(url, [flows.gated], worker=False) as environment:
        await environment.submit(flows.gated(), "s", messages=["blocking"])
        await processes.start(url, flows.gated)
        await until(lambda: calls("wait"))
        heir = processes.spawn(url, flows.gated)
        open_gate(heir.pid)
        assert await outputs_when_idle(environment, "s") == [heir.pid]


async def test_a_takeover_keeps_the_idempotency_key_and_voids_the_dead_attempt(url, processes):
    async with open_environment(url, [flows.gated], worker=False) as environment:
        first = await processes.start(url, flows.gated)
        async with await environment.run_streaming(flows.gated(), "go", "s") as run:
            seen = []
            async for event in run.watch_stream():
                if isinstance(event, flows.Progress | DeliveryRetriedEvent):
                    seen.append(event.data)
                if seen == [first.pid] and first.poll() is None:
                    first.die()
                    open_gate("go")
                    second = processes.spawn(url, flows.gated)
    assert (seen[0], seen[-2], seen[-1]) == (first.pid, None, second.pid)
    assert len({call.key for call in calls("wait")}) == 1
    assert [call.pid for call in calls("first")] == [first.pid]


async def test_a_handler_that_keeps_killing_its_worker_fails_its_session(url, processes):
    url += "&max_crashes=2"
    async with open_environment(url, [flows.siblings], worker=False) as environment:
        await environment.submit(flows.siblings(), "s", messages=["die"])
        worker = processes.spawn(url, flows.siblings)
        while (session := await environment.get_session("s")).status is SessionStatus.RUNNING:
            # A sibling that finishes starts the count again, so there may be more deaths than `max_crashes`.
            assert len(calls("shaky")) <= 4
            if worker.poll() is not None:
                worker = processes.spawn(url, flows.siblings)
            await anyio.sleep(0.05)
        assert session.status is SessionStatus.FAILED
        assert "WorkerLostError" in session.error
        assert isinstance((await history(environment, "s"))[-1], WorkflowErrorEvent)
        assert worker.poll() is None

        open_gate("mended")
        await environment.retry("s")
        assert await outputs_when_idle(environment, "s") == ["steady", ["shaky", "steady"]]


async def test_a_worker_that_leaves_hands_its_session_back_and_is_not_counted_as_dead(handover_url, processes):
    url = f"{handover_url}&max_crashes=1"
    async with open_environment(url, [flows.gated], worker=False) as environment:
        await environment.submit(flows.gated(), "s", messages=["go"])
        leaver = await processes.start(url, flows.gated)
        await until(lambda: calls("wait"))
        await leaver.leave()
        assert [call.pid for call in calls("stopped")] == [leaver.pid]
    open_gate("go")
    async with open_environment(url, [flows.gated]) as environment:
        assert await outputs_when_idle(environment, "s") == [os.getpid()]


async def test_input_is_worked_on_though_its_sender_died_before_waking_anyone(url, processes):
    sender = await processes.start(url, flows.approval, "die_before_waking")
    await until(lambda: sender.poll() == -signal.SIGKILL)
    async with open_environment(url, [flows.approval]) as environment:
        await until_status(environment, "s", "paused")
        async with await environment.attach(flows.approval(), "s") as run:
            assert [request.data for request in run.pending_requests] == ["expense"]
