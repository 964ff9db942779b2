"""What an evaluation finds."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from agent_workflows import WorkflowError
from agent_workflows.evaluation._items import EvalItem

_FAILURES_SHOWN = 10


class EvaluationError(WorkflowError):
    """An evaluation did not pass, or there was nothing to evaluate."""


@attrs.frozen
class EvaluationMetricInterpretation:
    """Whether a metric's value is good enough."""

    failed: bool = False
    reason: str | None = None


@attrs.frozen
class EvaluationMetric:
    """One measure of one item. A score fails only by its `interpretation`; the value `False` always does."""

    name: str
    value: bool | float | str | None
    reason: str | None = None
    interpretation: EvaluationMetricInterpretation = EvaluationMetricInterpretation()

    @property
    def failed(self) -> bool:
        """Whether this metric fails its item."""
        return self.interpretation.failed or self.value is False


@attrs.frozen
class EvaluationResult:
    """One item's metrics, by name."""

    metrics: Mapping[str, EvaluationMetric]

    @property
    def passed(self) -> bool:
        """Whether the item was measured, and no metric failed."""
        return bool(self.metrics) and not any(metric.failed for metric in self.metrics.values())


@attrs.frozen
class AgentEvaluationResults:
    """`items[i]` is the result for `input_items[i]`. A run's `sub_results` hold each agent's turns, by executor id."""

    provider_name: str
    items: Sequence[EvaluationResult]
    input_items: Sequence[EvalItem] = ()
    sub_results: Mapping[str, "AgentEvaluationResults"] = attrs.field(factory=dict, kw_only=True)

    @property
    def passed(self) -> int:
        """How many items passed."""
        return sum(item.passed for item in self.items)

    @property
    def failed(self) -> int:
        """How many items failed."""
        return self.total - self.passed

    @property
    def total(self) -> int:
        """How many items there are, without those of `sub_results`."""
        return len(self.items)

    @property
    def all_passed(self) -> bool:
        """Whether anything was evaluated, and all of it passed, `sub_results` too."""
        evaluated = bool(self.items or self.sub_results)
        return evaluated and not self.failed and all(each.all_passed for each in self.sub_results.values())

    def assert_all_passed(self, message: str | None = None) -> None:
        """Raise `EvaluationError`, which lists the first failures, unless `all_passed`."""
        if self.all_passed:
            return
        failures = list(self._failures("")) or ["Nothing was evaluated."]
        if len(failures) > _FAILURES_SHOWN:
            failures[_FAILURES_SHOWN:] = [f"And {len(failures) - _FAILURES_SHOWN} more."]
        raise EvaluationError("\n".join([message or f"{self.provider_name} found failures.", *failures]))

    def _failures(self, prefix: str) -> Iterator[str]:
        for index, item in enumerate(self.items):
            query = f" ({self.input_items[index].query[:60]!r})" if index < len(self.input_items) else ""
            if not item.passed:
                failed = [f"{name}: {each.reason or each.value}" for name, each in item.metrics.items() if each.failed]
                yield f"{prefix}item {index}{query}: {' '.join(failed) or 'It has no metrics.'}"
        for executor_id, results in self.sub_results.items():
            yield from results._failures(f"{prefix}{executor_id}, ")
