"""The samples of one run of the benchmarks, where they were taken, and their JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.catalog import COMPARISONS, PEERS, Job, size_of

FORMAT = 1


@dataclass
class Results:
    setting: dict[str, str]
    workloads: list[str]
    scale: float
    samples: dict[Job, list[dict[str, float]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def median(self, job: Job, figure: str = "wall_s") -> float:
        return statistics.median(sample[figure] for sample in self.samples[job])

    def best(self, job: Job, figure: str = "wall_s") -> float:
        return min(sample[figure] for sample in self.samples[job])

    def worst(self, job: Job, figure: str) -> float:
        return max(sample[figure] for sample in self.samples[job])

    def jobs(self, workload: str, *engines: str) -> list[Job]:
        return [job for job in self.samples if job.workload == workload and job.engine in engines]

    def ours(self, workload: str, *options: str) -> Job | None:
        """Our job at the workload's ordinary size, if it has samples."""
        job = Job("ours", workload, size_of(workload, self.scale), options)
        return job if job in self.samples else None

    def fastest(self, workload: str, *engines: str) -> Job | None:
        return min(self.jobs(workload, *engines), key=self.median, default=None)

    def fastest_on(self, workload: str, options: tuple[str, ...], *engines: str) -> Job | None:
        return min(
            (job for job in self.jobs(workload, *engines) if job.options == options), key=self.median, default=None
        )

    def rival(self, workload: str) -> Job | None:
        """The fastest configuration of any peer that the workload's target is set against."""
        only = COMPARISONS[workload].only_against
        return self.fastest(workload, *([only] if only else PEERS))

    def save(self, path: Path) -> None:
        jobs = [asdict(job) | {"samples": samples} for job, samples in self.samples.items()]
        document = {"format": FORMAT, **vars(self), "samples": jobs}
        path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `OSError`, or `ValueError` if `save` did not write the file."""
        document: Any = json.loads(path.read_text(encoding="utf-8"))
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise ValueError("python -m benchmarks --json did not write it")
        document["samples"] = {
            Job(each["engine"], each["workload"], each["size"], tuple(each["options"])): each["samples"]
            for each in document["samples"]
        }
        return cls(**document)
