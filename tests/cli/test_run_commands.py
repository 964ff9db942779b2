import contextlib
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import types

import click
import pytest

from tests.cli.shell import CANCELLED, FAILED, FINISHED, NO, ORDER, PAUSED, TROUBLE, YES


@pytest.fixture(params=["asyncio", "trio"])
def loop(request, shell):
    shell.variables["AGENT_WORKFLOWS_LOOP"] = request.param


@pytest.fixture(params=["sqlite", "temporal"])
def anywhere(request, shell):
    if request.param == "temporal":
        shell.variables["AGENT_WORKFLOWS_ENVIRONMENT"] = request.getfixturevalue("temporal_url")


@pytest.mark.usefixtures("anywhere")
def test_a_failed_session_is_found_explained_and_retried(shell):
    shell.pause("a", "--owner", "owner-a")
    (shell.directory / "broken").touch()
    failure = shell("respond", "a", "--owner", "owner-a", "-a", YES, code=FAILED).stderr
    assert "agent-workflows retry a --owner owner-a" in failure

    assert "1 session with an owner" in shell("sessions").stderr
    assert "1 session with an owner" in shell("sessions", "--json").stderr
    listing = shell("sessions", "--all-owners", "--status", "failed").stdout
    assert "Add --owner owner-a" in shell.refused("show", "a")
    shown = shell("show", "a", "--owner", "owner-a").stdout
    assert "in handle" in shown
    for text in (failure, listing, shown):
        assert r"ConnectionError: postgresql://shop:***@db/shop refused \x1b[2J" in text
        assert "hunter2" not in text

    (shell.directory / "broken").unlink()
    assert shell("retry", "a", "--owner", "owner-a").stdout == "Shipped 2 tea\n"
    assert "Only a failed one" in shell.refused("retry", "a", "--owner", "owner-a")


@pytest.mark.usefixtures("anywhere")
def test_an_answer_sets_no_other_session_going(shell):
    for session_id in ("mine", "theirs"):
        shell.pause(session_id)
    assert shell.json("respond", "theirs", "-a", YES, "--detach")["status"] == "running"
    done = shell.json("respond", "mine", "-a", YES)
    assert done["outputs"] == [{"executor_id": "Ship", "tags": [], "data": "Shipped 2 tea"}]
    assert shell.shipped() == ["mine"]
    assert shell("attach", "theirs").stdout == "Shipped 2 tea\n"


def test_a_run_that_is_typed_twice_works_once(shell):
    arguments = ("run", "flows:echo", "--session", "a", "-i", "42")
    assert shell.json(*arguments)["outputs"][0]["data"] == "42"
    assert "exists already" in shell.refused(*arguments)


def test_one_of_several_requests_must_be_chosen(shell):
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "flows.py:two_votes"
    paused = shell.json("run", "--session", "a", "-i", "motion", code=PAUSED)
    first, second = (each["request_id"] for each in paused["requests"])
    assert f"{second} from Second" in shell.refused("respond", "a", "-a", "yes")
    assert shell("respond", "a", "--request", first, "-a", "yes", code=PAUSED).stdout == "vote: True\n"
    assert "is not the pause" in shell.refused("respond", "a", "-a", "no", "--at", paused["head"])
    assert shell("respond", "a", "-a", "no").stdout == "vote: False\n"


def test_the_suggested_answer_run_twice_does_not_answer_the_next_question(shell):
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "flows.py:two_signatures"
    suggested = shell("run", "--session", "a", "-i", "contract", code=PAUSED).stderr.splitlines()[-1]
    arguments = shlex.split(suggested.replace("JSON", "yes"))[1:]
    shell(*arguments, code=PAUSED)
    assert "is not the pause" in shell.refused(*arguments)
    assert shell.json("show", "a")["requests"][0]["port_id"] == "Second"


def test_a_program_that_a_handler_starts_does_not_spoil_the_json(shell):
    assert shell.json("run", "flows:spawns", "-i", "x", apart=True)["status"] == "idle"


def test_a_stored_command_is_never_reported_as_refused(shell):
    waiting = shell.start("run", "flows:echo", "--session", "a", "-i", "hello", "--no-worker")
    waiting.stderr.readline()
    assert "Waiting for a worker" in waiting.stderr.readline()
    with contextlib.closing(sqlite3.connect(shell.directory / "agent-workflows.db")) as database, database:
        database.execute("DELETE FROM agent_workflows_sessions")
    assert "Look at session 'a' before you repeat it" in waiting.stderr.read()
    assert waiting.wait() == TROUBLE


def test_a_cancelled_session_takes_no_answer_until_it_is_restored(shell):
    head = shell.pause("a")["head"]
    assert "no session 'A'" in shell.refused("cancel", "A")
    assert shell.json("cancel", "a")["status"] == "cancelled"
    shell("attach", "a", code=CANCELLED)
    assert "is cancelled" in shell.refused("respond", "a", "-a", YES)
    assert "belongs to workflow 'Orders'" in shell.refused("restore", "a", head, "-w", "flows:echo")
    shell("restore", "a", head, code=PAUSED)
    assert shell("respond", "a", "--answer-file", "-", stdin=NO).stdout == "Kept 2 tea\n"
    assert "has finished" in shell.refused("cancel", "a")


