"""Worker processes, and browser tabs that talk to them through the official client."""

import contextlib
import copy
import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.ag_ui.runs import Stream, unique, user

HERE = Path(__file__).parent


class Worker:
    def __init__(self, server, environment, log):
        self.log = log
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, log.open("w") as output:
            self.port, descriptor = listener.getsockname()[1], listener.fileno()
            command = [sys.executable, "-m", "tests.ag_ui.worker", server, environment, str(descriptor)]
            self.process = subprocess.Popen(command, cwd=HERE.parents[1], pass_fds=[descriptor], stderr=output)
        self.url = f"http://127.0.0.1:{self.port}"

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def workers(environment, directory, servers=("uvicorn", "hypercorn-trio")):
    with contextlib.ExitStack() as stack:
        started = []
        for server in servers:
            started.append(Worker(server, environment, directory / unique(server)))
            stack.callback(started[-1].kill)
        for worker in started:
            try:
                httpx.get(worker.url, timeout=120, trust_env=False)
            except httpx.TransportError:
                raise AssertionError(f"A worker did not start:\n{worker.log.read_text()}") from None
        yield started
        assert [text for worker in started if "Traceback" in (text := worker.log.read_text())] == []


class Browser:
    def __init__(self, process):
        self._process = process

    def tab(self, workflow, thread=None, owner="owner-a"):
        return Tab(self, workflow, thread or unique("thread"), owner)

    def exchange(self, *runs):
        """Make the runs that `Tab.prepare` gave, all at once."""
        print(json.dumps([run for _, run in runs]), file=self._process.stdin, flush=True)
        reports = json.loads(self._process.stdout.readline())
        for (tab, _), report in zip(runs, reports, strict=True):
            tab.messages, tab.state, tab.pending = report["messages"], report["state"], report["pending"]
        return reports

    def together(self, *runs):
        reports = self.exchange(*runs)
        assert [problem for report in reports for problem in report["problems"]] == []
        return [Stream(report["events"]) for report in reports]


class Tab:
    """What a client remembers between runs."""

    def __init__(self, browser, workflow, thread, owner):
        self.browser, self.workflow, self.thread, self.owner = browser, workflow, thread, owner
        self.messages, self.state, self.pending = [], {}, []

    def duplicate(self):
        return copy.copy(self)

    def reloaded(self):
        return Tab(self.browser, self.workflow, self.thread, self.owner)

    def prepare(self, worker, text=None, when=None, **params):
        return self, {
            "url": f"{worker.url}/{self.workflow}/",
            "threadId": self.thread,
            "headers": {"x-user": self.owner} if self.owner else {},
            "messages": self.messages + ([user(text)] if text else []),
            "state": self.state,
            "pending": self.pending,
            "params": params,
            "when": when,
        }

    def run(self, worker, text=None, **params):
        return self.browser.together(self.prepare(worker, text, **params))[0]

    def leave(self, worker, at, text=None, **params):
        """Disconnect on seeing the event that has the fields `at`."""
        (report,) = self.browser.exchange(self.prepare(worker, text, {"event": at, "leave": True}, **params))
        assert "RUN_FINISHED" not in [event["type"] for event in report["events"]]
