"""Large runs and many sessions, with two worker processes. Most are slow."""

import time
from collections import Counter

import anyio
import pytest

from agent_workflows import RequestInfoEvent, SuperStepCompletedEvent, open_environment
from agent_workflows.durable import SessionStatus
from tests.durable import flows, own_servers
from tests.durable.flows import calls, history, open_gate, outputs, outputs_when_idle, until, until_status

SLOW = [pytest.mark.slow, pytest.mark.timeout(3600)]


async def run_on_two_workers(url, processes, flow, input):
    workers = [processes.spawn(url, flow) for _ in range(2)]
    assert [await worker.hear() for worker in workers] == ["ready", "ready"]
    async with open_environment(url, [flow], worker=False) as environment:
        await environment.submit(flow(), "s", messages=[input])
        return await outputs_when_idle(environment, "s")


@pytest.mark.parametrize(
    ("steps", "size"), [(150, 0), pytest.param(20, 5_000_000, marks=SLOW), pytest.param(20_000, 0, marks=SLOW)]
)
async def test_a_long_loop_and_large_state_finish(patient_url, processes, steps, size):
    url = f"{patient_url}&lease=10"
    assert await run_on_two_workers(url, processes, flows.counting, (steps, size)) == [(steps, size)]


@pytest.mark.parametrize("factor", [pytest.param(3, marks=SLOW)])
async def test_a_fan_out_to_a_thousand_executors_finishes(patient_url, processes, factor):
    (parts,) = await run_on_two_workers(f"{patient_url}&lease=10", processes, flows.wide, factor)
    assert sorted(parts) == [number * factor for number in range(flows.WIDTH)]


@pytest.mark.parametrize("kind", ["temporal"])
async def test_a_fan_out_uses_both_workers(patient_url, processes):
    workers = [await processes.start(patient_url, flows.spread) for _ in range(2)]
    async with open_environment(patient_url, [flows.spread], worker=False) as environment:
        # A worker begins to poll some time after it is entered, so the first fan-outs may find only one.
        for session_id in map(str, range(30)):
            await environment.submit(flows.spread(), session_id, messages=["go"])
            (pids,) = await outputs_when_idle(environment, session_id)
            if len(set(pids)) > 1:
                break
    assert (len(pids), set(pids)) == (40, {worker.pid for worker in workers})


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["postgres", "temporal"])
async def test_a_server_that_crashes_mid_run_and_comes_back_loses_nothing(processes, victim):
    with own_servers.postgres() as postgres, own_servers.temporal() as temporal:
        server, events, crashes = {"postgres": postgres, "temporal": temporal}[victim], [], 0
        store = f"postgresql://postgres@127.0.0.1:{postgres.port}/postgres"
        url = f"temporal://127.0.0.1:{temporal.port}/default?lease=3&store={store}"
        workers = [await processes.start(url, flows.rounds) for _ in range(2)]
        async with (
            open_environment(url, [flows.rounds], worker=False) as environment,
            await environment.run_streaming(flows.rounds(), 0, "s") as run,
        ):
            async for event in run.watch_stream():
                events.append(event)
                if isinstance(event, RequestInfoEvent):
                    number = event.request.data
                    await run.send_response(event.request.create_response(number < 4))
                    if step := {0: "top-1", 2: "right-3"}.get(number):
                        await until(lambda step=step: calls(step))
                        server.crash()
                        crashes += 1
                        await anyio.sleep(4)  # longer than the lease
                        await anyio.to_thread.run_sync(server.start)
        assert [worker.poll() for worker in workers] == [None, None]
        processes.kill_all()
    names = [f"{name}-{n}" for n in range(5) for name in ("top", "left", "right")]
    assert Counter(outputs(events)) == Counter(names + [f"tally-{n}={3 * n * (n + 1) // 2}" for n in range(5)])
    assert [event.sequence_number for event in events] == list(range(1, len(events) + 1))
    steps = [event.step_number for event in events if isinstance(event, SuperStepCompletedEvent)]
    assert (crashes, steps) == (2, list(range(len(steps))))


async def open_temporal_workflows(url, task_queue):
    address = url.split("/")[2]
    query = f"ExecutionStatus = 'Running' AND TaskQueue STARTS_WITH '{task_queue}/'"
    command = [own_servers.program("temporal"), "workflow", "count", "--address", address, "--query", query]
    return int((await anyio.run_process(command)).stdout.split()[-1])


@pytest.mark.parametrize("count", [70, pytest.param(10_000, marks=SLOW)])
async def test_paused_sessions_hold_no_task_and_no_open_workflow(kind, patient_url, scratch, count):
    task_queue, workflow = f"paused-{time.time_ns()}", flows.approval()
    url = f"{patient_url}&lease=10" + (f"&task_queue={task_queue}" if kind == "temporal" else "")

    async def pause_some(ids):
        for session_id in ids:
            await (await environment.run(workflow, "expense", session_id)).aclose()

    async def median_seconds_to_pause(prefix):
        times = []
        for number in range(15 if count > 1000 else 1):
            began = time.perf_counter()
            await pause_some([f"{prefix}-{number}"])
            times.append(time.perf_counter() - began)
        return sorted(times)[len(times) // 2]

    async with open_environment(url, [flows.approval]) as environment:
        before, tasks = await median_seconds_to_pause("before"), len(anyio.get_running_tasks())
        ids = map(str, range(count))
        async with anyio.create_task_group() as group:
            for _ in range(20):
                group.start_soon(pause_some, ids)
        assert len(await environment.list_sessions(SessionStatus.PAUSED)) > count
        await until(lambda: len(anyio.get_running_tasks()) <= tasks)
        while kind == "temporal" and await open_temporal_workflows(url, task_queue):
            await anyio.sleep(0.2)
        print(
            f"A new run pauses in {before:.4f} s alone, {await median_seconds_to_pause('after'):.4f} s beside {count}"
        )

        # The first has long since left the worker's memory.
        (request,) = [each.request for each in await history(environment, "0") if isinstance(each, RequestInfoEvent)]
        await environment.submit(workflow, "0", responses=[request.create_response(True)])
        assert await outputs_when_idle(environment, "0") == ["paid"]


@pytest.mark.parametrize("kind", ["temporal"])
async def test_a_session_with_work_has_one_open_workflow(patient_url, scratch):
    task_queue = f"working-{time.time_ns()}"
    url = f"{patient_url}&task_queue={task_queue}"
    await flows.submit_from_afar(url, flows.gated, "go")
    async with open_environment(url, [flows.gated]) as environment:
        while await open_temporal_workflows(patient_url, task_queue) != 1:
            await anyio.sleep(0.2)
        open_gate("go")
        await until_status(environment, "s", "idle")
        assert len(calls("wait")) == 1
