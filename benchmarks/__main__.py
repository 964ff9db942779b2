"""Run this library, its peers and a hand-written floor in turn, each time in a fresh process, and compare medians.

The peers are the `peers` dependency group. The exit status is 1 if a job failed or gave a wrong result; a missed
target is only reported. `python -m benchmarks.worker` runs or profiles one job, and `python -m benchmarks.render`
draws a results file.
"""

import argparse
import datetime
import json
import os
import platform
import re
import shlex
import sqlite3
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

from benchmarks import catalog
from benchmarks.case import ON_DISK
from benchmarks.catalog import COMPARISONS, ENGINES, PEERS, SERVICES, WORKLOADS, Job
from benchmarks.results import Results
from benchmarks.tables import markdown

FAR_SLOWER = 1.5
LONG_SECONDS = 8
TIMEOUT_SECONDS = 600
ALSO_USED = [
    "langgraph-checkpoint-sqlite",
    "langgraph-checkpoint-postgres",
    "psycopg",
    "trio",
    "attrs",
    "msgpack",
    "temporalio",
]


def version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def describe_setting(peers: list[str]) -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    names = [ENGINES[name].distribution for name in ("ours", *peers, "floor")] + ALSO_USED
    return {
        "Command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "Date": datetime.date.today().isoformat(),
        "Hardware": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB",
        "System": f"{platform.system()} {platform.machine()}, load {os.getloadavg()[0]:.1f} at the start",
        "Python": f"{platform.python_implementation()} {platform.python_version()}, SQLite {sqlite3.sqlite_version}",
    } | {name: found for name in names if (found := version(name))}


def sample(job: Job) -> dict[str, float]:
    """Raises `subprocess.SubprocessError`. The worker's own errors go straight to the terminal."""
    command = [sys.executable, "-m", "benchmarks.worker", *job.arguments]
    output = subprocess.check_output(command, cwd=catalog.ROOT, timeout=TIMEOUT_SECONDS)
    figures: dict[str, float] = json.loads(output.splitlines()[-1])
    return figures


def is_far_slower(results: Results, job: Job) -> bool:
    """Whether more samples of a peer could not change a verdict."""
    if job.engine in PEERS and job.workload in SERVICES:
        fastest = results.fastest_on(job.workload, job.options, *PEERS)
        return fastest is not None and results.median(job) > FAR_SLOWER * results.median(fastest)
    if job.engine not in PEERS or (rival := results.rival(job.workload)) is None:
        return False
    if COMPARISONS[job.workload].only_against not in (None, job.engine):
        return True
    return results.median(job) > FAR_SLOWER * results.median(rival)


def run_rounds(results: Results, jobs: list[Job], compared: set[Job], repeats: int) -> bool:
    """Each round runs every job that is left once, so a change in the machine's load falls on all. False on failure."""
    succeeded, long = True, set()
    for number in range(1, repeats + 1):
        for job in list(jobs):
            name, start = " ".join(job.arguments), time.monotonic()
            try:
                figures = sample(job)
            except subprocess.SubprocessError:
                results.notes.append(f"FAILED, and left out: `python -m benchmarks.worker {name}`.")
                results.samples.pop(job, None)
                jobs.remove(job)
                succeeded = False
                continue
            results.samples.setdefault(job, []).append(figures)
            took = time.monotonic() - start
            print(f"[{number}/{repeats}] {name} ({took:.1f} s in all)", file=sys.stderr)
            if took > LONG_SECONDS and job not in compared:
                long.add(job)
        if number == 1 and repeats > 1:
            if slower := {job for job in jobs if is_far_slower(results, job)}:
                results.notes.append(
                    f"A peer's configuration ran once if it took over {FAR_SLOWER} times as long as the fastest, "
                    "or if the target is not set against it."
                )
            results.notes += [f"Ran once, as it is long: `{' '.join(job.arguments)}`." for job in jobs if job in long]
            jobs = [job for job in jobs if job not in slower | long]
    return succeeded


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="with no names, only us and the floor")
    parser.add_argument("--repeats", type=int, default=5, help="default 5")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; the targets are set for 1")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every sample here")
    args = parser.parse_args()
    if args.repeats < 1 or not 0 < args.scale <= 100:
        parser.error("--repeats must be at least 1, and --scale above 0 and at most 100")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"there is no directory {args.json.parent}")
    if missing := [peer for peer in args.peers if not version(ENGINES[peer].distribution)]:
        parser.error(f"not installed: {', '.join(missing)}. Run `pip install -e . --group peers`, or choose --peers")

    results = Results(describe_setting(args.peers), args.workloads, args.scale)
    if args.scale != 1:
        results.notes.append(f"Sizes are scaled by {args.scale}, and the targets are set for full sizes.")
    if left_out := [ENGINES[peer].title for peer in PEERS if peer not in args.peers]:
        results.notes.append(f"Not run, so not counted as the fastest peer: {', '.join(left_out)}.")
    if "agent_framework" in args.peers and ON_DISK & set(args.workloads):
        results.notes.append(catalog.NEVER_SYNCS)
    if missing := sorted(catalog.missing_servers()):
        variables = f"{catalog.POSTGRES_VARIABLE} and {catalog.TEMPORAL_VARIABLE}"
        results.notes.append(f"Nothing was run on {' or '.join(missing)}: set {variables}.")
    needs = {name: catalog.jobs_for(name, args.peers, args.scale) for name in args.workloads}
    jobs = list(dict.fromkeys(job for each in needs.values() for job in each))
    compared = {job for name in (*COMPARISONS, *SERVICES) for job in needs.get(name, [])}
    start = time.monotonic()
    succeeded = run_rounds(results, jobs, compared, args.repeats)
    if any(not each[0].get("fsync", True) for each in results.samples.values()):
        results.notes.append("PostgreSQL has fsync off, and the targets are set with it on.")
    results.setting["Took"] = f"{time.monotonic() - start:.0f} s"
    if args.json:
        results.save(args.json)
    print(markdown(results), end="")
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
