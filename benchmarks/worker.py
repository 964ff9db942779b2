"""Measure one engine on one workload, after a small warm-up, and print the figures as a line of JSON.

Imports, building the graph and creating the store are outside the clock. Stores go under TMPDIR, which should be
on a real disk.
"""

import argparse
import cProfile
import importlib
import json
import os
import pstats
import subprocess
import sys
import tempfile
from pathlib import Path

import anyio

from benchmarks.case import MESSAGE_BYTES, ON_DISK, Case, WrongResult
from benchmarks.catalog import ENGINES, OPTIONS, PROBES, ROOT, SERVICES, SIZES, SMALLEST_SIZE, Job

NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OTEL_SDK_DISABLED": "true",
}


def measure(job: Job, profiler: cProfile.Profile | None = None) -> dict[str, float]:
    """Raises `WrongResult` if the engine did not do the work."""
    if job.workload == "import":
        return _measure_import(ENGINES[job.engine].imports)
    if job.workload in PROBES:
        run = getattr(importlib.import_module(f"benchmarks.probes.{PROBES[job.workload][0]}"), job.workload)
    elif job.workload in SERVICES:
        run = getattr(importlib.import_module(f"benchmarks.service.{job.engine}"), job.workload)
    else:
        run = importlib.import_module(f"benchmarks.engines.{job.engine}").main
    with tempfile.TemporaryDirectory() as directory:
        case = Case(job.workload, job.size, frozenset(job.options), Path(directory), profiler)
        anyio.run(run, case, backend="trio" if "trio" in job.options else "asyncio")
        if job.workload in ON_DISK or "sqlite" in job.options:
            case.figures["stored_bytes"] = sum(path.stat().st_size for path in case.directory.iterdir())
    if job.workload == "chat" and case.figures["stored_bytes"] < job.size * MESSAGE_BYTES:
        raise WrongResult("The store is too small to hold the messages.")
    return case.figures


def _measure_import(statement: str) -> dict[str, float]:
    program = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    # An installed package has its bytecode, so the warm-up must be allowed to write it.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return {"wall_s": float(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=variables))}


def main() -> None:
    meanings = "\n".join(f"{name:12}{', '.join(engines)}: {meaning}" for name, (engines, meaning) in OPTIONS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.worker", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument("workload", choices=SIZES)
    parser.add_argument("options", nargs="*", help=meanings)
    parser.add_argument("--size", type=int)
    parser.add_argument("--profile", metavar="FILE", help="profile what the clock covers: save it, and show its top")
    args = parser.parse_args()
    job = Job(args.engine, args.workload, SIZES[args.workload] if args.size is None else args.size, tuple(args.options))
    if job.workload not in ENGINES[job.engine].workloads:
        parser.error(f"{job.engine} has no {job.workload} workload")
    if foreign := [name for name in job.options if name not in OPTIONS or job.engine not in OPTIONS[name][0]]:
        parser.error(f"{job.engine} has no {foreign[0]} option")
    if "blocking" in job.options and job.workload == "many":
        parser.error("blocking runs would not be concurrent")
    if job.size < SMALLEST_SIZE and job.workload != "import":
        parser.error(f"the size must be at least {SMALLEST_SIZE}")
    if args.profile and job.workload in ("import", "stall", "cancel", "answer"):
        parser.error(f"{job.workload} has no one timed stretch; use python -m cProfile, or python -X importtime")
    os.environ.update(NO_TELEMETRY)

    profiler = cProfile.Profile() if args.profile else None
    measure(Job(job.engine, job.workload, SMALLEST_SIZE, job.options))
    print(json.dumps(measure(job, profiler)))
    if profiler is not None:
        profiler.dump_stats(args.profile)
        pstats.Stats(profiler, stream=sys.stderr).sort_stats("tottime").print_stats(30)


if __name__ == "__main__":
    main()
