"""A team whose manager plans, delegates, watches the progress and plans again."""

from collections.abc import Iterable
from typing import Self

import attrs

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._orchestrations.base import (
    OrchestrationBuilderBase,
    around,
    as_agents,
    check_count,
    distinct,
    make_team,
    per_run,
)
from agent_workflows.agents._orchestrations.magentic_orchestrator import MagenticOrchestrator, MagenticSettings
from agent_workflows.agents._orchestrations.magentic_prompts import MagenticPromptOverrides

_ORCHESTRATOR = "MagenticOrchestrator"


class MagenticWorkflowBuilder(OrchestrationBuilderBase):
    """Each turn is a task. The output is a list of one message: the manager's answer, or the limit that was reached.

    A participant is shown its own instructions and the others' replies. The run fails with `StructuredOutputError`
    if the manager writes no valid progress ledger in three rounds in a row, of three attempts each.
    """

    def __init__(self, manager_agent: AIAgent) -> None:
        self._settings = MagenticSettings(as_agents([manager_agent])[0])
        self._agents: list[AIAgent] = []

    def add_participants(self, *agents: AIAgent | Iterable[AIAgent]) -> Self:
        """Add agents. The manager chooses among them by name and description."""
        self._agents = distinct([*self._agents, *as_agents(*agents)])
        return self

    def with_max_rounds(self, max_rounds: int | None = None) -> Self:
        """Stop after the manager has judged the progress this often. By default there is no limit."""
        self._settings.max_rounds = None if max_rounds is None else check_count("max_rounds", max_rounds, 0)
        return self

    def with_max_resets(self, max_resets: int | None = None) -> Self:
        """Stop when the team has been reset this often. By default there is no limit."""
        self._settings.max_resets = None if max_resets is None else check_count("max_resets", max_resets, 0)
        return self

    def with_max_stalls(self, max_stalls: int = 3) -> Self:
        """Reset the team and plan again after more rounds without progress than this. A good round takes one off."""
        self._settings.max_stalls = check_count("max_stalls", max_stalls, 0)
        return self

    def require_plan_signoff(self, require_plan_signoff: bool = True) -> Self:
        """Whether each plan goes to the caller as a `MagenticPlanReviewRequest`. By default it does."""
        self._settings.require_plan_signoff = require_plan_signoff
        return self

    def with_response_language(self, response_language: str | None = None) -> Self:
        """Tell the manager which language to write in."""
        self._settings.language = (response_language or "").strip() or None
        return self

    def with_prompt_overrides(self, prompt_overrides: MagenticPromptOverrides | None = None) -> Self:
        """Replace some of the manager's prompts. That for the progress ledger must contain `{schema}`."""
        self._settings.overrides = prompt_overrides or MagenticPromptOverrides()
        return self

    def build(self) -> Workflow:
        """Make the workflow."""
        team = make_team(self._agents, _ORCHESTRATOR)
        if "{schema}" not in (self._settings.overrides.progress_ledger_prompt or "{schema}"):
            raise WorkflowValidationError("progress_ledger_prompt must contain {schema}, or no answer could be read.")
        names = [agent.name or id for id, agent in team.items()]
        if twice := [name for name in names if names.count(name) > 1]:
            raise WorkflowValidationError(f"Two participants are named {twice[0]!r}. The manager chooses by name.")
        orchestrator = per_run(
            MagenticOrchestrator, _ORCHESTRATOR, team, attrs.evolve(self._settings), self._host_options.executor_options
        )
        return self._finish(around(orchestrator, team, self._host_options), team, _ORCHESTRATOR)
