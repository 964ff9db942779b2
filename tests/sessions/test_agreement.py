"""`memory:` and SQLite agree after each of a random sequence of commands, but for the manual's table of differences."""

import os
import re
import tempfile
import warnings
from pathlib import Path

import anyio
import attrs
import pytest
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

from agent_workflows import CheckpointNotFoundError, RunStatus, WorkflowError, WorkflowWarning
from agent_workflows.durable import SessionBusyError, SessionStatus
from tests.sessions.random_graphs import HOUR, graphs
from tests.sessions.sides import Side

SEQUENCES = int(os.environ.get("AGENT_WORKFLOWS_TEST_SEQUENCES", 25))
SEED = int(os.environ.get("AGENT_WORKFLOWS_TEST_SEED", 0))
MANUAL = (Path(__file__).parents[2] / "docs" / "environments.md").read_text(encoding="utf-8")
DIFFERENCES = re.findall(r"^\| (.+?) \|", MANUAL, re.MULTILINE)[1:]
# Syncing to a disk would take most of the time.
IN_MEMORY_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class Pair:
    """A command is a method that takes a small number, which chooses among whatever there is to choose from.

    Where a difference leaves the two sessions apart, each side's documented behaviour is checked, and a new one begins.
    """

    def __init__(self, memory, sqlite):
        self.memory, self.sqlite = self.sides = memory, sqlite
        self.differences = set()
        self.serial = 0

    def differs(self, name):
        assert name in DIFFERENCES
        self.differences.add(name)

    def text(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    async def session(self):
        return await self.sqlite.environment.get_session(self.id)

    async def on_both(self, action):
        """Returns whether they accepted it."""
        refusals = []
        for side in self.sides:
            try:
                await action(side)
                refusals.append(None)
            except WorkflowError as error:
                refusals.append(type(error))
        assert refusals[0] == refusals[1]
        return refusals[0] is None

    async def views(self):
        """Watch until all that has happened is read, which lets a halted session go on once."""
        seen = None
        while seen != (await self.session()).last_sequence_number:
            halted = await self.memory.watch()
            await self.sqlite.watch(block=halted)  # A halt also ends a watch that would wait for answers.
            numbers = [event.sequence_number for event in self.sqlite.events if event.sequence_number]
            if not halted or not numbers:
                break
            seen = numbers[-1]
        return [await side.view() for side in self.sides]

    async def compare(self, took_input=False):
        self.agree(*await self.views(), took_input)

    def agree(self, in_memory, on_sqlite, took_input=False):
        assert in_memory == on_sqlite
        self.note(in_memory, took_input)

    def is_one_map_retried(self, *views):
        """Whether one side failed at once for a map's items that had failed before, and the other retried them."""
        stopped, went_on = sorted(views, key=lambda view: len(view.steps))
        return self.memory.has_flaky_map and stopped.failed and not stopped.steps and bool(went_on.steps)

    def note(self, view, took_input=False):
        self.last = view
        if view.steps:
            self.restored = False
        if view.failed:
            self.failed_on_input, self.failed_by = took_input and not view.steps, self.time_before
        self.time_before = self.memory.clock.now()

    async def begin(self):
        self.id = self.text("session ")
        for side in self.sides:
            side.forget_session()
        await self.start_both()

    async def start_both(self):
        message = self.text("m")
        for side in self.sides:
            await side.open_run("run_streaming", message, self.id)
        await self.started()

    async def started(self):
        self.restored = self.only_run_cancelled = False
        self.time_before = self.memory.clock.now()
        await self.compare(took_input=True)

    async def abandon(self):
        for side in self.sides:
            await side.close_run()
        await self.sqlite.clock.advance(0)  # A handler that is about to start may outlast its session's cancellation.
        await self.sqlite.environment.cancel(self.id)
        await self.begin()

    # Commands

    async def start(self, _):
        status, message = (await self.session()).status, self.text("m")
        if status in (SessionStatus.PAUSED, SessionStatus.SLEEPING, SessionStatus.HALTED):
            self.differs("A busy id")
            with pytest.raises(SessionBusyError):
                await self.sqlite.open_run("run_streaming", message, self.id)
            await self.sqlite.environment.cancel(self.id)
        await self.sqlite.open_run("run_streaming", message, self.id)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", WorkflowWarning)
            await self.memory.open_run("run_streaming", message, self.id)
        # In process the warning goes by the newest checkpoint, which knows nothing of what belongs to a run.
        if not (self.restored or self.only_run_cancelled or status in (SessionStatus.FAILED, SessionStatus.HALTED)):
            assert bool(caught) == (status in (SessionStatus.PAUSED, SessionStatus.SLEEPING))
        await self.started()

    async def send(self, number):
        message = self.text("m") if number else 0  # No handler takes a number.
        in_memory, on_sqlite = [await side.run.try_send_message(message) for side in self.sides]
        assert in_memory == on_sqlite
        await self.compare(took_input=in_memory)

    async def answer(self, number):
        """Answers one open request, or all of them. Every other time it names the pause."""

        async def answer(side):
            pending = side.run.pending_requests
            chosen = pending if number > 5 else [pending[number % len(pending)]]
            at = side.run.pause_checkpoint if number % 2 else None
            await side.run.send_responses([each.create_response(f"yes to {each.data}") for each in chosen], at)

        if self.last.requests:
            await self.compare(took_input=await self.on_both(answer))

    async def answer_again(self, number):
        """Answers any request that was ever shown, as `answer` did or would, or differently."""

        async def answer(side):
            request = side.requests[-(number // 2 % len(side.requests)) - 1]
            await side.run.send_response(request.create_response(f"{'no' if number % 2 else 'yes'} to {request.data}"))

        if self.memory.requests:
            await self.answer_if_open(answer)

    async def answer_at(self, number):
        """Answers an open request, and names any checkpoint as its pause."""

        async def answer(side):
            request = side.run.pending_requests[0]
            await side.run.send_response(request.create_response(f"yes to {request.data}"), chosen(side, number))

        if self.last.requests:
            await self.answer_if_open(answer)

    async def answer_if_open(self, answer):
        await self.on_both(answer)
        await self.compare(took_input=len(self.memory.run.pending_requests) < len(self.last.requests))

    async def watch(self, _):
        await self.compare()

    async def fail(self, number):
        """Begins or ends an outage."""
        for side in self.sides:
            side.world.outage = None if side.world.outage else "flaky" if number else "start"

    async def advance(self, number):
        for side in self.sides:
            await side.clock.advance((number % 4 + 1) * HOUR)
        await self.compare()

    async def restore(self, number):
        await self.go_back(number, lambda side: side.run.restore(chosen(side, number)))

    async def resume(self, number):
        forgotten = "Cancelling a run" if self.only_run_cancelled else "A restore" if self.restored else None
        await self.go_back(number, lambda side: side.open_run("resume_streaming", chosen(side, number)), forgotten)

    async def go_back(self, number, action, forgotten=None):
        """`forgotten` names what a new run in process does not know of the run before it."""
        if not self.memory.checkpoints:
            return
        session, to_the_newest = await self.session(), chosen(self.memory, number) == self.memory.checkpoints[-1]
        to_the_head = session.head == chosen(self.sqlite, number) and session.status is not SessionStatus.CANCELLED
        for side in self.sides:
            await action(side)
        self.restored, self.only_run_cancelled = True, False
        in_memory, on_sqlite = await self.views()
        assert to_the_head or not on_sqlite.repeated_calls
        if forgotten and in_memory != on_sqlite:
            self.differs(forgotten)
            assert to_the_head or to_the_newest
            assert without_keys(in_memory) == without_keys(on_sqlite) or self.is_one_map_retried(in_memory, on_sqlite)
            await self.abandon()
            return
        self.agree(in_memory, on_sqlite)

    async def cancel_run(self, _):
        self.only_run_cancelled |= (await self.session()).status is not SessionStatus.CANCELLED
        for side in self.sides:
            await side.run.cancel_run()
        await self.compare()

    async def cancel(self, _):
        if not self.memory.checkpoints:
            return
        for side in self.sides:
            await side.close_run()
            await side.environment.cancel(self.id)
        self.restored = self.only_run_cancelled = False
        await self.attach(0)

    async def reopen(self, number):
        """The worker stops, and another starts some hours later."""
        await self.memory.close_run()
        left = await self.session()  # The next worker fires what is overdue at once.
        await self.sqlite.leave()
        for side in self.sides:
            await side.clock.advance(number % 4 * HOUR)
        await self.sqlite.enter()
        await self.attach(0, left)

    async def look_away(self, _):
        """Time passes while no run is open."""
        if not self.last.timers or (await self.session()).status in (SessionStatus.HALTED, SessionStatus.FAILED):
            return
        self.differs("Timers")
        for side in self.sides:
            await side.close_run()
            await side.clock.advance(2 * HOUR)
        assert self.sqlite.world.calls
        assert not self.memory.world.calls
        await self.abandon()

    async def attach(self, _, left=None):
        session, after = left or await self.session(), left and left.last_sequence_number
        status = session.status
        if self.only_run_cancelled:
            await self.attach_after_cancel_run()
        elif status is SessionStatus.FAILED and self.failed_on_input:
            await self.attach_after_failed_input()
        elif self.restored:
            await self.attach_after_restore(session.head)
        elif status is SessionStatus.FAILED:
            await self.attach_after_failure()
        else:
            await self.memory.open_run("attach", self.id)
            await self.sqlite.open_run("attach", self.id, after=after)
            if status is SessionStatus.HALTED:
                self.differs("A halt")
                while await self.memory.run.get_status() is RunStatus.RUNNING:
                    await anyio.sleep(0.001)
                assert (await self.session()).status is SessionStatus.HALTED
            await self.sqlite.clock.advance(0)
            in_memory, on_sqlite = await self.views()
            if status is SessionStatus.HALTED and on_sqlite.failed and self.is_one_map_retried(in_memory, on_sqlite):
                self.differs("A failure")
                await self.abandon()
                return
            self.agree(in_memory, on_sqlite)

    # What `attach` finds

    async def attach_in_memory(self):
        """Returns the view, or None if there is no checkpoint to go on from."""
        self.memory.world.outage = None
        try:
            await self.memory.open_run("attach", self.id)
        except CheckpointNotFoundError:
            assert not self.memory.checkpoints
            return None
        await self.memory.watch()
        return await self.memory.view()

    async def attach_after_cancel_run(self):
        self.differs("Cancelling a run")
        self.sqlite.world.outage = None
        in_memory = await self.attach_in_memory()
        await self.sqlite.open_run("attach", self.id)
        assert await self.sqlite.run.get_status() is RunStatus.ENDED
        if in_memory is not None and in_memory.status is RunStatus.ENDED:  # Nothing was saved since a `cancel`.
            manager = self.memory.environment.checkpoint_manager
            assert (await manager.view(await manager.get_latest_checkpoint(self.id))).note == "Cancelled."
        await self.abandon()

    async def attach_after_restore(self, head):
        self.differs("A restore")
        manager = self.memory.environment.checkpoint_manager
        newest = (await manager.retrieve_index(self.id))[-1]
        self.sqlite.world.outage = None
        in_memory = await self.attach_in_memory()
        assert bool(await manager.retrieve_index(self.id, newest)) == bool(in_memory.steps)
        assert in_memory.steps or self.memory.run.pause_checkpoint in (newest, None)
        assert head in self.sqlite.checkpoints
        await self.abandon()

    async def retry(self):
        self.sqlite.world.outage = None
        await self.sqlite.open_run("attach", self.id)
        assert await self.sqlite.run.get_status() is RunStatus.ENDED
        await self.sqlite.environment.retry(self.id)

    async def attach_after_failed_input(self):
        self.differs("Input of a failed step")
        in_memory = await self.attach_in_memory()
        await self.retry()
        await self.sqlite.watch()
        on_sqlite = await self.sqlite.view()
        assert on_sqlite.repeated_calls
        assert not {call for call in on_sqlite.repeated_calls if call[0].startswith("start")} & set(
            in_memory.repeated_calls if in_memory else ()
        )
        await self.abandon()

    async def attach_after_failure(self):
        self.differs("A failure")
        self.memory.world.outage = None
        await self.memory.open_run("attach", self.id)
        await self.retry()
        in_memory, on_sqlite = await self.views()
        # `retry` leaves out the siblings that had finished, and the outputs that it has shown.
        assert set(on_sqlite.repeated_calls) <= set(in_memory.repeated_calls)
        # A sibling's halt comes before a map's failed items run again.
        assert on_sqlite.repeated_calls or (await self.session()).status is SessionStatus.HALTED
        left_out = set(in_memory.repeated_calls) - set(on_sqlite.repeated_calls)
        # A sibling that runs again sets its timers and deadlines later, and may succeed where its failure was caught.
        had_failed = any(executor.startswith("flaky") for executor, *_ in left_out)
        if had_failed or (left_out and self.failed_by != self.memory.clock.now()):
            assert on_sqlite.steps
            await self.abandon()
            return
        assert set(on_sqlite.outputs) <= set(in_memory.outputs)
        assert in_memory == attrs.evolve(on_sqlite, repeated_calls=in_memory.repeated_calls, outputs=in_memory.outputs)
        self.note(in_memory)


def without_keys(view):
    calls = sorted(call[:2] for call in view.new_calls + view.repeated_calls)
    return attrs.evolve(view, new_calls=calls, repeated_calls=[])


def chosen(side, number):
    """One of the session's checkpoints, most often a recent one."""
    return side.checkpoints[-(number // 2 % len(side.checkpoints)) - 1]


async def play(graph, commands):
    """Returns the differences that it met."""
    with tempfile.TemporaryDirectory(dir=IN_MEMORY_FOLDER) as folder, anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            pair = Pair(Side("memory:", graph, group), Side(f"sqlite:///{folder}/runs.db", graph, group))
            for side in pair.sides:
                await side.enter()
            await pair.begin()
            for name, number in commands:
                await getattr(pair, name)(number)
            for side in pair.sides:
                await side.leave()
    return pair.differences


COMMANDS = [
    *["send", "answer", "advance", "fail"] * 3,
    *["answer_again", "restore", "resume", "attach", "reopen"] * 2,
    *["start", "answer_at", "watch", "cancel_run", "cancel", "look_away"],
]
sequences = st.lists(st.tuples(st.sampled_from(COMMANDS), st.integers(0, 7)), min_size=6, max_size=14)


@seed(SEED)
@settings(max_examples=SEQUENCES, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(graphs, sequences)
@example([["ask_and_halt"]], [("answer", 0)])
@example([["flaky"]], [("fail", 1), ("send", 1), ("resume", 0)])
@example([["flaky"]], [("fail", 1), ("send", 1), ("restore", 2), ("resume", 0)])
@example([["flaky"]], [("fail", 1), ("send", 1), ("fail", 0), ("cancel_run", 0), ("resume", 0)])
@example([[["work"], "failure_edge"], [["flaky_map"]]], [("fail", 1), ("send", 1), ("attach", 0)])
@example([[["halt"]], [["flaky_map"]]], [("fail", 1), ("send", 1), ("attach", 0)])
@example([[["halt", "flaky_map"]]], [("fail", 1), ("send", 1), ("attach", 0)])
@example([[["halt", "flaky_map"]]], [("fail", 1), ("send", 1), ("watch", 0), ("restore", 0), ("attach", 0)])
@pytest.mark.timeout(300 + 10 * SEQUENCES)
async def test_the_same_commands_have_the_same_effects(graph, commands):
    await play(graph, commands)


SHOWN_BY = {
    "Cancelling a run": ([["port"]], [("cancel_run", 0), ("attach", 0)]),
    "A busy id": ([["port"]], [("start", 0)]),
    "A failure": ([["flaky"], ["work"]], [("fail", 1), ("send", 1), ("attach", 0)]),
    "Input of a failed step": ([["work"]], [("fail", 0), ("send", 1), ("attach", 0)]),
    "A halt": ([["halt"]], [("attach", 0)]),
    "A restore": ([["own_port"]], [("answer", 0), ("restore", 4), ("attach", 0)]),
    "Timers": ([["timer"]], [("look_away", 0)]),
}


@pytest.mark.parametrize("name", DIFFERENCES)
async def test_each_difference_in_the_manual_is_real(name):
    assert await play(*SHOWN_BY[name]) == {name}
