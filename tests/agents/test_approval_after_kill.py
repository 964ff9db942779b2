import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.environments import DURABLE, durable_url

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=["files", *DURABLE])
def environment_url(request, tmp_path):
    return durable_url(request.param, request) if request.param in DURABLE else f"files:{tmp_path / 'checkpoints'}"


@pytest.mark.parametrize(
    ("kind", "step", "calls", "last_words"),
    [
        ("sequential", "approve", ["cashier", "auditor"], "checked"),
        pytest.param("concurrent", "approve", ["cashier"], "noted pay the bill", marks=pytest.mark.slow),
        pytest.param("handoff", "approve", ["cashier"], "settled", marks=pytest.mark.slow),
        ("handoff", "deny", ["cashier"], "refused"),
        pytest.param("group_chat", "deny", ["cashier", "clerk"], "noted refused", marks=pytest.mark.slow),
        pytest.param(
            "magentic", "approve", ["cashier", "manager", "manager"], "FINAL pay the bill", marks=pytest.mark.slow
        ),
    ],
)
def test_another_process_answers_after_a_kill(environment_url, tmp_path, kind, step, calls, last_words):
    ledger = tmp_path / "ledger"
    ledger.touch()
    command = [sys.executable, "-m", "tests.agents.approval_child", environment_url, kind, str(ledger)]
    with subprocess.Popen([*command, "ask"], stdout=subprocess.PIPE, text=True, cwd=ROOT) as child:
        try:
            request_id = child.stdout.readline().strip()
        finally:
            child.kill()
    assert request_id
    assert ledger.read_text() == ""

    report = json.loads(subprocess.run([*command, step], stdout=subprocess.PIPE, check=True, cwd=ROOT).stdout)

    assert (report["id"], report["calls"], report["output"][-1]) == (request_id, calls, last_words)
    payments = [json.loads(line) for line in ledger.read_text().splitlines()]
    assert [(amount, agent, len(key)) for amount, agent, key in payments] == [(5, "cashier", 32)] * (step == "approve")
