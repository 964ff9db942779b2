"""Follows the tutorial as a reader does: saves each file, types each command into one shell, and checks the output."""

import doctest
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import attrs

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
END_OF_STEP = "-- end of step --\n"


@attrs.define
class Step:
    """The files that the reader saves, the commands that follow, and what the page says that they print."""

    files: dict[str, str] = attrs.Factory(dict)
    commands: str = ""
    output: str = ""

    def script(self):
        saving = [f"printf %s {shlex.quote(code)} > {name}\n" for name, code in self.files.items()]
        return "".join([*saving, self.commands, f"printf %s {shlex.quote(END_OF_STEP)}\n"])


def read_steps():
    _, after_setup = TUTORIAL.read_text(encoding="utf-8").split("\n## 1. ")
    steps, step = [], Step()
    for language, text in BLOCK.findall(after_setup):
        if language == "python":
            step.files[re.match(r"# (\w+\.py)\n", text)[1]] = text
        elif language == "sh":
            step.commands += text
        else:
            step.output = text
            steps.append(step)
            step = Step()
    assert step == Step(), "The tutorial ends with code that nothing checks."
    return steps


def test_each_command_prints_what_the_tutorial_says(tmp_path):
    steps, log = read_steps(), tmp_path / "log"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",  # as at a terminal
        "PYTHONWARNINGS": "error",
        "LC_ALL": "C.UTF-8",
    }
    (folder := tmp_path / "claims-service").mkdir()
    (script := tmp_path / "tutorial.sh").write_text("".join(step.script() for step in steps), encoding="utf-8")
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        with subprocess.Popen(["bash", script], cwd=folder, env=variables, start_new_session=True, **streams) as shell:
            try:
                with suppress(subprocess.TimeoutExpired):  # the comparison shows where it hung
                    shell.wait(120)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)

    outputs = log.read_text(encoding="utf-8").split(END_OF_STEP)
    for step, output in zip(steps, outputs, strict=False):
        matches = doctest.OutputChecker().check_output(step.output, output, doctest.ELLIPSIS)
        assert matches, f"{step.commands}\nshould print:\n{step.output}\nbut printed:\n{output}"
        assert "Traceback" not in output, output
    assert outputs[len(steps) :] == [""]
