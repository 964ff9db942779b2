"""Services, timers, versions, edits, moves, and finding a session among many."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.shell import FAILED, PAUSED

SERVICES = ["--services", "claims.py:services"]


@pytest.fixture
def shell(shell):
    shutil.copy(Path(__file__).with_name("claims.py"), shell.directory)
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "claims.py:claims"
    return shell


def file_claim(shell, session_id, *options, customer="acme", amount="90"):
    claim = json.dumps({"customer": customer, "amount": amount, "account": "travel"})
    return shell.json("run", "--session", session_id, "-i", claim, *options, code=PAUSED)


def ids(listed):
    return [each["session_id"] for each in listed]


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_handlers_get_the_services_which_are_closed_afterwards(shell, loop):
    file_claim(shell, "a")
    assert shell("respond", "a", "-a", "yes", *SERVICES, "--loop", loop).stdout == "Paid Decimal('90') from travel\n"
    assert (shell.directory / "closed").exists()


@pytest.mark.parametrize(
    ("reference", "problem"), [("claims.py:Bank", "async context manager"), ("claims.py:absent", "has no 'absent'")]
)
def test_services_that_cannot_be_opened_are_refused_before_anything_is_stored(shell, reference, problem):
    file_claim(shell, "a")
    assert problem in shell.refused("respond", "a", "-a", "yes", "--services", reference)
    assert ids(shell.json("requests")) == ["a"]


@pytest.mark.parametrize(
    "command", [["worker"], ["serve", "--port", "0"], ["inspect", "--worker"]], ids=lambda it: it[0]
)
def test_a_server_has_the_services_until_it_is_stopped(shell, command):
    file_claim(shell, "a")
    shell("respond", "a", "-a", "yes", "--detach")
    assert "waits for one that has version 1 of 'claims'" in shell("show", "a").stderr
    server = shell.start(*command, *SERVICES)
    assert "Stop with Ctrl-C" in server.stderr.readline()
    assert shell.json("attach", "a", "--no-worker")["status"] == "idle"
    server.terminate()
    assert (server.wait(), (shell.directory / "closed").exists()) == (0, True)


def test_a_sleeping_session_exits_with_3_and_says_what_is_due_and_when(shell):
    ended = shell("run", "claims.py:sleeper", "--session", "a", "-i", "7200", code=PAUSED).stderr
    assert "Session a is sleeping." in ended
    assert re.search(r"a +sleeping +\d+s ago +in 2h +nap +1\n +Timer 'alarm'", shell("sessions").stdout)
    assert re.search(r"Timer alarm of nap, due .* \(in 2h\): \"Awake\"", shell("show", "a").stdout)
    assert "sleeps until" in shell("history", "a").stdout
    shown = shell.json("show", "a")
    assert shown["wakes_at"] == shown["checkpoint"]["timers"][0]["due_at"]
    assert shell("run", "claims.py:sleeper", "-i", "0").stdout == "Awake\n"


def test_a_map_shows_its_progress_and_its_failed_items(shell):
    progress = shell("run", "claims.py:lines", "--session", "a", "-i", "[1, 0, 5]", code=PAUSED).stderr
    assert "lines/check[1] failed, and that is handled" in progress
    shown = shell("show", "a").stdout
    assert "Map lines: 0 of 3 finished, 1 failed, 2 waiting\n    Item 1: ZeroDivisionError" in shown
    assert "from lines.sign[2]" in shown


@pytest.mark.parametrize("command", ["sessions", "requests"])
def test_lists_are_filtered_and_paged(shell, command):
    for id, customer in zip("abcd", ["1042", "acme", "1042", "1042"], strict=True):
        file_claim(shell, id, customer=customer)
    file_claim(shell, "e", "--owner", "owner-a", customer="1042")
    wanted = [command, "--attribute", "customer=1042", "--limit", "2"]
    first = shell.json(*wanted)
    assert ids(first) == ["a", "c"]
    assert ids(shell.json(*wanted, "--after", first[-1]["cursor"], "--all-owners")) == ["d", "e"]
    table = shell(*wanted)
    assert "in 3d" in table.stdout
    assert f"Add --after {first[-1]['cursor']}" in table.stderr
    assert "Not shown: 1 session with an owner" in table.stderr
    assert shell.json(command, "--workflow-name", "other") == []
    assert "name=value" in shell.refused(command, "--attribute", "customer")
    assert "cursor" in shell.refused(command, "--after", "a")


def test_sessions_of_several_statuses_are_paged_together_and_counted(shell):
    for id in "abc":
        file_claim(shell, id)
    shell("cancel", "b")
    both = ["sessions", "--status", "paused", "--status", "cancelled"]
    assert ids(shell.json(*both, "--limit", "2", "--newest-first")) == ["c", "b"]
    assert shell.json(*both, "--count") == {"paused": 2, "cancelled": 1}
    assert [(each["session_id"], each["data"]["amount"]) for each in shell.json("requests", "--port", "manager")] == [
        ("a", "90"),
        ("c", "90"),
    ]


def test_only_sessions_that_have_ended_are_deleted(shell):
    for id in "abc":
        file_claim(shell, id)
    for id in "bc":
        shell("cancel", id)
    assert "Cancel it first" in shell.refused("delete", "b", "a")
    assert "Either name" in shell.refused("delete")
    assert shell.json("delete", "--older-than", "1h")["sessions"] == []
    assert ids(shell.json("delete", "--older-than", "0s", "--dry-run")["sessions"]) == ["b", "c"]
    assert shell("delete", "b").stdout == "b\nDeleted 1 session.\n"
    assert ids(shell.json("delete", "--older-than", "0s")["sessions"]) == ["c"]
    assert ids(shell.json("sessions")) == ["a"]


def test_deleting_by_age_says_that_it_left_the_sessions_of_owners(shell):
    file_claim(shell, "a", "--owner", "owner-a")
    shell("cancel", "a", "--owner", "owner-a")
    deleted = shell("delete", "--older-than", "0s")
    assert (deleted.stdout, "Left out: 1 session with an owner" in deleted.stderr) == ("Deleted 0 sessions.\n", True)


def test_a_dry_run_gates_a_deploy_and_a_migration_shows_in_the_history(shell):
    before = file_claim(shell, "a")["head"]
    file_claim(shell, "b", "--owner", "owner-a")
    refused = shell("migrate", "claims.py:loses_state", "--dry-run", "--all-owners", code=FAILED)
    assert re.search("b of owner-a: .*'take'", refused.stderr)
    partly_checked = shell("migrate", "claims.py:renamed", "--dry-run", code=FAILED)
    assert partly_checked.stdout == "Would migrate 1 session to version 2. Refused: none.\n"
    assert "Left out: 1 session with an owner" in partly_checked.stderr
    checked = shell("migrate", "claims.py:renamed", "--dry-run", "--all-owners")
    assert checked.stdout == "Would migrate 2 sessions to version 2. Refused: none.\n"
    assert shell.json("show", "a")["head"] == before

    done = shell.json("migrate", "claims.py:renamed")
    assert done["sessions"] == [{"session_id": "a", "owner": None, "from_version": 1, "error": None}]
    assert [each["version"] for each in shell.json("sessions", "--all-owners")] == [2, 1]
    assert "Migrated from version 1 to 2." in shell("history", "a").stdout
    assert "version\n  - 1\n  + 2\n" in shell("diff", "a", before).stdout
    assert "Paid" in shell("respond", "a", "-a", "yes", "--at", before, "-w", "claims.py:renamed", *SERVICES).stdout


def test_a_state_value_is_edited_in_its_own_type_and_the_history_says_why(shell):
    head = file_claim(shell, "a")["head"]
    edit = ["edit", "a", "--shared", "case", "claim", "--value", '{"amount": "9.10"}', "--at", head]
    assert shell(*edit, "--dry-run").stdout == 'shared_state.case.claim.amount\n  - "90"\n  + "9.10"\n'
    made = shell.json(*edit, "--note", "A typo")
    assert (made["before"], made["after"]) == (head, shell.json("show", "a")["head"])
    assert "has moved on" in shell.refused(*edit)
    assert "Edited shared_state.case.claim: A typo" in shell("history", "a").stdout
    assert '+ "9.10"' in shell("diff", "a", head).stdout
    assert shell("respond", "a", "-a", "yes", *SERVICES).stdout == "Paid Decimal('9.10') from travel\n"


def test_a_dict_is_edited_key_by_key_and_what_stays_the_same_keeps_its_type(shell):
    file_claim(shell, "a")
    fees = {"rate": "2.5", "extra": {"anything": "2", "count": 1}, "new": [1]}
    made = shell.json("edit", "a", "--state", "take", "fees", "--value", json.dumps(fees))
    stored = shell.json("diff", "a", made["before"])["changes"]
    for changes in (made["changes"], [each for each in stored if each["path"] != "note"]):
        assert [(each["path"].removeprefix("state.take.fees."), each["kind"]) for each in changes] == [
            ("rate", "changed"),
            ("code", "removed"),
            ("new", "added"),
        ]


def test_the_message_that_failed_is_edited_and_retried(shell):
    file_claim(shell, "a", amount="9000")
    shell("respond", "a", "-a", "yes", *SERVICES, code=FAILED)
    shell("edit", "a", "--message", "pay", "--value", '{"amount": "900"}')
    assert shell("retry", "a", *SERVICES).stdout == "Paid Decimal('900') from travel\n"


def test_a_bad_edit_is_refused_by_name_and_changes_nothing(shell):
    head = file_claim(shell, "a")["head"]
    for options, value, problem in [
        (["--shared", "case", "claim"], '{"amount": "ninety"}', "amount"),
        (["--shared", "case", "claim"], '{"amuont": "9"}', "amuont"),
        (["--shared", "case", "claim"], "acme", "not valid JSON"),
        (["--state", "take", "fees"], '{"extra": {"count": 2}}', "without loss"),
        (["--state", "take", "fees"], '{"code": 7}', "$.code"),
        (["--state", "nobody", "key"], "1", "nobody"),
        (["--message", "pay"], "1", "No message 0 waits for 'pay'"),
        ([], "1", "Give one of"),
    ]:
        assert problem in shell.refused("edit", "a", *options, "--value", value)
    assert shell.json("show", "a")["head"] == head


def test_sessions_move_with_their_owners_and_go_on_there(shell):
    there = "sqlite:///there.db"
    for id, options in [("a", []), ("b", ["--owner", "owner-a"]), ("taken", []), ("taken", ["-e", there])]:
        file_claim(shell, id, *options)
    history = shell.json("history", "a")
    assert "but not both" in shell.refused("move", "a", "--all-owners", "--to", there)
    for _ in ("the move", "its repeat"):
        assert shell("move", "a", "--to", there).stdout == "Moved 1 session. Refused: none.\n"
    rest = shell.json("move", "--all-sessions", "--all-owners", "--to", there, code=FAILED)["sessions"]
    assert [(each["session_id"], bool(each["error"])) for each in rest] == [("b", False), ("taken", True)]
    assert ids(shell.json("sessions", "--all-owners")) == ["taken"]
    assert shell.json("history", "a", "-e", there) == history
    assert "Paid" in shell("respond", "b", "-a", "yes", "--owner", "owner-a", "-e", there, *SERVICES).stdout
    assert "would be lost" in shell.refused("move", "taken", "--to", "memory:")
