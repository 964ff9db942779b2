"""A process that runs a workflow: child.py <job> <store class> <its argument> <event loop> [<job's argument>]."""

import locale
import os
import resource
import signal
import sys

import anyio

from agent_workflows import (
    CheckpointManager,
    InProcessExecution,
    RequestPort,
    SuperStepCompletedEvent,
    WorkflowBuilder,
    stores,
)
from tests.checkpoints.flows import countdown, errors, round_trip


async def odd_text(store):
    text = "\0 漢字 🎉"
    print(locale.getpreferredencoding().lower().replace("ansi_x3.4-1968", "ascii").replace("us-ascii", "ascii"))
    loaded = await round_trip(CheckpointManager.create_json(store), {text: text})
    print("same" if loaded == {text: text} else "changed")


async def run_for_ever(store, session_id):
    """Go on with the session or start it, announce each checkpoint, and prune if the id says so."""
    manager = CheckpointManager.create(store)
    environment = InProcessExecution.default.with_checkpointing(manager)
    if await manager.get_latest_checkpoint(session_id):
        run = await environment.attach(countdown(), session_id)
    else:
        run = await environment.run_streaming(countdown(), 10**8, session_id)
    async with run:
        async for event in run.watch_stream():
            if isinstance(event, SuperStepCompletedEvent):
                os.write(1, f"{event.step_number} {event.data.checkpoint.checkpoint_id}\n".encode())
                if session_id == "pruned":
                    await manager.prune(session_id, keep_last=3)


async def fill_disk(store, limit):
    if int(limit):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), resource.RLIM_INFINITY))
    manager, workflow = CheckpointManager.create(store), WorkflowBuilder(RequestPort.create(bytes, str, "ask")).build()
    async with await InProcessExecution.run(workflow, b"small", manager, "s") as run:
        earlier = run.pause_checkpoint
        await run.resume(bytes(2**21))
        [error] = errors(run)
        print(type(error).__name__, error)
        print(run.pause_checkpoint, await manager.retrieve_index("s") == [earlier])
    async with await InProcessExecution.resume(workflow, earlier, manager) as run:
        print([request.data for request in run.pending_requests])


async def main(job, kind, argument, *rest):
    async with getattr(stores, kind)(argument) as store:
        await globals()[job](store, *rest)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:4], *sys.argv[5:], backend=sys.argv[4])
