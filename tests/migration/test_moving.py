"""A session moves to another environment, whole, and is never live in both."""

import contextlib
import itertools
import sys

import anyio
import attrs
import pytest

from agent_workflows import CheckpointNotFoundError, ConfigurationError, InProcessExecution, open_environment
from agent_workflows.durable import SessionBusyError, SessionMovedError, SessionStatus
from agent_workflows.testing import ManualClock
from tests.durable.flows import history, outputs
from tests.durable.processes import ROOT
from tests.engine.parts import fork, line, node
from tests.migration import mover
from tests.migration.parts import built, tagging
from tests.migration.test_losses import ask, sleeper
from tests.sessions.parts import DAY, START, at_rest


async def label(message, context):
    await context.set_attribute("team", "finance")
    return message


def waiting():
    approval, done = ask(), tagging("done")
    return (
        fork(sleeper("nap"), node("label", label), ask("other"), approval)
        .add_edge(approval, done)
        .with_output_from(done)
    )


def build():
    return built(waiting)


@pytest.fixture
def home_url(tmp_path):
    return f"sqlite:///{tmp_path / 'home.db'}"


@contextlib.asynccontextmanager
async def both(first_url, second_url, factory=build, worker=False, clock=None):
    async with (
        open_environment(first_url, [factory], worker=worker, clock=clock) as first,
        open_environment(second_url, [factory], worker=worker, clock=clock) as second,
    ):
        yield first.for_owner("owner-a"), second.for_owner("owner-a")


async def all_of(environment):
    manager = environment.checkpoint_manager
    return (
        attrs.evolve(await environment.get_session("s"), updated_at=None),
        [await manager.view(each) for each in await manager.retrieve_index("s")],
        [(event.sequence_number, repr(event)) for event in await history(environment, "s")],
        await environment.list_requests(attributes={"team": "finance"}),
    )


async def is_live(environment):
    try:
        await (await environment.attach(build(), "s")).aclose()
    except (SessionMovedError, CheckpointNotFoundError):
        return False
    return True


async def kill(source_url, target_url, writes):
    """Returns whether the move was cut short."""
    command = [sys.executable, "-m", "tests.migration.mover", source_url, target_url, str(writes)]
    code = (await anyio.run_process(command, cwd=ROOT, check=False)).returncode
    assert code in (0, 9)
    return code == 9


async def interrupt(source_url, target_url, writes):
    def stop():
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        await mover.move(source_url, target_url, writes, stop)
        return False
    return True


@pytest.mark.either_loop
@pytest.mark.parametrize("cut_short", [interrupt, pytest.param(kill, marks=pytest.mark.slow)])
async def test_a_move_that_is_cut_short_at_each_write_and_repeated_leaves_one_equal_session(home_url, url, cut_short):
    clock = ManualClock(START)
    async with open_environment(home_url, [build], clock=clock) as root:
        await (await root.for_owner("owner-b").run(build(), 8, "s")).aclose()
        async with await root.for_owner("owner-a").run(build(), 7, "s") as run:
            answer = run.pending_requests[0].create_response(False)
            await run.resume(answer)
        before = await all_of(root.for_owner("owner-a"))

    async with both(home_url, url) as (home, away):
        ways = [(home_url, url, home, away), (url, home_url, away, home)]
        for writes in itertools.count(1):
            for source_url, target_url, source, target in ways:
                was_cut_short = await cut_short(source_url, target_url, writes)
                assert [await is_live(source), await is_live(target)] != [True, True]
                assert await source.get_session("s") or await is_live(target)
                await source.move_session("s", target)
                assert await all_of(target) == before
                assert await source.get_session("s") is None
                assert await source.checkpoint_manager.retrieve_index("s") == []
            if not was_cut_short:
                break
        assert writes == 7
        await home.move_session("s", away)

    async with both(home_url, url, worker=True, clock=clock) as (_, away), await away.attach(build(), "s") as run:
        await run.send_responses([answer, run.pending_requests[0].create_response(True)])
        await clock.advance(DAY)
        await at_rest(away, "s")
        assert sorted(map(str, outputs(await history(away, "s"))[-2:])) == ["awake", "done: True"]
    async with open_environment(home_url, []) as root:
        assert [each.owner for each in await root.list_sessions(all_owners=True)] == ["owner-b"]


