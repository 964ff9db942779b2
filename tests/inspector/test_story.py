"""The expense approval, from a killed process to two branches, through the real command and a real browser."""

import contextlib
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "samples" / "durable" / "expense_approval.py"

START_AND_HANG = """
import anyio, decimal, sys
sys.path.insert(0, sys.argv[1])
from expense_approval import Expense, build_workflow, open_environment, start

async def main():
    async with open_environment("sqlite:///runs.db", [build_workflow]) as environment:
        await start(environment, "trip-7", Expense("employee-a", decimal.Decimal("1500.00")))
        await anyio.sleep_forever()

anyio.run(main)
"""


@contextlib.contextmanager
def python_until(pattern, directory, *arguments):
    """Yields what the process prints that matches, and kills it afterwards."""
    variables = os.environ | {"PYTHONPATH": str(ROOT), "EXPENSE_LEDGER": "ledger.db"}
    options = {"cwd": directory, "env": variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-u", *arguments], **options) as process:
        try:
            printed = ""
            while not (found := re.search(pattern, printed)):
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield found[0]
        finally:
            process.kill()


def answer(page, choice, comment):
    form = page.get_by_role("form", name="Answer Approver")
    form.get_by_label(choice).check()
    form.get_by_label("comment").fill(comment)
    form.get_by_role("button", name="Send answer").click()


def test_a_killed_approval_is_answered_taken_back_answered_the_other_way_and_compared(page, tmp_path):
    with python_until("waits for approval", tmp_path, "-c", START_AND_HANG, SAMPLE.parent):
        pass
    command = ["inspect", f"{SAMPLE}:build_workflow", "--worker", "--environment", "sqlite:///runs.db"]
    with python_until(r"http://\S+", tmp_path, "-m", "agent_workflows", *command) as url:
        page.goto(url)
        page.get_by_role("button", name="paused 1").click()
        page.get_by_role("link", name="trip-7").click()
        expect(page.get_by_role("img", name="Approver, waiting")).to_be_visible()
        expect(page.get_by_role("region", name="Pending requests")).to_contain_text("1500.00")

        answer(page, "Yes", "fine")
        expect(page.locator("article .notice")).to_have_text("Last output Paid 1500.00 to employee-a.")
        # The history is polled apart, and a click on the row that it still marks as the head would follow the head.
        expect(page.get_by_role("option", name="step 3, finished, head")).to_be_visible()

        page.get_by_role("option", name="step 1, waits for Approver").click()
        expect(page.get_by_role("img", name="Approver, waiting")).to_be_visible()
        page.get_by_role("button", name="Restore…").click()
        expect(page.get_by_role("dialog")).to_contain_text("followed this checkpoint will run again")
        page.get_by_role("dialog").get_by_role("button", name="Restore").click()

        answer(page, "No", "No receipt.")
        expect(page.locator("article .notice")).to_have_text("Last output Rejected 1500.00 for employee-a. No receipt.")
        expect(page.get_by_role("region", name="History")).to_contain_text("6 checkpoints · 2 branches")
        expect(page.get_by_role("heading", name="After step 3 of branch 2")).to_be_visible()

        page.get_by_label("Compare with").select_option(label="end of branch 1")
        expect(page.locator(".changes tbody th")).to_have_text([re.compile(r"\.approved$"), re.compile(r"\.comment$")])
        expect(page.locator(".changes .before")).to_have_text(["true", "fine"])
        expect(page.locator(".changes .after")).to_have_text(["false", "No receipt."])
    with contextlib.closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT employee, amount FROM payments").fetchall() == [("employee-a", "1500.00")]
