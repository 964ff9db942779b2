"""Evaluators, and what `AIAgent.evaluate` and `Run.evaluate` hand over to them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from agent_workflows import ConfigurationError, Run
from agent_workflows.agents import AgentError, AIAgent, ChatMessage, ChatRole, ErrorContent
from agent_workflows.evaluation._checks import EvalCheck, EvalCheckResult
from agent_workflows.evaluation._items import EvalItem, ExpectedToolCall
from agent_workflows.evaluation._results import (
    AgentEvaluationResults,
    EvaluationError,
    EvaluationMetric,
    EvaluationMetricInterpretation,
    EvaluationResult,
)
from agent_workflows.evaluation._run_transcript import RunTranscript


class AgentEvaluator(ABC):
    """Scores items. A subclass writes `evaluate`, and may set `name`."""

    @property
    def name(self) -> str:
        """The `provider_name` of its results; by default the class's name."""
        return vars(self).get("name") or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        vars(self)["name"] = name

    @abstractmethod
    async def evaluate(self, items: Sequence[EvalItem]) -> AgentEvaluationResults:
        """Return one result for each item, in their order."""

    async def evaluate_agent(
        self,
        agent: AIAgent,
        queries: str | Iterable[str | ChatMessage],
        *,
        expected_output: str | Iterable[str] | None = None,
        expected_tool_calls: Iterable[Iterable[ExpectedToolCall]] | None = None,
        num_repetitions: int = 1,
    ) -> AgentEvaluationResults:
        """Do the work of `agent.evaluate`: ask each query in a new session, `num_repetitions` times over.

        Raises:
            ConfigurationError: there is not one expectation for each query, or `num_repetitions` is below 1.
            AgentError: the agent failed.
        """
        if num_repetitions < 1:
            raise ConfigurationError(f"num_repetitions must be 1 or more, not {num_repetitions}.")
        asked = [each if isinstance(each, ChatMessage) else ChatMessage(ChatRole.USER, each) for each in _list(queries)]
        outputs = _one_for_each(asked, expected_output, "expected_output")
        calls = [_list(each or ()) for each in _one_for_each(asked, expected_tool_calls, "expected_tool_calls")]
        items = []
        for query, output, expected_calls in list(zip(asked, outputs, calls, strict=True)) * num_repetitions:
            response = await agent.run(query)
            for content in (content for message in response.messages for content in message.contents):
                if isinstance(content, ErrorContent):  # How a workflow fails as an agent. Its silence could pass.
                    raise AgentError(f"{agent!r} failed: {content.message}")
            expected: dict[str, Any] = {"expected_output": output, "expected_tool_calls": expected_calls}
            items.append(EvalItem(query.text, response.text, [query, *response.messages], **expected))
        return await self.evaluate(items)

    async def evaluate_run(
        self,
        run: Run,
        *,
        include_overall: bool = True,
        include_per_agent: bool = True,
        expected_output: str | None = None,
    ) -> AgentEvaluationResults:
        """Do the work of `run.evaluate`. `expected_output` is for the run's last reply, not for each agent's.

        Raises:
            EvaluationError: the run has failed, or `include_overall` is set and its events hold no reply.
        """
        transcript = RunTranscript(run.outgoing_events)
        if transcript.failure is not None:
            raise EvaluationError(f"The run has failed, with {transcript.failure!r}.") from transcript.failure
        results = AgentEvaluationResults(self.name, [])
        if include_overall:
            if (item := transcript.overall_item()) is None:
                raise EvaluationError(
                    "The run has no reply to evaluate. Yield text or messages as its output, "
                    "or bind its agents with AIAgentHostOptions(emit_agent_response_events=True)."
                )
            item.expected_output = expected_output
            results = await self.evaluate([item])
        per_agent = transcript.items_by_agent() if include_per_agent else {}
        return attrs.evolve(results, sub_results={id: await self.evaluate(items) for id, items in per_agent.items()})


class LocalEvaluator(AgentEvaluator):
    """Runs checks on each item. Where two have one name, the second's metric gets `_2` after it.

    Raises:
        ConfigurationError: there is no check. `evaluate` raises it if a check returns no `EvalCheckResult`.
    """

    def __init__(self, *checks: EvalCheck | Iterable[EvalCheck]) -> None:
        self._checks: list[EvalCheck] = [check for each in checks for check in _list(each)]
        if not self._checks:
            raise ConfigurationError("Give LocalEvaluator a check, such as EvalChecks.non_empty().")

    async def evaluate(self, items: Sequence[EvalItem]) -> AgentEvaluationResults:
        items = list(items)
        return AgentEvaluationResults(self.name, [await self._measure(item) for item in items], items)

    async def _measure(self, item: EvalItem) -> EvaluationResult:
        metrics: dict[str, EvaluationMetric] = {}
        for check in self._checks:
            outcome = check(item)
            result = await outcome if inspect.isawaitable(outcome) else outcome
            own_name = getattr(check, "__name__", type(check).__name__)
            if not isinstance(result, EvalCheckResult):
                raise ConfigurationError(
                    f"Check {own_name!r} returned a {type(result).__name__}, not an EvalCheckResult. "
                    "Call a method of EvalChecks to get its check, and wrap a function in FunctionEvaluator.create."
                )
            name = stem = result.check_name or own_name
            number = 1
            while name in metrics:
                number += 1
                name = f"{stem}_{number}"
            interpretation = EvaluationMetricInterpretation(not result.passed, result.reason)
            metrics[name] = EvaluationMetric(name, result.passed, result.reason, interpretation)
        return EvaluationResult(metrics)


def _list(items: object) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _one_for_each(queries: Sequence[ChatMessage], expected: object, keyword: str) -> list[Any]:
    values = [None] * len(queries) if expected is None else _list(expected)
    if len(values) != len(queries):
        raise ConfigurationError(f"There are {len(queries)} queries, but {keyword} has {len(values)} items.")
    return values
