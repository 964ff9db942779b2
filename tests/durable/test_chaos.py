"""Three workers that are killed and frozen at random, over a database that crashes, while many sessions go on."""

import contextlib
import random
import signal
from collections import Counter

import anyio
import pytest

from agent_workflows import CheckpointStoreError, RequestInfoEvent, SuperStepCompletedEvent, open_environment
from tests.durable import flows, own_servers
from tests.durable.flows import calls, history, outputs
from tests.durable.test_crashes import freeze

SESSIONS = 12


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_no_answer_or_event_is_lost_and_no_superstep_commits_twice(kind, processes, tmp_path):
    chance, blows, seen, accepted, is_over = random.Random(14), Counter(), {}, Counter(), False

    async def answer_until_it_is_over(environment, session_id):
        await environment.submit(flows.rounds(), session_id, messages=[0])
        events = seen[session_id] = []
        async with await environment.attach(flows.rounds(), session_id, after=0) as run:
            async for event in run.watch_stream():
                events.append(event)
                if isinstance(event, RequestInfoEvent):
                    response = event.request.create_response(not is_over)
                    while True:  # an answer may be repeated freely
                        with contextlib.suppress(CheckpointStoreError):
                            await run.send_response(response)
                            break
                        await anyio.sleep(0.2)
                    accepted[session_id] += 1

    with own_servers.postgres() if kind == "postgres" else contextlib.nullcontext() as server:
        url = f"postgresql://postgres@127.0.0.1:{server.port}/postgres" if server else f"sqlite:///{tmp_path}/runs.db"
        url += "?lease=1&max_crashes=1000"
        async with open_environment(url, [flows.rounds], worker=False) as environment:
            workers = [await processes.start(url, flows.rounds) for _ in range(3)]
            async with anyio.create_task_group() as group:
                for number in range(SESSIONS):
                    group.start_soon(answer_until_it_is_over, environment, f"s{number}")
                for turn in range(40):
                    await anyio.sleep(chance.uniform(0.1, 0.7))
                    victim, blow = chance.randrange(3), chance.choice(["kill", "kill", "freeze"])
                    blows[blow := "restart" if server and turn % 15 == 10 else blow] += 1
                    if blow == "restart":
                        server.crash()
                        await anyio.to_thread.run_sync(server.start)
                    elif blow == "kill":
                        workers[victim].die()
                        workers[victim] = await processes.start(url, flows.rounds)
                    else:
                        await freeze(workers[victim], url)
                        await anyio.sleep(chance.uniform(0.5, 1.5))
                        workers[victim].send_signal(signal.SIGCONT)
                is_over = True
            stored = {session_id: await history(environment, session_id) for session_id in seen}
        assert [worker.poll() for worker in workers] == [None] * 3
        processes.kill_all()

    for session_id, events in stored.items():
        rounds = range(accepted[session_id])
        expected = [f"{name}-{n}" for n in rounds for name in ("top", "left", "right")]
        assert Counter(outputs(events)) == Counter(expected + [f"tally-{n}={3 * n * (n + 1) // 2}" for n in rounds])
        numbers = list(range(1, len(events) + 1))
        assert (
            [each.sequence_number for each in seen[session_id]] == [each.sequence_number for each in events] == numbers
        )
        steps = [event.step_number for event in events if isinstance(event, SuperStepCompletedEvent)]
        assert steps == list(range(len(steps)))
    # Each round calls six handlers that log, and a repeated call has the key of the first.
    assert len({call.key for call in calls()}) == 6 * accepted.total()
    print(f"{dict(blows)}, {accepted.total()} answers, {len(calls()) - 6 * accepted.total()} repeated calls")
