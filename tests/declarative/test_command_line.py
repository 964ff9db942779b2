"""The command takes a YAML file wherever it takes a factory."""

import shutil

import pytest

from tests.cli.shell import PAUSED, REFUSED, Shell
from tests.declarative.playing import SAMPLES, document


@pytest.fixture
def shell(tmp_path):
    for name in ("shop.yaml", "parcel.yaml", "refund.yaml"):
        shutil.copy(SAMPLES / name, tmp_path)
    (tmp_path / "wrong.yml").write_text(document("- SendActivty hello\n  activity: hi"))
    with Shell(tmp_path, PYTHONPATH=str(SAMPLES.parents[1])) as shell:
        yield shell


def test_a_run_that_is_killed_at_its_question_finishes_in_another_process(shell):
    terminal = shell.at_terminal("run", "shop.yaml", "-i", "tea", "--session", "one")
    terminal.expect("We have tea at 2.50 each.")
    terminal.expect("How many would you like?")
    terminal.expect("Answer")
    terminal.type("a few\n")
    terminal.expect("Please answer with a number.")
    terminal.expect("Answer")
    terminal.process.kill()
    terminal.wait()
    finished = shell("respond", "one", "-w", "shop.yaml", "-a", "3", apart=True)
    said = [line.removeprefix("assistant: ") for line in finished.stdout.splitlines()]
    assert said == ["1. subtotal: 7.50", "2. delivery: 4.00", "Total for 3 x tea: 11.50"]


def test_an_approval_is_a_yes_or_a_no(shell):
    paused = shell("run", "refund.yaml", "-i", "A-1", "--session", "one", code=PAUSED)
    assert 'Allow refund with {"order":"A-1"}?' in paused.stderr
    assert "was not approved" in shell("respond", "one", "-w", "refund.yaml", "-a", "no").stdout


def test_check_reports_each_file_and_needs_no_handlers(shell):
    assert shell("check", "parcel.yaml").stdout == "parcel.yaml: no mistakes.\n"
    good, bad = shell.json("check", "shop.yaml", "wrong.yml", code=REFUSED)["files"]
    assert good == {"file": "shop.yaml", "mistakes": []}
    assert bad["mistakes"] == [
        "wrong.yml, line 6, action 'hello': 'SendActivty' is no kind of an action. Did you mean 'SendActivity'?"
    ]


def test_any_file_is_drawn_but_only_a_factory_can_give_it_handlers(shell):
    assert "show_status" in shell("graph", "parcel.yaml").stdout
    assert "file.py:factory" in shell.refused("run", "parcel.yaml", "-i", "P7")
    assert "file.py:factory" not in shell.refused("run", "wrong.yml", "-i", "P7")
