"""Works out what a scenario should give, and holds a replay to it."""

import copy
import functools
import hashlib
import json
import re
from pathlib import Path

from tests.parity.differences import ERRORS, recorded_for, rewritten
from tests.parity.errors import RaisedTogether, translate
from tests.parity.model import Model
from tests.parity.player import STARTS

# The parts of step info that .NET gets wrong.
_UNTRUE = ("sending", "external", "activated", "instantiated")
# These return while the run works in the background.
_DO_NOT_WAIT = {"stream", "resume_stream", "send", "respond", "restore"}
_AGENT_WORDS = re.compile(
    r'"kind": "agent"|"orchestration":|"do": "(as_agent|agent_\w+)"|\["(user|turn|messages)"[,\]]'
    r'|"(ChatMessage|TurnToken)"|: "messages"'
)


def _uses_agents(trace):
    return bool(_AGENT_WORDS.search(json.dumps([trace["graph"], trace.get("other_graphs"), trace["actions"]])))


def fingerprint(trace):
    return hashlib.sha256(json.dumps(trace, sort_keys=True).encode()).hexdigest()[:16]


def exact_values(trace, lockstep):
    """By action index, the fields that replace the recording's. A field that is null is removed."""
    files = sorted(Path(__file__).with_name("expected").glob("*.json"))
    entries = [entry for file in files for entry in json.loads(file.read_text("utf-8"))]
    return {
        entry["action"]: entry["fields"]
        for entry in entries
        if entry["fingerprint"] == fingerprint(trace) and entry.get("lockstep", lockstep) == lockstep
    }


def predictions(trace, lockstep):
    if _uses_agents(trace):
        return [(None, [])] * len(trace["actions"])
    model = Model(trace, lockstep)
    return [model.predict(*pair) for pair in zip(trace["actions"], recorded_for(trace, lockstep), strict=True)]


def as_expected(segment):
    """Turn .NET's errors into ours: unwrapped, and as one group if several executors failed in the step."""
    segment, failures = copy.deepcopy(segment), []
    if "error" in segment:
        segment["error"] = translate(segment["error"])
    for row in segment.get("events", ()):
        if row[0] == "ExecutorFailed":
            row[2] = translate(row[2])
            failures.append(row[2])
        elif row[0] in ERRORS:
            row[2] = RaisedTogether(failures) if len(failures) > 1 else translate(row[2])
    return segment


def comparable(segment, order, racing, keep_step_info):
    segment = {key: value for key, value in segment.items() if key != "events" or value}
    rows = [row[:5] for row in segment.get("events", ())]
    if racing:  # whether the run came to rest before an answer reached it is a matter of timing
        rows = [row for place, row in enumerate(rows) if place == 0 or row[0] != "WorkflowStarted"]
    for row in rows:
        if row[3] is not None and not keep_step_info:
            row[2] = {key: value for key, value in row[2].items() if key not in _UNTRUE}
        if order == "per_step":
            row[2] = _unordered(row[2])
    if rows:
        segment["events"] = rows if order == "exact" else _sorted_within_steps(rows, order)
    return segment


def _key(value):
    return json.dumps(value, sort_keys=True, default=lambda error: "")


def _unordered(data):
    if isinstance(data, dict):
        return {key: _unordered(value) for key, value in data.items()}
    return sorted(map(_unordered, data), key=_key) if isinstance(data, list) else data


def _sorted_within_steps(rows, order):
    done, group, key = [], [], _key if order == "per_step" else lambda row: row[1]
    for row in rows:
        if row[1] is None:
            done += [*sorted(group, key=key), row]
            group = []
        else:
            group.append(row)
    return done + sorted(group, key=key)


