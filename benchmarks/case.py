"""One measurement: the work that every engine does in its nodes, the clock, and the check of the result."""

import cProfile
import gc
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio

ON_DISK = {"loop_disk", "chat", "resume", "yaml_loop"}
SAVING = {*ON_DISK, "loop_memory"}
STEPS_PER_SHORT_RUN = 5
MESSAGE_BYTES = 1000


@dataclass
class Message:
    role: str
    content: str


@dataclass(frozen=True)
class FrozenMessage:
    role: str
    content: str


class Crash(Exception):
    """Stops a run so that there is something to resume."""


class WrongResult(Exception):
    """The engine did not do the work that it was timed on."""


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongResult(f"{what}: expected {expected!r:.200}, found {found!r:.200}.")


@dataclass
class Case:
    workload: str
    size: int
    options: frozenset[str]
    directory: Path
    profiler: cProfile.Profile | None = None
    calls: int = 0
    crash_at: int | None = None
    figures: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The value that a loop counts up to.
        self.limit = {"many": STEPS_PER_SHORT_RUN, "resume": self.size + 1}.get(self.workload, self.size)
        self.message_class = FrozenMessage if "frozen" in self.options else Message

    def increment(self, value: int) -> int:
        if value == self.crash_at:
            raise Crash
        self.calls += 1
        return value + 1

    def message(self, index: int) -> Message | FrozenMessage:
        self.calls += 1
        return self.message_class("assistant", random.Random(index).randbytes(MESSAGE_BYTES // 2).hex())

    def check_checkpoints(self, count: int) -> None:
        if count < self.limit:
            raise WrongResult(f"Checkpoints: expected one for each of {self.limit} steps, found {count}.")

    @contextmanager
    def timed(self) -> Iterator[None]:
        gc.collect()  # The collector stays on, but garbage from setting up is not the run's to pay for.
        with self.profiler or nullcontext():
            wall, cpu = time.perf_counter(), time.process_time()
            yield
            self.figures.update(wall_s=time.perf_counter() - wall, cpu_s=time.process_time() - cpu)

    async def measure(self, build: Callable[[], Any], run: Callable[..., Awaitable[int]]) -> None:
        """Time `run(graph)` as the workload requires. Raises `WrongResult`."""
        graph = build()
        if self.workload == "resume":
            self.crash_at = self.size
            with suppress(Crash):
                await run(graph)
            check("Steps before the crash", self.calls, self.size)
            self.crash_at, self.calls, graph = None, 0, build()
        results: list[int] = []

        async def collect() -> None:
            results.append(await run(graph, resume=self.workload == "resume"))

        with self.timed():
            if self.workload == "many":
                async with anyio.create_task_group() as group:
                    for _ in range(self.size):
                        group.start_soon(collect)
            else:
                await collect()
        expected, calls = {
            "fan": ([self.size * (self.size + 1) // 2], self.size),
            "many": ([self.limit] * self.size, self.limit * self.size),
            "resume": ([self.limit], 1),
        }.get(self.workload, ([self.size], self.size))
        check("Results", results, expected)
        check("Handler calls", self.calls, calls)