def test_an_agents_tool_call_is_approved_with_a_word(shell):
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "flows.py:clerk"
    assert "refund" in shell("run", "--session", "a", "-i", "[urgent] give it back", code=PAUSED).stderr
    assert not (shell.directory / "refunded").exists()
    assert "Clerk: All settled." in shell("respond", "a", "-a", "yes").stdout
    assert (shell.directory / "refunded").read_text() == "5"


@pytest.mark.parametrize("answer", ["sunny", '{"result": "sunny"}'])
def test_a_tool_with_no_code_is_given_its_result_without_its_ids(shell, answer):
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "flows.py:forecaster"
    shell("run", "--session", "a", "-i", "Coat?", code=PAUSED)
    assert "It is sunny." in shell("respond", "a", "-a", answer).stdout


@pytest.mark.usefixtures("loop")
def test_a_terminal_is_asked_until_the_answer_fits(shell):
    terminal = shell.at_terminal("run", "-i", ORDER, "-e", "memory:")
    terminal.expect('Answer with: {"approved": boolean, "note"?: string}')
    terminal.expect("Answer (")
    terminal.type('{"approved": "perhaps"}\n')
    terminal.expect("$.approved")
    terminal.expect("Answer (")
    terminal.type('{"approved": true, "note": " \\u001b]0;title\\u0007 [bold]é"}\n')
    assert terminal.wait() == FINISHED
    assert r"Shipped 2 tea \x1b]0;title\x07 [bold]é" in terminal.text
    assert not list(shell.directory.glob("*.db"))


@pytest.mark.parametrize(("key", "code"), [("\n", PAUSED), ("\x04", PAUSED), (None, 130)])
def test_a_question_can_be_left_waiting(shell, key, code):
    terminal = shell.at_terminal("run", "-i", ORDER, "--session", "a")
    terminal.expect("Answer (")
    terminal.type(key) if key else terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == code
    assert f"agent-workflows respond a --at {shell.json('show', 'a')['head'][:8]} --answer JSON" in terminal.text


def test_respond_asks_at_a_terminal_and_nowhere_else(shell):
    shell.pause("a")
    assert "--answer" in shell.refused("respond", "a", stdin=YES)
    terminal = shell.at_terminal("respond", "a")
    terminal.expect("Answer (")
    terminal.type(f"{NO}\n")
    assert terminal.wait() == FINISHED
    assert "Kept 2 tea" in terminal.text


def test_an_answer_typed_after_someone_elses_is_not_used(shell):
    terminal = shell.at_terminal("run", "-i", ORDER, "--session", "a")
    terminal.expect("Answer (")
    shell("respond", "a", "-a", NO)
    terminal.type(f"{YES}\n")
    assert terminal.wait() == FINISHED
    assert "your answer was not used" in terminal.text
    assert "Kept 2 tea" in terminal.text


@pytest.mark.usefixtures("loop")
@pytest.mark.parametrize(("command", "code"), [(["worker"], FINISHED), (["attach", "a"], 143)])
def test_sigterm_hands_the_session_back(shell, command, code):
    # With a lease of a day, the last command ends only if the session was handed back.
    shell.variables["AGENT_WORKFLOWS_ENVIRONMENT"] = "sqlite:///runs.db?lease=86400"
    shell.pause("a")
    shell("respond", "a", "-a", YES, "--detach")
    process = shell.start(*command, SHIP_HANGS="1")
    assert process.stdout.readline() == "shipping\n"
    process.terminate()
    assert process.wait() == code, process.stderr.read()
    assert shell("attach", "a").stdout == "Shipped 2 tea\n"


def test_without_its_own_worker_a_command_waits_for_another(shell):
    waiting = shell.start("run", "flows:echo", "-i", "hello", "--no-worker")
    waiting.stderr.readline()
    assert "Waiting for a worker" in waiting.stderr.readline()
    shell.start("worker", "flows.py:orders", "flows.py:echo")
    assert waiting.communicate()[0] == "hello\n"


@pytest.mark.parametrize("name", [pytest.param("shop.py", marks=pytest.mark.slow), "calendar.py", "my shop.v2.py"])
def test_a_session_that_a_script_began_goes_on_from_its_file(shell, name):
    script = shell.directory / "scripts" / name
    script.parent.mkdir()
    script.write_text((shell.directory / "flows.py").read_text())
    subprocess.run([sys.executable, "-P", script], cwd=shell.directory, check=True)
    assert shell("respond", "script", "-a", YES, "-w", f"{script}:orders").stdout == "Shipped 1 jam\n"


def test_windows_does_not_expand_an_input_as_a_path(shell, monkeypatch):
    monkeypatch.setattr(click.core, "os", types.SimpleNamespace(**{**vars(os), "name": "nt"}))
    assert shell.json("run", "flows.py:echo", "-i", "*.py")["outputs"][0]["data"] == "*.py"


def test_a_second_ctrl_c_ends_a_plain_handler_on_trio(shell):
    process = shell.start("run", "flows.py:stuck_in_a_thread", "-i", "x", "--loop", "trio")
    assert process.stdout.readline() == "stuck\n"
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == -signal.SIGINT
