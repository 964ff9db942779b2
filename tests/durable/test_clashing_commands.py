"""Commands that meet each other, a worker or an ill-behaved executor at a bad moment."""

import asyncio
import threading

import anyio
import pytest

from agent_workflows import (
    CheckpointNotFoundError,
    ConfigurationError,
    Executor,
    RunEndedError,
    RunStatus,
    StaleCheckpointError,
    WorkflowBuilder,
    bind_as_executor,
    open_environment,
    sends_message,
)
from agent_workflows.durable import EventsPrunedError, InputSubmittedEvent, SessionChangedError, SessionStatus
from tests.durable.flows import approval, history, outputs, until_status


def alone(handler, loop=False):
    def build():
        executor = bind_as_executor(handler, "only")
        builder = WorkflowBuilder(executor).with_output_from(executor)
        return (builder.add_edge(executor, executor) if loop else builder).build()

    return build


async def echo(message: str) -> str:
    if message == "bad":
        raise ValueError(message)
    return message


async def test_if_last_stops_a_repeated_message_before_any_worker_has_seen_the_first(patient_url):
    build = alone(echo)
    async with open_environment(patient_url, [build], worker=False) as environment:
        await environment.submit(build(), "s", messages=["pay"], if_last=0)
        with pytest.raises(SessionChangedError):
            await environment.submit(build(), "s", messages=["pay"], if_last=0)
        assert [type(event) for event in await environment.read_events("s")] == [InputSubmittedEvent]


async def test_first_messages_sent_at_once_are_all_delivered(patient_url):
    build = alone(echo)
    async with open_environment(patient_url, [build]) as environment:
        async with anyio.create_task_group() as group:
            for text in "abcd":
                group.start_soon(lambda text=text: environment.submit(build(), "s", messages=[text]))
        await until_status(environment, "s", "idle")
        assert sorted(outputs(await history(environment, "s"))) == list("abcd")


async def test_a_message_replaces_a_failed_session_only_when_asked_to(patient_url):
    build = alone(echo)
    async with open_environment(patient_url, [build]) as environment:
        await environment.submit(build(), "s", messages=["bad"])
        failed = await until_status(environment, "s", "failed")
        with pytest.raises(RunEndedError):
            await environment.submit(build(), "s", messages=["good"])
        assert await environment.get_session("s") == failed
        await environment.submit(build(), "s", messages=["good"], restart=True)
        await until_status(environment, "s", "idle")
        assert await environment.cancel("s") is SessionStatus.IDLE


async def test_a_cancel_that_was_meant_for_a_pause_does_not_drop_the_answer_that_ended_it(patient_url):
    async with open_environment(patient_url, [approval]) as first, await first.run(approval(), "expense", "s") as run:
        pause, (request,) = run.pause_checkpoint, run.pending_requests
    async with open_environment(patient_url, [approval], worker=False) as environment:
        async with await environment.attach(approval(), "s") as run:
            await run.send_response(request.create_response(True))
        with pytest.raises(StaleCheckpointError):
            await environment.cancel("s", at=pause)
        assert (await environment.get_session("s")).status is SessionStatus.RUNNING


async def test_a_prune_that_began_before_a_restore_does_not_damage_the_new_branch(handover_url, monkeypatch):
    async def remember(message: int, context) -> int:
        numbers = await context.read_or_init_state("numbers", lambda: list(range(2000)))
        numbers.append(message)
        return sum(numbers[2000:])

    build = alone(remember)
    async with open_environment(handover_url, [build]) as environment, await environment.run(build(), 1, "s") as run:
        for number in (2, 4):
            await run.resume(number)
        store = type(environment.checkpoint_manager._store)
        delete = store.delete_checkpoints

        async def restore_first(*arguments):
            await run.restore(run.checkpoints[1])
            await run.resume(8)
            await delete(*arguments)

        monkeypatch.setattr(store, "delete_checkpoints", restore_first)
        assert len(await environment.checkpoint_manager.prune("s", keep_last=1)) == 2
    async with open_environment(handover_url, [build]) as environment, await environment.attach(build(), "s") as run:
        await run.try_send_message(16)
        assert outputs([event async for event in run.watch_stream()]) == [1 + 2 + 8 + 16]


