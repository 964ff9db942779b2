"""The command as it is installed: from a wheel, in a virtual environment outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.shell import NO, PAUSED, YES, Shell

ROOT = Path(__file__).parents[2]


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_expense_is_killed_answered_taken_back_and_answered_the_other_way(tmp_path):
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    install = [sys.executable, "-m", "pip", "--python", scripts.parent, "install", "--no-compile"]
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    call(sys.executable, "-m", "venv", "--without-pip", scripts.parent)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.copy(ROOT / "samples/durable/expense_approval.py", tmp_path)
    workflow = "expense_approval.py:build_workflow"

    with Shell(tmp_path, [scripts / "agent-workflows"], AGENT_WORKFLOWS_WORKFLOW=workflow) as shell:
        call(*install, wheel)
        assert "its 'cli' extra" in shell.refused("sessions")
        call(*install, f"{wheel}[cli]")

        first = shell.at_terminal("run", "--input", '{"employee": "employee-a", "amount": "1500.00"}')
        first.expect("Answer (")
        first.process.kill()
        first.wait()

        (session,) = shell.json("sessions")
        assert (session["workflow"], session["status"]) == ("ExpenseApproval", "paused")
        id, question = session["session_id"], session["head"]
        assert shell("respond", id, "--answer", YES).stdout == "Paid 1500.00 to employee-a.\n"
        paid = shell.json("show", id)["head"]

        (request,) = shell.json("restore", id, question[:8], code=PAUSED)["requests"]
        assert request["data"]["amount"] == "1500.00"
        assert shell("respond", id, "--answer", NO).stdout == "Rejected 1500.00 for employee-a.\n"

        assert [each["parent_id"] for each in shell.json("history", id)].count(question) == 2
        (change,) = shell.json("diff", id, paid, "head")["changes"]
        assert change["path"].endswith(".approved")
        assert (change["before"], change["after"]) == (True, False)
        assert "none damaged" in shell("verify").stdout
