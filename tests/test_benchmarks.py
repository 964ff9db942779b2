"""The benchmarks do the work that they time and judge it rightly. Nothing here is timed, and no peer is needed."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.case import Case, WrongResult
from benchmarks.catalog import COMPARISONS, SIZES, SMALLEST_SIZE, WORKLOADS, Job, jobs_for
from benchmarks.chart import svg
from benchmarks.results import Results
from benchmarks.tables import markdown
from benchmarks.worker import measure

JOBS = dict.fromkeys(
    Job(job.engine, job.workload, SMALLEST_SIZE, job.options)
    for workload in WORKLOADS
    for job in jobs_for(workload, peers=[], scale=1)
    if {"postgres", "temporal"}.isdisjoint(job.options)
)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: "-".join([job.engine, job.workload, *job.options]))
def test_each_job_passes_its_own_check(job):
    assert measure(job)


@pytest.mark.parametrize("engine", ["ours", "floor"])
@pytest.mark.parametrize("workload", ["loop", "fan", "many", "resume"])
def test_a_wrong_result_is_refused(engine, workload, monkeypatch):
    increment = Case.increment
    monkeypatch.setattr(Case, "increment", lambda case, value: increment(case, value) + 1)
    with pytest.raises(WrongResult):
        measure(Job(engine, workload, SMALLEST_SIZE))


def test_a_history_that_was_not_stored_is_refused(monkeypatch):
    message = Case.message
    monkeypatch.setattr(Case, "message", lambda case, index: replace(message(case, index), content=""))
    with pytest.raises(WrongResult, match="too small"):
        measure(Job("ours", "chat", 100))


def results_of(workload, times):
    samples = {
        Job(name.split()[0], workload, SIZES[workload], tuple(name.split()[1:])): [{"wall_s": each} for each in seconds]
        for name, seconds in times.items()
    }
    return Results({}, [workload], 1, samples)


@pytest.mark.parametrize(
    ("workload", "times", "verdicts"),
    [
        ("loop", {"ours": [1, 1, 50], "ours trio": [1.2], "langgraph": [10]}, ["10x: met", "met"]),
        ("loop", {"ours": [1], "ours trio": [1.3], "langgraph": [10]}, ["10x: met", "MISSED"]),
        ("loop", {"ours": [1], "langgraph": [20], "langgraph blocking": [9], "llamaindex": [30]}, ["10x: MISSED", "-"]),
        ("loop", {"ours": [1], "floor": [20]}, ["not judged", "-"]),
        ("loop_disk", {"ours": [1], "langgraph": [2], "agent_framework": [1]}, ["2x: met", "-"]),
        ("import", {"ours": [1.6], "floor": [1]}, ["1.7x floor: met", "-"]),
        ("import", {"ours": [1.8], "floor": [1], "langgraph": [20]}, ["1.7x floor: MISSED", "-"]),
    ],
)
def test_a_target_is_judged_by_medians_against_the_fastest_configuration(workload, times, verdicts):
    title = COMPARISONS[workload].title.format(SIZES[workload])
    (row,) = [line for line in markdown(results_of(workload, times)).splitlines() if line.startswith(f"| {title}")]
    assert [cell.strip() for cell in row.split("|")[-3:-1]] == verdicts


def test_a_service_is_judged_against_the_fastest_peer_on_the_store_that_its_target_names():
    times = {"ours sqlite": [1], "ours postgres": [1], "ours temporal": [6]}
    times |= {"langgraph sqlite": [4], "langgraph postgres": [5], "dbos postgres": [3]}
    results = results_of("approvals", times)
    for (sample,) in results.samples.values():
        sample.update(typical_s=0.1, p99_s=0.2)
    rows = [line.split("|") for line in markdown(results).splitlines() if line.startswith("| 300 approvals")]
    assert [row[-2].strip() for row in rows] == ["4x: met", "4x: MISSED", "0.5x: met"]


def test_the_longest_delay_is_the_longest_of_any_run():
    runs = [{"typical_s": 0.001, "longest_s": longest} for longest in (0.002, 0.03, 0.002)]
    table = markdown(Results({}, ["cancel"], 1, {Job("ours", "cancel", SIZES["cancel"]): runs}))
    (row,) = [line for line in table.splitlines() if line.startswith("| Cancelling")]
    assert [cell.strip() for cell in row.split("|")[-4:-1]] == ["1.0 ms", "30.0 ms", "MISSED"]


def test_saved_results_draw_bars_in_proportion(tmp_path):
    results = results_of("loop", {"ours": [1], "langgraph": [8], "langgraph blocking": [4]})
    results.save(tmp_path / "results.json")
    loaded = Results.load(tmp_path / "results.json")
    widths = {
        bar.get("class"): float(bar.get("width")) for bar in ElementTree.fromstring(svg(loaded)).iterfind("{*}rect")
    }
    assert loaded == results
    assert widths["peer"] == 4 * widths["ours"]