async def test_a_message_sent_in_place_of_one_that_failed_does_not_inherit_its_key(handover_url):
    keys, began, queued = {}, anyio.Event(), anyio.Event()

    @sends_message(str)
    async def pay(message: str, context) -> None:
        keys[message] = context.idempotency_key
        if message == "start":
            began.set()
            await queued.wait()
            await context.send_message("tick")
        elif message == "first":
            raise ConnectionError("no reply")

    build = alone(pay, loop=True)
    async with open_environment(handover_url, [build]) as environment:
        await environment.submit(build(), "s", messages=["start"])
        await began.wait()
        await environment.submit(build(), "s", messages=["first"])
        queued.set()
        failed = await until_status(environment, "s", "failed")
    async with open_environment(handover_url, [build], worker=False) as environment:
        await (await environment.resume_streaming(build(), failed.head)).aclose()
        await environment.submit(build(), "s", messages=["second"])
    async with open_environment(handover_url, [build]) as environment:
        await until_status(environment, "s", "idle")
    assert keys["first"] != keys["second"]


async def test_a_run_that_a_prune_has_overtaken_still_knows_its_status(patient_url):
    async with open_environment(patient_url, [approval], worker=False) as reader:
        behind = await reader.run_streaming(approval(), "expense", "s")
        async with open_environment(patient_url, [approval]) as environment:
            await until_status(environment, "s", "paused")
            await environment.submit(approval(), "s", messages=["another"])
            await until_status(environment, "s", "paused")
            await environment.checkpoint_manager.prune("s", keep_last=1)
        async with behind:
            assert await behind.get_status() is RunStatus.PENDING_REQUESTS
            with pytest.raises(EventsPrunedError):
                await anext(behind.watch_stream())


async def test_a_run_of_a_deleted_session_cannot_touch_the_one_that_took_its_id(patient_url):
    build = alone(echo)
    async with open_environment(patient_url, [build, approval]) as environment:
        async with await environment.run(build(), "old", "s") as old:
            await environment.checkpoint_manager.delete_session("s")
            await (await environment.run(approval(), "new", "s")).aclose()
            before = await environment.get_session("s")
            for call in (lambda: old.resume("more"), old.cancel_run):
                with pytest.raises(CheckpointNotFoundError):
                    await call()
        assert await environment.get_session("s") == before


class ClosesBadly(Executor[str]):
    async def handle(self, message, context):
        raise ValueError(message)

    async def aclose(self):
        raise asyncio.CancelledError


async def test_an_executor_that_raises_a_cancellation_while_closing_does_not_stop_the_worker(patient_url, caplog):
    def bad():
        return WorkflowBuilder(ClosesBadly("bad")).build()

    build = alone(echo)
    async with open_environment(patient_url, [bad, build]) as environment:
        await environment.submit(bad(), "bad", messages=["x"])
        await until_status(environment, "bad", "failed")
        async with await environment.run(build(), "healthy") as run:
            assert outputs(run.outgoing_events) == ["healthy"]
    assert "failed to close" in caplog.text


def test_a_factory_that_shares_an_executor_which_closes_is_refused():
    shared = WorkflowBuilder(ClosesBadly("bad")).build()
    with pytest.raises(ConfigurationError, match="same executor 'bad'"):
        open_environment("sqlite:///:memory:", [lambda: shared])


async def test_a_cancelled_handler_that_cannot_be_interrupted_does_not_hold_up_the_next_run(patient_url):
    began, release = threading.Event(), threading.Event()

    def stuck(message: str) -> str:
        if message == "stuck":
            began.set()
            release.wait()
        return message

    build = alone(stuck)
    async with (
        open_environment(patient_url, [build]),
        open_environment(patient_url, [build], worker=False) as environment,
    ):
        try:
            await environment.submit(build(), "s", messages=["stuck"])
            await anyio.to_thread.run_sync(began.wait)
            await environment.cancel("s")
            async with await environment.run(build(), "next", "s") as run:
                assert outputs(run.outgoing_events) == ["next"]
        finally:
            release.set()


async def test_a_worker_with_a_longer_lease_than_the_sender_runs_a_slow_handler_once(temporal_url):
    calls = []

    async def slow(message: str) -> None:
        calls.append(message)
        await anyio.sleep(5)

    build = alone(slow)
    async with (
        open_environment(f"{temporal_url}&lease=600", [build]),
        open_environment(f"{temporal_url}&lease=3", [build], worker=False) as sender,
    ):
        await (await sender.run(build(), "pay")).aclose()
    assert calls == ["pay"]
