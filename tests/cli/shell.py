"""Runs the command as people do: in a process of its own, with pipes or at a terminal."""

import contextlib
import json
import os
import re
import subprocess
import sys

import pytest

FINISHED, FAILED, REFUSED, PAUSED, CANCELLED, TROUBLE = range(6)
ORDER, YES, NO = '{"item": "tea", "count": 2}', '{"approved": true}', '{"approved": false}'
_INHERITED = re.compile("AGENT_WORKFLOWS_|PYTHONPATH|FORCE_COLOR|NO_COLOR|TTY_")


class Shell(contextlib.ExitStack):
    def __init__(self, directory, program=(sys.executable, "-W", "error", "-m", "agent_workflows"), **variables):
        super().__init__()
        self.directory, self.program = directory, program
        inherited = {name: value for name, value in os.environ.items() if not _INHERITED.match(name)}
        self.variables = inherited | {"TERM": "xterm", "COLUMNS": "80", "PYTHONIOENCODING": "utf-8"} | variables

    def __call__(self, *arguments, code=FINISHED, stdin="", **variables):
        process = self.start(*arguments, **variables)
        result = subprocess.CompletedProcess(arguments, 0, *process.communicate(stdin))
        assert process.returncode == code, result.stdout + result.stderr
        assert not re.search("Traceback|Warning:|Exception ignored", result.stderr), result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refused(self, *arguments, **options):
        return self(*arguments, code=REFUSED, **options).stderr

    def pause(self, session_id, *arguments):
        return self.json("run", "--session", session_id, "-i", ORDER, *arguments, code=PAUSED)

    def start(self, *arguments, streams=subprocess.PIPE, **variables):
        process = self.enter_context(
            subprocess.Popen(
                [*self.program, *arguments],
                cwd=self.directory,
                env=self.variables | variables,
                stdin=streams,
                stdout=streams,
                stderr=streams,
                encoding="utf-8",
            )
        )
        self.callback(process.kill)
        return process

    def at_terminal(self, *arguments, **variables):
        ours, theirs = pytest.importorskip("pty").openpty()
        self.callback(os.close, ours)
        try:
            return Terminal(self.start(*arguments, streams=theirs, **variables), ours)
        finally:
            os.close(theirs)

    def shipped(self):
        log = self.directory / "shipped.log"
        return log.read_text().split() if log.exists() else []


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor = process, descriptor
        self.raw, self._seen = b"", 0

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="ignore"))

    def expect(self, text):
        while (found := self.text.find(text, self._seen)) < 0:
            assert self._read(), f"{text!r} never came in: {self.text}"
        self._seen = found + len(text)

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def wait(self):
        while self._read():
            pass
        assert "Traceback" not in self.text
        return self.process.wait()

    def _read(self):
        try:
            more = os.read(self._descriptor, 4096)
        except OSError:  # Linux's way to say that the other end has closed
            more = b""
        self.raw += more
        return more