async def test_a_session_that_a_worker_is_on_goes_on_in_the_target_under_its_keys(home_url, url):
    keys, began = [], anyio.Event()

    async def pay(message, context):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            began.set()
            await anyio.sleep_forever()
        return "paid"

    def paying():
        return built(lambda: line(node("pay", pay)))

    async with both(home_url, url, paying, worker=True) as (home, away):
        await home.submit(paying(), "s", messages=[7])
        await began.wait()
        await home.move_session("s", away)
        assert (await at_rest(away, "s")).status is SessionStatus.IDLE
        assert outputs(await history(away, "s")) == ["paid"]
    assert keys == [keys[0]] * 2


async def test_the_marker_refuses_callers_until_it_is_deleted(home_url, url):
    async with both(home_url, url) as (home, away):
        await home.submit(build(), "s", messages=[7])
        await home.move_session("s", away)
        for call in (
            lambda: home.submit(build(), "s", messages=[7]),
            lambda: home.run_streaming(build(), 7, "s"),
            lambda: home.attach(build(), "s"),
            lambda: home.cancel("s"),
            lambda: home.edit(build(), "s", lambda draft: None),
        ):
            with pytest.raises(SessionMovedError, match="has moved"):
                await call()
        await home.checkpoint_manager.delete_session("s")
        await home.submit(build(), "s", messages=[8], if_last=0)

        before = await home.get_session("s"), await away.get_session("s")
        for target in (away, home):
            with pytest.raises(SessionBusyError, match="has a session 's' already"):
                await home.move_session("s", target)
        assert (await home.get_session("s"), await away.get_session("s")) == before


async def test_callers_that_move_one_session_at_once_leave_one(home_url, url, tmp_path):
    async def move(source, target):
        with contextlib.suppress(SessionMovedError, SessionBusyError):
            await source.move_session("s", target)

    async with both(home_url, url) as (home, away), open_environment(f"sqlite:///{tmp_path / 'third.db'}", []) as root:
        await home.submit(build(), "s", messages=[7])
        third = root.for_owner("owner-a")
        async with anyio.create_task_group() as group:
            for target in (away, third, away, third):
                group.start_soon(move, home, target)
        assert [await each.get_session("s") is not None for each in (home, away, third)] in (
            [False, True, False],
            [False, False, True],
        )


async def test_owners_stay_apart(home_url, url):
    async with open_environment(home_url, [build], worker=False) as home, open_environment(url, []) as away:
        await home.for_owner("owner-a").submit(build(), "s", messages=[7])
        for source in (home, home.for_owner("owner-b")):
            with pytest.raises(CheckpointNotFoundError):
                await source.move_session("s", away)
        for target in (away.for_owner("owner-b"), InProcessExecution.default):
            with pytest.raises(ConfigurationError):
                await home.for_owner("owner-a").move_session("s", target)
        await home.for_owner("owner-a").move_session("s", away)
        assert [each.owner for each in await away.list_sessions(all_owners=True)] == ["owner-a"]
        await home.for_owner("owner-b").submit(build(), "s", messages=[7])


@pytest.mark.parametrize("writes", [4, 5])
async def test_a_session_that_was_deleted_in_the_target_is_neither_copied_again_nor_lost(home_url, url, writes):
    async with both(home_url, url) as (home, away):
        await home.submit(build(), "s", messages=[7])
        await interrupt(home_url, url, writes)
        await away.checkpoint_manager.delete_session("s")
        with pytest.raises(SessionMovedError, match="deleted in the target"):
            await home.move_session("s", away)
        assert "being moved" in (await home.get_session("s")).explanation[0]
        assert await away.get_session("s") is None
