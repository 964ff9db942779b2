"""The claims sample, through a month."""

import subprocess
import sys

import pytest

from agent_workflows.testing import ManualClock
from samples.durable import claims
from samples.durable.claims import Bank, Claim, Line, Mail, Payment
from tests.environments import DURABLE
from tests.sessions.parts import DAY, START, environment_of

CLAIM = Claim("employee-a", [Line("train", 120), Line("hotel", 180), Line("minibar", 25)])
PAYMENT = Payment("employee-a", 270)
on_every_environment = pytest.mark.parametrize("deploy", ["off_thread", *DURABLE], indirect=True)


class Outbox(list):
    async def send(self, now, to, text):
        self.append(((now - START).days, to))


async def play(deploy, bank, days, approved=True):
    clock, outbox = ManualClock(START), Outbox()
    async with environment_of(deploy, claims.build_workflow, clock, {Bank: bank, Mail: outbox}) as environment:
        ending = await claims.play(environment, clock, "claim", CLAIM, days * DAY, approved)
        await clock.advance(31 * DAY)
    assert bank.reserved == {}
    return ending, list(bank.paid.values()), outbox


@on_every_environment
async def test_a_claim_is_escalated_and_paid_after_a_month_of_reminders(deploy):
    ending, paid, reminders = await play(deploy, Bank(), days=29.5)
    assert (ending, paid) == ("Paid 270 to employee-a.", [PAYMENT])
    assert reminders == [(day, "manager" if day <= 3 else "director") for day in range(1, 30)]


@pytest.mark.parametrize("deploy", ["off_thread", "sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("bank", "days", "approved", "ending", "paid"),
    [
        ({}, 1, False, "Refused.", []),
        ({}, 31, True, "Nobody decided in time.", []),
        ({"closed_accounts": {"employee-a"}}, 1, True, "Released 270, because the account is closed.", []),
        ({"loses_replies": True}, 1, True, "Paid 270 to employee-a, though the bank did not reply.", [PAYMENT]),
    ],
)
async def test_the_other_ways_for_a_claim_to_end(deploy, bank, days, approved, ending, paid):
    assert (await play(deploy, Bank(**bank), days, approved))[:2] == (ending, paid)


def test_it_runs_as_a_script(tmp_path):
    command = [sys.executable, "-W", "error", claims.__file__, "sqlite:///runs.db", "--trio"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[0] == "Mar 02, to the manager: claim-1 waits for you."
    assert [line for line in lines if "waits for you" not in line] == [
        "Paid 270 to employee-a.",
        "Released 270, because the account is closed.",
        "Nobody decided in time.",
    ]
