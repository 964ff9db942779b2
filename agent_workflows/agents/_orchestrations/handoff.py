"""Agents that pass a conversation to each other by calling a tool."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Self

import attrs

from agent_workflows._errors import WorkflowValidationError
from agent_workflows._graph.builder import WorkflowBuilder
from agent_workflows._graph.workflow import Workflow
from agent_workflows.agents._agent.base import AIAgent
from agent_workflows.agents._hosting.host import AIAgentHostOptions
from agent_workflows.agents._orchestrations.base import (
    OrchestrationBuilderBase,
    Team,
    as_agents,
    check_count,
    distinct,
    id_in,
    make_team,
    per_run,
    same_agent,
)
from agent_workflows.agents._orchestrations.handoff_executors import (
    END,
    FUNCTION_PREFIX,
    START,
    HandoffAgent,
    HandoffEnd,
    HandoffStart,
    HandoffToolCallFilteringBehavior,
    TerminationCondition,
)

_INSTRUCTIONS = (
    f"You work in a team. Each tool whose name starts with {FUNCTION_PREFIX} passes the conversation to the colleague "
    "that it describes. Call one when that colleague suits the request better than you do. "
    "To the user the team is one assistant, so say nothing about passing the conversation on."
)
_CONTINUATION = "No reply has come from the user. Carry on by yourself."


@attrs.frozen
class _Autonomy:
    turn_limit: int
    prompt: str
    agents: list[AIAgent]
    turn_limits: dict[AIAgent, int]
    prompts: dict[AIAgent, str]

    def by_id(self, team: Team) -> dict[str, tuple[int, str]]:
        limits = {id_in(team, agent): limit for agent, limit in self.turn_limits.items()}
        prompts = {id_in(team, agent): prompt for agent, prompt in self.prompts.items()}
        ids = [id_in(team, agent) for agent in self.agents] or list(team)
        return {id: (limits.get(id, self.turn_limit), prompts.get(id, self.prompt)) for id in ids}


class HandoffWorkflowBuilder(OrchestrationBuilderBase):
    """A turn starts at the initial agent, and ends with the first that answers without handing off.

    The output is the whole conversation so far. If no handoff is named, every agent may hand off to every other.
    """

    function_prefix: ClassVar[str] = FUNCTION_PREFIX

    def __init__(self, initial_agent: AIAgent) -> None:
        self.handoff_instructions = _INSTRUCTIONS
        self._agents = as_agents([initial_agent])
        self._handoffs: list[tuple[AIAgent, AIAgent, str]] = []
        self._host_options = AIAgentHostOptions(forward_incoming_messages=False)
        self._filtering = HandoffToolCallFilteringBehavior.HANDOFF_ONLY
        self._return_to_previous = False
        self._autonomy: _Autonomy | None = None
        self._should_end: TerminationCondition | None = None

    def add_participants(self, *agents: AIAgent | Iterable[AIAgent]) -> Self:
        """Add agents without naming handoffs."""
        self._agents = distinct([*self._agents, *as_agents(*agents)])
        return self

    def with_handoff(self, from_: AIAgent, to: AIAgent, handoff_reason: str | None = None) -> Self:
        """Let one agent hand off to another. The reason defaults to the target's description, name or instructions."""
        self.add_participants([from_, to])
        if any(same_agent(from_, source) and same_agent(to, target) for source, target, _ in self._handoffs):
            raise WorkflowValidationError(f"There is already a handoff from {from_!r} to {to!r}.")
        self._handoffs.append((from_, to, _reason(to, handoff_reason)))
        return self

    def with_handoffs(
        self, from_: AIAgent | Iterable[AIAgent], to: AIAgent | Iterable[AIAgent], handoff_reason: str | None = None
    ) -> Self:
        """`with_handoff` from one agent to several, or from several to one."""
        targets = as_agents(to)
        for source in as_agents(from_):
            for target in targets:
                self.with_handoff(source, target, handoff_reason)
        return self

    def with_handoff_instructions(self, instructions: str | None) -> Self:
        """Replace what agents are told about handing off. None brings the default back."""
        self.handoff_instructions = _INSTRUCTIONS if instructions is None else instructions
        return self

    def emit_agent_response_update_events(self, emit_agent_response_update_events: bool = True) -> Self:
        """Emit update events when the turn token does not say."""
        self._host_options.emit_agent_update_events = emit_agent_response_update_events
        return self

    def emit_agent_response_events(self, emit_agent_response_events: bool = True) -> Self:
        """Emit an `AgentResponseEvent` for each response."""
        self._host_options.emit_agent_response_events = emit_agent_response_events
        return self

    def with_tool_call_filtering_behavior(self, behavior: HandoffToolCallFilteringBehavior) -> Self:
        """Say which calls of the other agents an agent is not shown. By default, their handoffs."""
        if not isinstance(behavior, HandoffToolCallFilteringBehavior):
            raise WorkflowValidationError(f"{behavior!r} is not a HandoffToolCallFilteringBehavior.")
        self._filtering = behavior
        return self

    def enable_return_to_previous(self) -> Self:
        """Start each later turn at the agent that spoke last."""
        self._return_to_previous = True
        return self

    def with_autonomous_mode(
        self,
        turn_limit: int | None = None,
        continuation_prompt: str | None = None,
        agents: Iterable[AIAgent] | None = None,
        agent_turn_limits: Mapping[AIAgent, int] | None = None,
        agent_continuation_prompts: Mapping[AIAgent, str] | None = None,
    ) -> Self:
        """Prompt an agent that does not hand off to go on, up to `turn_limit` times in a row, by default 50.

        This holds for all agents, or only for `agents`. The two mappings give single agents their own values.
        """
        self._autonomy = _Autonomy(
            check_count("turn_limit", 50 if turn_limit is None else turn_limit, 1),
            continuation_prompt or _CONTINUATION,
            as_agents(agents or ()),
            {agent: check_count("A turn limit", limit, 1) for agent, limit in (agent_turn_limits or {}).items()},
            dict(agent_continuation_prompts or {}),
        )
        return self

    def with_termination_condition(self, termination_condition: TerminationCondition) -> Self:
        """Stop autonomous turns once a plain or async function of the conversation returns true."""
        self._should_end = termination_condition
        return self

    def build(self) -> Workflow:
        """Make the workflow."""
        team = make_team(self._agents, START, END)
        initial = next(iter(team))
        handoffs = self._handoffs or [(a, b, _reason(b)) for a in self._agents for b in self._agents if a is not b]
        reasons: dict[str, dict[str, str]] = {id: {} for id in team}
        for source, target, reason in handoffs:
            reasons[id_in(team, source)][id_in(team, target)] = reason
        autonomy = self._autonomy.by_id(team) if self._autonomy else {}

        openers = list(team) if self._return_to_previous else [initial]
        builder = WorkflowBuilder(per_run(HandoffStart, START, initial, openers))
        for id, agent in team.items():
            settings = (attrs.evolve(self._host_options), reasons[id], self.handoff_instructions, self._filtering)
            builder.bind_executor(per_run(HandoffAgent, id, agent, *settings, agent=agent))
        builder.bind_executor(per_run(HandoffEnd, END, autonomy, self._should_end))
        builder.add_fan_out_edge(START, [*openers, END])
        for id in team:
            builder.add_fan_out_edge(id, [*reasons[id], END])
        builder.add_fan_out_edge(END, [*autonomy, START])
        return self._finish(builder, team, END)


def _reason(target: AIAgent, given: str | None = None) -> str:
    named = target.name and f"Pass the conversation to {target.name}."
    for reason in (given, target.description, named, getattr(target, "instructions", None)):
        if reason and reason.strip():
            return reason
    raise WorkflowValidationError(
        f"Nothing tells a model when to hand off to {target!r}. Give it a description or a name, or pass a reason."
    )
