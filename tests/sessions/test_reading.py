"""Timers, deadlines, maps and failure edges in views, explanations, drawings, traces and stored checkpoints."""

import contextlib
import json
import random
import shutil
from pathlib import Path

import pytest

from agent_workflows import CheckpointError, CheckpointManager, InProcessExecution, RunStatus, bind_as_executor
from agent_workflows.stores import FileSystemCheckpointStore
from agent_workflows.testing import ManualClock
from tests.checkpoints.conftest import store  # noqa: F401
from tests.checkpoints.flows import edit_json
from tests.checkpoints.test_damage import containers
from tests.engine.parts import outputs, watch
from tests.sessions import renewals
from tests.sessions.parts import DAY, START, Stage
from tests.sessions.test_failure_edges import guarded
from tests.test_tracing import Recorder

FIXTURES = Path(__file__).parents[1] / "checkpoints" / "fixtures" / "format-2"


@pytest.fixture
def stage(deploy):
    return Stage(deploy, nested=False)


async def test_a_view_and_a_diff_show_timers_deadlines_and_items(stage):
    async with stage.start(renewals.builder, renewals.NAMES) as session:
        manager, before = session.environment.checkpoint_manager, session.run.pause_checkpoint
        await session.answer("kept", True)
        await session.advance(2 * DAY)
        view = await manager.view(session.run.pause_checkpoint)
        changes = await manager.diff(before, view.info)
    assert view.timers == [
        {"key": "reminder", "executor": "begin", "due_at": (START + 4 * DAY).isoformat(), "message": 2}
    ]
    assert [(each["executor"], each["item_path"], each["expires_at"]) for each in view.requests] == [
        ("renewals/renew", [1], (START + 3 * DAY).isoformat())
    ]
    (opened,) = view.maps
    assert (opened["map"], opened["items"], opened["results"]) == ("renewals", renewals.NAMES, {"0": "renewed"})
    assert {index: failure["input"] for index, failure in opened["failures"].items()} == {"2": "broken"}
    assert (view.attributes, view.version) == ({"names": 3}, 2)
    assert {"kind": "failure edge", "sources": ["report"], "targets": ["give up"]} in view.edges
    assert json.loads(json.dumps(view.to_json()))["maps"] == view.maps
    assert ("timers.reminder.message", 1, 2) in [(each.path, each.before, each.after) for each in changes]
    assert [each.after for each in changes if each.path.startswith("maps")] == ["renewed"]


async def test_explain_says_what_is_due_and_how_far_a_map_is(stage):
    async with stage.start(renewals.builder, renewals.NAMES) as session:
        await session.answer("kept", True)
        (request,) = session.run.pending_requests
        assert session.run.explain() == [
            "Map 'renewals' is working on a list of 3 (results so far: 1, failures: 1).",
            "Timer 'reminder' of executor 'begin' is due at 2030-01-03T00:00:00+00:00.",
            f"Request {request.request_id!r} of port 'renewals.renew' times out at 2030-01-04T00:00:00+00:00.",
        ]


def test_drawings_show_a_map_a_deadline_and_a_failure_edge():
    workflow = renewals.builder().build()
    assert {line.strip() for line in workflow.to_mermaid_string().splitlines()} >= {
        'renewals["renewals #40;for each item#41;"];',
        'subgraph cluster_renewals["map: renewals"]',
        'renewals_renew["renew #40;within 3 days#41;"];',
        'report -. "on KeyError" .-> give_up;',
    }
    assert {line.strip() for line in workflow.to_dot_string().splitlines()} >= {
        '"renewals" [label="renewals (for each item)"];',
        'label="map: renewals";',
        '"renewals/renew" [label="renew (within 3 days)"];',
        '"report" -> "give up" [style=dashed, label="on KeyError"];',
    }


