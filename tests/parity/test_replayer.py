"""The replayer can fail, and its model and exact values are tied to the recordings."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.parity.compare import check, comparable, exact_values, fingerprint, predictions
from tests.parity.differences import rewritten
from tests.parity.modes import Lockstep, OffThread
from tests.parity.test_traces import replay

HERE = Path(__file__).parent


def load(name):
    return json.loads((HERE / "traces" / f"{name}.json").read_text("utf-8"))


def put(segments, path, value):
    *steps, last = path
    for step in steps:
        segments = segments[step]
    assert repr(segments[last]) != repr(value)
    segments[last] = value


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("chain", (3, "events", 3, 2), "another result"),
        ("chain", (3, "events", 2, 1), "b"),
        ("chain", (3, "events", 4, 2, "pending_messages"), False),
        ("chain", (3, "events", 4, 2, "state_updated"), True),
        ("chain", (3, "events", 4, 4), True),
        ("chain", (3, "events", 5, 3), 7),
        ("chain", (3, "events"), []),
        ("chain", (3, "status"), "PendingRequests"),
        ("chain", (1, "result", "accepts"), ["int"]),
        ("catch_all", (3, "events", 2, 2), 1),
        ("checkpoint_restore_in_place", (4, "events", 5, 3), 9),
        ("checkpoint_fork_parents", (6, "result"), [1]),
        ("checkpoint_pending_request", (6, "events", 0, 2, "id_seen_before"), False),
        ("handler_exception", (2, "events", -1, 2, "cause", "reason"), "bang"),
        ("handler_exception", (2, "checkpoints"), 2),
        ("two_handlers_raise", (1, "events", -2, 2, "reason"), "other text"),
        ("builder_validation", (0, "error", "reason"), "not reachable from the start: b, z"),
        ("ownership_reuse", (3, "error", "reason"), "shared executors could not be reset"),
        ("request_port_blocking_unanswered", (2, "timed_out"), False),
        ("subworkflow_outputs", (2, "events", 12, 2), "x"),
    ],
)
async def test_a_tampered_recording_fails(name, path, value, tmp_path, request):
    trace = load(name)
    mode, segments = await replay(trace, OffThread, tmp_path, request)
    check(trace, mode, segments)
    put(trace["observed"], path, value)
    with pytest.raises(AssertionError, match=f"Action {path[0]},"):
        check(trace, mode, segments)


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("chain", (3, "events", 9, 2, "sending"), ["a"]),
        ("chain", (3, "events", 5, 2, "external"), True),
        ("chain", (3, "events", 4, 2, "activated"), ["a", "b"]),
        ("chain", (3, "events", 4, 2, "instantiated"), []),
        ("chain", (4, "status"), "Idle"),
        ("checkpoint_resume_new_instance", (7, "events", 1, 3), 0),
        ("handler_exception", (3, "result"), True),
        ("handler_exception", (6, "events"), []),
        ("request_unknown_id", (3, "error"), ValueError("another kind")),
        ("request_unknown_id", (6, "status"), "Ended"),
        ("state_clear_fresh_scope", (2, "events", 7, 2, "value"), "k=v"),
        ("two_handlers_raise", (1, "events", -1, 2), ExceptionGroup("", [ValueError()])),
    ],
)
async def test_an_engine_that_breaks_a_deliberate_difference_fails(name, path, value, tmp_path, request):
    trace = load(name)
    mode, segments = await replay(trace, Lockstep, tmp_path, request)
    put(segments, path, value)
    with pytest.raises(AssertionError, match=f"Action {path[0]},"):
        check(trace, mode, segments)


@pytest.mark.parametrize("lockstep", [False, True])
def test_the_model_gives_what_dotnet_recorded_until_a_difference_bites(lockstep):
    compared = 0
    for file in sorted((HERE / "traces").glob("*.json")):
        trace = load(file.stem)
        for (predicted, departures), recorded in zip(
            predictions(trace, lockstep), rewritten(trace, lockstep), strict=True
        ):
            if predicted is not None and not departures:
                ours, theirs = (plain(each, trace["order"], not lockstep) for each in (predicted, recorded))
                assert ours == theirs, file.name
                compared += 1
    assert compared > 350


def plain(segment, order, racing):
    def unwrap(value):
        if value.get("reason") == "run is disposed":
            return {"kind": "InvalidOperationException", "reason": "run has ended"}
        return value.get("cause", value)

    return comparable(json.loads(json.dumps(segment), object_hook=unwrap), order, racing, keep_step_info=False)


def test_each_exact_value_names_its_difference_and_fits_only_its_own_recording():
    for file in (HERE / "expected").glob("*.json"):
        for entry in json.loads(file.read_text("utf-8")):
            trace = load(entry["trace"])
            assert entry["difference"]
            assert entry["fingerprint"] == fingerprint(trace)
            trace["actions"].append({"do": "dispose"})
            assert not exact_values(trace, entry.get("lockstep", False))


class AlwaysSaving(OffThread):
    always_checkpoints = True

    def environment(self, checkpoints, concurrent):
        return super().environment(checkpoints or "memory", concurrent)


async def test_a_mode_may_save_checkpoints_that_were_not_asked_for(tmp_path, request):
    trace = load("request_two_pending")
    mode, segments = await replay(trace, AlwaysSaving, tmp_path, request)
    check(trace, mode, segments)
    assert [factory().start_executor_id for factory in mode.stage.factories()] == ["a"]


def test_another_folder_of_recordings_is_replayed(tmp_path):
    shutil.copy(HERE / "traces" / "chain.json", tmp_path / "good.json")
    bad = load("chain")
    put(bad["observed"], (3, "status"), "Ended")
    (tmp_path / "bad.json").write_text(json.dumps(bad))
    command = [sys.executable, "-m", "pytest", "tests/parity", "--traces", str(tmp_path), "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, "-k", "a_replay_gives and off_thread and trio"], cwd=HERE.parents[1], capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout, done.stdout + done.stderr


async def test_an_agent_may_be_called_before_a_send_returns_but_not_before_it_is_sent(tmp_path, request):
    trace = load("agent_turn_token")
    mode, segments = await replay(trace, Lockstep, tmp_path, request)
    segments[8]["agent_calls"] = segments[9].pop("agent_calls")
    check(trace, mode, segments)
    segments[7]["agent_calls"] = segments[8].pop("agent_calls")
    with pytest.raises(AssertionError, match="Action 7"):
        check(trace, mode, segments)


async def test_an_agent_call_that_no_waiting_action_follows_is_compared(tmp_path, request):
    trace = load("chain")
    trace["actions"], trace["observed"] = trace["actions"][:3], trace["observed"][:3]
    assert trace["actions"][-1]["do"] == "stream"
    mode, segments = await replay(trace, OffThread, tmp_path, request)
    check(trace, mode, segments)
    segments[-1]["agent_calls"] = {"unexpected": [[]]}
    with pytest.raises(AssertionError, match="agent_calls"):
        check(trace, mode, segments)
