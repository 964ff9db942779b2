"""Scores the answers of an agent or of a workflow's run. Needs the `agents` extra."""

from agent_workflows.evaluation._checks import EvalCheck, EvalCheckResult, EvalChecks, FunctionEvaluator, ToolCalledMode
from agent_workflows.evaluation._evaluators import AgentEvaluator, LocalEvaluator
from agent_workflows.evaluation._items import EvalItem, ExpectedToolCall
from agent_workflows.evaluation._results import (
    AgentEvaluationResults,
    EvaluationError,
    EvaluationMetric,
    EvaluationMetricInterpretation,
    EvaluationResult,
)

__all__ = [
    "AgentEvaluationResults",
    "AgentEvaluator",
    "EvalCheck",
    "EvalCheckResult",
    "EvalChecks",
    "EvalItem",
    "EvaluationError",
    "EvaluationMetric",
    "EvaluationMetricInterpretation",
    "EvaluationResult",
    "ExpectedToolCall",
    "FunctionEvaluator",
    "LocalEvaluator",
    "ToolCalledMode",
]
