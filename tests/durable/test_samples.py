"""Each durable sample runs as a user would run it, on every environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples" / "durable"
PAID = "Paid 1500.00 to employee-a."
SENT = "The order is with the bank."
WAITS = "trip-7 waits for approval: 1500.00 for employee-a."
PRINTS = {
    "sequential_workflow.py": [
        "OrderLookup is done.",
        "OrderCancel is done.",
        "SendEmail is done.",
        "Told customer@example.com that order A-1 is cancelled: no longer wanted.",
    ],
    "conditional_edges.py": ["Charged 100.00 for order A-1."],
    "workflow_events.py": [
        "Found order A-1.",
        "0% begun",
        "33% asking the bank",
        "66% refunding",
        "100% cancelled",
        "Wrote to customer@example.com.",
        "Order A-1 is cancelled.",
    ],
    "shared_state.py": [
        "Order A-1 is valid.",
        "Invoice for 271.24 with express shipping, after ValidateOrder, EnrichOrder, ProcessPayment.",
    ],
    "sub_workflows.py": ["The risk of fraud is 20 in 100.", "Order A-1 is paid, and goes by express as T-A-1."],
    "switch_routing.py": ["450.00 went to ManagerApproval."],
}
# Each environment on one loop. The expense approval runs on both.
ENVIRONMENTS = [("memory", "trio"), ("sqlite", "asyncio"), ("temporal", "trio")]


class Samples:
    def __init__(self, url, backend, directory):
        self.url, self.backend, self.directory = url, backend, directory

    def command(self, name, *arguments):
        loop = ["--trio"] if self.backend == "trio" else []
        return [sys.executable, "-W", "error", str(SAMPLES / name), self.url, *arguments, *loop]

    def attempt(self, *arguments):
        return subprocess.run(self.command(*arguments), cwd=self.directory, capture_output=True, text=True)

    def run(self, *arguments):
        done = self.attempt(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()


@pytest.fixture(params=ENVIRONMENTS, ids="-".join)
def samples(request, tmp_path):
    kind, backend = request.param
    if kind == "temporal":
        return Samples(request.getfixturevalue("temporal_url"), backend, tmp_path)
    return Samples({"memory": "memory:", "sqlite": "sqlite:///runs.db"}[kind], backend, tmp_path)


@pytest.mark.parametrize("name", PRINTS)
def test_a_sample_prints_the_same_on_every_environment(samples, name):
    assert samples.run(name) == PRINTS[name]


@pytest.mark.parametrize(
    ("name", "argument", "line"),
    [
        ("conditional_edges.py", "B-2", "Reported order B-2: its customer is blocked."),
        ("shared_state.py", "INVALID-3", "Order INVALID-3 is not valid."),
        ("switch_routing.py", "50", "50.00 went to AutoApprove."),
        ("switch_routing.py", "5000", "5000.00 went to DirectorApproval."),
    ],
)
def test_other_input_takes_another_branch(tmp_path, name, argument, line):
    assert Samples("memory:", "trio", tmp_path).run(name, argument) == [line]


def test_the_manager_is_asked_before_budget_and_compliance(samples):
    first, *finance, last = samples.run("human_in_the_loop.py")
    assert (first, last) == ("ManagerApproval: 1500.00 for E-1? Yes.", "Reimbursed.")
    assert sorted(line.split(":")[0] for line in finance) == ["BudgetApproval", "ComplianceApproval"]


def test_an_expense_is_approved_or_rejected_in_one_process(samples):
    assert samples.run("expense_approval.py", "both", "trip-7") == [WAITS, SENT, PAID]
    rejected = samples.run("expense_approval.py", "both", "trip-8", "--reject", "--comment", "No receipt.")
    assert rejected[1:] == ["Rejected 1500.00 for employee-a. No receipt."]
    assert samples.run("expense_approval.py", "ledger") == ["employee-a 1500.00"]


def test_an_expense_is_paid_once_though_its_payer_is_killed(url, anyio_backend, tmp_path):
    samples = Samples(url, anyio_backend, tmp_path)
    assert samples.run("expense_approval.py", "start", "trip-7") == [WAITS]
    finish, slow_bank = ("expense_approval.py", "finish", "trip-7"), {**os.environ, "EXPENSE_BANK_DELAY": "600"}
    with subprocess.Popen(samples.command(*finish), cwd=tmp_path, env=slow_bank, stdout=subprocess.PIPE) as payer:
        line = payer.stdout.readline()
        payer.kill()
    assert line.decode().strip() == SENT

    done = samples.attempt(*finish)
    assert done.stdout.splitlines() == [SENT, SENT, PAID], done.stderr
    assert samples.run("expense_approval.py", "ledger") == ["employee-a 1500.00"]
    too_late = samples.attempt(*finish, "--reject")
    assert too_late.returncode == 1
    assert "already has a different answer" in too_late.stderr
