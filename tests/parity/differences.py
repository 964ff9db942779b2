"""Rewrites a recording for the differences that leave a scenario on its course. See docs/porting.md."""

import copy

from tests.parity.player import STARTS

ERRORS = {"WorkflowError", "SubworkflowError"}
_CHECKPOINTS = ("checkpoints", "checkpoint_ids", "last_checkpoint")


def recorded_for(trace, lockstep):
    return trace.get("observed_lockstep", trace["observed"]) if lockstep else trace["observed"]


def rewritten(trace, lockstep):
    segments = copy.deepcopy(recorded_for(trace, lockstep))
    _end_failed_and_closed_runs(segments, trace["observed"])
    _number_steps_on_from_the_checkpoint(segments, trace["actions"])
    for action, segment in zip(trace["actions"], segments, strict=True):
        _end_idle_watch(segment, action)
        for row in segment.get("events", ()):
            if row[0] == "SubworkflowWarning":
                row[1], row[2] = row[2], row[1]
    return segments


def _is_fresh_start(segment):
    return segment["do"] in {*STARTS, "restore"} and "error" not in segment


def _end_failed_and_closed_runs(segments, off_thread):
    """In lockstep .NET works on after a failure, and never says `Ended`. We do as it does off thread."""
    failed = closed = False
    for segment, other in zip(segments, off_thread, strict=True):
        if _is_fresh_start(segment):
            failed = closed = False
        closed |= segment["do"] == "dispose"
        events = segment.get("events", [])
        if errors := [place for place, row in enumerate(events) if row[0] in ERRORS]:
            del events[errors[0] + 1 :]
        failed |= bool(errors) or (
            segment["do"] in {"run", "resume_run", "continue"} and other.get("status") == "Ended"
        )
        if failed and "status" in segment:
            segment.update({key: other[key] for key in _CHECKPOINTS if key in other})
        if (failed or closed) and "status" in segment:
            segment["status"] = "Ended"


def _number_steps_on_from_the_checkpoint(segments, actions):
    step_of, next_saved, next_shown, shift = {}, 0, None, 0
    for action, segment in zip(actions, segments, strict=True):
        if _is_fresh_start(segment):
            next_saved, shift = step_of.get(action.get("checkpoint"), -1) + 1, 0
            next_shown = next_saved if "checkpoint" in action else None
        for row in segment.get("events", ()):
            if row[3] is not None:
                if next_shown is not None:
                    shift, next_shown = next_shown - row[3], None
                row[3] += shift
        for number in segment.get("checkpoint_ids", ()):
            if number not in step_of:
                step_of[number], next_saved = next_saved, next_saved + 1


def _end_idle_watch(segment, action):
    status = segment.get("status")
    if status == "Idle" or (status == "PendingRequests" and not action.get("block")):
        segment.pop("timed_out", None)
