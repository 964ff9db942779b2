"""Which engines, workloads and configurations there are, and the jobs that each workload needs."""

import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).parent.parent
POSTGRES_VARIABLE = "AGENT_WORKFLOWS_TEST_POSTGRES"
TEMPORAL_VARIABLE = "AGENT_WORKFLOWS_TEST_TEMPORAL"


@dataclass(frozen=True)
class Comparison:
    """A workload that the peers run too. `speedup` is how many times faster than the fastest of them we must be."""

    title: str
    size: int
    speedup: float | None
    only_against: str | None = None


COMPARISONS = {
    "loop": Comparison("Loop of {:,} supersteps", 2000, 10),
    "loop_memory": Comparison("{:,} supersteps, checkpoints in memory", 2000, 10),
    "loop_disk": Comparison("{:,} supersteps, each synced to SQLite", 500, 2, only_against="langgraph"),
    "fan": Comparison("{:,}-wide fan-out and join", 500, 3),
    "chat": Comparison("{:,} steps appending 1 KB each, on disk", 300, 1.5),
    "many": Comparison("{:,} concurrent runs of 5 steps", 500, 6),
    "resume": Comparison("Resume the latest of {:,} checkpoints", 1000, 1),
    "import": Comparison("Import", 1, None),
}
# What a deployed service does, with its title and size. Each engine has it in `benchmarks.service`.
SERVICES = {
    "approvals": ("{:,} approvals, 50 at a time", 300),
    "tokens": ("{:,} conversations streaming 1,000 tokens each", 20),
    "map_items": ("A map of {:,} items that each wait once", 1000),
}


@dataclass(frozen=True)
class Contest:
    """Our rate on `store` must be `speedup` times that of the fastest peer on `against`. "" is memory."""

    workload: str
    store: str
    against: str
    speedup: float


CONTESTS = [
    Contest("approvals", "sqlite", "sqlite", 4),
    Contest("approvals", "postgres", "postgres", 4),
    Contest("approvals", "temporal", "postgres", 0.5),
    Contest("tokens", "", "", 4),
    Contest("tokens", "sqlite", "", 2),
    Contest("map_items", "", "", 3),
    Contest("map_items", "sqlite", "sqlite", 3),
]
# The module and default size of each workload that only this library runs.
PROBES = {
    "step": ("graph_size", 5000),
    "build": ("graph_size", 500),
    "million": ("long_runs", 1_000_000),
    "stall": ("long_runs", 50_000),
    "neighbour": ("long_runs", 20_000),
    "cancel": ("long_runs", 20),
    "durable": ("durable", 500),
    "answer": ("durable", 10),
    "sleepers": ("crowds", 100_000),
    "timers": ("crowds", 10_000),
    "pages": ("crowds", 1000),
    "watchers": ("crowds", 100),
    "group_chat": ("group_chat", 100),
    "dry_run": ("migration", 1000),
    "formula": ("formulas", 1000),
    "yaml_loop": ("declarative", 300),
}
SIZES = {name: each.size for name, each in COMPARISONS.items()} | {
    name: size for name, (_, size) in (SERVICES | PROBES).items()
}
WORKLOADS = [*COMPARISONS, "growth", *SERVICES, *PROBES]
SMALLEST_SIZE = 4


@dataclass(frozen=True)
class Engine:
    title: str
    distribution: str
    imports: str
    workloads: tuple[str, ...] = tuple(COMPARISONS)


_UNSAVED = ("loop", "fan", "many", "import")
ENGINES = {
    "ours": Engine(
        "agent_workflows",
        "agent-workflows-anyio",
        "from agent_workflows import Executor, InProcessExecution, WorkflowBuilder",
        tuple(SIZES),
    ),
    "floor": Engine(
        "Hand-written floor",
        "anyio",
        "import attrs, msgpack; from anyio import create_task_group",
        (*COMPARISONS, "approvals", "tokens"),
    ),
    "agent_framework": Engine(
        "Agent Framework", "agent-framework-core", "from agent_framework import Executor, WorkflowBuilder"
    ),
    "langgraph": Engine("LangGraph", "langgraph", "from langgraph.graph import StateGraph", (*COMPARISONS, *SERVICES)),
    "dbos": Engine("DBOS", "dbos", "import dbos", ("approvals",)),
    "llamaindex": Engine("LlamaIndex", "llama-index-workflows", "from workflows import Workflow", _UNSAVED),
    "pydantic_graph": Engine("pydantic-graph", "pydantic-graph", "import pydantic_graph", _UNSAVED),
}
NEVER_SYNCS = "Agent Framework writes files, and never syncs them."
PEERS = [name for name in ENGINES if name not in ("ours", "floor")]

