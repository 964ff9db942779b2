"""Runs the command: in this process where that is as good, or in its own, with pipes or at a terminal."""

import contextlib
import io
import json
import logging
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

FINISHED, FAILED, REFUSED, PAUSED, CANCELLED, TROUBLE = range(6)
ORDER, YES, NO = '{"item": "tea", "count": 2}', '{"approved": true}', '{"approved": false}'
_INHERITED = re.compile("AGENT_WORKFLOWS_|PYTHONPATH|PYTHONDONTWRITEBYTECODE|FORCE_COLOR|NO_COLOR|TTY_")


class Shell(contextlib.ExitStack):
    """With a `program`, every command has a process of its own."""

    def __init__(self, directory, program=None, **variables):
        super().__init__()
        self.directory, self.program = directory, program
        inherited = {name: value for name, value in os.environ.items() if not _INHERITED.match(name)}
        self.variables = inherited | {"TERM": "xterm", "COLUMNS": "80", "PYTHONIOENCODING": "utf-8"} | variables
        if program is None:  # this checkout, whichever one is installed
            self.variables["PYTHONPATH"] = str(Path(__file__).parents[2])

    def __call__(self, *arguments, code=FINISHED, stdin="", apart=False, **variables):
        """`variables` may be ones that the interpreter reads as it starts, so they too ask for a process."""
        if self.program or apart or variables:
            process = self.start(*arguments, **variables)
            printed = process.communicate(stdin)
            result = subprocess.CompletedProcess(arguments, process.returncode, *printed)
        else:
            result = self._in_process(arguments, stdin)
        assert result.returncode == code, result.stdout + result.stderr
        assert not re.search("Traceback|Warning:|Exception ignored", result.stderr), result.stderr
        return result

    def _in_process(self, arguments, stdin):
        """The command's own modules and the workflow's are imported anew, as they would be in a new process."""
        streams = {
            name: io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
            for name, text in {"stdin": stdin, "stdout": "", "stderr": ""}.items()
        }
        try:
            with (
                contextlib.chdir(self.directory),
                mock.patch.dict(os.environ, self.variables, clear=True),
                mock.patch.multiple(sys, argv=["agent-workflows", *arguments], path=list(sys.path), **streams),
                mock.patch.object(logging, "lastResort"),
                pytest.raises(SystemExit) as exit,
            ):
                runpy.run_module("agent_workflows", run_name="__main__")
        finally:
            for name, module in list(sys.modules.items()):
                file = getattr(module, "__dict__", {}).get("__file__") or ""
                if name.startswith("agent_workflows._cli") or file.startswith(str(self.directory)):
                    del sys.modules[name]
        printed = (streams[name].buffer.getvalue().decode() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, exit.value.code, *printed)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refused(self, *arguments, **options):
        return self(*arguments, code=REFUSED, **options).stderr

    def pause(self, session_id, *arguments):
        return self.json("run", "--session", session_id, "-i", ORDER, *arguments, code=PAUSED)

    def start(self, *arguments, streams=subprocess.PIPE, **variables):
        process = self.enter_context(
            subprocess.Popen(
                [*(self.program or [sys.executable, "-W", "error", "-m", "agent_workflows"]), *arguments],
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