def _same(expected, actual):
    """Like ==, but true is not 1."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_same(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_same, expected, actual))
    return isinstance(expected, bool) == isinstance(actual, bool) and expected == actual


def _explain(expected, actual):
    lines = []
    for key in dict.fromkeys([*expected, *actual]):
        wanted, got = expected.get(key, "(absent)"), actual.get(key, "(absent)")
        if key == "events" and not _same(wanted, got):
            wanted, got = expected.get(key, []), actual.get(key, [])
            same = [*map(_same, wanted, got), False].index(False)
            key, wanted, got = f"events from {same}", wanted[same : same + 4], got[same : same + 4]
        if not _same(wanted, got):
            lines.append(f"  {key}:\n    expected {wanted!r}\n    actual   {got!r}")
    return "\n".join(lines)


def with_calls_deferred(actions, segments):
    """Whether an agent is called before an action that does not wait returns is timing.

    The call counts to the next action that waits, or else to the last.
    """
    deferred, calls = [], {}
    for action, segment in zip(actions, map(dict, segments), strict=True):
        for agent, more in segment.pop("agent_calls", {}).items():
            calls[agent] = calls.get(agent, []) + more
        if calls and action["do"] not in _DO_NOT_WAIT:
            segment["agent_calls"], calls = calls, {}
        deferred.append(segment)
    if calls:
        deferred[-1]["agent_calls"] = calls
    return deferred


def check(trace, mode, segments):
    """Raises AssertionError at the first action whose segment is not as it should be."""
    exact, recording = exact_values(trace, mode.lockstep), rewritten(trace, mode.lockstep)
    recording, segments = (with_calls_deferred(trace["actions"], each) for each in (recording, segments))
    unreported = False
    for index, (predicted, departures) in enumerate(predictions(trace, mode.lockstep)):
        action, order = trace["actions"][index], trace.get("order", "exact")
        expected, actual, source = recording[index], _copied(segments[index]), "the recording"
        if departures:
            expected, source = predicted, f"our rules ({'; '.join(departures)})"
            order = "per_executor" if order == "exact" else order
        replaced = exact.get(index, {})
        expected = {key: value for key, value in (expected | replaced).items() if replaced.get(key, "") is not None}
        if action["do"] in STARTS and "error" not in actual:
            unreported = mode.always_checkpoints and "checkpoints" not in action
        difference = functools.partial(_difference, mode, action, order, unreported, actual)
        where = f"Action {index}, {json.dumps(action)}, differs from"
        assert not (found := difference(expected)), f"{where} {source}:\n{found}"
        if predicted is not None and not difference(predicted):
            assert not (found := difference(predicted, keep_step_info=True)), f"{where} the true step info:\n{found}"
    _check_step_info_against_events(trace["actions"], segments)


def _difference(mode, action, order, unreported, actual, expected, keep_step_info=False):
    pair = as_expected(expected), _copied(actual)
    mode.adjust(action, *pair)
    for row in (row for each in pair for row in each.get("events", ())):
        if unreported and row[0] == "SuperStepCompleted":
            row[2] = {**row[2], "state_updated": None}  # saving an executor counts as an update
    racing = bool(action.get("answers")) and not mode.lockstep
    return _explain(*(comparable(each, order, racing, keep_step_info) for each in pair))


def _copied(segment):
    """A copy that shares the exceptions."""
    if isinstance(segment, dict):
        return {key: _copied(value) for key, value in segment.items()}
    return list(map(_copied, segment)) if isinstance(segment, list) else segment


def _check_step_info_against_events(actions, segments):
    """What the events alone say of step info. It holds for agents too, which the model leaves out."""
    worked, made, invoked, whole = set(), set(), set(), False
    for action, segment in zip(actions, segments, strict=True):
        if action["do"] in {*STARTS, "restore"} and "error" not in segment:
            worked, made, whole = set(), set(), "checkpoint" not in action
        for kind, _, info, step, _, outermost in segment.get("events", ()):
            if kind == "SuperStepStarted":
                invoked = set()
                assert info["sending"] or info["external"], f"Step {step} has messages from nowhere."
                assert not whole or set(info["sending"]) <= worked, f"Step {step} names a sender that never ran."
            elif kind == "ExecutorInvoked":
                invoked.add(outermost)
            elif kind == "SuperStepCompleted":
                assert set(info["activated"]) == invoked, f"Step {step} invoked {invoked}, but reports {info}."
                assert not made & set(info["instantiated"]), f"Step {step} made an executor for a second time."
                worked |= invoked
                made |= set(info["instantiated"])
                assert not whole or invoked <= made, f"Step {step} ran an executor that no step made."