# The engines that take each option, and what it means.
OPTIONS = {
    "trio": (("ours", "floor"), "run on trio"),
    "frozen": (("ours",), "chat: a frozen message class"),
    "waiting": (("ours", "floor"), "fan: each worker yields to the event loop once, and so needs a task of its own"),
    "idle": (("ours",), "step: among SIZE idle executors"),
    "keys": (("ours",), "step: beside SIZE untouched state keys"),
    "checkpoints": (("ours",), "step, group_chat: with checkpoints in memory"),
    "sqlite": (("ours", "floor", "langgraph", "dbos"), "a service's workload: on SQLite"),
    "postgres": (("ours", "langgraph", "dbos"), "on PostgreSQL"),
    "temporal": (("ours",), "on Temporal, with PostgreSQL"),
    "built": (("ours",), "approvals: callers use one workflow that is already built, as LangGraph's do"),
    "remote": (("ours",), "answer: the worker is another process"),
    "goto": (("ours",), "yaml_loop: a GotoAction in place of a Foreach"),
    "rows": (("ours",), "yaml_loop: each turn adds a row to a table"),
    "messages": (("ours",), "yaml_loop: each turn adds a message to a conversation"),
    "thread": (("floor",), "commit on a worker thread"),
    "blocking": (("langgraph",), "stream() and SqliteSaver in place of their async twins"),
    "delta": (("langgraph",), "chat: keep the history in a DeltaChannel"),
    "sparse": (("langgraph",), "chat: with delta, a snapshot every 10,000 updates in place of 100"),
    "nodes": (("pydantic_graph",), "loop, many: BaseNode classes in place of steps and decisions"),
    "send": (("langgraph",), "fan: one node and SIZE Sends in place of SIZE nodes"),
}
_CONFIGURATIONS = {
    ("floor", "loop_disk"): ["", "thread"],
    ("floor", "chat"): ["", "thread"],
    ("floor", "fan"): ["", "waiting"],
    ("floor", "approvals"): ["sqlite"],
    ("dbos", "approvals"): ["sqlite", "postgres"],
    ("langgraph", "approvals"): ["sqlite", "postgres"],
    ("langgraph", "map_items"): ["", "sqlite"],
    ("pydantic_graph", "loop"): ["", "nodes"],
    ("pydantic_graph", "many"): ["", "nodes"],
    ("langgraph", "loop"): ["", "blocking"],
    ("langgraph", "loop_memory"): ["", "blocking"],
    ("langgraph", "loop_disk"): ["", "blocking"],
    ("langgraph", "fan"): ["", "send", "blocking", "blocking send"],
    ("langgraph", "chat"): ["", "blocking", "delta", "blocking delta", "delta sparse", "blocking delta sparse"],
    ("langgraph", "resume"): ["", "blocking"],
}


@dataclass(frozen=True)
class Job:
    """One configuration, which runs in a fresh process each time."""

    engine: str
    workload: str
    size: int
    options: tuple[str, ...] = ()

    @property
    def arguments(self) -> list[str]:
        """For `python -m benchmarks.worker`."""
        return [self.engine, self.workload, *self.options, f"--size={self.size}"]

    @property
    def title(self) -> str:
        return ENGINES[self.engine].title + (f" ({', '.join(self.options)})" if self.options else "")


def missing_servers() -> set[str]:
    """As options."""
    if not os.environ.get(POSTGRES_VARIABLE):
        return {"postgres", "temporal"}
    return set() if os.environ.get(TEMPORAL_VARIABLE) else {"temporal"}


def size_of(workload: str, scale: float) -> int:
    return 1 if workload == "import" else max(SMALLEST_SIZE, round(SIZES[workload] * scale))


def jobs_for(workload: str, peers: list[str], scale: float) -> list[Job]:
    """A workload's jobs, with those that it is compared to."""
    return [job for job in _all_jobs(workload, peers, scale) if missing_servers().isdisjoint(job.options)]


def _all_jobs(workload: str, peers: list[str], scale: float) -> list[Job]:

    def ours(name: str, *choices: list[str], times: int = 1) -> list[Job]:
        size = size_of(name, scale) * times
        return [Job("ours", name, size, tuple(filter(None, each))) for each in itertools.product(*choices)]

    def others(name: str, engines: list[str]) -> list[Job]:
        return [
            Job(engine, name, size_of(name, scale), tuple(options.split()))
            for engine in engines
            if name in ENGINES[engine].workloads
            for options in _CONFIGURATIONS.get((engine, name), [""])
        ]

    loops, saving, servers = ["", "trio"], ["", "checkpoints"], ["", "postgres", "temporal"]
    match workload:
        case "import":
            return ours(workload) + others(workload, ["floor", *peers])
        case "fan":
            return ours(workload, [*loops, "waiting"]) + others(workload, ["floor", *peers])
        case _ if workload in COMPARISONS:
            return ours(workload, loops) + others(workload, ["floor", *peers])
        case "growth":
            grown = [(name, [""] if name != "chat" else ["", "frozen"]) for name in COMPARISONS if name != "import"]
            return [job for name, kinds in grown for times in (1, 10) for job in ours(name, kinds, times=times)]
        case _ if workload in SERVICES:
            stores = [each.store for each in CONTESTS if each.workload == workload]
            grown = ours(workload, stores, times=10) if workload == "map_items" else []
            built = ours(workload, ["sqlite", "postgres"], ["built"]) if workload == "approvals" else []
            return ours(workload, stores) + grown + built + others(workload, ["floor", *peers])
        case "sleepers":
            return [
                replace(job, size=size)
                for job in ours(workload, servers)
                for size in (max(job.size // 100, SMALLEST_SIZE), job.size)
            ]
        case "timers":
            return ours(workload, servers)
        case "pages":
            return [job for times in (1, 100) for job in ours(workload, ["", "postgres"], times=times)]
        case "watchers":
            return ours(workload, ["postgres"])
        case "group_chat":
            return [job for times in (1, 10) for job in ours(workload, saving, times=times)]
        case "step":
            return ours(workload, ["", "idle"], saving) + ours(workload, ["keys"], saving, times=2)
        case "build" | "dry_run":
            return ours(workload) + ours(workload, times=10)
        case "formula":
            return ours(workload) + ours(workload, times=100)
        case "yaml_loop":
            return [job for times in (1, 10) for job in ours(workload, ["", "goto", "rows", "messages"], times=times)]
        case "neighbour" | "cancel":
            return ours(workload, loops)
        case "durable":
            return ours(workload, servers) + others("loop_disk", [peer for peer in peers if peer == "langgraph"])
        case "answer":
            return ours(workload, servers, ["", "remote"])
        case _:
            return ours(workload)
