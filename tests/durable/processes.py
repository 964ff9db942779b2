"""Starts the processes of child.py, and sees that none outlives its test."""

import contextlib
import subprocess
import sys
from pathlib import Path

import anyio

ROOT = Path(__file__).parents[2]


class Child(subprocess.Popen):
    async def hear(self):
        return (await anyio.to_thread.run_sync(self.stdout.readline, abandon_on_cancel=True)).strip()

    def tell(self, line):
        print(line, file=self.stdin, flush=True)

    async def leave(self):
        self.stdin.close()
        assert await anyio.to_thread.run_sync(self.wait, abandon_on_cancel=True) == 0

    def die(self):
        self.kill()
        self.wait()
        self.stdout.close()
        with contextlib.suppress(BrokenPipeError):
            self.stdin.close()


class Processes:
    def __init__(self, backend):
        self._backend, self._children = backend, []

    def spawn(self, url, flow, role="work"):
        command = [sys.executable, "-W", "error", "-m", "tests.durable.child", self._backend, url, role, flow.__name__]
        self._children.append(Child(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return self._children[-1]

    async def start(self, url, flow, role="work"):
        child = self.spawn(url, flow, role)
        assert await child.hear() == "ready"
        return child

    def kill_all(self):
        for child in self._children:
            child.die()
