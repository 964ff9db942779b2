"""A process that uses a store: child.py <job> <store class> <its argument>. It starts work on a line from stdin."""

import itertools
import os
import resource
import signal
import sys

import anyio

from agent_workflows import CheckpointConflictError, CheckpointStoreError, stores


def announce(text):
    os.write(1, f"{text}\n".encode())


async def race(store):
    await store.create_checkpoint("opening", b"")
    announce("opened")
    sys.stdin.readline()
    won = 0
    while won < 15:
        head = await store.retrieve_latest("s")
        number = int(await store.retrieve_checkpoint("s", head))
        try:
            await store.append_checkpoint("s", b"%d" % (number + 1), head)
        except CheckpointConflictError:
            continue
        won += 1


async def commit_for_ever(store):
    head = await store.retrieve_latest("s")
    while True:
        head = await store.append_checkpoint("s", head.checkpoint_id.encode() * 500, head)
        announce(head.checkpoint_id)


async def fill_disk(store):
    head = await store.retrieve_latest("s")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        await store.append_checkpoint("s", bytes(1_000_000), head)
    except CheckpointStoreError as error:
        announce(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await store.append_checkpoint("s", b"after", head)


async def die_at(store, remaining):
    """Commit, replace and delete, but die just before the file operation with this number."""

    def dying(function):
        def call(*args, **kwargs):
            nonlocal remaining
            remaining -= 1
            if not remaining:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **kwargs)

        return call

    for name in ("fsync", "replace", "unlink", "rmdir"):
        setattr(os, name, dying(getattr(os, name)))
    first = await store.create_checkpoint("s", b"{whole}")
    second = await store.append_checkpoint("s", b"{whole}", first)
    await store.replace_checkpoint("s", first, b"whole")
    await store.delete_checkpoints("s", [second])
    await store.delete_checkpoints("s", [first])


def die_at_each_step(kind, folder):
    """Announces how each fork ended, until one gets through. Each has a folder of its own, and waits for no line."""
    store_class = getattr(stores, kind)
    for step in itertools.count(1):
        if not (fork := os.fork()):
            anyio.run(die_at, store_class(f"{folder}/{step}"), step)
            os._exit(0)
        announce(code := os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
        if code != -signal.SIGKILL:
            return


async def main(job, kind, argument):
    store = getattr(stores, kind)(argument)
    announce("ready")
    sys.stdin.readline()
    async with store:
        await globals()[job](store)


if __name__ == "__main__":
    if sys.argv[1] == "die_at_each_step":
        die_at_each_step(*sys.argv[2:])
    else:
        anyio.run(main, *sys.argv[1:])
