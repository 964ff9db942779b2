import contextlib
import sqlite3

import pytest

from tests.cli.shell import FAILED, NO, PAUSED, TROUBLE, YES

SESSION_KEYS = {"session_id", "owner", "workflow", "status", "head", "created_at", "updated_at", "error", "explanation"}
SESSION_KEYS |= {"version", "wakes_at", "attributes"}


def test_a_pause_is_shown_with_or_without_its_code(shell):
    assert shell.pause("a").keys() == SESSION_KEYS | {"requests", "outputs"}
    shown = shell.json("show", "a")
    assert shown.keys() == SESSION_KEYS | {"requests", "traceback", "checkpoint", "damage"}
    (request,) = shown["requests"]
    assert request["data"] == {"$type": "Order", "item": "tea", "count": 2}
    assert request["response_schema"]["required"] == ["approved"]

    (shell.directory / "flows.py").write_text("raise RuntimeError('a bad deploy')")
    result = shell("show", "a")
    assert "a bad deploy" in result.stderr
    assert "Answer with: Verdict" in result.stdout
    assert shell.json("show", "a", shown["head"][:6]) == shown["checkpoint"]
    assert [each.keys() for each in shell.json("sessions")] == [SESSION_KEYS | {"cursor"}]


def test_reading_runs_no_handler(shell):
    shell.pause("a")
    shell("respond", "a", "-a", YES, "--detach")
    assert shell.json("show", "a")["requests"] == []
    assert shell.json("sessions")[0]["status"] == "running"
    assert shell.shipped() == []


def test_branches_are_drawn_compared_and_pruned(shell):
    question = shell.pause("a")["head"]
    shipped = shell.json("respond", "a", "-a", YES)["head"]
    shell("restore", "a", question, code=PAUSED)
    kept = shell.json("respond", "a", "-a", NO)["head"]

    rows = shell("history", "a", PYTHONIOENCODING="ascii").stdout.splitlines()
    assert rows[2].startswith(question[:8])
    assert rows[2].endswith("waits on Ask")
    assert [row[:2] for row in rows[3:]] == ["|-", "| ", "`-", "  "]
    assert f"{kept[:8]} (head)" in rows[-1]
    assert shell("diff", "a", shipped).stdout.endswith(".approved\n  - true\n  + false\n")

    assert "--all-sessions" in shell.refused("prune", "--keep-last", "1")
    assert "Deleted 0 checkpoints" in shell("prune", "a", "--older-than", "1d").stdout
    prune = ("prune", "--all-sessions", "--all-owners", "--keep-last", "1")
    planned = shell.json(*prune, "--dry-run")["sessions"]
    assert question in planned[0]["checkpoint_ids"]
    assert shell.json(*prune)["sessions"] == planned
    assert [each["checkpoint_id"] for each in shell.json("history", "a")] == [shipped, kept]


@pytest.mark.parametrize("harm", ["UPDATE {} SET value = x'00'", "DELETE FROM {}"])
def test_damage_is_reported_and_hides_no_session(shell, harm):
    head = shell.pause("a", "--owner", "owner-a")["head"]
    with contextlib.closing(sqlite3.connect(shell.directory / "agent-workflows.db")) as database, database:
        database.execute(f"{harm.format('agent_workflows_checkpoints')} WHERE position = 2")
    (result,) = shell.json("verify", "--all-owners", code=FAILED)
    assert [each["checkpoint_id"] for each in result["damaged"]] == [head]
    shown = shell.json("show", "a", "--owner", "owner-a")
    assert shown["status"] == "paused"
    assert head in shown["damage"]


@pytest.mark.parametrize(
    "command",
    [
        "sessions",
        "show a",
        "history a",
        "diff a b",
        "verify",
        "cancel a",
        "prune a --keep-last 1",
        "retry a",
        "inspect",
    ],
)
def test_a_mistyped_path_creates_no_database(shell, command):
    assert "There is no database at" in shell.refused(*command.split(), "-e", "sqlite:///typo/runs.db")
    assert not (shell.directory / "typo").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", pytest.param("cp1252", marks=pytest.mark.slow)])
def test_names_and_data_stay_text_in_a_terminal(shell, encoding):
    name = "[red]:smile:\x1b[31m\x9b\u202e\n\udc80日"
    order = '{"item": "[/x]\\u001b]0;x\\u0007\\u009b日"}'
    shell("run", "--session", name, "--owner", name, "-i", order, code=PAUSED, PYTHONIOENCODING=encoding)
    for command in (["sessions", "--all-owners"], ["show", name, "--owner", name]):
        terminal = shell.at_terminal(*command, PYTHONIOENCODING=encoding, NO_COLOR="1")
        assert terminal.wait() == 0
        assert r"[red]:smile:\x1b[31m\x9b\u202e\n\udc80" in terminal.text
        assert not any(each in terminal.raw for each in (b"\x1b]", b"\x1b[31m", b"\x9b", b"\x07"))
    assert shell.json("sessions", "--all-owners", PYTHONIOENCODING=encoding)[0]["session_id"] == name


def test_a_foreign_file_is_trouble_and_is_left_alone(shell):
    before = (shell.directory / "flows.py").read_bytes()
    assert "not a database" in shell("sessions", "-e", "sqlite:///flows.py", code=TROUBLE).stderr
    assert (shell.directory / "flows.py").read_bytes() == before


def test_a_graph_is_drawn_in_either_notation(shell):
    assert "Take --> Ask" in shell("graph").stdout
    assert shell.json("graph", "flows:echo", "--format", "dot")["diagram"].startswith("digraph")


def test_a_closed_pipe_is_not_taken_for_a_failure(shell):
    shell.pause("a")
    for extra in ([], ["--json"]):
        process = shell.start("sessions", *extra)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
