"""Turns results into Markdown tables of medians and ratios, and judges each target."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.catalog import COMPARISONS, CONTESTS, ENGINES, PEERS, SERVICES, Job
from benchmarks.results import Results

IMPORT_OVER_FLOOR = 1.7
TRIO_ALLOWANCE = 1.25
GROWTH_AT_TEN_TIMES = 13
SAME_COST = 1.25
FORMULA_OVER_PYTHON = 30
FLAT_BYTES = 2e6
PROMPT_SECONDS = 0.005
PAGE_GROWTH = 2
IDLE_TRANSACTIONS = 2
# By whether it is on Temporal.
LATE_SECONDS = {False: 0.25, True: 1.0}
STORES = {"": "memory", "sqlite": "SQLite", "postgres": "PostgreSQL", "temporal": "Temporal"}

Rows = Iterator[list[str]]


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.1f} {unit}"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:.2f} MB"


def _ratio(results: Results, job: Job, base: Job, figure: str = "wall_s") -> str:
    """Of the medians, and of the best runs, which a noisy machine disturbs less."""
    return "{:.2f}x ({:.2f}x)".format(
        *(pick(job, figure) / pick(base, figure) for pick in (results.median, results.best))
    )


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _targets(results: Results) -> Rows:
    yield ["Workload", "asyncio", "trio", "Fastest peer", "Floor", "Faster by", "Over floor", "Target", "On trio"]
    for name, comparison in COMPARISONS.items():
        if name not in results.workloads or (ours := results.ours(name)) is None:
            continue
        trio, rival, floor = results.ours(name, "trio"), results.rival(name), results.fastest(name, "floor")
        time, target, on_trio = results.median(ours), "not judged", "-"
        if comparison.speedup is None and floor:
            target = f"{IMPORT_OVER_FLOOR}x floor: {_verdict(time <= IMPORT_OVER_FLOOR * results.median(floor))}"
        elif comparison.speedup and rival:
            allowed = results.median(rival) / comparison.speedup
            target = f"{comparison.speedup}x: {_verdict(time <= allowed)}"
            on_trio = _verdict(results.median(trio) <= allowed * TRIO_ALLOWANCE) if trio else "-"
        yield [
            comparison.title.format(ours.size),
            duration(time),
            duration(results.median(trio)) if trio else "-",
            f"{rival.title}, {duration(results.median(rival))}" if rival else "-",
            duration(results.median(floor)) if floor else "-",
            _ratio(results, rival, ours) if rival else "-",
            _ratio(results, ours, floor) if floor else "-",
            target,
            on_trio,
        ]


def _stored(results: Results) -> Rows:
    yield ["Workload", "Stored", "Smallest peer", "Fewer bytes"]
    if (ours := results.ours("chat")) and (peers := results.jobs("chat", *PEERS)):
        rival = min(peers, key=lambda job: results.median(job, "stored_bytes"))
        mine, theirs = results.median(ours, "stored_bytes"), results.median(rival, "stored_bytes")
        title = COMPARISONS["chat"].title.format(ours.size)
        yield [title, _megabytes(mine), f"{rival.title}, {_megabytes(theirs)}", _verdict(mine < theirs)]


def _growth(results: Results) -> Rows:
    yield ["Workload", "Sizes", "Smaller", "Larger", "Growth", f"At most {GROWTH_AT_TEN_TIMES}x"]
    for small, samples in results.samples.items():
        if (large := replace(small, size=small.size * 10)) not in results.samples:
            continue
        for figure, what, show in ("wall_s", "time", duration), ("stored_bytes", "bytes", _megabytes):
            if figure in samples[0]:
                before, after = results.median(small, figure), results.median(large, figure)
                title, sizes = ", ".join([small.workload, *small.options, what]), f"{small.size:,}, {large.size:,}"
                growth = after / before
                yield [
                    title,
                    sizes,
                    show(before),
                    show(after),
                    _ratio(results, large, small, figure),
                    _verdict(growth <= GROWTH_AT_TEN_TIMES),
                ]


def _steps(results: Results) -> Rows:
    yield ["One more step", "Checkpoints", "Small graph", "Large", "Ratio", f"At most {SAME_COST}x"]
    for job in results.jobs("step", "ours"):
        for option, title in ("idle", "among {:,} idle executors"), ("keys", "beside {:,} untouched keys"):
            if option in job.options and (small := results.ours("step", *job.options[1:])):
                base, cost = results.median(small, "step_s"), results.median(job, "step_s")
                ratio = _ratio(results, job, small, "step_s")
                costs = [duration(base), duration(cost), ratio, _verdict(cost <= base * SAME_COST)]
                yield [title.format(job.size), "in memory" if small.options else "none", *costs]


def _memory(results: Results) -> Rows:
    yield ["Run", "Resident set", "Target"]
    if job := results.ours("million"):
        first, last, growth = (results.median(job, f"{name}_bytes") for name in ("first", "last", "growth"))
        yield [
            f"{job.size:,} supersteps, read, at {duration(results.median(job) / job.size)} each",
            f"{_megabytes(first)} at first, {_megabytes(last)} at last, at most {_megabytes(growth)} more",
            f"grows under {_megabytes(FLAT_BYTES)}: {_verdict(growth < FLAT_BYTES)}",
        ]
    if job := results.ours("stall"):
        yield [
            f"Stalled reader, {results.median(job, 'unread_events'):,.0f} events unread",
            f"{_megabytes(results.median(job, 'growth_bytes'))} more",
            f"the run waits: {_verdict(results.median(job, 'steps_left') > 0)}",
        ]


def _delays(results: Results, job: Job) -> list[str]:
    return [duration(results.median(job, "typical_s")), duration(results.worst(job, "longest_s"))]


def _fairness(results: Results) -> Rows:
    yield ["Delay", "Loop", "Median", "Longest", f"Within {duration(PROMPT_SECONDS)}"]
    for workload, title in ("neighbour", "A neighbouring task's timer"), ("cancel", "Cancelling"):
        for job in results.jobs(workload, "ours"):
            met = results.worst(job, "longest_s") <= PROMPT_SECONDS
            yield [title, "trio" if job.options else "asyncio", *_delays(results, job), _verdict(met)]


def _server(job: Job) -> str:
    return next((STORES[option] for option in job.options if option in STORES), "SQLite")


def _percentiles(results: Results, job: Job) -> str:
    return ", ".join(duration(results.median(job, figure)) for figure in ("typical_s", "p99_s"))


def _services(results: Results) -> Rows:
    yield ["Workload", "Store", "Ours", "Fastest peer", "Floor", "Faster by", "Target"]
    for contest in CONTESTS:
        store, against = (tuple(each.split()) for each in (contest.store, contest.against))
        if (ours := results.ours(contest.workload, *store)) is None:
            continue
        rival = results.fastest_on(contest.workload, against, *PEERS)
        floor = results.fastest_on(contest.workload, store, "floor")
        met = rival is not None and results.median(ours) * contest.speedup <= results.median(rival)
        yield [
            SERVICES[contest.workload][0].format(ours.size),
            STORES[contest.store],
            duration(results.median(ours)),
            f"{rival.title}, {duration(results.median(rival))}" if rival else "-",
            duration(results.median(floor)) if floor else "-",
            _ratio(results, rival, ours) if rival else "-",
            f"{contest.speedup}x: {_verdict(met)}" if rival else "not judged",
        ]


def _approvals(results: Results) -> Rows:
    yield ["Engine", "All approvals", "From an answer to its handler: median, 99th percentile"]
    for job in results.jobs("approvals", *ENGINES):
        yield [job.title, duration(results.median(job)), _percentiles(results, job)]


def _sleepers(results: Results) -> Rows:
    yield ["Environment", "Asleep", "Idle CPU", "Under 1%", "Resident set", "Timers late by: median, 99th", "In time"]
    for job in results.jobs("sleepers", "ours"):
        share, allowed = results.median(job, "cpu_s") / results.median(job), LATE_SECONDS["temporal" in job.options]
        yield [
            _server(job),
            f"{job.size:,}",
            f"{share:.2%}",
            _verdict(share < 0.01),
            _megabytes(results.median(job, "resident_bytes")),
            _percentiles(results, job),
            f"{duration(allowed)}: {_verdict(results.median(job, 'p99_s') <= allowed)}",
        ]


def _timers(results: Results) -> Rows:
    yield ["Environment", "Timers", "Until each has fired, once"]
    for job in results.jobs("timers", "ours"):
        yield [_server(job), f"{job.size:,}", duration(results.median(job))]


def _pages(results: Results) -> Rows:
    yield ["Environment", "A page of", "Sessions", "Fewer", "More", "Ratio", f"At most {PAGE_GROWTH}x"]
    for small in results.jobs("pages", "ours"):
        if (large := replace(small, size=small.size * 100)) in results.samples:
            for figure in (name for name in results.samples[small][0] if name.startswith("page: ")):
                before, after = results.median(small, figure), results.median(large, figure)
                names = [_server(small), figure.removeprefix("page: "), f"{small.size:,}, {large.size:,}"]
                ratio = _ratio(results, large, small, figure)
                yield [*names, duration(before), duration(after), ratio, _verdict(after <= PAGE_GROWTH * before)]


def _watchers(results: Results) -> Rows:
    yield ["Watchers", "Transactions a second", f"At most {IDLE_TRANSACTIONS}"]
    for job in results.jobs("watchers", "ours"):
        rate = results.median(job, "transactions_per_s")
        yield [f"{job.size:,}", f"{rate:.1f}", _verdict(rate <= IDLE_TRANSACTIONS)]


def _durable(results: Results) -> Rows:
    yield ["Environment", "Supersteps a second", "LangGraph, synced", "At least LangGraph's"]
    for job in results.jobs("durable", "ours"):
        rate, comparison = job.size / results.median(job), ["-", "-"]
        if not job.options and (rival := results.rival("loop_disk")):
            theirs = rival.size / results.median(rival)
            comparison = [f"{theirs:,.0f}", _verdict(rate >= theirs)]
        yield [_server(job), f"{rate:,.0f}", *comparison]


def _answers(results: Results) -> Rows:
    yield ["Environment", "Worker", "Median", "Longest"]
    for job in results.jobs("answer", "ours"):
        yield [_server(job), "another process" if "remote" in job.options else "same process", *_delays(results, job)]


def _dry_runs(results: Results) -> Rows:
    yield ["Paused sessions", "Time", "Peak memory", "Time at most in step", f"Grows under {_megabytes(FLAT_BYTES)}"]
    jobs = sorted(results.jobs("dry_run", "ours"), key=lambda job: job.size)
    for job in jobs:
        time, peak, verdicts = results.median(job), results.median(job, "peak_bytes"), ["-", "-"]
        if job != (small := jobs[0]):
            is_in_step = time / results.median(small) <= job.size / small.size
            verdicts = [_verdict(is_in_step), _verdict(peak - results.median(small, "peak_bytes") < FLAT_BYTES)]
        yield [f"{job.size:,}", duration(time), _megabytes(peak), *verdicts]


def _formulas(results: Results) -> Rows:
    yield ["Unread variables and rows", "Median formula", "Slowest formula", f"At most {FORMULA_OVER_PYTHON}x"]
    for job in results.jobs("formula", "ours"):
        median, most = (results.median(job, f"{name}_over_python") for name in ("median", "most"))
        yield [f"{job.size:,}", f"{median:.1f}x", f"{most:.1f}x", _verdict(most <= FORMULA_OVER_PYTHON)]


def _configurations(results: Results) -> Rows:
    yield ["Workload", "Engine", "Median", "Range", "Runs", "Over ours", "Stored"]
    for name in COMPARISONS:
        if name not in results.workloads or (ours := results.ours(name)) is None:
            continue
        for job in sorted((job for job in results.jobs(name, *ENGINES) if job.size == ours.size), key=results.median):
            times, stores = [each["wall_s"] for each in results.samples[job]], "stored_bytes" in results.samples[job][0]
            yield [
                name,
                job.title,
                duration(results.median(job)),
                f"{duration(min(times))} to {duration(max(times))}",
                str(len(times)),
                f"{results.median(job) / results.median(ours):.2f}x",
                _megabytes(results.median(job, "stored_bytes")) if stores else "-",
            ]


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def markdown(results: Results) -> str:
    sections = {
        "Setting": iter([["What", "Was"], *map(list, results.setting.items())]),
        "Every configuration": _configurations(results),
        f"Against the fastest peer (trio may take {TRIO_ALLOWANCE} times what the target allows)": _targets(results),
        "A busy service": _services(results),
        "Approvals": _approvals(results),
        "Sleeping sessions": _sleepers(results),
        "Timers that fall due together": _timers(results),
        "Listings": _pages(results),
        "An idle worker on PostgreSQL": _watchers(results),
        "Stored bytes": _stored(results),
        "Ten times the size": _growth(results),
        "A step in a large graph": _steps(results),
        "Memory": _memory(results),
        "Beside a busy run": _fairness(results),
        "Durable supersteps": _durable(results),
        "From an answer to the next handler": _answers(results),
        "The command `migrate --dry-run`": _dry_runs(results),
        "Formulas over plain Python": _formulas(results),
    }
    tables = {title: list(rows) for title, rows in sections.items()}
    parts = [f"## {title}\n\n{_table(rows)}" for title, rows in tables.items() if len(rows) > 1]
    notes = ["A ratio is of medians, and in brackets of each side's best run.", *results.notes]
    parts.append("## Notes\n\n" + "\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts) + "\n"
