"""The claims sample goes from version 1 to 2 while its workers, old and new, are killed at random."""

import random
import subprocess
import sys
from collections import Counter, defaultdict

import anyio
import pytest

from agent_workflows.durable import SessionStatus
from tests.durable.processes import ROOT
from tests.migration.claim_versions import build, code_of, opened

CLAIMS = 1000
# Where version 1 leaves each claim, and its status there.
PLACES = {
    "paused": "paused",
    "sleeping": "sleeping",
    "failed": "failed",
    "barrier": "paused",
    "map": "running",
    "reserving": "running",
    "paying": "running",
}


@pytest.fixture
def url(kind, patient_url):
    """A development server with a thousand workflows is slow to pass heartbeats on."""
    return f"{patient_url}&max_crashes=100&lease={15 if kind == 'temporal' else 1}"


@pytest.fixture
def workers(url):
    started = []

    def start(version):
        command = [sys.executable, "-m", "tests.migration.claim_versions", url, str(version)]
        started.append(subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE))
        return started[-1]

    yield start
    for each in started:
        kill(each)


def kill(worker):
    with worker:
        worker.kill()


def ledger(scratch, kind):
    """The last word of each line of that kind, by claim."""
    found = defaultdict(list)
    for words in map(str.split, (scratch / "ledger").read_text().splitlines()):
        if words[0] == kind:
            found[words[1]].append(words[-1])
    return found


async def approve(environment, workflow, port_id, wanted=""):
    for each in await environment.list_requests(port_id=port_id):
        if each.session_id.startswith(wanted):
            response = each.request.create_response(True)
            await environment.submit(workflow, each.session_id, responses=[response])


async def strand_the_claims(url, scratch, ids):
    code, workflow = code_of(1), build(1)
    claim = code.Claim("employee-a", [code.Line("train", 120), code.Line("hotel", 180)])
    hanging = {id for id in ids if PLACES[id.partition("-")[0]] == "running"}
    async with opened(url, 1, worker=False) as environment:
        for id in ids:
            await environment.submit(workflow, id, messages=[claim])
        while True:
            await approve(environment, workflow, "manager", ("reserving", "paying"))
            sessions = await environment.list_sessions()
            # One that sleeps wakes now and then.
            others = [each for each in sessions if each.status.value != PLACES[each.session_id.partition("-")[0]]]
            if ledger(scratch, "stuck").keys() == hanging and all(
                each.session_id.startswith("sleeping") for each in others
            ):
                return
            await anyio.sleep(3)


@pytest.mark.slow
@pytest.mark.either_loop
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("kind", ["sqlite", "temporal"])
async def test_every_claim_ends_paid_under_one_key_and_none_skips_the_new_approval(kind, url, scratch, workers):
    ids = [f"{list(PLACES)[number % len(PLACES)]}-{number}" for number in range(CLAIMS)]
    (scratch / "ledger").touch()
    first = workers(1)
    await strand_the_claims(url, scratch, ids)
    (scratch / "deployed").touch()
    kill(first)

    chance, kills, workflow = random.Random(0), Counter(), build(2)

    async def kill_again_and_again(version):
        while True:
            worker = workers(version)
            await anyio.sleep(chance.uniform(4, 16) * (6 if kind == "temporal" else 1))
            kill(worker)
            kills[version] += 1

    async with opened(url, 2, worker=False) as environment, anyio.create_task_group() as group:
        for version in (1, 2, 2):
            group.start_soon(kill_again_and_again, version)
        # Until `migrate` has run, an old worker may take a claim past the manager in the old way.
        for id in ids:
            if id.startswith("failed-") and chance.random() < 0.5:
                await environment.retry(id)
        await approve(environment, workflow, "screener")
        while sum(each.workflow_version == 2 for each in await environment.list_sessions()) < CLAIMS // 10:
            await anyio.sleep(3)
        results = await environment.migrate(workflow)
        assert [each for each in results if each.error] == []
        while (await environment.count_sessions())[SessionStatus.IDLE] < CLAIMS:
            for each in await environment.list_sessions(SessionStatus.FAILED):
                assert each.error == "LookupError: no rate"
                await environment.retry(each.session_id)
            for port_id in ("screener", "manager", "auditor"):
                await approve(environment, workflow, port_id)
            await anyio.sleep(3)
        versions = Counter(each.workflow_version for each in await environment.list_sessions())
        group.cancel_scope.cancel()

    paid, audited, reserved = (ledger(scratch, each) for each in ("paid", "audited", "reserved"))
    print(f"{len(results)} of {CLAIMS} by migrate; kills by version: {dict(kills)}; audited: {len(audited)}")
    assert versions == {2: CLAIMS}
    assert {id: len(set(keys)) for id, keys in paid.items()} == dict.fromkeys(ids, 1)
    assert audited.keys() >= {id for id in ids if not id.startswith(("reserving", "paying"))}
    assert audited.keys() == {id for id, by in reserved.items() if "2" in by}
    assert all(len(paid[id]) > 1 for id in ids if id.startswith("paying"))