async def test_items_and_timers_have_spans_in_the_sessions_trace(stage):
    spans = Recorder()

    def builder():
        return renewals.builder().with_open_telemetry(tracer=spans.tracer, disable_workflow_build=True)

    async with stage.start(builder, renewals.NAMES) as session:
        await session.advance(3 * DAY)
        assert session.outputs == [["lapsed", "lapsed", "LookupError: broken"]]
    assert len({span.context.trace_id for span in spans.all()}) == 1
    screened = {
        span.attributes["executor.item_path"]: span.status.is_ok for span in spans.all("executor.process screen")
    }
    assert screened == {(0,): True, (1,): True, (2,): False}
    setting, firing = spans.all("executor.process begin")
    assert spans.linked(firing) == [setting]


async def test_a_routed_failure_has_a_failed_span_and_an_edge_of_its_own(stage):
    spans = Recorder()

    def builder():
        source = bind_as_executor(renewals.screen, "screen")
        return guarded(source).with_open_telemetry(tracer=spans.tracer)

    assert len(await stage.outputs(builder, "broken")) == 1
    assert not spans.one("executor.process screen").status.is_ok
    assert spans.one("workflow.session").status.is_ok
    delivered = [span for span in spans.all("edge_group.process") if span.attributes["edge_group.delivered"]]
    assert [span.attributes["edge_group.type"] for span in delivered] == ["FailureEdgeRunner"]


@pytest.mark.parametrize("form", ["msgpack", "json"])
async def test_every_committed_checkpoint_of_format_2_goes_on_to_the_end(tmp_path, form):
    async with FileSystemCheckpointStore(shutil.copytree(FIXTURES / form, tmp_path / form)) as files:
        manager = CheckpointManager.create(files)
        environment = InProcessExecution.default.with_checkpointing(manager)
        async with await environment.attach(renewals.builder().build(), "s") as run:
            assert await run.get_status() is RunStatus.ENDED  # The last checkpoint is a cancellation.
        endings = []
        for checkpoint in await manager.retrieve_index("s"):
            clock = ManualClock(START)
            async with await environment.with_clock(clock).resume_streaming(
                renewals.builder().build(), checkpoint
            ) as run:
                events = await watch(run)
                await clock.advance(9 * DAY)
                endings += outputs(events + await watch(run))
                assert await run.get_status() is RunStatus.IDLE
    unanswered, answered = ([first, "lapsed", "LookupError: broken"] for first in ("lapsed", "renewed"))
    assert endings == [unanswered] * 4 + [answered] * 6


def test_the_fixtures_of_format_2_hold_its_tables():
    records = [json.loads(file.read_bytes()) for file in FIXTURES.glob("json/*/*.json")]
    assert {record["format"] for record in records} == {2}
    assert {table[0] for record in records for table, _, _ in record["checkpoint"]["changes"]} >= {
        *("timers", "closed", "lists", "results", "failures", "attributes", "pauses", "session")
    }


@pytest.mark.either_loop
async def test_nonsense_in_these_tables_raises_only_checkpoint_errors(store):  # noqa: F811
    manager, chance, refused = CheckpointManager.create_json(store), random.Random(4), 0
    environment = InProcessExecution.default.with_checkpointing(manager).with_clock(ManualClock(START))
    async with await environment.run(renewals.builder().build(), renewals.NAMES, "s") as run:
        await run.resume(run.pending_requests[0].create_response(True))
    intact, nonsense = dict(store.values), [None, -1, 10**30, "x", [], [[]], {"set": 1}, True]

    def spoil(record):
        target = chance.choice([each for each in containers(record["changes"]) if each])
        target[chance.choice(list(target) if isinstance(target, dict) else range(len(target)))] = chance.choice(
            nonsense
        )

    async def attach():
        async with await environment.attach(renewals.builder().build(), "s") as attached:
            return attached.explain(), attached.pending_timers, attached.pending_requests

    for _ in range(400):
        victim = chance.choice(run.checkpoints)
        store.values = intact | {victim: edit_json(intact[victim], spoil)}
        for call in (attach, lambda: manager.view(run.last_checkpoint)):
            refused += 1
            with contextlib.suppress(CheckpointError):
                await call()
                refused -= 1
    assert refused > 200
