"""Small workflows and stores that the checkpoint tests share."""

import itertools
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

from agent_workflows import (
    CheckpointInfo,
    CheckpointStore,
    Executor,
    InProcessExecution,
    RequestPort,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
    message_handler,
    yields_output,
)

ROOT = Path(__file__).parents[2]


class DictStore(CheckpointStore):
    """The three required methods, over bytes that a test can reach."""

    def __init__(self):
        self.values, self.parents, self.reads = {}, {}, 0
        self._ids = itertools.count(1)

    async def create_checkpoint(self, session_id, value, parent=None):
        info = CheckpointInfo(session_id, str(next(self._ids)))
        self.values[info], self.parents[info] = value, parent
        return info

    async def retrieve_checkpoint(self, session_id, key):
        self.reads += 1
        return self.values[key]

    async def retrieve_index(self, session_id, with_parent=None):
        own = [info for info in self.values if info.session_id == session_id]
        return [info for info in own if with_parent in (None, self.parents[info])]


class Keeper(Executor):
    """Runs the next of its actions, each an async function of the context, and yields what that returns."""

    def __init__(self, actions):
        super().__init__("keeper")
        self._actions = iter(actions)

    @message_handler
    @yields_output(list)
    async def act(self, message: str, context: WorkflowContext) -> None:
        await context.yield_output([await next(self._actions)(context)])


def keeper(*actions, types=(), configure=lambda builder: builder):
    executor = Keeper(actions)
    return configure(WorkflowBuilder(executor).with_output_from(executor).with_types(*types)).build()


def put(value, key="value", scope=None):
    return lambda context: context.queue_state_update(key, value, scope)


def get(key="value"):
    return lambda context: context.read_state(key)


def outputs(run):
    assert errors(run) == []
    return [event.data for event in run.outgoing_events if isinstance(event, WorkflowOutputEvent)]


def errors(run):
    return [event.exception for event in run.outgoing_events if isinstance(event, WorkflowErrorEvent)]


async def save(manager, value, session_id=None, **options):
    async with await InProcessExecution.run(keeper(put(value), **options), "go", manager, session_id) as run:
        return run


async def load(manager, checkpoint, **options):
    async with await InProcessExecution.resume(keeper(get(), **options), checkpoint, manager) as run:
        await run.resume("go")
        return outputs(run)[0][0]


async def round_trip(manager, value, **options):
    run = await save(manager, value, **options)
    assert errors(run) == []
    return await load(manager, run.last_checkpoint, **options)


class Counter(Executor):
    """Counts down, noting each number. Then it asks, and yields its notes with the answer."""

    def __init__(self, acted):
        super().__init__("counter")
        self._acted = acted

    @message_handler
    async def count(self, left: int, context: WorkflowContext) -> int | bytes:
        (await context.read_or_init_state("notes", list)).append(f"{left:050}")
        return left - 1 if left > 1 else b"?"

    @message_handler
    @yields_output(tuple)
    async def finish(self, answer: str, context: WorkflowContext) -> None:
        self._acted.append(answer)
        await context.yield_output(([int(note) for note in await context.read_state("notes")], answer))


def countdown(acted=None):
    """Given n, makes n + 1 checkpoints and pauses."""
    counter, port = Counter([] if acted is None else acted), RequestPort.create(bytes, str, "ask")
    builder = WorkflowBuilder(counter).add_edge(counter, counter).add_edge(counter, port).add_edge(port, counter)
    return builder.with_output_from(counter).with_max_supersteps(10**9).build()


async def count_down(manager, start, session_id="s"):
    async with await InProcessExecution.run(countdown(), start, manager, session_id) as run:
        assert errors(run) == []
        return run.checkpoints


async def finish(manager, checkpoint):
    """The countdown's notes, when it is resumed and answered."""
    async with await InProcessExecution.resume(countdown(), checkpoint, manager) as run:
        await run.resume([request.create_response("yes") for request in run.pending_requests])
        return outputs(run)[-1][0]


def edit_json(data, edit):
    """A JSON checkpoint with a changed record and a checksum that matches."""
    document = json.loads(data)
    edit(document["checkpoint"])
    canonical = json.dumps(document["checkpoint"], sort_keys=True, separators=(",", ":"))
    return json.dumps(document | {"checksum": f"{zlib.crc32(canonical.encode()):08x}"}).encode()


def python(*arguments, prefix=(), cwd=ROOT, **variables):
    """The output of another process, which must succeed."""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"} | variables
    command = [*prefix, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
